//! The ways in which servers and models differ within one wire format, and how each is recognised.

use self::Quirk::*;
use self::Sign::*;

/// Something that a request has to do, or leave out, for a server to accept it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quirk {
    /// Responses is the default, since the models' tools may work only there.
    PrefersResponses,
    /// The token limit is `max_completion_tokens`.
    NewLimitName,
    /// The token limit is `max_tokens`, whatever else says otherwise.
    OldLimitName,
    NoStreamOptions,
    /// It refuses a schema for the answer, which then goes in the prompt.
    NoSchemaField,
    /// It sends encrypted reasoning unasked or has none, and may refuse to be asked.
    NoReasoningInclude,
    /// Each of the model's turns needs `reasoning_content`, if only an empty one.
    NeedsReasoningContent,
    /// The first call of each turn needs a thought signature.
    NeedsCallSignature,
    /// A turn of the model's has to lie between a tool's result and the user's next turn.
    NoUserAfterTool,
    /// The model reads only text.
    NoImages,
    NoPdfs,
}

enum Sign {
    /// One of these hosts. A leading dot stands for any subdomain.
    Host(&'static [&'static str]),
    /// The model's name, after any `vendor/`, starts with one of these.
    Model(&'static [&'static str]),
    HostAndModel(&'static [&'static str], &'static [&'static str]),
    /// The server refuses a request with an error that holds all of these.
    Error(&'static [&'static str]),
}

const OPENAI: &[&str] = &["api.openai.com", ".api.openai.com"];
const AZURE: &[&str] = &[
    ".openai.azure.com",
    ".openai.azure.us",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
];
const MISTRAL_MODELS: &[&str] =
    &["mistral", "ministral", "magistral", "codestral", "devstral", "pixtral", "open-mistral"];
const DEEPSEEK: &[&str] = &["api.deepseek.com"];
const DEEPSEEK_MODELS: &[&str] = &["deepseek-chat", "deepseek-reasoner"];

/// Everything in it is in lower case.
const TABLE: &[(Quirk, Sign)] = &[
    (PrefersResponses, Host(OPENAI)),
    (PrefersResponses, HostAndModel(AZURE, &["gpt-"])),
    (NewLimitName, Host(OPENAI)),
    (NewLimitName, Host(AZURE)),
    (NewLimitName, Host(&[".azure-api.net"])),
    (NewLimitName, Model(&["gpt-5", "gpt-6", "o1", "o3", "o4"])),
    (NewLimitName, Error(&["max_tokens", "use 'max_completion_tokens'"])),
    (OldLimitName, HostAndModel(AZURE, MISTRAL_MODELS)),
    (OldLimitName, Error(&["max_completion_tokens", "extra inputs"])),
    (NoStreamOptions, Host(&["api.mistral.ai"])),
    (NoStreamOptions, Error(&["stream_options"])),
    (NoSchemaField, Host(DEEPSEEK)),
    (NoSchemaField, Host(&["api.z.ai", "api.moonshot.ai"])),
    (NoSchemaField, Model(DEEPSEEK_MODELS)),
    (NoSchemaField, Error(&["response_format", "unavailable"])),
    (NoSchemaField, Error(&["response_format", "support"])),
    (NoSchemaField, Error(&["json_schema", "support"])),
    (NoReasoningInclude, Host(OPENAI)),
    (NoReasoningInclude, Model(&["gpt-3", "gpt-4", "ft:gpt-3", "ft:gpt-4"])),
    (NoReasoningInclude, Error(&["encrypted", "not supported"])),
    (NeedsReasoningContent, Host(DEEPSEEK)),
    (NeedsReasoningContent, Model(DEEPSEEK_MODELS)),
    (NeedsReasoningContent, Error(&["reasoning_content", "must be passed"])),
    (NeedsReasoningContent, Error(&["reasoning_content", "missing"])),
    (NeedsCallSignature, Host(&["generativelanguage.googleapis.com"])),
    (NeedsCallSignature, Model(&["gemini-3"])),
    (NeedsCallSignature, Error(&["thought_signature", "missing"])),
    (NoUserAfterTool, Host(&["api.mistral.ai"])),
    (NoUserAfterTool, Model(MISTRAL_MODELS)),
    (NoUserAfterTool, Error(&["'user' after role 'tool'"])),
    (NoUserAfterTool, Error(&["roles must alternate"])),
    (NoImages, Error(&["not support image"])),
    (NoImages, Error(&["not support vision"])),
    (NoImages, Error(&["not support multimodal"])),
    (NoImages, Error(&["not a multimodal model"])),
    (NoImages, Error(&["no endpoints", "image input"])),
    (NoImages, Error(&["image input is not supported"])),
    (NoImages, Error(&["missing data required for image input"])),
    (NoImages, Error(&["image_url is only supported"])),
    (NoImages, Error(&["unknown variant `image_url`"])),
    (NoImages, Error(&["content must be a string"])),
    (NoPdfs, Error(&["unknown variant `file`"])),
    (NoPdfs, Error(&["unknown part type: file"])),
    (NoPdfs, Error(&["unsupported content[].type"])),
];

/// A set of quirks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quirks(u16);

impl Quirks {
    /// Those that `model` is known to have at `host`.
    pub(super) fn of(host: &str, model: &str) -> Self {
        let model = model.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let is_named = |starts: &[&str]| starts.iter().any(|start| model.starts_with(start));
        Self::matching(|sign| match sign {
            Host(hosts) => is_among(host, hosts),
            Model(models) => is_named(models),
            HostAndModel(hosts, models) => is_among(host, hosts) && is_named(models),
            Error(_) => false,
        })
    }

    /// Those that the body of a refusal, in lower case, points to.
    pub(super) fn named_in(error: &str) -> Self {
        Self::matching(
            |sign| matches!(sign, Error(parts) if parts.iter().all(|it| error.contains(it))),
        )
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u16) != 0
    }

    fn matching(holds: impl Fn(&Sign) -> bool) -> Self {
        let rows = TABLE.iter().filter(|(_, sign)| holds(sign));
        Self(rows.fold(0, |all, (quirk, _)| all | (1 << *quirk as u16)))
    }
}

pub(super) fn is_azure(host: &str) -> bool {
    is_among(host, AZURE)
}

fn is_among(host: &str, known: &[&str]) -> bool {
    known.iter().any(|it| if it.starts_with('.') { host.ends_with(it) } else { host == *it })
}
