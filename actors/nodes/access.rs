//! Where a call goes and with which credentials: the address, the key and the headers.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::headers::Headers;
use crate::actors::host::{Context, Options};
use crate::client::http::{HttpError, Target};
use crate::expr::{EnvRef, ExprError, Part, Root, Template, UrlText, refuse_bare_reference};
use crate::failure::Failure;
use crate::secret::{
    REFERENCE_PREFIX, Secret, hints_at_a_key, may_hold_a_key, names_a_credential, passwords_in,
    spells_out_a_credential,
};

pub(super) const USE_A_REFERENCE: &str = "write ${decrypted:<name>} or ${env.NAME} in its place";

/// Text that is a secret or may hold some.
pub(super) enum Sensitive {
    /// A secret that was given in Rust.
    Given(Secret),
    /// `decrypted:<name>`.
    Named(String),
    Template(Template),
}

impl Sensitive {
    pub(super) fn read(options: &mut Options<'_>, key: &str, value: &Value) -> Option<Self> {
        options.allow_secrets(key);
        let Some(name) = value.as_str().and_then(|text| text.trim().strip_prefix(REFERENCE_PREFIX))
        else {
            let template = options.template_in(key, value)?;
            EnvRef::collect_in(&template, &mut options.parsed.read_live);
            options.accept(key, refuse_bare_reference(key, &template))?;
            return Some(Self::Template(template));
        };
        if name.is_empty() || name.contains("${") {
            options
                .fault(key, format!("{key}: {REFERENCE_PREFIX} must be followed by a plain name"));
            return None;
        }
        let given = options.secrets.iter().find(|(given, _)| given == name);
        Some(
            given.map_or_else(
                || Self::Named(name.into()),
                |(_, secret)| Self::Given(secret.clone()),
            ),
        )
    }

    /// An option that takes only a reference, so that a key is never in a file or from a message.
    pub(super) fn read_reference(options: &mut Options<'_>, key: &'static str) -> Option<Self> {
        let value = options.raw(key)?;
        let reference = Self::read(options, key, value)?;
        let is_reference = match &reference {
            Self::Template(template) => matches!(template.parts(), [Part::Lookup(only)]
                if !template.reads_message() && only.fallback().is_none_or(str::is_empty)),
            _ => true,
        };
        let why = format!(
            "{key} must be decrypted:<name> or ${{env.NAME}}, not a literal or message data"
        );
        options.accept(key, is_reference.then_some(reference).ok_or(why))
    }

    /// Reads a map such as `headers`. `entry` is what errors call one of its entries.
    pub(super) fn read_map(
        options: &mut Options<'_>,
        key: &'static str,
        entry: &str,
    ) -> Vec<(String, Self)> {
        let Some(value) = options.raw(key) else { return Vec::new() };
        let entries = options.accept(key, value.as_object().ok_or(format!("{key} must be a map")));
        let read = |(name, value): (&String, _)| {
            let text = Self::read(options, key, value)?;
            // A workflow is stored with its runs, so a key that it spelt out would be stored too.
            let is_literal = matches!(&text, Self::Template(text) if text.literal().is_some());
            if is_literal && names_a_credential(name) {
                let why = format!("{entry} '{name}' cannot hold a literal key: {USE_A_REFERENCE}");
                options.fault(key, why);
            }
            Some((name.clone(), text))
        };
        entries.into_iter().flatten().filter_map(read).collect()
    }

    pub(super) fn is_constant(&self) -> bool {
        match self {
            Self::Given(_) => true,
            Self::Named(_) => false,
            Self::Template(template) => template.literal().is_some(),
        }
    }

    pub(super) fn names_a_secret(&self) -> bool {
        !matches!(self, Self::Template(template) if !template.names_a_secret())
    }

    pub(super) fn reads_message(&self) -> bool {
        matches!(self, Self::Template(template) if template.reads_message())
    }

    /// Fills in the text, and adds the secrets in it to `used`.
    pub(super) fn resolve(&self, cx: &Context, used: &mut Vec<Secret>) -> Result<String, Failure> {
        let secrets = cx.secrets();
        let secret = match self {
            Self::Given(secret) => secret.clone(),
            Self::Named(name) => secrets.get(name).map_err(|error| cx.unresolved(error.into()))?,
            Self::Template(template) => {
                return template
                    .render_secret(cx, secrets, used)
                    .map_err(|error| cx.unresolved(error));
            }
        };
        used.push(secret.clone());
        Ok(secret.expose().into())
    }

    /// As [`Self::resolve`], but `${env.NAME}` is plain text: masking `${env.HOME}` for a command
    /// would garble every path that its tools return.
    pub(super) fn resolve_with_plain_env(
        &self,
        cx: &Context,
        used: &mut Vec<Secret>,
    ) -> Result<String, Failure> {
        let Self::Template(template) = self else { return self.resolve(cx, used) };
        let text = template.join(|lookup| lookup.open_text(cx, cx.secrets(), used));
        text.map(String::from).map_err(|error| cx.unresolved(error))
    }

    /// The value of the header or the program's variable `name`. Each placeholder in it is judged by
    /// itself, so that a host or a tenant beside a key stays plain.
    pub(super) fn resolve_entry(
        &self,
        name: &str,
        cx: &Context,
        used: &mut Vec<Secret>,
    ) -> Result<String, Failure> {
        let Self::Template(template) = self else { return self.resolve(cx, used) };
        let secrets = cx.secrets();
        let mut plain_variables = Vec::new();
        let text = template.join(|lookup| {
            let is_a_variable = lookup.root() == Root::Env;
            let has_a_keys_name = || hints_at_a_key(name) || hints_at_a_key(lookup.name());
            if lookup.names_a_secret() || (is_a_variable && has_a_keys_name()) {
                return lookup.secret_text(cx, secrets, used);
            }
            let value = lookup.text(cx)?;
            if is_a_variable {
                plain_variables.push((lookup.name(), value.clone()));
            } else if names_a_credential(name) {
                used.push(value.trim().into());
            }
            Ok(value)
        });
        let text = text.map_err(|error| cx.unresolved(error))?;
        for (variable, value) in plain_variables {
            let is_in_a_password =
                || passwords_in(&text).any(|password| password.contains(value.trim()));
            if may_hold_a_key(name, &value) || is_in_a_password() {
                used.extend(secrets.env(variable));
            }
        }
        Ok(text.into())
    }
}

/// The options that say where a call goes, and with which credentials.
pub(super) struct Access {
    url: Option<Sensitive>,
    key: Option<Sensitive>,
    headers: Headers,
    /// Set once it is known to be the same for every message.
    constant: OnceLock<Arc<Resolved>>,
}

/// [`Access`] for one message. Equal ones can share an endpoint.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Resolved {
    pub url: Option<String>,
    pub host_from_data: bool,
    /// `Some` and empty when the option is set to nothing on purpose.
    pub key: Option<String>,
    headers: Vec<(String, String)>,
    secrets: Vec<Secret>,
}

impl Access {
    pub(super) fn read(options: &mut Options<'_>, url: &'static str, key: &'static str) -> Self {
        options.allow_secrets(url);
        let mut address = options.raw(url);
        if address.take_if(|url| url.as_str().is_some_and(spells_out_a_credential)).is_some() {
            options.fault(
                url,
                format!("{url} cannot hold a literal password or key: {USE_A_REFERENCE}"),
            );
        }
        Self {
            url: address.and_then(|value| Sensitive::read(options, url, value)),
            key: Sensitive::read_reference(options, key),
            headers: Headers::read(options),
            constant: OnceLock::new(),
        }
    }

    pub(super) fn has_url(&self) -> bool {
        self.url.is_some()
    }

    pub(super) fn literal_url(&self) -> Option<&str> {
        match &self.url {
            Some(Sensitive::Template(url)) => url.literal(),
            _ => None,
        }
    }

    /// The address alone. Unlike [`Self::resolve`], it needs no key and never suspends the run.
    pub(super) fn url(&self, cx: &Context) -> Result<Option<Cow<'_, str>>, ExprError> {
        let Some(url) = &self.url else { return Ok(None) };
        Ok(Some(match url {
            Sensitive::Given(secret) => secret.expose().into(),
            Sensitive::Named(name) => cx.secrets().get(name)?.expose().to_owned().into(),
            Sensitive::Template(url) => match url.literal() {
                Some(literal) => literal.into(),
                None => UrlText::render(url, cx, cx.secrets(), |_, _| false)?.text.into(),
            },
        }))
    }

    pub(super) fn resolve(&self, cx: &Context) -> Result<Arc<Resolved>, Failure> {
        if let Some(constant) = self.constant.get() {
            return Ok(constant.clone());
        }
        let mut resolved = Resolved::default();
        resolved.url = match &self.url {
            Some(Sensitive::Template(url)) => {
                let url = UrlText::render(url, cx, cx.secrets(), |_, _| false)
                    .map_err(|error| cx.unresolved(error))?;
                resolved.host_from_data = url.host_from_data;
                resolved.secrets = url.secrets;
                Some(url.text)
            }
            other => {
                other.as_ref().map(|url| url.resolve(cx, &mut resolved.secrets)).transpose()?
            }
        };
        resolved.key =
            self.key.as_ref().map(|key| key.resolve(cx, &mut resolved.secrets)).transpose()?;
        resolved.headers = self.headers.resolve(cx, &mut resolved.secrets)?;
        let resolved = Arc::new(resolved);
        if self.url.iter().chain(&self.key).all(Sensitive::is_constant)
            && self.headers.is_constant()
        {
            self.constant.get_or_init(|| resolved.clone());
        }
        Ok(resolved)
    }
}

impl Resolved {
    /// Gives `target` the headers, and tells it what to keep out of errors.
    pub(super) fn apply(&self, target: &mut Target) -> Result<(), HttpError> {
        self.secrets.iter().for_each(|secret| target.conceal(secret.clone()));
        self.headers.iter().try_for_each(|(name, value)| target.header(name, value))
    }
}

/// The builder methods for `headers`.
macro_rules! header_setters {
    () => {
        $crate::actors::host::setters! {
            /// Adds a request header, with placeholders. A stored run keeps its text, unless that
            /// is a literal key, as in `Authorization`.
            header(name: &str, template: impl Into<$crate::Template>) => ["headers", name] = template;
        }

        /// Adds a request header whose value is never shown or stored.
        pub fn secret_header(mut self, name: &str, value: impl Into<$crate::Key>) -> Self {
            self.spec().put_key(&["headers", name], value.into());
            self
        }
    };
}
pub(crate) use header_setters;
