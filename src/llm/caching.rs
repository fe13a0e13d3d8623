//! What a request asks of the provider's prompt cache.

use super::context::BYTES_PER_TOKEN;
use super::digest::Digest;
use super::wire::Format;
use super::{ChatRequest, Media, Route};

/// No provider caches a prefix of fewer than 512 tokens.
const LEAST_CACHED_BYTES: usize = 2048;

/// The default asks for nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Caching {
    /// A later request will repeat all of this one, and add to it.
    pub continues: bool,
    /// The start of the request, if other messages will send the same.
    pub shared: Option<SharedStart>,
    /// How many turns the last two compactions left as they will stay, the older one first.
    pub settled: [usize; 2],
    /// The entries should last for an hour at least.
    pub is_long: bool,
    /// The model charges for writes. Those of OpenAI's that do also take marks and a mode.
    pub charges_writes: bool,
    /// The user vouches that a server which is not OpenAI's passes its cache fields on.
    pub trusts_gateway: bool,
}

/// The tools, the system prompt, the first `turns`, and of the next turn `bytes` of its text and its
/// first `files`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SharedStart {
    pub turns: usize,
    pub bytes: usize,
    pub files: usize,
}

impl Caching {
    pub(super) fn is_on(&self) -> bool {
        self.continues || self.shared.is_some()
    }
}

impl Route {
    /// A server that only imitates OpenAI may refuse a request for a field that it does not know.
    pub(super) fn takes_cache_fields(&self, caching: &Caching) -> bool {
        match self.format {
            Format::Anthropic => true,
            Format::Chat | Format::Responses => self.is_openais_own() || caching.trusts_gateway,
            Format::Ollama => false,
        }
    }

    /// Why the request cannot ask for what `caching` wants.
    pub(crate) fn cannot_cache(&self, caching: &Caching) -> Option<&'static str> {
        if !caching.is_long {
            None
        } else if !self.takes_cache_fields(caching) {
            Some("cache: 1h needs the provider anthropic or openai")
        } else {
            let has_no_lifetime = self.format == Format::Chat && caching.charges_writes;
            has_no_lifetime.then_some("cache: 1h needs api: responses with this model")
        }
    }
}

impl ChatRequest<'_> {
    /// Whether what the request writes to the cache is kept for long, which costs more.
    pub(crate) fn caches_for_long(&self) -> bool {
        let ttl = |key| self.extra(key).and_then(|options| options["ttl"].as_str());
        self.caching.is_long
            || ttl("cache_control") == Some("1h")
            || ttl("prompt_cache_options") == Some("12h")
    }

    /// Identifies the start that other messages share, if that may be long enough to be cached.
    pub(crate) fn shared_start_id(&self) -> Option<u64> {
        let shared = self.caching.shared?;
        let tools = self.tools.iter().flat_map(|set| set.tools());
        let tool_bytes = tools.map(|it| it.description.len() + it.input_schema.to_string().len());
        let text_bytes = self.shared_texts(shared).map(str::len);
        let file_bytes = self.shared_files(shared).map(|file| file.tokens() * BYTES_PER_TOKEN);
        let mut total = 0;
        let is_long_enough = text_bytes.chain(file_bytes).chain(tool_bytes).any(|bytes| {
            total += bytes;
            total >= LEAST_CACHED_BYTES
        });
        is_long_enough.then(|| self.start_digest().into())
    }

    /// The same for all requests that begin alike.
    pub(super) fn start_digest(&self) -> Digest {
        let tools = self.tools.iter().flat_map(|set| set.tools()).map(|tool| tool.name.as_str());
        let shared = self.caching.shared.unwrap_or_default();
        let files = self.shared_files(shared).map(|file| file.digest.as_str());
        tools
            .chain(self.shared_texts(shared))
            .chain(files)
            .fold(Digest::of(self.model), Digest::and)
    }

    fn shared_files(&self, shared: SharedStart) -> impl Iterator<Item = &Media> {
        let whole = self.turns.iter().take(shared.turns).flat_map(|turn| turn.files());
        let begun = self.turns.get(shared.turns).and_then(|turn| turn.files().get(..shared.files));
        whole.chain(begun.unwrap_or_default())
    }

    fn shared_texts(
        &self,
        SharedStart { turns, bytes, .. }: SharedStart,
    ) -> impl Iterator<Item = &str> {
        let whole = self.turns.iter().take(turns).map(|turn| turn.content());
        let begun = self.turns.get(turns).and_then(|turn| turn.content().get(..bytes));
        self.system().into_iter().chain(whole).chain(begun)
    }
}
