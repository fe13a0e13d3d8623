use super::*;
use crate::settings::Settings;
use crate::workflow::{Document, read_shape};

fn read(schedule: &str) -> Result<ScheduleShape, Vec<(usize, String)>> {
    let text = format!("type: MAPPER\nschedule:\n  {}", schedule.replace('\n', "\n  "));
    let document = Document::parse("a.yaml", &text).unwrap();
    let mut faults = Vec::new();
    let mut file = read_shape(&document, "a", &Settings::default(), &mut faults);
    match file.workflows.remove(0).schedule.filter(|_| faults.is_empty()) {
        Some(schedule) => Ok(*schedule),
        None => Err(faults.into_iter().map(|fault| (fault.line, fault.message)).collect()),
    }
}

fn at(text: &str) -> Timestamp {
    serde_json::from_value(text.into()).unwrap()
}

/// Also checks that looking back from any moment finds the same times.
fn next_times(schedule: &str, after: &str, count: usize) -> Vec<String> {
    let timing = read(schedule).ok().unwrap().timing;
    let times = Vec::from_iter(timing.due_times(at(after)).take(count));
    for [earlier, later] in
        times.array_windows().map(|pair| pair.each_ref().map(DueTime::timestamp))
    {
        assert_eq!(timing.latest(later), Some(later));
        assert_eq!(timing.latest(later.before(Duration::from_millis(1))), Some(earlier));
    }
    times.iter().map(DueTime::to_string).collect()
}

#[test]
fn a_fixed_time_runs_once_on_the_days_when_the_clocks_change() {
    let nightly = "cron: 30 2 * * *\ntimezone: Europe/Berlin";
    assert_eq!(
        next_times(nightly, "2027-03-26T12:00:00Z", 3),
        ["2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]
    );
    let twice_daily = "cron: 30 2,14 * * *\ntimezone: Europe/Berlin";
    assert_eq!(
        next_times(twice_daily, "2027-10-30T20:00:00Z", 2),
        ["2027-10-31T02:30:00+02:00", "2027-10-31T14:30:00+01:00"]
    );
}

#[test]
fn an_interval_goes_by_real_time() {
    assert_eq!(
        next_times("cron: 0 * * * *\ntimezone: Europe/Berlin", "2027-10-30T23:00:00.500Z", 3),
        ["2027-10-31T02:00:00+02:00", "2027-10-31T02:00:00+01:00", "2027-10-31T03:00:00+01:00"]
    );
    assert_eq!(
        next_times("every: 6h", "2027-01-01T05:59:59.999Z", 2),
        ["2027-01-01T06:00:00+00:00", "2027-01-01T12:00:00+00:00"]
    );
}

#[test]
fn the_input_gains_the_due_time() {
    let schedule = read("every: 1m\ninput: {customer: ada}").ok().unwrap();
    let expected = serde_json::json!({ "customer": "ada", "dueAt": "2027-01-01T00:00:00.000Z" });
    assert_eq!(*schedule.input(at("2027-01-01T00:00:00Z")), expected);
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    for (schedule, line, message) in [
        ("cron: 61 * * * *", 3, "cron must be five fields"),
        ("cron: every night", 3, "cron must be five fields"),
        ("cron: 0 0 30 2 *", 3, "cron names a date that never comes"),
        ("cron: '@daily'\ntimezone: Berlin", 4, "timezone must be an IANA name"),
        ("every: soon", 3, "every must be a time above 0"),
        ("every: 1ms", 3, "every must be at least 100ms"),
        ("every: 1h\ntimezone: UTC", 4, "timezone has no effect on every"),
        ("every: 1h\ncron: '@daily'", 2, "schedule needs either cron or every"),
        ("every: 1h\ninput: hello", 4, "a schedule's input must be a map"),
        ("every: 1h\ninput: {dueAt: now}", 4, "dueAt is filled in"),
        ("every: 1h\ninput: {a: '${env.A}'}", 4, "a schedule's input takes no placeholders"),
        ("every: 1h\nskipIfUnchanged: 3", 4, "skipIfUnchanged must be true"),
        ("every: 1h\nskipIfUnchanged:\n  ignore: ['(']", 5, "ignore has a bad pattern"),
        ("every: 1h\nskipIfUnchanged:\n  atLeastEvery: 0", 5, "atLeastEvery must be a time"),
        ("every: 1h\nimput: {}", 4, "unknown key 'imput' (did you mean 'input'?)"),
    ] {
        let faults = read(schedule).err().unwrap();
        let [(found_line, found)] = faults.as_slice() else { panic!("{schedule}: {faults:?}") };
        assert!(found.starts_with(message) && *found_line == line, "{schedule}: {faults:?}");
    }
}
