//! Where a provider's calls go, and in which wire format.

use url::Url;

use super::digest::Digest;
use super::quirks::{Quirk, Quirks, is_azure};
use super::wire::Format;
use super::{Api, Provider};

const OPENAI_BASE: &str = "https://api.openai.com/v1";
const ANTHROPIC_BASE: &str = "https://api.anthropic.com";
const OLLAMA_BASE: &str = "http://127.0.0.1:11434";
const OPENAI_KEY: &str = "OPENAI_API_KEY";
const ANTHROPIC_KEY: &str = "ANTHROPIC_API_KEY";
pub(crate) const KEY_VARIABLES: [&str; 2] = [OPENAI_KEY, ANTHROPIC_KEY];
const OLLAMA_PORT: u16 = 11434;
/// Later versions refuse `temperature`, whatever its value.
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// The messages never quote the URL, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RouteError {
    #[error("baseUrl is not a valid URL: {0}")]
    NotAUrl(#[from] url::ParseError),
    #[error("baseUrl must start with http:// or https://")]
    NotHttp,
    #[error("provider {0} has no api '{1}': api is for openai and openai-compatible")]
    NoSuchApi(Provider, Api),
}

/// What the codecs need to know about an endpoint and its model.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(super) format: Format,
    /// Identifies the endpoint, so that reasoning is sent back only to the endpoint that made it.
    pub(super) endpoint: Digest,
    pub(super) quirks: Quirks,
    host: HostKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HostKind {
    /// The provider's default origin.
    Own,
    /// One of OpenAI's hosts for a region.
    Regional,
    Azure,
    /// Azure's older form, with the deployment in the path.
    AzureDeployment,
    Other,
}

impl Route {
    /// The route, and the URL to post to.
    pub(crate) fn new(
        provider: Provider,
        api: Option<Api>,
        base_url: Option<&str>,
        model: &str,
    ) -> Result<(Self, Url), RouteError> {
        let own = Url::parse(default_base(provider).ok_or(RouteError::NotHttp)?)?;
        let mut url = match base_url.map(str::trim) {
            Some(base) => parse_base(provider, base)?,
            None => own.clone(),
        };
        let host = HostKind::of(&url, &own);
        let base_path = match (url.path().trim_end_matches('/'), host, provider) {
            ("" | "/openai", HostKind::Azure, Provider::OpenAi | Provider::OpenAiCompatible) => {
                "/openai/v1"
            }
            (path, ..) => path,
        };
        let quirks = Quirks::of(url.host_str().unwrap_or_default(), model);
        let prefers_responses =
            quirks.has(Quirk::PrefersResponses) && host != HostKind::AzureDeployment;
        let format = choose_format(provider, api, prefers_responses, base_path)?;
        url.set_path(&full_path(format, base_path));
        let endpoint = Digest::of(url.origin().ascii_serialization()).and(url.path());
        Ok((Self { format, endpoint, quirks, host }, url))
    }

    /// The variable that may supply the key. A provider's key is never offered to another host.
    pub(crate) fn default_key_variable(&self) -> Option<&'static str> {
        match (self.host, self.format) {
            (HostKind::Own, Format::Chat | Format::Responses) => Some(OPENAI_KEY),
            (HostKind::Own, Format::Anthropic) => Some(ANTHROPIC_KEY),
            _ => None,
        }
    }

    /// The header that carries the key, and what goes before the key in it.
    pub(crate) fn key_header(&self) -> (&'static str, &'static str) {
        match (self.format, self.host) {
            (Format::Anthropic, _) => ("x-api-key", ""),
            (_, HostKind::AzureDeployment) => ("api-key", ""),
            _ => ("authorization", "Bearer "),
        }
    }

    /// The headers that every call needs.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let version = (self.format == Format::Anthropic).then_some(ANTHROPIC_VERSION);
        std::iter::once(("content-type", "application/json"))
            .chain(version.map(|version| ("anthropic-version", version)))
    }

    pub(super) fn is_openais_own(&self) -> bool {
        matches!(self.host, HostKind::Own | HostKind::Regional)
    }

    /// Identifies `model` at this address.
    pub(crate) fn id_of(&self, model: &str) -> u64 {
        self.endpoint.and(model).into()
    }
}

impl HostKind {
    fn of(url: &Url, own: &Url) -> Self {
        let name = url.host_str().unwrap_or_default();
        if url.origin() == own.origin() {
            Self::Own
        } else if name.ends_with(".api.openai.com") {
            Self::Regional
        } else if !is_azure(name) {
            Self::Other
        } else if url.path().starts_with("/openai/deployments/") {
            Self::AzureDeployment
        } else {
            Self::Azure
        }
    }
}

fn default_base(provider: Provider) -> Option<&'static str> {
    match provider {
        Provider::OpenAi | Provider::OpenAiCompatible => Some(OPENAI_BASE),
        Provider::Anthropic => Some(ANTHROPIC_BASE),
        Provider::Ollama => Some(OLLAMA_BASE),
        Provider::Custom => None,
    }
}

fn parse_base(provider: Provider, base: &str) -> Result<Url, RouteError> {
    let url = match (base.contains("://"), provider) {
        (true, _) => Url::parse(base)?,
        (false, Provider::Ollama) => ollama_host(base)?,
        (false, _) => return Err(RouteError::NotHttp),
    };
    matches!(url.scheme(), "http" | "https").then_some(url).ok_or(RouteError::NotHttp)
}

/// Reads `host` or `host:port` the way Ollama's own tools read `OLLAMA_HOST`.
fn ollama_host(host: &str) -> Result<Url, RouteError> {
    // Parse with a made-up scheme: `http` drops an explicit port 80, which would then look unset.
    let port = Url::parse(&format!("ollama://{host}"))?.port().unwrap_or(OLLAMA_PORT);
    let mut url = Url::parse(&format!("http://{host}"))?;
    url.set_port(Some(port)).map_err(|()| RouteError::NotHttp)?;
    Ok(url)
}

fn choose_format(
    provider: Provider,
    api: Option<Api>,
    prefers_responses: bool,
    path: &str,
) -> Result<Format, RouteError> {
    Ok(match (provider, api) {
        (Provider::Anthropic, None) => Format::Anthropic,
        (Provider::Ollama, None) => Format::Ollama,
        (Provider::Anthropic | Provider::Ollama, Some(api)) => {
            return Err(RouteError::NoSuchApi(provider, api));
        }
        (_, Some(Api::Chat)) => Format::Chat,
        (_, Some(Api::Responses)) => Format::Responses,
        (_, None) if path.ends_with("/chat/completions") => Format::Chat,
        (_, None) if path.ends_with("/responses") => Format::Responses,
        (_, None) if prefers_responses => Format::Responses,
        (_, None) => Format::Chat,
    })
}

/// The endpoint's full path. `base` may already end with none, some or all of it.
fn full_path(format: Format, base: &str) -> String {
    const OPENAI_ENDINGS: &[&str] = &["/chat/completions", "/responses"];
    let (endings, suffix): (&[&str], _) = match format {
        Format::Chat if base.is_empty() => (&[], "/v1/chat/completions"),
        Format::Responses if base.is_empty() => (&[], "/v1/responses"),
        Format::Chat => (OPENAI_ENDINGS, "/chat/completions"),
        Format::Responses => (OPENAI_ENDINGS, "/responses"),
        Format::Anthropic => (&["/v1/messages", "/v1"], "/v1/messages"),
        Format::Ollama => (&["/api/chat", "/api", "/v1"], "/api/chat"),
    };
    let prefix = endings.iter().find_map(|ending| base.strip_suffix(ending)).unwrap_or(base);
    format!("{prefix}{suffix}")
}
