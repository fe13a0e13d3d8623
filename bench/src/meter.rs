//! Drives an operation and measures it, in the same way for every client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all, try_join_all};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::figure::{Figure, Figures, percentile};
use crate::process;

/// Few enough for any listen queue.
pub const OPENED_TOGETHER: usize = 100;

/// Gains a permit whenever a stream gives its first text.
static FIRST_WORDS: Semaphore = Semaphore::const_new(0);

/// One unit of work that checks its own answer. It is given the number of the caller that runs it.
#[derive(Clone)]
pub struct Operation(Arc<dyn Fn(usize) -> BoxFuture<'static, Result<()>> + Send + Sync>);

impl Operation {
    /// `state` is leaked, so that sharing it costs no client anything.
    pub fn new<S: Sync + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        state: S,
        run: impl Fn(&'static S, usize) -> F + Send + Sync + 'static,
    ) -> Self {
        let state = &*Box::leak(Box::new(state));
        Self(Arc::new(move |caller| run(state, caller).boxed()))
    }
}

#[derive(Clone, Copy)]
pub enum Length {
    /// Each caller runs at least one operation, and starts none after this time.
    Time(Duration),
    Operations(u64),
}

/// Gives every caller at least one operation, which opens its connections.
pub async fn warm_up(operation: &Operation, callers: usize, measured: Length) -> Result<()> {
    let time = match measured {
        Length::Time(time) => time / 4,
        Length::Operations(_) => Duration::ZERO,
    };
    drive(operation, callers, Length::Time(time)).await.map(drop)
}

/// Keeps `callers` operations in flight, after a warm-up.
pub async fn repeat(operation: &Operation, callers: usize, length: Length) -> Result<Figures> {
    warm_up(operation, callers, length).await?;
    let cpu_before = process::cpu()?;
    let start = Instant::now();
    let mut latencies = drive(operation, callers, length).await?;
    let cpu = (process::cpu()? - cpu_before).as_secs_f64();
    let wall = start.elapsed().as_secs_f64();
    let mut figures = latency_figures(&mut latencies, wall);
    figures.insert(Figure::Cpu, cpu * 1e6 / latencies.len() as f64);
    figures.insert(Figure::StreamsPerThread, callers as f64 * wall / cpu);
    Ok(figures)
}

/// Gives each operation's time in milliseconds.
pub async fn drive(operation: &Operation, callers: usize, length: Length) -> Result<Vec<f64>> {
    let start = Instant::now();
    let begun = Arc::new(AtomicU64::new(0));
    let caller = |number| {
        let operation = operation.clone();
        let begun = begun.clone();
        joined(spawn(async move {
            let mut latencies = Vec::new();
            let mut last = Instant::now();
            while match length {
                Length::Time(time) => latencies.is_empty() || last - start < time,
                Length::Operations(count) => begun.fetch_add(1, Ordering::Relaxed) < count,
            } {
                operation.0(number).await?;
                let began = std::mem::replace(&mut last, Instant::now());
                latencies.push(milliseconds(last - began));
            }
            Ok(latencies)
        }))
    };
    Ok(try_join_all((0..callers).map(caller)).await?.concat())
}

/// Starts operations on a timetable, whatever became of earlier ones, so a stall counts in full.
pub async fn at_rate(operation: &Operation, per_second: u32, length: Length) -> Result<Figures> {
    let gap = Duration::from_secs(1) / per_second;
    let count = match length {
        Length::Time(time) => time.div_duration_f64(gap).ceil() as u64,
        Length::Operations(count) => count,
    };
    let start = Instant::now();
    let mut timetable = tokio::time::interval(gap);
    let mut calls = Vec::new();
    for _ in 0..count {
        let due = timetable.tick().await;
        let call = operation.0(0);
        calls.push(joined(spawn(async move { call.await.map(|()| milliseconds(due.elapsed())) })));
    }
    Ok(latency_figures(&mut try_join_all(calls).await?, start.elapsed().as_secs_f64()))
}

/// Opens `count` streams that never end, and gives the memory that each one adds.
pub async fn hold_open(stream: &Operation, count: usize) -> Result<Figures> {
    let mut open = Vec::with_capacity(count + OPENED_TOGETHER);
    open_more(stream, &mut open).await?;
    let idle = process::resident_mb()?;
    let warm = open.len();
    while open.len() < warm + count {
        open_more(stream, &mut open).await?;
    }
    ensure!(!open.iter().any(JoinHandle::is_finished), "a stream did not stay open");
    let each = (process::resident_mb()? - idle) * 1024.0 / (open.len() - warm) as f64;
    Ok(Figures::from([(Figure::MemoryPerStream, each)]))
}

async fn open_more(stream: &Operation, open: &mut Vec<JoinHandle<Result<()>>>) -> Result<()> {
    let mut batch = Vec::from_iter((0..OPENED_TOGETHER).map(|_| spawn(stream.0(0))));
    tokio::select! {
        heard = FIRST_WORDS.acquire_many(OPENED_TOGETHER as u32) => heard?.forget(),
        (ended, ..) = select_all(&mut batch) => bail!("a stream did not stay open: {ended:?}"),
    }
    open.append(&mut batch);
    Ok(())
}

/// Checks streamed text as it comes, and keeps none of it.
pub struct Listener<'a> {
    expected: &'a str,
    heard: usize,
}

impl<'a> Listener<'a> {
    pub fn expecting(expected: &'a str) -> Self {
        Self { expected, heard: 0 }
    }

    pub fn hear(&mut self, text: &str) -> Result<()> {
        ensure!(self.expected[self.heard..].starts_with(text), "wrong text: {text:.200}");
        if self.heard == 0 && !text.is_empty() {
            FIRST_WORDS.add_permits(1);
        }
        self.heard += text.len();
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.heard == self.expected.len(), "the stream ended after {} bytes", self.heard);
        Ok(())
    }
}

fn latency_figures(latencies: &mut [f64], seconds: f64) -> Figures {
    let mut figures = Figures::from([(Figure::Rate, latencies.len() as f64 / seconds)]);
    for (figure, share) in [(Figure::P50, 0.5), (Figure::P99, 0.99)] {
        figures.extend(percentile(latencies, share).map(|value| (figure, value)));
    }
    figures
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Spawns as an application on this thread would.
fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    if actix_rt::System::is_registered() { actix_rt::spawn(task) } else { tokio::spawn(task) }
}

async fn joined<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_refuses_wrong_and_missing_text() {
        let mut listener = Listener::expecting("one two");
        listener.hear("one ").unwrap();
        assert!(listener.hear("three").is_err());
        assert!(listener.finish().is_err());
    }

    #[tokio::test]
    async fn a_count_is_exact_and_one_wrong_answer_fails_the_trial() {
        let right = Operation::new((), |(), _| async { Ok(()) });
        assert_eq!(drive(&right, 3, Length::Operations(10)).await.unwrap().len(), 10);
        let wrong = Operation::new(AtomicU64::new(0), |calls, _| async {
            ensure!(calls.fetch_add(1, Ordering::Relaxed) != 7, "wrong");
            Ok(())
        });
        assert!(drive(&wrong, 3, Length::Operations(10)).await.is_err());
    }
}
