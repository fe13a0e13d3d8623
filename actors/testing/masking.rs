//! Keeping secrets out of a saved test. It is meant for version control, and so is held to more than
//! a journal is.

use serde_json::Value;

use crate::actors::workflow::Workflow;
use crate::expr::{EnvRef, mentions_a_secret};
use crate::secret::{
    SHORTEST_MASKED_IN_DATA, Secret, Secrets, may_hold_a_key, names_a_credential, redact_json,
};

/// Masks the secrets that `workflow` may read, and each text that stands under a credential's name.
pub(super) fn mask(test: &mut Value, workflow: &Workflow, secrets: &Secrets) {
    let mut found = secrets.found_in_json(&test.to_string());
    found.extend(workflow.env_refs().iter().filter_map(|name| match name {
        EnvRef::Secret(name) => secrets.get(name).ok(),
        EnvRef::Env(name) => {
            let value = std::env::var(name).ok()?;
            may_hold_a_key(name, &value).then(|| value.trim().into())
        }
    }));
    add_credentials(test, &mut found);
    found.retain(|secret| secret.expose().len() >= SHORTEST_MASKED_IN_DATA);
    redact_json(test, &found);
}

fn add_credentials(value: &Value, found: &mut Vec<Secret>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_credentials(item, found)),
        Value::Object(map) => {
            for (name, item) in map {
                // A bare `key` is far more often that of a record.
                let is_one = names_a_credential(name) && name != "key" && !mentions_a_secret(item);
                found.extend(item.as_str().filter(|_| is_one).map(Secret::from));
                add_credentials(item, found);
            }
        }
        // Many tools give their JSON as text.
        Value::String(text) if text.starts_with(['{', '[']) => {
            serde_json::from_str(text).iter().for_each(|inner| add_credentials(inner, found));
        }
        _ => {}
    }
}
