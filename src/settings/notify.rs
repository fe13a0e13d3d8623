//! The setting `notify`: who is told when a run needs attention.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::{Value, json};
use url::Url;

use super::values::{Problem, names, text};
use super::{Settings, SettingsError};
use crate::digest;
use crate::expr::SecretRef;
use crate::secret::Secret;
use crate::suggest::did_you_mean;

const FIELDS: [&str; 4] = ["url", "secret", "format", "on"];

/// What a notice is about. It prints as the notice's `type`, such as `run.failed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoticeType {
    /// A question or an approval waits for a person.
    QuestionOpened,
    /// Nobody answered it in time.
    QuestionExpired,
    /// A run has ended with an error.
    RunFailed,
    /// A run cannot go on until something is mended.
    RunPaused,
    /// A schedule's due time has passed with no run.
    ScheduleSkipped,
    /// A budget with `per` has reached a limit, for the first time in this period.
    BudgetSpent,
    /// A run waits for a login to an MCP server.
    LoginNeeded,
}

impl NoticeType {
    const ALL: [Self; 7] = [
        Self::QuestionOpened,
        Self::QuestionExpired,
        Self::RunFailed,
        Self::RunPaused,
        Self::ScheduleSkipped,
        Self::BudgetSpent,
        Self::LoginNeeded,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::QuestionOpened => "question.opened",
            Self::QuestionExpired => "question.expired",
            Self::RunFailed => "run.failed",
            Self::RunPaused => "run.paused",
            Self::ScheduleSkipped => "schedule.skipped",
            Self::BudgetSpent => "budget.spent",
            Self::LoginNeeded => "login.needed",
        }
    }
}

impl fmt::Display for NoticeType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One receiver of notices, for [`Settings::notify`]. Its URL and its secret may each be a
/// reference, such as `decrypted:slack`.
///
/// ```
/// use callboard::{NoticeType, Notify, Settings};
///
/// let mut settings = Settings::default();
/// settings.notify(Notify::webhook("https://ops.example.com/hook").secret("decrypted:hook"))?;
/// settings.notify(Notify::slack("decrypted:slack").on([NoticeType::QuestionOpened]))?;
/// # Ok::<(), callboard::SettingsError>(())
/// ```
#[derive(Clone)]
pub struct Notify(Value);

impl Notify {
    /// Posts `{type, timestamp, data}` to `url`, as Standard Webhooks has it.
    pub fn webhook(url: impl Into<Secret>) -> Self {
        Self(json!({ "url": url.into().expose() }))
    }

    /// Posts text to one of Slack's incoming webhooks.
    pub fn slack(url: impl Into<Secret>) -> Self {
        Self(json!({ "url": url.into().expose(), "format": "slack" }))
    }

    /// Signs each webhook with this key, which is written `whsec_<base64>`.
    pub fn secret(mut self, secret: impl Into<Secret>) -> Self {
        self.0["secret"] = secret.into().expose().into();
        self
    }

    /// Adds to the types that are sent. Without this, all are.
    pub fn on(mut self, types: impl IntoIterator<Item = NoticeType>) -> Self {
        let earlier = self.0["on"].as_array().into_iter().flatten().cloned();
        self.0["on"] = earlier.chain(types.into_iter().map(|it| it.name().into())).collect();
        self
    }
}

impl fmt::Debug for Notify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notify").finish_non_exhaustive()
    }
}

impl Settings {
    /// Adds a receiver to `notify`.
    ///
    /// # Errors
    ///
    /// [`SettingsError::BadValue`] if its URL or secret cannot be used, if it takes no type of
    /// notice, or if it has been added already.
    pub fn notify(&mut self, receiver: Notify) -> Result<(), SettingsError> {
        add(&mut self.notify, &receiver.0)
            .map_err(|problem| SettingsError::BadValue { key: "notify".into(), problem: problem.0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NoticeFormat {
    Webhook,
    Slack,
}

/// One item of `notify`.
#[derive(Clone)]
pub(crate) struct Receiver {
    /// The same in every process that writes the same `url` and `format`.
    pub id: String,
    /// Whoever knows a Slack URL can post to it, so every URL is treated as a secret.
    pub url: SecretRef,
    pub secret: Option<SecretRef>,
    pub format: NoticeFormat,
    pub on: Vec<NoticeType>,
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("on", &self.on).finish_non_exhaustive()
    }
}

pub(super) fn receivers(value: &Value) -> Result<Vec<Receiver>, Problem> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut receivers = Vec::new();
    items.iter().try_for_each(|item| add(&mut receivers, item))?;
    Ok(receivers)
}

fn add(receivers: &mut Vec<Receiver>, item: &Value) -> Result<(), Problem> {
    let place = format!("item {}:", receivers.len() + 1);
    let new = receiver(item).map_err(|problem| problem.of(&place))?;
    if receivers.iter().any(|earlier| earlier.id == new.id) {
        return Err(Problem::from("has the url of an earlier item").of(&place));
    }
    receivers.push(new);
    Ok(())
}

fn receiver(item: &Value) -> Result<Receiver, Problem> {
    let fields = item.as_object().ok_or("must be a map with a url")?;
    if let Some(field) = fields.keys().find(|field| !FIELDS.contains(&field.as_str())) {
        return Err(Problem(format!("unknown key '{field}'{}", did_you_mean(field, FIELDS))));
    }
    let field = |name: &str| text(&item[name]).map_err(|problem| problem.of(name));
    let optional = |name: &str| fields.contains_key(name).then(|| field(name)).transpose();
    let url = field("url")?;
    let secret = optional("secret")?;
    let (format, format_name) = match optional("format")?.map(|it| it.to_lowercase()).as_deref() {
        None | Some("webhook") => (NoticeFormat::Webhook, "webhook"),
        Some("slack") if secret.is_none() => (NoticeFormat::Slack, "slack"),
        Some("slack") => return Err("secret is of no use to Slack, whose url is the secret".into()),
        Some(_) => return Err("format must be webhook or slack".into()),
    };
    Ok(Receiver {
        id: digest::short(&[&url, format_name]),
        url: reference_or(&url, notice_url)?,
        secret: secret.map(|secret| reference_or(&secret, signing_key)).transpose()?,
        format,
        on: fields.get("on").map_or(Ok(NoticeType::ALL.into()), types)?,
    })
}

/// A reference to a secret, or else a value that `read` accepts.
fn reference_or<T>(
    written: &str,
    read: fn(&str) -> Result<T, Problem>,
) -> Result<SecretRef, Problem> {
    SecretRef::parse(written).or_else(|_| read(written).map(|_| SecretRef::Given(written.into())))
}

pub(crate) fn notice_url(text: &str) -> Result<Url, Problem> {
    if text.contains("${") {
        return Err("url can be one reference as a whole, and cannot hold any".into());
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(url.ok_or("url must be a URL that starts with http:// or https://")?)
}

/// The bytes that a secret stands for. Its prefix and its padding may be left out.
pub(crate) fn signing_key(secret: &str) -> Result<Vec<u8>, Problem> {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
    let key = STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty());
    Ok(key.ok_or("secret must be whsec_ and then base64, as from `openssl rand -base64 32`")?)
}

fn types(value: &Value) -> Result<Vec<NoticeType>, Problem> {
    let known = NoticeType::ALL.map(NoticeType::name);
    let read = |name: &String| {
        NoticeType::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            Problem(format!("on takes only {}{}", known.join(", "), did_you_mean(name, known)))
        })
    };
    match names(value).map_err(|problem| problem.of("on"))?.as_slice() {
        [] => Err("on must not be empty; leave it out for every type".into()),
        names => names.iter().map(read).collect(),
    }
}
