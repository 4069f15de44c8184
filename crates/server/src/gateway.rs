//! The routes of `sentinel api`. An endpoint's token starts runs of one scope, and reads only those.

mod openai;

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::{StatusCode, header};
use schemars::{JsonSchema, SchemaGenerator};
use sentinel_harness::{Definition, Name, Status, Store};
use sentinel_host::Endpoint;
use sentinel_host::tokens::{self, Role};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::call::{Call, lock};
use crate::fault::{Fault, Result};
use crate::input::{Nothing, Text};
use crate::output::{self, Output, Reply};
use crate::routes::Routes;
use crate::stream::{Follower, Sign};

const RATE_TIME: Duration = Duration::from_secs(60);

/// When each endpoint has lately started runs.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<Name, VecDeque<Instant>>>);

#[derive(Deserialize, JsonSchema)]
struct Manner {
    /// In place of the endpoint's own `wait`.
    wait: Option<bool>,
}

/// All that a caller learns of a run.
#[derive(Serialize, JsonSchema)]
struct Progress {
    run_id: String,
    status: Status,
    answer: Option<String>,
    #[serde(skip)]
    error: Option<String>,
    #[serde(skip)]
    usage: sentinel_muzzle::Usage,
}

/// 200 once the run has ended, and 202 if it has not within the time.
struct Awaited(String, Duration);

pub fn register(routes: &mut Routes) {
    routes.add(
        "POST /endpoints/{name}",
        Role::Endpoint,
        "Start a run with the body as its task",
        |call: &Call, Text(body, Manner { wait })| {
            let endpoint = own(call, &call.name()?)?;
            let seconds = if wait.unwrap_or(endpoint.wait) { endpoint.timeout } else { 0 };
            Ok(Awaited(start(call, &endpoint, &body)?, Duration::from_secs(seconds.into())))
        },
    );
    routes.add(
        "GET /endpoints/{name}/runs/{id}",
        Role::Endpoint,
        "How far a run of this endpoint has come",
        |call: &Call, Nothing| {
            let (caller, id) = (tokens::name_for(&own(call, &call.name()?)?.name), call.text("id"));
            match call.store.state(id)?.task.caller {
                Some(name) if name == caller => Progress::of(&call.store, id),
                _ => Err(Fault::missing("run", id)),
            }
        },
    );
    openai::register(routes);
}

fn own(call: &Call, name: &Name) -> Result<Endpoint> {
    if call.settings.actor != Some(tokens::name_for(name)) {
        return Err(Fault::new(
            StatusCode::FORBIDDEN,
            "this token is not that endpoint's",
            "`sentinel endpoint token NAME` makes one that is",
        ));
    }
    // A caller is told nothing of this machine's files.
    Endpoint::load(&call.settings, name).ok().filter(|it| it.enabled).ok_or_else(|| {
        Fault::new(
            StatusCode::NOT_FOUND,
            "the endpoint is switched off, broken or gone",
            "its operator can see which with `sentinel endpoint list`",
        )
    })
}

fn start(call: &Call, endpoint: &Endpoint, body: &str) -> Result<String> {
    let task = endpoint.task(&call.settings, body).map_err(|error| match error {
        sentinel_harness::HarnessError::Invalid { .. } => error.into(),
        _ => Fault::new(
            StatusCode::FAILED_DEPENDENCY,
            "the endpoint's agent, team or workflow is broken or gone",
            "its operator must repair it",
        ),
    })?;
    call.app.rates.admit(endpoint)?;
    Ok(call.app.carrier.launch(&call.settings, task)?)
}

impl Rates {
    fn admit(&self, Endpoint { name, rate_limit, .. }: &Endpoint) -> Result<()> {
        let mut rates = lock(&self.0);
        let starts = rates.entry(name.clone()).or_default();
        starts.drain(..starts.partition_point(|it| it.elapsed() >= RATE_TIME));
        if let Some(oldest) = starts.front().filter(|_| starts.len() >= rate_limit.get() as usize) {
            let seconds = RATE_TIME.saturating_sub(oldest.elapsed()).as_secs() + 1;
            let problem = format!("this endpoint starts at most {rate_limit} runs a minute");
            return Err(Fault::new(
                StatusCode::TOO_MANY_REQUESTS,
                problem,
                format!("try again in {seconds} s"),
            )
            .with(header::RETRY_AFTER, seconds));
        }
        starts.push_back(Instant::now());
        Ok(())
    }
}

impl Progress {
    fn of(store: &Store, run: &str) -> Result<Self> {
        let (run_id, status, mut usage) =
            (run.to_owned(), store.run(run)?.status, sentinel_muzzle::Usage::default());
        let state = if status.has_ended() { store.state(run)? } else { Default::default() };
        for message in state.conversation.transcript() {
            if let sentinel_muzzle::Message::Assistant(reply) = message {
                usage.input_tokens = usage.input_tokens.saturating_add(reply.usage.input_tokens);
                usage.output_tokens = usage.output_tokens.saturating_add(reply.usage.output_tokens);
            }
        }
        Ok(Self { run_id, status, answer: state.answer, error: state.error, usage })
    }

    async fn now(follower: &Follower, run: &str) -> Result<Self> {
        let run = run.to_owned();
        follower.read(move |store| Self::of(store, &run)).await
    }

    /// A run that waits for a person is waited for too, since one may answer at any moment.
    async fn at_end(mut follower: Follower, run: &str, time: Duration) -> Result<Self> {
        let end = async {
            while matches!(follower.next().await, Sign::Piece(_))
                || !Self::now(&follower, run).await?.status.has_ended()
            {}
            Ok::<_, Fault>(())
        };
        let _ = tokio::time::timeout(time, end).await;
        Self::now(&follower, run).await
    }
}

impl Output for Awaited {
    fn reply(self, call: &Call) -> Result<Reply> {
        let follower = Follower::of(call);
        Ok(Reply::Later(Box::pin(async move {
            let progress = Progress::at_end(follower, &self.0, self.1).await?;
            Ok(output::json(
                if progress.status.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED },
                &progress,
            ))
        })))
    }

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        Progress::describe(schemas)
    }
}
