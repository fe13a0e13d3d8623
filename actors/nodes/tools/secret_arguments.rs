//! Secrets among a tool's arguments. Until a call is sent, each is only the text that names it, so
//! that no approval, journal or model gets to see it.

use serde_json::Value;

use crate::actors::host::{Context, Options};
use crate::actors::nodes::access::Sensitive;
use crate::expr::{JsonTemplate, mentions_a_secret};
use crate::failure::Failure;
use crate::secret::Secret;

#[derive(Default)]
pub(crate) struct SecretArguments(Vec<SecretArgument>);

struct SecretArgument {
    /// Where it stands among the arguments, as a JSON pointer.
    pointer: String,
    written: String,
    value: Sensitive,
}

impl SecretArguments {
    /// Reads the option `key`, if it is a map. The template leaves its secrets as they are written.
    pub(crate) fn read(
        options: &mut Options<'_>,
        key: &'static str,
    ) -> Option<(JsonTemplate, Self)> {
        let mut map = options.raw(key).filter(|value| value.is_object())?.clone();
        let mut secrets = Self::default();
        secrets.take_from(&mut map, String::new(), key, options);
        Some((options.tree_in(key, &map)?, secrets))
    }

    fn take_from(
        &mut self,
        value: &mut Value,
        pointer: String,
        key: &str,
        options: &mut Options<'_>,
    ) {
        if !mentions_a_secret(value) {
            return;
        }
        let child =
            |name: &str| format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        match value {
            Value::Object(map) => {
                map.iter_mut()
                    .for_each(|(name, item)| self.take_from(item, child(name), key, options));
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.take_from(item, child(&index.to_string()), key, options);
                }
            }
            text => {
                let Some(value) = Sensitive::read(options, key, text) else { return };
                if value.reads_message() {
                    options.fault(
                        key,
                        format!("{key}: a text that holds a secret cannot use message data"),
                    );
                }
                let written = text.as_str().unwrap_or_default().to_owned();
                *text = written.replace("${", "$${").into();
                self.0.push(SecretArgument { pointer, written, value });
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `arguments` with the secrets in them, which are also added to `used`.
    pub(super) fn reveal(
        &self,
        arguments: &Value,
        cx: &Context,
        used: &mut Vec<Secret>,
    ) -> Result<Value, Failure> {
        let mut arguments = arguments.clone();
        for SecretArgument { pointer, written, value } in &self.0 {
            if let Some(place) = arguments.pointer_mut(pointer).filter(|place| *place == written) {
                *place = value.resolve_with_plain_env(cx, used)?.into();
            }
        }
        Ok(arguments)
    }
}
