//! Holds a reply to the limits on values and memory, while it arrives and before it is parsed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::HttpError;
use crate::memory_limit::{MemoryLimit, Share, UNCOUNTED_BYTES};
use crate::message::{JsonSize, OverLimit, Scanner};

/// A reply is held as it was parsed, and again as a payload.
const COPIES: usize = 2;
/// A reply that needs no more memory than this never waits for it.
const ORDINARY_BYTES: usize = 8 << 20;
/// How long a larger one waits. The runs that hold the memory may be waiting for this one's node.
const PATIENCE: Duration = Duration::from_secs(30);
/// Text this short takes too little memory to be worth scanning.
const SHORT_TEXT_BYTES: usize = 4096;

pub(crate) struct ReplyMeter {
    limit: Arc<MemoryLimit>,
    /// Looked up when it is first needed.
    share: Option<Arc<Share>>,
    scanner: Scanner,
    /// What has been taken from the share.
    taken: usize,
}

impl ReplyMeter {
    pub(super) fn new(limit: Arc<MemoryLimit>) -> Self {
        Self { limit, share: None, scanner: Scanner::default(), taken: 0 }
    }

    /// For a reply that is read outside the job that waits for it.
    pub(crate) fn charged_to(self, share: Option<Arc<Share>>) -> Self {
        Self { share, ..self }
    }

    /// Counts the next piece of the reply.
    pub(crate) async fn feed(&mut self, piece: &[u8]) -> Result<(), HttpError> {
        self.scanner.feed(piece);
        self.reach(self.scanner.size()).await
    }

    /// Counts what is new in a buffer that grows until it is parsed, and then starts again.
    pub(crate) async fn watch(&mut self, buffer: &[u8]) -> Result<(), HttpError> {
        if buffer.len() < self.scanner.size().bytes() {
            self.scanner = Scanner::default();
        }
        if buffer.len() <= SHORT_TEXT_BYTES.min(self.limit.settings.limits.payload_values) {
            return Ok(());
        }
        self.feed(&buffer[self.scanner.size().bytes()..]).await
    }

    /// Makes sure that there is room for the reply to be this large.
    pub(crate) async fn reach(&mut self, size: JsonSize) -> Result<(), HttpError> {
        let most = self.limit.settings.limits.payload_values;
        if size.values() > most {
            return Err(OverLimit::Values(most).into());
        }
        let needed = size.memory_with_copies().saturating_mul(COPIES);
        if needed > self.taken.max(UNCOUNTED_BYTES) {
            Box::pin(self.take(needed)).await?;
        }
        Ok(())
    }

    async fn take(&mut self, needed: usize) -> Result<(), HttpError> {
        let limit = &self.limit;
        let share = self
            .share
            .get_or_insert_with(|| Share::current().unwrap_or_else(|| limit.share("", "")));
        if needed <= ORDINARY_BYTES {
            share.hold(needed - self.taken)?;
        } else {
            let grown = timeout(PATIENCE, share.grow(needed - self.taken)).await;
            grown.map_err(|_| HttpError::NoRoom { limit: limit.bytes() })??;
        }
        self.taken = needed;
        Ok(())
    }
}
