//! What must hold of any stored run: it can be replayed, and kept as a test.

use callboard::{Replay, RunReport, RunStatus, Runtime, Test, Workflow};

use super::in_time;

/// The test that `replay` saves, as it is read back from its file, and that file's text.
pub fn saved_test(replay: &Replay, flow: &Workflow) -> (Test, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved.yaml");
    replay.save_test(&file).unwrap();
    let text = std::fs::read_to_string(&file).unwrap();
    let test = Test::from_file(&file).unwrap_or_else(|error| panic!("{error}\n{text}"));
    (test.workflow(flow), text)
}

/// The run's replay asks no model and finds no difference. Its test ends as the run did, and so
/// passes if the run has succeeded. Gives the test's text.
pub async fn assert_replays(runtime: &Runtime, flow: &Workflow, run: &RunReport) -> String {
    let replay = in_time(runtime.replay(&run.run_id)).await.unwrap();
    assert_eq!((&replay.differences, replay.same, replay.spent.calls), (&vec![], true, 0));
    let (test, text) = saved_test(&replay, flow);
    let tested = in_time(runtime.test(&test)).await.unwrap();
    assert_eq!((tested.report.status, &tested.report.error), (run.status, &run.error), "{text}");
    assert_eq!(tested.passed(), run.status == RunStatus::Success, "{tested}\n{text}");
    text
}
