//! Pointing a file's model nodes at another model, without editing the file.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::actors::host::parse;
use crate::actors::nodes::MODEL_TYPES;
use crate::llm::Provider;
use crate::suggest::did_you_mean;
use crate::workflow::NodeShape;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overrides {
    pub models: Vec<ModelOverride>,
    pub base_url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ModelOverride {
    /// `None` is every model node.
    pub node: Option<String>,
    pub provider: Provider,
    pub model: String,
}

impl Overrides {
    pub(super) fn apply(&self, node: &mut NodeShape) {
        let named = self.models.iter().rfind(|model| model.node.as_ref() == Some(&node.id));
        let model = named.or_else(|| self.models.iter().rfind(|model| model.node.is_none()));
        if !is_model_node(node) || (model.is_none() && !self.models.is_empty()) {
            return;
        }
        let config = &mut node.config;
        // A key is only ever sent to the server that the file meant it for.
        let mut moves = self.base_url.is_some();
        if let Some(ModelOverride { provider, model, .. }) = model {
            let old = config.insert("provider".into(), provider.to_string().into());
            let old = old.and_then(|old| parse::named::<Provider>("provider", &old).ok());
            let same_provider = old.map(Provider::family) == Some(provider.family());
            let same_model = config.insert("model".into(), literal(model)) == Some(literal(model));
            if !same_provider {
                config.shift_remove("api");
                config.retain(|key, value| key != "cache" || value != "1h");
                moves = true;
            }
            if !(same_provider && same_model) {
                config.shift_remove("prices");
            }
        }
        if moves {
            config.retain(|key, _| !["apiKey", "headers", "baseUrl"].contains(&key.as_str()));
        }
        config.extend(self.base_url.as_deref().map(|url| ("baseUrl".into(), literal(url))));
    }

    /// The overrides that name none of `nodes`.
    pub(super) fn unknown_nodes<'a>(
        &self,
        nodes: impl Iterator<Item = &'a NodeShape>,
    ) -> Vec<String> {
        let ids: Vec<_> = nodes.filter(|node| is_model_node(node)).map(|n| n.id.as_str()).collect();
        let named = self.models.iter().filter_map(|model| model.node.as_deref());
        let describe =
            |id| format!("there is no model node '{id}'{}", did_you_mean(id, ids.iter().copied()));
        named.filter(|id| !ids.contains(id)).map(describe).collect()
    }
}

fn is_model_node(node: &NodeShape) -> bool {
    MODEL_TYPES.contains(&node.kind.as_str())
}

fn literal(text: &str) -> Value {
    text.replace("${", "$${").into()
}
