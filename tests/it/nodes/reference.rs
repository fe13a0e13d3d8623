//! The reference pages keep up with the node types.

use super::*;

fn page(name: &str) -> String {
    let path = format!("{}/docs/nodes/{name}.md", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

#[test]
fn every_option_is_on_its_types_page_or_the_common_one() {
    let loader = Loader::new();
    let common = page("common");
    let mut missing = Vec::new();
    for (kind, options) in loader.node_types() {
        let own = page(&kind.to_lowercase().replace('_', "-"));
        let is_documented = |option: &&str| {
            own.contains(&format!("`{option}`")) || common.contains(&format!("\n| `{option}` |"))
        };
        missing.extend(options.into_iter().filter(|o| !is_documented(o)).map(|o| (kind, o)));
    }
    assert_eq!(missing, []);
}
