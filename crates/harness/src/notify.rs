//! Tells a person who is away that a run needs them. A notice is queued in the same transaction
//! as its cause, and is sent until a server has taken it.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use sentinel_leash::{Connector, client};
use sentinel_policy::{Digest, Endpoint, text};
use serde::{Deserialize, Serialize};

use crate::config::Url;
use crate::confined::new_id;
use crate::event::Event;
use crate::{HarnessError, Name, Settings, Store, Task, models};

const PATIENCE: Duration = Duration::from_secs(5);
/// Longer than a try can take, so that no other process sends the same notice meanwhile.
const CLAIM_SECONDS: i64 = 60;
const MAX_WAIT_SECONDS: i64 = 3600;
const MAX_DETAIL_BYTES: usize = 3500;
const MAX_RESULT_BYTES: usize = 256 << 10;

/// An entry of `notifications:`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Channel {
    pub name: Option<Name>,
    #[serde(alias = "type")]
    kind: Medium,
    url: Url,
    /// The variable that holds a bearer token for the server.
    token_env: Option<String>,
    /// Without it, all but `result`, which goes only where a job delivers it.
    events: Option<Vec<Topic>>,
    /// Also send the command, question or error.
    #[serde(default)]
    details: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Medium {
    Webhook,
    Ntfy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Topic {
    Approval,
    Question,
    Budget,
    Failed,
    Result,
}

/// A webhook's body.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notice {
    /// The same in each try, so that a receiver can drop a repeat.
    id: String,
    event: Topic,
    /// Made only of names and ids.
    text: String,
    run: Option<String>,
    agent: Option<String>,
    job: Option<Name>,
    /// The id of the approval or question.
    need: Option<String>,
    link: Option<String>,
    detail: Option<String>,
    #[serde(skip)]
    deliver: Vec<Name>,
}

impl Notice {
    /// Nothing for an event that troubles nobody. A child's failure is its parent's business.
    pub(crate) fn of(run: &str, task: &Task, event: &Event) -> Option<Self> {
        let (who, is_root) = (task.speaker(), task.parent.is_none());
        let (topic, what, detail) = match event {
            Event::ApprovalRequested(it) => (
                Topic::Approval,
                format!("needs approval for {}", text::one_line(&text::shorten(&it.tool, 64))),
                &it.subject,
            ),
            Event::QuestionAsked { question, .. } => {
                (Topic::Question, "has a question".to_owned(), question)
            }
            Event::BudgetReached { message, .. } => {
                (Topic::Budget, "has reached its budget".to_owned(), message)
            }
            Event::RunFailed { reason } if is_root => {
                (Topic::Failed, "has failed".to_owned(), reason)
            }
            Event::RunDone { answer } if is_root => (Topic::Result, "is done".to_owned(), answer),
            _ => return None,
        };
        let job = task.job.as_ref();
        Some(Self {
            id: String::new(),
            event: topic,
            text: format!(
                "{who} {what} (run {run}{})",
                job.map(|it| format!(", job {}", it.name)).unwrap_or_default()
            ),
            run: Some(run.to_owned()),
            agent: Some(who),
            job: job.map(|it| it.name.clone()),
            need: event.need().map(str::to_owned),
            link: None,
            detail: Some(detail.clone()),
            deliver: job.map(|it| it.deliver.clone()).unwrap_or_default(),
        })
    }

    /// A job did not run at a due time.
    pub(crate) fn of_job(job: &Name, run: Option<&str>, why: &str) -> Self {
        let (text, detail) = (
            format!("the job {job} did not run; see `sentinel cron show {job}`"),
            Some(why.to_owned()),
        );
        Self {
            id: String::new(),
            event: Topic::Failed,
            text,
            run: run.map(str::to_owned),
            agent: None,
            job: Some(job.clone()),
            need: None,
            link: None,
            detail,
            deliver: Vec::new(),
        }
    }
}

pub(crate) fn queue(
    connection: &Connection,
    settings: &Settings,
    notice: &Notice,
) -> Result<(), HarnessError> {
    let is_result = notice.event == Topic::Result;
    for channel in &settings.config.notifications {
        let is_delivery =
            is_result && channel.name.as_ref().is_some_and(|name| notice.deliver.contains(name));
        if !is_delivery
            && !channel.events.as_ref().map_or(!is_result, |topics| topics.contains(&notice.event))
        {
            continue;
        }
        let limit = if is_result && channel.kind == Medium::Webhook {
            MAX_RESULT_BYTES
        } else {
            MAX_DETAIL_BYTES
        };
        let detail = notice.detail.as_ref().filter(|_| is_delivery || channel.details);
        let detail = detail
            .map(|it| text::shorten(&models::full_masker(settings).text(it), limit).into_owned());
        let page = notice
            .run
            .as_ref()
            .filter(|_| notice.need.is_none())
            .map_or("inbox".to_owned(), |run| format!("runs/{run}"));
        let link = settings.public_url().map(|base| format!("{base}/#/{page}"));
        let body =
            serde_json::to_string(&Notice { id: new_id()?, detail, link, ..notice.clone() })?;
        connection.execute(
            "INSERT INTO notices (channel, body, tries, due) VALUES (?, ?, 0, 0)",
            [channel.key(), body],
        )?;
    }
    Ok(())
}

/// Tries each notice that is due. Gives the cause for each channel that did not take one.
pub(crate) fn send_due(settings: &Settings, store: &Store) -> Result<Vec<String>, HarnessError> {
    let mut failures = Vec::new();
    for channel in &settings.config.notifications {
        loop {
            let (now, key) = (Timestamp::now().as_second(), channel.key());
            let sql = "SELECT id, tries, due, body FROM notices WHERE channel = ? AND due <= ? ORDER BY due, id LIMIT 1";
            let next = store
                .rows(sql, params![key, now], |row| Ok(<(i64, u32, i64, String)>::try_from(row)?))?
                .pop();
            let Some((id, tries, due, body)) = next else { break };
            let postpone = |from: i64, to: i64| {
                store.connection.execute(
                    "UPDATE notices SET due = ?, tries = ? WHERE id = ? AND due = ?",
                    params![to, tries + 1, id, from],
                )
            };
            if postpone(due, now + CLAIM_SECONDS)? == 0 {
                continue;
            }
            match channel.send(&serde_json::from_str(&body)?) {
                Ok(()) => _ = store.connection.execute("DELETE FROM notices WHERE id = ?", [id])?,
                Err(cause) => {
                    postpone(
                        now + CLAIM_SECONDS,
                        Timestamp::now().as_second() + MAX_WAIT_SECONDS.min(1 << tries.min(12)),
                    )?;
                    failures.push(format!(
                        "a notification to {} will be tried again: {cause}",
                        models::origin(&channel.url.0)
                    ));
                    break;
                }
            }
        }
    }
    Ok(failures)
}

impl Channel {
    /// A named channel keeps its queue when its address is corrected. An address may be a secret.
    fn key(&self) -> String {
        self.name.as_ref().map_or_else(|| Digest::of(&self.url.0).short(), Name::to_string)
    }

    fn send(&self, notice: &Notice) -> Result<(), String> {
        let (endpoint, url) = Endpoint::of_url(&self.url.0).map_err(|it| it.to_string())?;
        let mut request =
            client::agent(Connector::configured(&endpoint), PATIENCE).post(url.as_str());
        if let Some(name) = &self.token_env {
            let token = std::env::var(name).map_err(|_| format!("`{name}` is not set"))?;
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let sent = match self.kind {
            Medium::Webhook => {
                request.content_type("application/json").send(serde_json::json!(notice).to_string())
            }
            Medium::Ntfy => {
                let request = notice
                    .link
                    .iter()
                    .fold(request.header("Title", "Sentinel"), |request, link| {
                        request.header("Click", link)
                    });
                request.send(
                    notice
                        .detail
                        .iter()
                        .fold(notice.text.clone(), |text, detail| format!("{text}\n{detail}")),
                )
            }
        };
        match sent.map_err(|cause| cause.to_string())?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}
