//! `sentinel run` and `sentinel resume`.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use clap::Args;
use sentinel_harness::{
    Answer, Name, Need, Perimeter, Request, Run, Scope, Session, Settings, Status, Store, Task,
};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use crate::perimeter::PerimeterFlags;
use crate::terminal::Terminal;
use crate::{approvals, output};

/// The exit status of a run that waits for a person.
pub const PARKED: u8 = 3;
const CLOSING_TIME: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Start {
    /// What the agent is to do
    #[arg(required = true)]
    task: Vec<String>,
    #[command(flatten)]
    who: Who,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    perimeter: PerimeterFlags,
}

#[derive(Args, Default)]
pub struct Who {
    /// This agent, in its own workspace [default: the head agent, in the current directory]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// This team, in its shared workspace
    #[arg(long, value_name = "NAME", conflicts_with = "agent")]
    pub team: Option<Name>,
}

#[derive(Args)]
pub struct Resume {
    /// The run's id, or the start of it
    id: String,
    /// Your answer to the question that the run has asked
    #[arg(long, value_name = "TEXT")]
    answer: Option<String>,
    /// Allow the run its budget once more
    #[arg(long)]
    extend_budget: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Common {
    /// An alias from sentinel.yaml, an Ollama tag, or PROVIDER/MODEL
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl Who {
    /// `perimeter` has the current directory as its workspace.
    pub fn task(
        &self,
        settings: &Settings,
        text: String,
        perimeter: Perimeter,
    ) -> anyhow::Result<Task> {
        let named = self.agent.as_deref().map(|name| Scope::named(settings, name)).transpose()?;
        let scope = named.or(self.team.clone().map(Scope::Team));
        let directory = scope.is_none().then(|| perimeter.workspace.clone());
        let task = Task::new(settings, scope.unwrap_or_default(), text, directory)?;
        Ok(Task {
            perimeter: Perimeter { workspace: task.perimeter.workspace.clone(), ..perimeter },
            ..task
        })
    }
}

impl Start {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let task = self.who.task(&settings, self.task.join(" "), self.perimeter.perimeter()?)?;
        self.common.start(&settings, task)
    }
}

impl Resume {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let store = Store::open(&settings.places.state)?;
        let id = store.find_run(&self.id)?;
        // Holding the run first keeps a service from taking it up as soon as it is answered.
        let run = Run::open(&settings, &store.top(&id)?);
        for answer in self
            .answer
            .map(Answer::Reply)
            .into_iter()
            .chain(self.extend_budget.then_some(Answer::Extend))
        {
            answer.give(&settings, &store, &id)?;
        }
        self.common.drive(&settings, run?)
    }
}

impl Common {
    pub fn start(&self, settings: &Settings, task: Task) -> anyhow::Result<ExitCode> {
        self.drive(settings, Run::new(settings, Task { model: self.model.clone(), ..task })?)
    }

    pub fn drive(&self, settings: &Settings, mut run: Run) -> anyhow::Result<ExitCode> {
        let terminal = Terminal::new(self.json);
        let session = Session {
            model: self.model.as_deref(),
            revives: true,
            ..Session::new(settings, &terminal)
        };
        let (mut signals, caught) = (Signals::new([SIGINT, SIGTERM])?, Arc::new(OnceLock::new()));
        let (interrupter, signal) = (session.interrupter.clone(), caught.clone());
        // If closing the run takes too long, we die, and the sandbox dies with us.
        thread::Builder::new().spawn(move || {
            let Some(number) = signals.forever().next() else { return };
            let _ = signal.set(number);
            interrupter.interrupt();
            thread::sleep(CLOSING_TIME);
            let _ = low_level::emulate_default_handler(number);
        })?;
        run.drive(&session)?;
        let status = self.report(&run, &terminal)?;
        // Dying of the signal makes a calling shell stop too.
        caught.get().map(|signal| low_level::emulate_default_handler(*signal));
        Ok(status)
    }

    fn report(&self, run: &Run, terminal: &Terminal) -> anyhow::Result<ExitCode> {
        let Run { id, state, .. } = run;
        let needs = if state.status().has_ended() { Vec::new() } else { run.store.needs_of(id)? };
        needs.iter().for_each(|need| output::note(parked(id, need)));
        if let Some(error) = &state.error {
            output::note(format_args!("error: run {id} failed: {error}"));
        } else if state.status() == Status::Cancelled {
            output::note(format_args!(
                "\nrun {id} was cancelled; `sentinel resume {id}` carries it on"
            ));
        }
        if self.json {
            let requests = || needs.iter().map(|need| &need.request);
            output::json(&json!({
                "id": id,
                "status": state.status(),
                "answer": state.answer,
                "error": state.error,
                "approval": requests().find_map(|it| if let Request::Approval(pending) = it { Some(pending) } else { None }),
                "budget": requests().find_map(|it| if let Request::Budget { message, .. } = it { Some(message) } else { None }),
                "question": requests().find_map(|it| if let Request::Question { question, .. } = it { Some(question) } else { None }),
                "needs": needs,
            }))?;
        } else if let Some(answer) = state.answer.as_ref().filter(|_| !terminal.has_shown_answer())
        {
            output::line(answer.trim_end())?;
        }
        Ok(match state.status() {
            Status::Done => ExitCode::SUCCESS,
            Status::WaitingApproval | Status::WaitingInput => PARKED.into(),
            Status::Running | Status::Failed | Status::Cancelled => ExitCode::FAILURE,
        })
    }
}

/// What `run` waits for, and how to give it.
pub fn parked(run: &str, need: &Need) -> String {
    let (asker, id) = (approvals::asker(need), need.id());
    match &need.request {
        Request::Approval(pending) => format!(
            "{}\nrun {run} is parked: {asker}: {}\n help: `sentinel approve {id}` or `sentinel deny {id}`, then `sentinel resume {run}`",
            approvals::preview(pending),
            pending.finding.message,
        ),
        Request::Question { question, .. } => {
            format!(
                "run {run} is parked with a question from {asker}: {question}\n help: `sentinel resume {} --answer TEXT`",
                need.run_id
            )
        }
        Request::Budget { message, .. } => {
            format!(
                "run {run} is parked: {message}; then `sentinel resume {run}`, where `--extend-budget` allows a run's own budget once more"
            )
        }
    }
}
