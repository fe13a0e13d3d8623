//! The tasks that carry out one thread's jobs. A job has a task to itself, since an actor polls all
//! the futures in its context on every wake-up, and the task then waits for another.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::oneshot;

use super::host::{Assignment, serve};
use crate::actors::runtime::Services;

const MOST_IDLE: usize = 256;

/// An idle task holds nothing, so that it ends with the services.
type Errand = (Assignment, Rc<Services>);

#[derive(Default)]
pub(crate) struct Crew {
    idle: RefCell<Vec<oneshot::Sender<Errand>>>,
}

impl Assignment {
    pub(crate) fn start(self, services: &Rc<Services>) {
        let errand = (self, services.clone());
        let idle = services.crew.idle.borrow_mut().pop();
        match idle {
            Some(task) => drop(task.send(errand)),
            None => drop(actix_rt::spawn(work(errand))),
        }
    }
}

async fn work((mut assignment, mut services): Errand) -> Option<()> {
    loop {
        serve(assignment, &services).await;
        let next = services.crew.enlist()?;
        drop(services);
        (assignment, services) = next.await.ok()?;
    }
}

impl Crew {
    fn enlist(&self) -> Option<oneshot::Receiver<Errand>> {
        let mut idle = self.idle.borrow_mut();
        let (task, next) = oneshot::channel();
        (idle.len() < MOST_IDLE).then(|| idle.push(task)).map(|()| next)
    }
}
