//! Starting a new run.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::task::{Creation, RunTask};
use super::{Engine, Launch, Subscription};
use crate::actors::effects::Listen;
use crate::actors::error::Error;
use crate::store::{Created, NewRun};

impl Engine {
    /// Starts the run `id`, and stores it as `record` if that is given.
    ///
    /// The future resolves once the store has the run. It gives the id of an earlier run, if one has
    /// the same idempotency key; the new run then does not start. Dropping the future changes nothing.
    pub(crate) fn start(
        self: &Arc<Self>,
        id: Arc<str>,
        launch: Launch,
        record: Option<NewRun>,
        listen: Listen,
    ) -> (Subscription, impl Future<Output = Result<Option<String>, Error>> + use<>) {
        let unstored = record.is_none().then(|| launch.program.names().clone());
        let subscription = self.registry.add(id, listen, unstored);
        let (creation, created) = Option::unzip(record.map(|record| {
            let (starter, created) = oneshot::channel();
            (Creation { pending: self.store().create(record), starter }, created)
        }));
        RunTask::start(self, subscription.link.clone(), launch, creation);
        let earlier_run = async {
            let Some(created) = created else { return Ok(None) };
            match created.await.map_err(|_| Error::ShutDown)?? {
                Created::Existing(earlier) => Ok(Some(earlier)),
                Created::Owned | Created::Queued => Ok(None),
            }
        };
        (subscription, earlier_run)
    }
}
