//! The tasks that run one thread's jobs. A task is used again for the next job, which is cheaper
//! than spawning one, since a job's future is large.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::oneshot;

use super::job::AssignedJob;
use crate::actors::effects::ThreadServices;

const MOST_IDLE: usize = 256;

/// The pool comes with each job, and an idle task does not hold it. So dropping the pool ends them.
type NextJob = (AssignedJob, Rc<TaskPool>);

pub(super) struct TaskPool {
    pub thread: Rc<ThreadServices>,
    idle: RefCell<Vec<oneshot::Sender<NextJob>>>,
}

impl TaskPool {
    pub(super) fn new(thread: ThreadServices) -> Rc<Self> {
        Rc::new(Self { thread: Rc::new(thread), idle: RefCell::default() })
    }

    pub(super) fn start(self: &Rc<Self>, job: AssignedJob) {
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some(task) => drop(task.send((job, self.clone()))),
            None => drop(actix_rt::spawn(run_jobs(job, self.clone()))),
        }
    }

    /// `None` if enough tasks are idle already.
    fn register_idle(&self) -> Option<oneshot::Receiver<NextJob>> {
        let mut idle = self.idle.borrow_mut();
        let (task, next) = oneshot::channel();
        (idle.len() < MOST_IDLE).then(|| idle.push(task)).map(|()| next)
    }
}

async fn run_jobs(mut job: AssignedJob, mut pool: Rc<TaskPool>) -> Option<()> {
    loop {
        job.run(&pool.thread).await;
        let next = pool.register_idle()?;
        drop(pool);
        (job, pool) = next.await.ok()?;
    }
}
