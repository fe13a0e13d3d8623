//! Finding stored runs and open questions.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use super::Runtime;
use crate::actors::error::Error;
use crate::policy::input::InputRequest;
use crate::report::RunRecord;
use crate::store::{InputFilter, RunFilter, listing};
use crate::timestamp::Timestamp;

impl Runtime {
    /// The stored runs that pass `filter`, newest first. For many runs, use [`Runtime::stream_runs`].
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn runs(&self, filter: RunFilter) -> Result<Vec<RunRecord>, Error> {
        self.stream_runs(filter).try_collect().await
    }

    /// The stored runs that pass `filter`, newest first. They are read a few at a time, as the stream
    /// is polled. If the store fails, the stream ends with [`Error::Store`].
    pub fn stream_runs(&self, filter: RunFilter) -> BoxStream<'static, Result<RunRecord, Error>> {
        let store = self.services().store.clone();
        let limit = filter.limit;
        let read_page = move |span| store.backend().list_runs(&filter, span, Timestamp::now());
        listing::items(limit, read_page).err_into().boxed()
    }

    /// The open questions that pass `filter`, read in the same way as by [`Runtime::stream_runs`].
    pub fn stream_inputs(
        &self,
        filter: InputFilter,
    ) -> BoxStream<'static, Result<InputRequest, Error>> {
        let store = self.services().store.clone();
        let limit = filter.limit;
        let read_page = move |span| store.backend().list_inputs(&filter, span, Timestamp::now());
        listing::items(limit, read_page).err_into().boxed()
    }
}
