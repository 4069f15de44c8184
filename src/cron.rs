//! `sentinel cron`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Subcommand};
use sentinel_harness::{
    Carrier, Definition, Draft, Job, Journal, Listing, Name, Scope, Settings, Store,
};
use sentinel_policy::{HostRule, text};
use serde_json::{Value, json};

use crate::output;
use crate::run::Common;

#[derive(Args)]
pub struct Cron {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Schedule a task
    Add(Box<Add>),
    /// List the jobs, with their next and last times
    List,
    /// Show a job and what came of its due times
    #[command(alias = "history")]
    Show {
        name: Name,
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Run a job now, here
    Run { name: Name },
    /// Have a job fire
    Enable { name: Name },
    /// Keep a job from firing
    Disable { name: Name },
    /// Remove a job. Its runs and records stay
    Remove { name: Name },
    /// Fire jobs, carry on answered and interrupted runs, and send notifications
    Serve,
}

#[derive(Args)]
struct Add {
    name: Name,
    /// Minute, hour, day, month and weekday, like '30 2 * * 1-5', or @daily and the like
    #[arg(long, value_name = "EXPR")]
    schedule: String,
    /// An IANA name [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// [default: the head agent]
    #[arg(long, value_name = "NAME")]
    agent: Option<Name>,
    #[arg(long, value_name = "NAME")]
    team: Option<Name>,
    /// TASK is then its input, or a JSON object of inputs
    #[arg(long, value_name = "NAME")]
    workflow: Option<Name>,
    /// Approve a tool in advance: for one command, file, FOLDER/* or URL, or else for all
    #[arg(long, value_name = "TOOL[:SUBJECT]")]
    allow: Vec<String>,
    /// Let its programs reach a host
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_host: Vec<HostRule>,
    /// Send each answer to this notification channel
    #[arg(long, value_name = "CHANNEL")]
    deliver: Vec<Name>,
    /// For due times that pass while nothing serves [default: run]
    #[arg(long, value_name = "run|skip")]
    missed: Option<String>,
    /// For a due time at which the last run is still working [default: skip]
    #[arg(long, value_name = "skip|replace|allow")]
    overlap: Option<String>,
    #[arg(required_unless_present = "workflow")]
    task: Vec<String>,
}

impl Cron {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let store = || Store::open(&settings.places.state);
        let switch = |name: Name, enabled: bool| {
            let job: Job =
                Draft::change(settings, &name, json!({ "enabled": enabled }))?.save(settings)?;
            output::saved(settings, self.json, &name, &job)
        };
        match self.verb {
            Verb::Add(add) => add.run(settings, self.json),
            Verb::Enable { name } => switch(name, true),
            Verb::Disable { name } => switch(name, false),
            Verb::Remove { name } => {
                output::done(Job::remove(settings, &name).map(|()| format!("removed `{name}`"))?)
            }
            Verb::Run { name } => Common { model: None, json: self.json }
                .start(settings, Job::load(settings, &name)?.task(settings)?),
            Verb::List => {
                let (store, Listing { found, broken }) = (store()?, Job::all(settings));
                let found = found
                    .into_iter()
                    .map(|job| job.standing(&store, 1))
                    .collect::<Result<_, _>>()?;
                let empty = "no jobs yet; `sentinel cron add` makes one";
                output::definitions(
                    self.json,
                    &Listing { found, broken },
                    empty,
                    ["NAME", "SCHEDULE", "SCOPE", "NEXT", "LAST", "TASK"],
                    |it| {
                        let last = it
                            .firings
                            .first()
                            .map(|it| it.status.as_ref().map_or(text::word(&it.fate), text::word));
                        let next = it.next.map_or("disabled".to_owned(), output::local_time);
                        [
                            it.job.name.to_string(),
                            it.job.schedule.clone(),
                            it.job.scope().to_string(),
                            next,
                            last.unwrap_or_default(),
                            text::shorten(&it.job.task, 60).into_owned(),
                        ]
                    },
                )
            }
            Verb::Show { name, limit } => {
                let standing = Job::load(settings, &name)?.standing(&store()?, limit)?;
                if self.json {
                    return output::fields(true, [json!(standing)]);
                }
                output::fields(
                    false,
                    [json!(standing.job), json!({"next": standing.next.map(output::local_time)})],
                )?;
                output::listing(
                    false,
                    &standing.firings,
                    "it has not been due yet",
                    ["DUE", "FATE", "RUN", "STATUS", "NOTE"],
                    |it| {
                        [
                            output::local_time(it.due),
                            text::word(&it.fate),
                            it.run.clone().unwrap_or_default(),
                            text::word(&it.status),
                            it.note.clone(),
                        ]
                    },
                )
            }
            Verb::Serve => {
                sentinel_host::system::shield()?;
                let _carrier = Carrier::start(settings, Arc::new(Journal))?;
                output::note(format_args!(
                    "serving the jobs and runs of {}",
                    settings.places.state.display()
                ));
                loop {
                    std::thread::park();
                }
            }
        }
    }
}

impl Add {
    fn run(self, settings: &Settings, as_json: bool) -> anyhow::Result<ExitCode> {
        let unless_empty = |list: Value| if list == json!([]) { Value::Null } else { list };
        let named = self.agent.as_deref().map(|name| Scope::named(settings, name)).transpose()?;
        let (agent, team) = if let Some(Scope::Team(team)) = named {
            (None, Some(team))
        } else {
            (self.agent, self.team)
        };
        let fields = json!({
            "schedule": self.schedule,
            "timezone": self.timezone,
            "agent": agent,
            "team": team,
            "workflow": self.workflow,
            "task": self.task.join(" "),
            "missed": self.missed,
            "overlap": self.overlap,
            "allow": unless_empty(json!(self.allow)),
            "sandbox": (!self.allow_host.is_empty()).then(|| json!({"hosts": self.allow_host})),
            "deliver": unless_empty(json!(self.deliver)),
        });
        let job = Job::create(settings, &self.name, fields)?.save(settings)?;
        job.next_due().into_iter().for_each(|next| {
            output::note(format_args!("next due at {}", output::local_time(next)))
        });
        job.warnings(settings)?
            .iter()
            .for_each(|warning| output::note(format_args!("warning: {warning}")));
        output::saved(settings, as_json, &job.name, &job)
    }
}
