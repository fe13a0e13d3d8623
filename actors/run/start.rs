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
    /// The future says whether the store has added the run, which otherwise does not start. Dropping
    /// the future changes nothing.
    pub(crate) fn start(
        self: &Arc<Self>,
        id: Arc<str>,
        launch: Launch,
        record: Option<NewRun>,
        listen: Listen,
    ) -> (Subscription, impl Future<Output = Result<Created, Error>> + use<>) {
        let unstored = record.is_none().then(|| launch.program.names().clone());
        let subscription = self.registry.add(id, listen, unstored);
        let (creation, created) = Option::unzip(record.map(|record| {
            let (starter, created) = oneshot::channel();
            (Creation { pending: self.store().create(record), starter }, created)
        }));
        RunTask::start(self, subscription.link.clone(), launch, creation);
        let created = async {
            let Some(created) = created else { return Ok(Created::Owned) };
            Ok(created.await.map_err(|_| Error::ShutDown)??)
        };
        (subscription, created)
    }
}
