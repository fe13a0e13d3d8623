//! Where a call goes: a URL and its fixed headers, checked once and reused for every call.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use awc::http::Uri;
use awc::http::header::{self, HeaderName, HeaderValue};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::HttpError;
use crate::secret::{Secret, keys_in_query, redact};

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
/// The headers that decide where one HTTP message ends and the next begins. Users cannot set them.
const FRAMING_HEADERS: [HeaderName; 4] =
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::EXPECT, header::UPGRADE];

/// `Debug` and `Display` show only the origin and the path.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    url: Url,
    uri: Uri,
    peer: Arc<str>,
    headers: Vec<(HeaderName, HeaderValue)>,
    secrets: Vec<Secret>,
}

impl Target {
    /// A user and password in `url` move into an `Authorization` header. They, and any key in the
    /// query, are recorded as secrets to mask.
    pub(crate) fn new(mut url: Url) -> Result<Self, HttpError> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(HttpError::Url("it must start with http:// or https://"));
        }
        let login = Login::take(&mut url);
        url.set_fragment(None);
        let mut target = Self {
            uri: wire_uri(&url)?,
            peer: peer_of(&url).into(),
            headers: vec![
                (header::USER_AGENT, HeaderValue::from_static(USER_AGENT)),
                // A small compressed reply can unpack to any size.
                (header::ACCEPT_ENCODING, HeaderValue::from_static("identity")),
            ],
            secrets: Vec::new(),
            url: url.clone(),
        };
        target.header("host", &url[Position::BeforeHost..Position::AfterPort])?;
        if let Some(Login { token, password }) = login {
            target.header("authorization", &format!("Basic {}", token.expose()))?;
            target.secrets = vec![token, password];
        }
        for key in keys_in_query(url.query().unwrap_or_default()) {
            target.conceal(key.into());
            target.conceal(percent_decode_str(key).decode_utf8_lossy().into_owned().into());
        }
        Ok(target)
    }

    /// Sets a header, replacing any of the same name.
    pub(crate) fn header(&mut self, name: &str, value: &str) -> Result<(), HttpError> {
        // A whole "Name: value" line mistaken for a name must not be repeated in the error.
        let shown = name.trim_start().split([':', ' ', '=']).next().unwrap_or_default();
        let refuse = |problem| HttpError::Header { name: shown.into(), problem };
        let name = HeaderName::try_from(name).map_err(|_| refuse("has an invalid name"))?;
        if FRAMING_HEADERS.contains(&name) {
            return Err(refuse("cannot be set: the HTTP client manages it"));
        }
        let mut value = HeaderValue::try_from(value.trim_ascii())
            .map_err(|_| refuse("has a line break or a control character in its value"))?;
        value.set_sensitive(true);
        self.headers.retain(|(existing, _)| *existing != name);
        self.headers.push((name, value));
        Ok(())
    }

    /// Records a secret that is sent to this server, so that it is masked if the server repeats it.
    pub(crate) fn conceal(&mut self, secret: Secret) {
        if !self.secrets.contains(&secret) {
            self.secrets.push(secret);
        }
    }

    pub(crate) fn has_header(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| own == name)
    }

    /// Its headers, apart from its credentials and those that every request has.
    pub(crate) fn added_headers(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        let usual = [header::USER_AGENT, header::ACCEPT_ENCODING, header::AUTHORIZATION];
        let added = self.headers.iter().filter(move |(name, _)| !usual.contains(name));
        added.map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
    }

    /// Whether a header or the query holds one of its secrets. Others are only there to be masked.
    pub(crate) fn sends_a_secret(&self) -> bool {
        let values = self.headers.iter().filter_map(|(_, value)| value.to_str().ok());
        values.chain(self.url.query()).any(|text| self.secrets.iter().any(|it| it.is_in(text)))
    }

    pub(crate) fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    /// The URL without its user, password and fragment. Its query may hold a key.
    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn uri(&self) -> &Uri {
        &self.uri
    }

    pub(super) fn origin(&self) -> &str {
        &self.url[..Position::BeforePath]
    }

    pub(super) fn peer(&self) -> &Arc<str> {
        &self.peer
    }

    pub(super) fn headers(&self) -> &[(HeaderName, HeaderValue)] {
        &self.headers
    }

    /// This target moved to `location`, unless that has another scheme, host or port.
    pub(super) fn within_origin(&self, location: &str) -> Option<Self> {
        let url = self.url.join(location).ok()?;
        if url[..Position::BeforePath] != *self.origin() {
            return None;
        }
        Some(Self { uri: wire_uri(&url).ok()?, url, ..self.clone() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&self.url[..Position::AfterPath], &self.secrets))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({self})")
    }
}

/// The URI that awc sees. Its scheme is always `http`, because our connector has already done TLS.
/// Its host is a short dummy, because each client serves one origin and awc hashes the host name
/// twice for each call.
fn wire_uri(url: &Url) -> Result<Uri, HttpError> {
    Uri::try_from(format!("http://h{}", &url[Position::BeforePath..Position::AfterQuery]))
        .map_err(|_| HttpError::Url("it is too long, or has a character that HTTP does not allow"))
}

/// `host:port`, with the port even when it is the scheme's default.
pub(super) fn peer_of(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), port_of(url))
}

pub(super) fn port_of(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or_default()
}

/// The user and password of a URL.
pub(super) struct Login {
    /// The user and password in base64, as basic authentication sends them.
    pub(super) token: Secret,
    /// The password. If there is none, this is the user name, which is then likely to be an API
    /// key.
    password: Secret,
}

impl Login {
    pub(super) fn take(url: &mut Url) -> Option<Self> {
        let user: Vec<u8> = percent_decode_str(url.username()).collect();
        let password: Vec<u8> = percent_decode_str(url.password().unwrap_or_default()).collect();
        let private = [&password, &user].into_iter().find(|part| !part.is_empty())?;
        url.set_password(None).and(url.set_username("")).ok()?;
        Some(Self {
            token: BASE64.encode([&user[..], b":", &password].concat()).into(),
            password: String::from_utf8_lossy(private).as_ref().into(),
        })
    }
}
