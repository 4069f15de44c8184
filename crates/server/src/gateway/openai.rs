//! OpenAI's chat API, with agents and teams for models. Each request is a run of its own.

use std::time::{Duration, Instant};

use hyper::StatusCode;
use hyper::header::HeaderName;
use jiff::Timestamp;
use schemars::{JsonSchema, SchemaGenerator};
use sentinel_harness::{Agent, Definition, Kind, Scope, Status, Task, Team};
use sentinel_host::Endpoint;
use sentinel_host::tokens::Role;
use sentinel_policy::text;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Progress;
use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::Nothing;
use crate::output::{self, Output, Reply};
use crate::routes::Routes;
use crate::stream::{Events, Follower, KEEP_ALIVE, Sender, Sign, frame};

/// The official SDKs give up after ten minutes and send the request again, which would start the
/// task a second time.
const PATIENCE: Duration = Duration::from_secs(9 * 60);

/// Sampling and tools are the agent's own, so other fields are passed over.
#[derive(Deserialize, JsonSchema)]
struct Request {
    /// An agent's name, or `team:NAME`.
    model: String,
    messages: Vec<Message>,
    stream: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Message {
    role: String,
    content: Option<Content>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize, JsonSchema)]
struct Part {
    text: Option<String>,
}

struct Completion {
    run: String,
    model: String,
    streams: bool,
    /// An operator is told why a run failed, and an endpoint's caller is not.
    is_trusted: bool,
    follower: Follower,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /v1/models",
        Role::Endpoint,
        "The agents and teams that this token may run",
        |call: &Call, Nothing| {
            let names = match endpoint(call)? {
                Some(endpoint) => vec![endpoint.name.to_string()],
                None => {
                    let teams = Team::names(call.places())
                        .into_iter()
                        .map(|it| Scope::Team(it).to_string());
                    Agent::roster(&call.settings)
                        .found
                        .iter()
                        .map(|it| it.name.to_string())
                        .chain(teams)
                        .collect()
                }
            };
            let model =
                |id| json!({"id": id, "object": "model", "created": 0, "owned_by": "sentinel"});
            Ok(json!({"object": "list", "data": Vec::from_iter(names.into_iter().map(model))}))
        },
    );
    routes.add(
        "POST /v1/chat/completions",
        Role::Endpoint,
        "Have an agent or a team answer a conversation",
        complete,
    );
}

/// The token's endpoint. An operator's token has none, and may run any agent.
fn endpoint(call: &Call) -> Result<Option<Endpoint>> {
    let name =
        call.settings.actor.as_deref().and_then(|it| it.strip_prefix("endpoint:")?.parse().ok());
    match name {
        Some(name) => super::own(call, &name).map(Some),
        None if call.may(Role::Operator) => Ok(None),
        None => Err(Fault::new(
            StatusCode::FORBIDDEN,
            "a viewer's token cannot run agents",
            "use an operator's or an endpoint's",
        )),
    }
}

fn complete(call: &Call, Request { model, messages, stream }: Request) -> Result<Completion> {
    // It follows from before the start, so that it misses no piece.
    let (endpoint, task, follower) = (endpoint(call)?, task(messages)?, Follower::of(call));
    let run = match &endpoint {
        Some(endpoint) if *endpoint.name == model => {
            super::start(call, endpoint, &json!({ "message": task }).to_string())?
        }
        Some(endpoint) => {
            return Err(Fault::new(
                StatusCode::NOT_FOUND,
                "this token has no such model",
                format!("ask for `{}`", endpoint.name),
            ));
        }
        None => {
            let task =
                Task::new(&call.settings, Scope::named(&call.settings, &model)?, task, None)?;
            call.app.carrier.launch(
                &call.settings,
                Task { kind: Kind::Api, caller: call.settings.actor.clone(), ..task },
            )?
        }
    };
    Ok(Completion {
        run,
        model,
        streams: stream == Some(true),
        is_trusted: endpoint.is_none(),
        follower,
    })
}

fn task(messages: Vec<Message>) -> Result<String> {
    let text = |Message { role, content }| match content {
        None => Ok((role, String::new())),
        Some(Content::Text(text)) => Ok((role, text)),
        Some(Content::Parts(parts)) => {
            Option::<Vec<_>>::from_iter(parts.into_iter().map(|it| it.text))
                .map(|it| (role, it.join("\n")))
                .ok_or_else(|| {
                    Fault::invalid("agents take text alone", "upload other files to the workspace")
                })
        }
    };
    let mut earlier = messages.into_iter().map(text).collect::<Result<Vec<_>>>()?;
    let last = earlier.pop().filter(|it| it.0 == "user");
    let (_, last) = last.ok_or_else(|| {
        Fault::invalid(
            "the last message is not the user's",
            "end `messages` with what is to be answered",
        )
    })?;
    if earlier.is_empty() {
        return Ok(last);
    }
    let earlier: String = earlier
        .iter()
        .map(|(role, content)| json!({"role": role, "content": content}).to_string() + "\n")
        .collect();
    Ok(format!("{last}\n\nThe conversation before that message, oldest first:\n{earlier}"))
}

impl Completion {
    fn object(&self, kind: &str, choice: Value, progress: Option<&Progress>) -> Value {
        let usage = progress.map(|Progress { usage, .. }| {
            let total = usage.input_tokens.saturating_add(usage.output_tokens);
            json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": total})
        });
        let (id, created) = (format!("chatcmpl-{}", self.run), Timestamp::now().as_second());
        json!({"id": id, "object": kind, "created": created, "model": self.model, "choices": [choice], "usage": usage})
    }

    fn chunk(&self, text: &str, end: Option<&Progress>) -> String {
        let choice = json!({"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": end.map(|_| "stop")});
        frame(None, None, &self.object("chat.completion.chunk", choice, end))
    }

    fn answer<'a>(&self, Progress { status, answer, error, .. }: &'a Progress) -> Result<&'a str> {
        let (run, word) = (&self.run, text::word(status));
        let fault = match error.as_ref().filter(|_| self.is_trusted) {
            _ if *status == Status::Done => return Ok(answer.as_deref().unwrap_or_default()),
            Some(reason) => {
                Fault::of(StatusCode::FAILED_DEPENDENCY, format!("run {run} has failed: {reason}"))
            }
            None if status.has_ended() => Fault::new(
                StatusCode::FAILED_DEPENDENCY,
                format!("run {run} is {word}"),
                "the console says why",
            ),
            None => Fault::new(
                StatusCode::GATEWAY_TIMEOUT,
                format!("run {run} is still {word}"),
                "it goes on; follow it in the console",
            ),
        };
        Err(fault.with(HeaderName::from_static("x-should-retry"), false))
    }

    /// What the agent says on its way comes first, a paragraph for each reply. The answer is last.
    async fn stream(mut self, reader: Sender) -> Option<()> {
        let (mut reply, started) = (String::new(), Instant::now());
        reader.send(self.chunk("", None)).await?;
        let progress = loop {
            match self.follower.next().await {
                Sign::Piece(piece)
                    if piece.run_id == self.run && [0, reply.len()].contains(&piece.offset) =>
                {
                    let gap = if piece.offset < reply.len() { "\n\n" } else { "" };
                    reply.replace_range(piece.offset.., &piece.text);
                    reader.send(self.chunk(&format!("{gap}{}", piece.text), None)).await?;
                    continue;
                }
                Sign::Piece(_) => continue,
                Sign::Heartbeat => reader.send(KEEP_ALIVE.to_owned()).await?,
                Sign::Change => {}
            }
            match Progress::now(&self.follower, &self.run).await.ok()? {
                progress if progress.status.has_ended() || started.elapsed() > PATIENCE => {
                    break progress;
                }
                _ => {}
            }
        };
        reader
            .send(match self.answer(&progress) {
                Ok(answer) => {
                    let rest = answer
                        .strip_prefix(&reply)
                        .map_or_else(|| format!("\n\n{answer}"), str::to_owned);
                    self.chunk(&rest, Some(&progress)) + "data: [DONE]\n\n"
                }
                Err(fault) => frame(None, None, &fault.for_openai()),
            })
            .await
    }
}

impl Output for Completion {
    fn reply(self, call: &Call) -> Result<Reply> {
        if self.streams {
            return Events::of(|reader| self.stream(reader)).reply(call);
        }
        let follower = Follower::of(call);
        Ok(Reply::Later(Box::pin(async move {
            let progress = Progress::at_end(follower, &self.run, PATIENCE).await?;
            let choice = json!({"index": 0, "message": {"role": "assistant", "content": self.answer(&progress)?}, "finish_reason": "stop"});
            Ok(output::json(
                StatusCode::OK,
                &self.object("chat.completion", choice, Some(&progress)),
            ))
        })))
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"application/json": {"schema": {"type": "object"}}, "text/event-stream": {}})
    }
}

impl Fault {
    pub fn for_openai(&self) -> Value {
        let kind =
            if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": format!("{}: {}", self.error, self.remedy), "type": kind, "code": null, "remedy": self.remedy}})
    }
}
