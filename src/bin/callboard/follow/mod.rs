//! Follows a run at the terminal: shows its events, asks its questions and prints its outcome.

pub mod question;
pub mod transcript;

use std::time::Instant;

use callboard::{AnswerError, Error, Event, InputRequest, Listen, Run, RunReport, RunStatus};

use self::transcript::Transcript;
use crate::console::{self, keyboard};
use crate::exit::Exit;
use crate::format;
use crate::session::Session;

pub struct Follower<'a> {
    session: &'a Session<'a>,
    transcript: Transcript,
    began: Instant,
}

/// A question that the person at the terminal is being asked.
struct OpenPrompt {
    input: InputRequest,
    report: RunReport,
    stored: bool,
}

enum AnswerOutcome {
    Accepted,
    Invalid,
    /// Input has ended, or this person may not answer.
    NotGiven,
}

impl<'a> Follower<'a> {
    pub fn new(session: &'a Session<'a>) -> Self {
        let transcript = Transcript::new(!session.setup.args.json);
        Self { session, transcript, began: Instant::now() }
    }

    /// Follows `run` and prints its outcome.
    pub async fn follow_and_report(mut self, run: Run) -> Exit {
        let report = self.follow(run).await;
        if self.session.setup.args.json {
            console::out_json(&report);
        }
        self.conclude(&report);
        report.status.into()
    }

    /// Follows `run` until it ends, or waits for an answer that cannot be given here.
    pub async fn follow(&mut self, mut run: Run) -> RunReport {
        let mut open_prompt = None;
        let report = loop {
            let left = tokio::select! {
                biased;
                event = run.next() => match event {
                    Some(Event::Waiting { report, stored, .. }) => {
                        self.transcript.end_line();
                        open_prompt = OpenPrompt::begin(&report, stored);
                        open_prompt.is_none().then_some((*report, stored))
                    }
                    Some(Event::RunEnd { .. }) | None => return settled(run.finish().await),
                    Some(event) => {
                        self.transcript.show_event(event, &run);
                        console::keep_up().await;
                        None
                    }
                },
                line = keyboard::line(), if open_prompt.is_some() => {
                    self.take_line(line.and_then(Result::ok), &mut open_prompt).await
                }
            };
            match left {
                Some((report, stored)) if needs_this_process(self.session, &report, stored) => {}
                Some((report, _)) => break report,
                None => {}
            }
        };
        leave(self.session, run);
        report
    }

    /// Treats `line` as the answer to the open prompt. If none can be given here, it returns the
    /// waiting run's report and whether the run is stored.
    async fn take_line(
        &self,
        line: Option<String>,
        open_prompt: &mut Option<OpenPrompt>,
    ) -> Option<(RunReport, bool)> {
        let asked = open_prompt.take()?;
        match self.reply(&asked.input, line).await {
            AnswerOutcome::Accepted => None,
            AnswerOutcome::NotGiven => Some((asked.report, asked.stored)),
            AnswerOutcome::Invalid => {
                console::prompt(question::prompt(&asked.input));
                *open_prompt = Some(asked);
                None
            }
        }
    }

    async fn reply(&self, input: &InputRequest, line: Option<String>) -> AnswerOutcome {
        let Some(line) = line else {
            console::note("");
            return AnswerOutcome::NotGiven;
        };
        let Session { runtime, setup, .. } = self.session;
        let answer = match question::read_answer(input, &line) {
            Ok(answer) => answer,
            Err(error) => {
                console::note(error);
                return AnswerOutcome::Invalid;
            }
        };
        let responder = setup.responder();
        let answered = runtime.answer_with(&input.id, answer, &responder, Listen::Outcome).await;
        let Err(error) = answered else { return AnswerOutcome::Accepted };
        console::note(&error);
        match error {
            Error::Answer(AnswerError::Invalid(_)) => AnswerOutcome::Invalid,
            // Somebody else was quicker, or time ran out. Either way the run goes on.
            Error::Answer(AnswerError::Closed(_)) => AnswerOutcome::Accepted,
            _ => AnswerOutcome::NotGiven,
        }
    }

    /// Prints what of the result has not been seen, the usage line, and what to do next.
    pub fn conclude(&mut self, report: &RunReport) {
        self.transcript.finish(report);
        if let Some(error) = report.error.as_ref().filter(|error| !self.transcript.ended_on(error))
        {
            let label = if report.status == RunStatus::Paused { "paused" } else { "error" };
            console::note(format_args!("{label}: {error}"));
        }
        format::unknown_calls(report).into_iter().for_each(console::note);
        let usage = format::usage(&report.usage);
        let time = format::duration(self.began.elapsed());
        console::note(format_args!("{}: {usage}, {time} (run {})", report.status, report.run_id));
        advise(self.session, report);
    }
}

impl OpenPrompt {
    fn begin(report: &RunReport, stored: bool) -> Option<Self> {
        let input = report.inputs.first().filter(|_| keyboard::is_terminal())?.clone();
        console::prompt(format_args!(
            "{}\n{}",
            question::describe(&input),
            question::prompt(&input)
        ));
        Some(Self { input, report: report.clone(), stored })
    }
}

/// Clears the error of a run that was waiting or queued at shutdown, since it has lost nothing.
pub fn settled(mut report: RunReport) -> RunReport {
    if matches!(report.status, RunStatus::Waiting | RunStatus::Queued) {
        report.error = None;
    }
    report
}

/// Whether this process must stay alive for a waiting run, because the run has a call open and can
/// be answered from another shell. If so, it tells the user how.
pub fn needs_this_process(session: &Session<'_>, report: &RunReport, stored: bool) -> bool {
    let stays = session.durable && !stored;
    if stays {
        advise(session, report);
        console::note("A call is open, so this process waits. Answer from another shell.");
    }
    stays
}

/// Leaves a waiting run in the store. Without a store, it is cancelled.
pub fn leave(session: &Session<'_>, run: Run) {
    if session.durable {
        run.detach();
    } else {
        run.cancel();
    }
}

/// Says how to get a run going again that has failed or is unfinished.
pub fn advise(session: &Session<'_>, report: &RunReport) {
    let Session { setup, durable, .. } = session;
    match report.status {
        RunStatus::Failure if *durable && report.error.is_some() => {
            let retry = setup.command(format_args!("retry {}", report.run_id));
            console::note(format_args!("To go on without repeating what it finished: {retry}"));
        }
        status if status.has_ended() => {}
        _ if !durable => {
            report.inputs.iter().map(question::describe).for_each(console::note);
            console::note(
                "No store keeps this run, so it ends here. Answer at a terminal, or use a store.",
            );
        }
        RunStatus::Queued => console::note(format_args!(
            "It goes on after the run ahead of it, which is paused or waits for a person: {}",
            setup.command("inputs")
        )),
        RunStatus::Waiting if report.inputs.is_empty() => {
            console::note("It waits for a delay to pass, and its server then goes on with it.")
        }
        RunStatus::Waiting => {
            for input in &report.inputs {
                console::note(question::with_command(input, setup));
            }
        }
        RunStatus::Paused => {
            let resume = setup.command(format_args!("resume {}", report.run_id));
            let retry = setup.command(format_args!("retry {} --with FILE", report.run_id));
            let cancel = setup.command(format_args!("cancel {}", report.run_id));
            console::note(format_args!("To go on once that is put right: {resume}"));
            console::note(format_args!("To go on under a changed workflow: {retry}"));
            console::note(format_args!("To give the run up: {cancel}"));
        }
        _ => {
            let resume = setup.command(format_args!("resume {}", report.run_id));
            console::note(format_args!("To go on from where it stopped: {resume}"));
        }
    }
}
