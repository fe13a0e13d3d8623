//! The real binary, killed at random moments of an agent's run and resumed.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Output, Stdio};
use std::time::Duration;

use fastrand::Rng;
use tokio::process::Command;

use super::bank::Bank;
use super::*;

const LANES: u64 = 4;
const KILLS_PER_LANE: usize = 50;
const SIGKILL: i32 = 9;

/// A folder to run the binary in, with servers of its own.
struct Lane {
    site: Site,
    bank: Bank,
    random: Rng,
    kills_left: usize,
    /// How the questions about unknown outcomes were answered.
    verdicts: Vec<&'static str>,
}

impl Lane {
    async fn new(site: Site, seed: u64, kills_left: usize) -> Self {
        let bank = Bank::open().await;
        let file = json!({ "workflowId": "desk", "nodes": [bank.agent()] });
        std::fs::write(site.folder.path().join("desk.json"), file.to_string()).unwrap();
        Self { site, bank, random: Rng::with_seed(seed), kills_left, verdicts: Vec::new() }
    }

    /// Makes the bank's agent one of two specialists, which a coordinator calls side by side.
    async fn with_a_coordinator(self) -> Self {
        let coordinator =
            MockModel::with(|request, _| match &request["messages"].as_array().unwrap()[..] {
                [asked] => {
                    let task = json!({ "message": "settle up", "user": asked["content"] });
                    ModelReply::Calls(vec![
                        ("billing".into(), task.clone()),
                        ("notes".into(), task),
                    ])
                }
                [.., paid, noted] => {
                    ModelReply::text(format!("{} {}", paid["content"], noted["content"]))
                }
                [] => unreachable!(),
            });
        let agents = json!({
            "billing": { "file": "billing.json", "description": "Pays" },
            "notes": { "file": "notes.json", "description": "Takes notes" },
        });
        let options =
            json!({ "prompt": "${payload.user}", "agents": agents, "budget": { "maxCalls": 500 } });
        let desk = node("desk", "AGENT", coordinator.await.config(options));
        let notes = node("notes", "LLM_CALL", MockModel::echo().await.config(json!({})));
        for (id, node) in [("desk", desk), ("billing", self.bank.agent()), ("notes", notes)] {
            let file = json!({ "workflowId": id, "nodes": [node] });
            std::fs::write(self.site.folder.path().join(format!("{id}.json")), file.to_string())
                .unwrap();
        }
        self
    }

    /// `launcher` is a shell line that ends by running its arguments.
    fn command(&self, launcher: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", launcher, "sh", env!("CARGO_BIN_EXE_callboard")]).args(arguments);
        command.arg("--json").current_dir(self.site.folder.path());
        command.env_clear().envs(std::env::var("PATH").map(|path| ("PATH", path)));
        match self.site.store.variable() {
            Some((name, url)) => command.env(name, url),
            None => command.args(["--store", Store::FILE_NAME]),
        };
        command.env("BANK_TOKEN", self.bank.token()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    async fn read(&self, arguments: &[&str]) -> Value {
        let output = in_time(self.command(EXEC, arguments).output()).await.unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// Runs the binary, and kills it a little after the servers have seen it get somewhere, or now
    /// and then while it is still starting up.
    async fn run_until_killed(&mut self, arguments: &[&str]) -> Output {
        let early = arguments[0] != "run" && self.random.u8(..6) == 0;
        let (steps, longest) = if early { (0, 30_000) } else { (self.random.usize(1..4), 5_000) };
        let goal = self.bank.progress() + steps;
        let delay = self.random.u64(..longest);
        let mut child = self.command(EXEC, arguments).spawn().unwrap();
        let moment = async {
            self.bank.reach(goal).await;
            let pause = move || std::thread::sleep(Duration::from_micros(delay));
            tokio::task::spawn_blocking(pause).await.unwrap();
        };
        tokio::select! {
            _ = in_time(child.wait()) => {}
            () = moment, if self.kills_left > 0 => child.start_kill().unwrap(),
        }
        let output = in_time(child.wait_with_output()).await.unwrap();
        assert!(was_killed(&output) || matches!(output.status.code(), Some(0 | 3)), "{output:?}");
        self.bank.shut_out_the_dead();
        if was_killed(&output) {
            self.site.store.end_leases();
        }
        output
    }

    /// One run, seen through to its end. Gives its payload, and the conversation that it left.
    async fn converse(&mut self, user: &str) -> (Value, Value) {
        self.bank.new_customer();
        let input = json!({ "user": user, "message": "settle up" }).to_string();
        let mut output = self.run_until_killed(&["run", "desk.json", "--input", &input]).await;
        let mut acknowledged = HashSet::new();
        let mut next_question = 0;
        let mut report = loop {
            let report = self.read(&["runs"]).await[0].take();
            assert!(report["usage"]["calls"].as_u64().unwrap() >= self.bank.calls(), "{report}");
            let id = report["runId"].as_str().unwrap();
            let open = report["inputs"].as_array().unwrap();
            assert!(open.iter().all(|input| !acknowledged.contains(&input["id"])), "{report}");
            match report["status"].as_str().unwrap() {
                "SUCCESS" => break self.read(&["show", id]).await,
                status => assert!(["RUNNING", "WAITING"].contains(&status), "{report}"),
            }
            self.kills_left -= usize::from(was_killed(&output));
            next_question += 1;
            let Some(input) = open.get(next_question % open.len().max(1)) else {
                output = self.run_until_killed(&["resume", id]).await;
                continue;
            };
            let (decision, text) = self.decide(input);
            let answer = ["answer", input["id"].as_str().unwrap(), decision, "--text", &text];
            output = self.run_until_killed(&answer).await;
            if !was_killed(&output)
                || self.bank.has_paid(&input["context"]["arguments"]) && decision != "done"
            {
                acknowledged.insert(input["id"].clone());
            }
        };
        self.bank.assert_each_payment_made_once();
        let mut payload = report["results"][0]["payload"].take();
        payload.as_object_mut().unwrap().retain(|key, _| key != "usage" && key != "latencyMs");
        (payload, history_of(&self.site.runtime(), user).await)
    }

    /// Approves what needs approval, and settles an unknown outcome from the bank's own log.
    fn decide(&mut self, input: &Value) -> (&'static str, String) {
        let arguments = &input["context"]["arguments"];
        if input["kind"] == "APPROVAL" {
            return ("approve", "fine".into());
        }
        let verdict = if self.bank.has_paid(arguments) { "done" } else { "retry" };
        self.verdicts.push(verdict);
        (verdict, Bank::receipt(arguments))
    }
}

const EXEC: &str = r#"exec "$@""#;

fn was_killed(output: &Output) -> bool {
    output.status.signal() == Some(SIGKILL)
}

#[tokio::test]
async fn two_hundred_kills_lose_nothing_and_repeat_nothing() {
    let undisturbed = Lane::new(Site::new(), 0, 0).await.converse("ann").await;
    assert_eq!(undisturbed.1.as_array().unwrap().len(), 15);
    let lane = async |seed| {
        let mut lane = Lane::new(Site::new(), seed, KILLS_PER_LANE).await;
        while lane.kills_left > 0 {
            let user = format!("user-{}", lane.random.u64(..));
            assert_eq!(lane.converse(&user).await, undisturbed, "seed {seed}");
        }
        lane.verdicts
    };
    let verdicts = futures_util::future::join_all((0..LANES).map(lane)).await.concat();
    assert!(verdicts.contains(&"done"), "no kill fell inside a tool call");
}

#[tokio::test]
async fn a_coordinator_and_its_specialists_survive_kills_at_any_moment() {
    let outcome = async |lane: &mut Lane, user: &str| {
        let (payload, _) = lane.converse(user).await;
        let history = history_of(&lane.site.runtime(), &format!("desk/billing/{user}")).await;
        (payload["content"].as_str().unwrap().to_owned(), history)
    };
    let lane =
        async |seed, kills| Lane::new(Site::new(), seed, kills).await.with_a_coordinator().await;
    let undisturbed = outcome(&mut lane(0, 0).await, "ann").await;
    assert!(undisturbed.0.contains("paid invoice 7") && undisturbed.0.contains("echo: settle up"));
    assert_eq!(undisturbed.1.as_array().unwrap().len(), 15);
    let mut lane = lane(1, KILLS_PER_LANE).await;
    while lane.kills_left > 0 {
        let user = format!("user-{}", lane.random.u64(..));
        assert_eq!(outcome(&mut lane, &user).await, undisturbed);
    }
}

/// A limit on the size of files stands for the end of the disk.
#[tokio::test]
async fn a_disk_that_fills_up_stops_the_run_with_every_call_recorded() {
    let lane = Lane::new(Site::sqlite(), 0, 0).await;
    lane.read(&["runs"]).await;
    let cramped = format!("trap '' XFSZ; ulimit -f 640; {EXEC}");
    let input = json!({ "user": "ann", "message": "settle up" }).to_string();
    let mut command = lane.command(&cramped, &["run", "desk.json", "--input", &input]);
    let output = in_time(command.output()).await.unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.code() == Some(1) && said.contains(Store::FILE_NAME), "{said}");

    let report = lane.read(&["runs"]).await[0].take();
    assert_eq!(report["status"], "RUNNING");
    assert!(report["usage"]["calls"].as_u64().unwrap() >= lane.bank.calls());
    assert_eq!(
        lane.read(&["resume", report["runId"].as_str().unwrap()]).await["status"],
        "WAITING"
    );
}
