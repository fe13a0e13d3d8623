//! Pointing a file's model nodes at another model, without editing the file.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::actors::host::parse;
use crate::actors::nodes::{AGENTS, MODEL_TYPES};
use crate::actors::script::Script;
use crate::expr::escape;
use crate::llm::Provider;
use crate::suggest::did_you_mean;
use crate::workflow::NodeShape;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Overrides {
    models: Vec<ModelOverride>,
    pub base_url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ModelOverride {
    /// `None` is every model node.
    pub node: Option<String>,
    pub provider: Provider,
    pub model: String,
}

impl Overrides {
    pub(crate) fn add_model(&mut self, node: Option<&str>, provider: Provider, model: String) {
        self.models.push(ModelOverride { node: node.map(String::from), provider, model });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.models.is_empty() && self.base_url.is_none()
    }

    /// `script`, with real models for the nodes that this names one for.
    pub(crate) fn apply_to_script(&self, script: Script) -> Script {
        self.models.iter().fold(script, |script, model| match &model.node {
            Some(node) => script.with_real_model(node),
            None => script.without_replies(),
        })
    }

    pub(super) fn has_same_models(&self, other: &Self) -> bool {
        self.models == other.models
    }

    /// An address belongs to the models that it was given with, so other models do not keep it.
    pub(super) fn replace_with(&mut self, newer: &Self) {
        if !newer.models.is_empty() {
            *self = newer.clone();
        } else if newer.base_url.is_some() {
            self.base_url.clone_from(&newer.base_url);
        }
    }

    /// Those that hold in the sub-agent at `path`.
    pub(super) fn below(&self, path: &str) -> Self {
        let models = Vec::from_iter(self.models.iter().filter_map(|model| {
            let node = match &model.node {
                Some(node) => Some(node.strip_prefix(path)?.strip_prefix('/')?.into()),
                None => None,
            };
            Some(ModelOverride { node, ..model.clone() })
        }));
        let is_for_others = models.is_empty() && !self.models.is_empty();
        Self { models, base_url: self.base_url.clone().filter(|_| !is_for_others) }
    }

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
        nodes: impl Iterator<Item = &'a NodeShape> + Clone,
    ) -> Vec<String> {
        // The loader of a sub-agent's file checks the rest of such a name.
        let is_in_a_sub_agent = |id: &str| match Vec::from_iter(id.splitn(3, '/'))[..] {
            [parent, name, _] => nodes.clone().any(|node| {
                node.id == parent && node.config.get(AGENTS).is_some_and(|it| it[name].is_object())
            }),
            _ => false,
        };
        let ids: Vec<_> =
            nodes.clone().filter(|node| is_model_node(node)).map(|n| n.id.as_str()).collect();
        let named = self.models.iter().filter_map(|model| model.node.as_deref());
        let describe =
            |id| format!("there is no model node '{id}'{}", did_you_mean(id, ids.iter().copied()));
        named.filter(|id| !ids.contains(id) && !is_in_a_sub_agent(id)).map(describe).collect()
    }
}

fn is_model_node(node: &NodeShape) -> bool {
    MODEL_TYPES.contains(&node.kind.as_str())
}

fn literal(text: &str) -> Value {
    escape(text.into())
}
