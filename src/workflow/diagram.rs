//! Drawing workflows in Mermaid. Ids are numbers, and users' text is only ever an escaped label.

use std::fmt::{self, Write};

use super::graph::DEFAULT_PORT;
use super::{Graph, NodeShape};

/// Displays text with everything escaped that Mermaid could take for markup.
pub(super) struct Label<'a>(pub &'a str);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut after_word = false;
        for c in self.0.chars() {
            // Markdown leaves an underscore alone unless a word begins with it.
            if c.is_alphanumeric() || " .,-/".contains(c) || (c == '_' && after_word) {
                f.write_char(c)?;
            } else {
                write!(f, "#{};", u32::from(if c.is_control() { ' ' } else { c }))?;
            }
            after_word = c.is_alphanumeric();
        }
        Ok(())
    }
}

/// `nodes` are in file order.
pub(crate) fn flowchart<'a>(graph: &Graph, nodes: impl Iterator<Item = &'a NodeShape>) -> String {
    let boxes = nodes.enumerate().map(|(place, node)| {
        format!("    n{place}[\"{}<br>{}\"]\n", Label(&node.id), Label(&node.kind))
    });
    let arrows = graph.edges().map(|(source, port, target)| match port {
        DEFAULT_PORT => format!("    n{source} --> n{target}\n"),
        port => format!("    n{source} -->|\"{}\"| n{target}\n", Label(port)),
    });
    ["flowchart TD\n".into()].into_iter().chain(boxes).chain(arrows).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_holds_no_markup() {
        assert_eq!(Label("LLM_CALL é-1").to_string(), "LLM_CALL é-1");
        assert_eq!(
            Label("\"]\n<b>`%%;#_").to_string(),
            "#34;#93;#32;#60;b#62;#96;#37;#37;#59;#35;#95;"
        );
    }
}
