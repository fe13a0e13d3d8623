//! Notices: what people are told when a run needs attention, and the forms in which it is sent.

use serde_json::{Value, json};
use url::Url;

use crate::digest;
use crate::policy::input::{InputRequest, InputTopic};
use crate::policy::period::{PeriodSpend, Spend};
use crate::report::RunReport;
use crate::secret::Secrets;
use crate::settings::{NoticeFormat, NoticeType};
use crate::timestamp::Timestamp;
use crate::wording::shortened;

/// Receivers may refuse a body above 20 KB, and Slack cuts a long message off.
const LONGEST_TEXT: usize = 2000;
const MOST_ITEMS: usize = 20;

pub(crate) struct Notice {
    pub kind: NoticeType,
    /// The same for the same event, in any process.
    pub id: String,
    /// The run that it is about, and whose text it may hold.
    pub run: Option<String>,
    /// One line that holds no text from a run.
    pub headline: String,
    /// The key in `data` of the text that a person wants to read next.
    detail: &'static str,
    data: Value,
}

impl Notice {
    /// `event` tells it from the other notices of its type.
    fn new(
        kind: NoticeType,
        event: &[&str],
        headline: String,
        detail: &'static str,
        data: Value,
    ) -> Self {
        let id = format!("msg_{}", digest::short(&[&[kind.name()], event].concat()));
        let run = data["runId"].as_str().map(String::from);
        Self { kind, id, run, headline, detail, data }
    }

    pub(crate) fn question_opened(workflow: &str, question: &InputRequest) -> Self {
        if question.topic == Some(InputTopic::Login) {
            return Self::login_needed(workflow, question);
        }
        let until = format!("waits for an answer until {}", question.expires_at);
        Self::of_question(NoticeType::QuestionOpened, workflow, question, &until)
    }

    fn login_needed(workflow: &str, question: &InputRequest) -> Self {
        let news = "waits for a login";
        let mut notice = Self::of_question(NoticeType::LoginNeeded, workflow, question, news);
        notice.data["server"] = question.context["url"].clone();
        notice
    }

    pub(crate) fn question_expired(workflow: &str, question: &InputRequest) -> Self {
        Self::of_question(NoticeType::QuestionExpired, workflow, question, "has expired unanswered")
    }

    fn of_question(kind: NoticeType, workflow: &str, question: &InputRequest, news: &str) -> Self {
        let InputRequest { id, run_id, node_id, .. } = question;
        let data = json!({
            "workflowId": workflow, "runId": run_id, "nodeId": node_id, "id": id,
            "kind": question.kind, "risk": question.risk, "prompt": question.prompt,
            "options": question.options, "audience": question.audience,
            "tool": question.call_to_approve().map(|(tool, _)| tool),
            "expiresAt": question.expires_at,
        });
        let headline = format!("Question {id} in run {run_id} of '{workflow}' {news}");
        Self::new(kind, &[id], headline, "prompt", data)
    }

    pub(crate) fn run_failed(report: &RunReport) -> Self {
        Self::of_run(NoticeType::RunFailed, report, "has failed")
    }

    pub(crate) fn run_paused(report: &RunReport) -> Self {
        Self::of_run(NoticeType::RunPaused, report, "is paused")
    }

    fn of_run(kind: NoticeType, report: &RunReport, news: &str) -> Self {
        let RunReport { run_id, workflow_id, error, .. } = report;
        let data = json!({
            "workflowId": workflow_id, "runId": run_id, "status": report.status, "error": error,
            "usage": report.usage,
            "unknownCalls": Vec::from_iter(report.unknown_calls.iter().map(|it| json!({ "tool": it.tool }))),
        });
        let headline = format!("Run {run_id} of '{workflow_id}' {news}");
        Self::new(kind, &[run_id, error.as_deref().unwrap_or_default()], headline, "error", data)
    }

    /// `run` is the unfinished run that is in the way, if that is the `reason`.
    pub(crate) fn schedule_skipped(
        workflow: &str,
        due_at: Timestamp,
        run: Option<&str>,
        reason: &str,
    ) -> Self {
        let data =
            json!({ "workflowId": workflow, "runId": run, "dueAt": due_at, "reason": reason });
        let headline = format!("The schedule of '{workflow}' has skipped {due_at}");
        let event = [workflow, &due_at.to_string()];
        Self::new(NoticeType::ScheduleSkipped, &event, headline, "reason", data)
    }

    /// `counter` names the budget and the period. `run` has made the last call, or was refused it.
    pub(crate) fn budget_spent(
        counter: &str,
        run: &str,
        budget: &Spend,
        period: &PeriodSpend,
        reason: &str,
    ) -> Self {
        let Spend { workflow_id, per, .. } = budget;
        let data = json!({
            "workflowId": workflow_id, "runId": run, "nodeId": budget.node_id, "agent": budget.agent,
            "per": per, "timezone": budget.timezone, "by": budget.by, "maxCost": budget.max_cost,
            "maxCalls": budget.max_calls, "maxTokens": budget.max_tokens, "period": period,
            "reason": reason,
        });
        let headline =
            format!("A budget per {per} of '{workflow_id}' is spent until {}", period.end);
        Self::new(NoticeType::BudgetSpent, &[counter], headline, "reason", data)
    }

    fn detail(&self) -> &str {
        self.data[self.detail].as_str().unwrap_or_default()
    }

    /// For a log. Since no `forget` reaches there, it leaves out a question's text and a
    /// budget's value of `by`.
    pub(crate) fn log_line(&self, secrets: &Secrets) -> String {
        match self.kind {
            NoticeType::RunFailed | NoticeType::RunPaused | NoticeType::ScheduleSkipped => {
                let detail = fit_text(self.detail(), secrets).replace(char::is_control, " ");
                format!("{}: {detail}", self.headline)
            }
            _ => self.headline.clone(),
        }
    }

    /// The JSON text to post. It links to the run on the `page`, if there is one.
    pub(crate) fn body(
        &self,
        format: NoticeFormat,
        now: Timestamp,
        page: Option<&Url>,
        secrets: &Secrets,
    ) -> String {
        let link = page.map(|page| {
            let mut link = page.clone();
            link.set_fragment(self.run.as_deref());
            link.to_string()
        });
        let body = match format {
            NoticeFormat::Webhook => {
                let mut data = fit(&self.data, secrets);
                data["url"] = link.into();
                json!({ "type": self.kind.name(), "timestamp": now, "data": data })
            }
            NoticeFormat::Slack => {
                let text = format!("{}\n{}", self.headline, fit_text(self.detail(), secrets));
                let link = link.map(|link| format!("\n<{link}>")).unwrap_or_default();
                // Slack would otherwise fetch any address that a model has written.
                json!({ "text": for_slack(&text) + &link, "unfurl_links": false, "unfurl_media": false })
            }
        };
        body.to_string()
    }
}

/// `value` with its secrets masked, and its texts and lists cut short.
fn fit(value: &Value, secrets: &Secrets) -> Value {
    match value {
        Value::String(text) => fit_text(text, secrets).into(),
        Value::Array(items) => items.iter().take(MOST_ITEMS).map(|it| fit(it, secrets)).collect(),
        Value::Object(map) => map.iter().map(|(key, it)| (key.clone(), fit(it, secrets))).collect(),
        other => other.clone(),
    }
}

fn fit_text(text: &str, secrets: &Secrets) -> String {
    shortened(&secrets.redact(text), LONGEST_TEXT)
}

/// Text that can mention nobody, and can disguise no link.
fn for_slack(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // Some receivers of this format also act on the bare words.
    ["channel", "here", "everyone", "all"].iter().fold(escaped, |text, group| {
        text.replace(&format!("@{group}"), &format!("@\u{200b}{group}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::RunStatus;

    fn body(error: &str, format: NoticeFormat) -> Value {
        let secrets = Secrets::default();
        secrets.remember("key", "s3cret-value".into());
        let mut report = RunReport::new("r1", "nightly", RunStatus::Failure);
        report.error = Some(error.into());
        let page = Url::parse("https://ops.example.com/board/").unwrap();
        let body =
            Notice::run_failed(&report).body(format, Timestamp::EPOCH, Some(&page), &secrets);
        serde_json::from_str(&body).unwrap()
    }

    #[test]
    fn text_for_slack_mentions_nobody_and_holds_no_secret() {
        assert_eq!(
            body("<!channel> @here <@U1> & s3cret-value", NoticeFormat::Slack)["text"],
            "Run r1 of 'nightly' has failed\n&lt;!channel&gt; @\u{200b}here &lt;@U1&gt; &amp; \
             [redacted]\n<https://ops.example.com/board/#r1>"
        );
    }

    #[test]
    fn a_secret_is_masked_before_long_text_is_cut() {
        let start = "é".repeat(LONGEST_TEXT - 6);
        let body = body(&format!("{start}s3cret-value"), NoticeFormat::Webhook);
        assert_eq!(body["data"]["error"], format!("{start}[redac..."));
    }
}
