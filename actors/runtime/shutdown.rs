//! The task that lasts as long as a runtime, and shuts its parts down in order.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::traces::export_traces;
use crate::actors::run::Engine;
use crate::actors::workflow::Catalog;
use crate::client::collector::Collector;

pub(super) struct MainTask {
    pub engine: Arc<Engine>,
    pub catalog: Arc<Catalog>,
    pub shutdown_done: CancellationToken,
    pub last_handle_dropped: CancellationToken,
    pub owns_thread: bool,
    pub collector: Option<Collector>,
}

impl MainTask {
    pub(super) async fn run(self) {
        let ending = CancellationToken::new();
        let traces = self
            .collector
            .as_ref()
            .map(|to| export_traces(to, &self.engine, &self.catalog, &ending));
        let work = async {
            self.engine.run_until_shutdown().await;
            if let Err(error) = self.engine.services.shared_ledger.flush().await {
                log::warn!("what the last calls have spent is not stored: {error}");
            }
            ending.cancel();
            self.engine.workers.close_connections().await;
        };
        tokio::join!(
            work,
            OptionFuture::from(traces),
            self.engine.services.outbox.send_until(&ending)
        );
        self.catalog.clear();
        self.shutdown_done.cancel();

        // The actors stay up while the application has a handle, which can ask for reports and usage.
        self.last_handle_dropped.cancelled().await;
        if self.owns_thread {
            actix_rt::System::current().stop();
        }
    }
}

/// The application's actix system may end first and drop this task. Nobody must wait forever then.
impl Drop for MainTask {
    fn drop(&mut self) {
        self.engine.services.shutdown.requested.cancel();
        self.engine.abandon_runs();
        self.engine.workers.stop_other_threads();
        self.shutdown_done.cancel();
    }
}
