//! A runtime in an actix system of its own, which can end as abruptly as a process that is killed.

use std::sync::mpsc;
use std::thread::JoinHandle;

use actix_rt::System;
use callboard::{Runtime, RuntimeBuilder};

use super::*;

pub struct Process {
    pub runtime: Runtime,
    system: System,
    thread: JoinHandle<()>,
}

impl Process {
    pub fn start(builder: RuntimeBuilder) -> Self {
        let (sender, started) = mpsc::channel();
        let work = move || {
            let runner = System::new();
            let runtime = runner.block_on(async { builder.start().unwrap() });
            sender.send((runtime, System::current())).unwrap();
            runner.run().unwrap();
        };
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(work).unwrap();
        let (runtime, system) = started.recv().unwrap();
        Self { runtime, system, thread }
    }

    /// Drops every task where it stands. A store in memory never learns that their runs are free.
    pub async fn kill(self) {
        let Self { runtime, system, thread } = self;
        system.stop();
        let ending = tokio::task::spawn_blocking(move || {
            thread.join().unwrap();
            drop(runtime);
        });
        in_time(ending).await.unwrap();
    }
}

impl Desk {
    /// Has another process run `input`, and kills it while the bank holds its call. Gives the run's id.
    pub async fn kill_during_call(&mut self, flow: &Workflow, input: Value) -> String {
        let calls = self.bank.count();
        self.bank.plan([Fate::Held]);
        // PostgreSQL's leases can only be ended while no process has the store open.
        self.runtime = runtime();
        let process = Process::start(self.builder());
        let run = process.runtime.start(flow, input).await.unwrap().detach();
        self.bank.has_had(calls + 1).await;
        process.kill().await;
        self.store.end_leases();
        self.restart(|builder| builder).await;
        run
    }
}
