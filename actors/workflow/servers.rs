//! Filling in an agent's `servers` from `serversFrom` and from pasted entries.
//!
//! A file of servers often spells out keys, in any place. So a run stores only where the file is, and a
//! process that resumes the run reads it again.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::loader::Origin;
use crate::actors::host::StartScope;
use crate::actors::nodes::{AGENT_TYPE, SERVERS, SERVERS_FROM};
use crate::expr::{Environment, Root, Template};
use crate::message::Payload;
use crate::secret::Secret;
use crate::settings::Settings;
use crate::suggest::did_you_mean;
use crate::workflow::servers::{
    Entry, Source, is_disabled, options_with_keys, read_entries, take_keys,
};
use crate::workflow::{Document, Fault, NodeShape, Place, read_text};

/// What a stored run keeps of the file that `serversFrom` names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ServerFile {
    path: String,
    /// The servers that were taken from it. A run keeps to these, since its steps name them by their order.
    names: Vec<String>,
    /// Makes a workflow that is loaded after an edit of the file another stored workflow.
    modified: Option<SystemTime>,
}

/// What one node has from its file of servers.
#[derive(Default)]
pub(super) struct FromFile {
    pub file: Option<ServerFile>,
    pub keys: Vec<(String, Secret)>,
}

/// Rewrites the option `servers` of an agent, so that it has every server, in our own options.
pub(super) fn fill_in_servers(
    node: &mut NodeShape,
    document: &Document,
    origin: &Origin,
    settings: &Settings,
    faults: &mut Vec<Fault>,
) -> FromFile {
    let given = |key| node.config.get(key).filter(|value| !value.is_null());
    let written = match given(SERVERS) {
        _ if node.kind != AGENT_TYPE => return FromFile::default(),
        Some(Value::Object(written)) => written.clone(),
        None if given(SERVERS_FROM).is_some() => Map::new(),
        _ => return FromFile::default(),
    };
    let mut filler = Filler { node, document, faults, written: &written, servers: Map::new() };
    let stored = origin.server_files.get(&node.id);
    let mut from_file = FromFile::default();
    // The servers that the file has. `None` if an entry without an address need not be one of them.
    let mut listed = None;
    if let Some(path) = given(SERVERS_FROM) {
        let place = node.config_place.key(SERVERS_FROM);
        let path = stored.map_or_else(|| find(path, origin), |stored| Ok(stored.path.clone()));
        let read = |path: String| {
            let text = read_text(Path::new(&path), settings);
            let entries = text.and_then(|text| read_entries(Path::new(&path), &text));
            Ok((path, entries.map_err(|fault| fault.to_string())?))
        };
        match path.and_then(read) {
            Ok((path, entries)) => {
                from_file = filler.add_file(path, &entries, stored);
                listed = stored.is_none().then_some(entries);
            }
            Err(why) => filler.fault(&place, format!("{SERVERS_FROM}: {why}")),
        }
    }
    filler.add_written(given(SERVERS_FROM).is_some(), listed.as_ref());
    let servers = filler.servers;
    node.config.insert(SERVERS.into(), servers.into());
    from_file
}

/// Warns of what seems to be a key in a node's options, or in those of its servers. It is only a
/// guess, so it is no mistake.
pub(super) fn warn_of_keys(node: &NodeShape) {
    let servers = node.config.get(SERVERS).and_then(Value::as_object).into_iter().flatten();
    let servers =
        servers.filter_map(|(name, its)| Some((format!("{SERVERS}.{name}."), its.as_object()?)));
    for (place, options) in [(String::new(), &node.config)].into_iter().chain(servers) {
        for option in options_with_keys(options) {
            log::warn!(
                "node '{}': {place}{option} seems to hold a key, which is stored with each run and \
                 is not masked: write ${{decrypted:<name>}} or ${{env.NAME}} in its place",
                node.id
            );
        }
    }
}

/// The absolute path that `written` names. A relative one starts at the workflow's file.
pub(super) fn find(written: &Value, origin: &Origin) -> Result<String, String> {
    let template = Template::parse(written.as_str().ok_or("it must be a path")?);
    let template = template.map_err(|error| error.to_string())?;
    if !template.reads_only(&[Root::Env]) || template.names_a_secret() {
        return Err("it is settled at load, so its only placeholder is ${env.NAME}".into());
    }
    let scope = StartScope::new(&Payload::default(), Environment::LIVE);
    let path = template.render(&scope).map_err(|error| error.to_string())?;
    let path =
        std::path::absolute(origin.folder.join(&*path)).map_err(|error| error.to_string())?;
    // The folder is part of a server's address, which must not depend on how it was spelt.
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    let resolved = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
    Ok(resolved.unwrap_or(path).display().to_string())
}

struct Filler<'a> {
    node: &'a NodeShape,
    document: &'a Document,
    faults: &'a mut Vec<Fault>,
    /// The option `servers`, as the workflow has it.
    written: &'a Map<String, Value>,
    servers: Map<String, Value>,
}

impl Filler<'_> {
    fn add_file(
        &mut self,
        path: String,
        entries: &Map<String, Value>,
        stored: Option<&ServerFile>,
    ) -> FromFile {
        let is_on = |name: &str| {
            let says = |entries: &Map<String, Value>| entries.get(name).and_then(is_disabled);
            entries.contains_key(name) && says(self.written).or(says(entries)) != Some(true)
        };
        let in_use = Vec::from_iter(entries.keys().filter(|name| is_on(name)).cloned());
        let names = stored.map_or_else(|| in_use.clone(), |stored| stored.names.clone());
        let place = self.node.config_place.key(SERVERS_FROM);
        let mut keys = Vec::new();
        let mut translated = HashMap::new();
        for (name, written) in entries {
            let Some(written) = written.as_object() else { continue };
            let mut entry = Entry::translate(written, Source::of_file(Path::new(&path)));
            keys.extend(take_keys(name, &mut entry.options));
            translated.insert(name, entry);
        }
        for name in &names {
            let subject = format!("server '{name}' in {path}");
            match translated.remove(name).filter(|_| in_use.contains(name)) {
                Some(mut entry) => {
                    self.report(&subject, &entry, |_| place.clone());
                    entry.extend(self.translate_written(name));
                    self.servers.insert(name.clone(), entry.options.into());
                }
                None if stored.is_some() => {
                    self.fault(&place, format!("{subject} is gone or disabled"))
                }
                None => self.fault(&place, format!("{subject} must be a map")),
            }
        }
        let modified = std::fs::metadata(&path).and_then(|file| file.modified()).ok();
        let modified = modified.filter(|time| *time >= SystemTime::UNIX_EPOCH);
        FromFile { file: Some(ServerFile { path, names, modified }), keys }
    }

    /// Adds the workflow's own servers: those of its entries that do not add to one of the file's.
    fn add_written(&mut self, has_a_file: bool, listed: Option<&Map<String, Value>>) {
        for (name, written) in self.written {
            if self.servers.contains_key(name) || is_disabled(written) == Some(true) {
                continue;
            }
            if !written.is_object() {
                self.servers.insert(name.clone(), written.clone());
                continue;
            }
            let options = self.translate_written(name);
            if !has_a_file || options.contains_key("url") || options.contains_key("command") {
                self.servers.insert(name.clone(), options.into());
            } else if let Some(listed) = listed.filter(|listed| !listed.contains_key(name)) {
                let hint = did_you_mean(name, listed.keys().map(String::as_str));
                let why = format!("server '{name}' has no url, and is not in {SERVERS_FROM}{hint}");
                self.fault(&self.place_of(name), why);
            }
        }
    }

    fn translate_written(&mut self, name: &str) -> Map<String, Value> {
        let place = self.place_of(name);
        match self.written.get(name) {
            Some(Value::Object(written)) => {
                let entry = Entry::translate(written, Source::Workflow);
                self.report(&format!("server '{name}'"), &entry, |key| place.key(key));
                return entry.options;
            }
            Some(_) => self.fault(&place, format!("server '{name}' must be a map")),
            None => {}
        }
        Map::new()
    }

    fn place_of(&self, server: &str) -> Place {
        self.node.config_place.key(SERVERS).key(server)
    }

    fn report(&mut self, subject: &str, entry: &Entry, place_of: impl Fn(&str) -> Place) {
        entry
            .faults
            .iter()
            .for_each(|(key, why)| self.fault(&place_of(key), format!("{subject}: {why}")));
        entry
            .warnings
            .iter()
            .for_each(|why| log::warn!("node '{}': {subject}: {why}", self.node.id));
    }

    fn fault(&mut self, place: &Place, why: String) {
        self.faults.push(self.document.fault(place, format!("node '{}': {why}", self.node.id)));
    }
}
