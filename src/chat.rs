//! `sentinel chat`, `chats` and `restore`. A chat is one run with many turns.

mod commands;
mod turn;

use std::io::{self, IsTerminal};
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;

use clap::Args;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use sentinel_harness::{Kind, Perimeter, RunFilter, Settings, Status, Store, Task};
use sentinel_muzzle::Message;
use sentinel_policy::text;

use self::turn::Cancel;
use crate::perimeter::PerimeterFlags;
use crate::run::Who;
use crate::{approvals, output};

/// How many messages a restored chat shows.
const RECAP: usize = 6;

#[derive(Args)]
pub struct Start {
    /// Begin a new chat instead of going on with the latest
    #[arg(long)]
    new: bool,
    #[command(flatten)]
    who: Who,
    /// An alias from sentinel.yaml, an Ollama tag, or PROVIDER/MODEL
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[command(flatten)]
    perimeter: PerimeterFlags,
}

#[derive(Args)]
pub struct List {
    /// How many to list
    #[arg(long, default_value_t = 50)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Restore {
    /// A chat's or a run's id, or the start of it
    id: String,
}

struct Chat {
    store: Store,
    current: Partner,
    model: Option<String>,
    cancel: Cancel,
    /// A line that was typed too late to steer, and so is the next message.
    overflow: Vec<String>,
    has_spoken: bool,
    is_parked: bool,
    /// The partners so far. Each keeps its flags when the person comes back to it.
    earlier: Vec<Partner>,
}

/// Whom messages go to.
#[derive(Clone)]
struct Partner {
    /// What a new chat with them starts from.
    template: Task,
    run: Option<String>,
}

impl Start {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let (store, perimeter) =
            (Store::open(&settings.places.state)?, self.perimeter.perimeter()?);
        // An earlier chat keeps the reach that it began with, so flags need a new one.
        let is_new = self.new
            || perimeter
                != Perimeter { workspace: perimeter.workspace.clone(), ..Perimeter::default() };
        let mut partner = Partner::latest(&settings, &store, &self.who, perimeter)?;
        partner.run.take_if(|_| is_new);
        Chat::new(store, partner, self.model)?.converse()
    }
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        list(&Store::open(&Settings::load()?.places.state)?, self.limit, self.json)
    }
}

impl Restore {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let store = Store::open(&Settings::load()?.places.state)?;
        let partner = Partner::of(&store, &self.id)?;
        Chat::new(store, partner, None)?.converse()
    }
}

impl Partner {
    fn latest(
        settings: &Settings,
        store: &Store,
        who: &Who,
        perimeter: Perimeter,
    ) -> anyhow::Result<Self> {
        let template = who.task(settings, "chat".to_owned(), perimeter)?;
        let run =
            store.latest_chat(&template.scope, &template.perimeter.workspace.to_string_lossy())?;
        Ok(Self { template, run: run.map(|it| it.id) })
    }

    fn of(store: &Store, id: &str) -> anyhow::Result<Self> {
        let run = store.top(&store.find_run(id)?)?;
        Ok(Self { template: Task { parent: None, ..store.state(&run)?.task }, run: Some(run) })
    }
}

impl Chat {
    fn new(store: Store, current: Partner, model: Option<String>) -> io::Result<Self> {
        Ok(Self {
            store,
            current,
            model,
            cancel: Cancel::on_ctrl_c()?,
            overflow: Vec::new(),
            has_spoken: false,
            is_parked: false,
            earlier: Vec::new(),
        })
    }

    fn converse(mut self) -> anyhow::Result<ExitCode> {
        let history = Settings::load()?.places.state.join("chat-history");
        let _ = std::fs::File::options().append(true).create(true).mode(0o600).open(&history);
        let mut editor =
            DefaultEditor::with_config(Config::builder().max_history_size(1000)?.build())?;
        let (is_typed, mut has_failed) = (io::stdin().is_terminal(), false);
        let _ = editor.load_history(&history);
        let mut done = self.greet().map(|()| true);
        loop {
            match done {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    output::note(format_args!("error: {error}"));
                    has_failed = true;
                }
            }
            let prompt = if is_typed {
                format!("{}> ", self.current.template.speaker())
            } else {
                String::new()
            };
            let typed = if self.overflow.is_empty() {
                editor.readline(&prompt)
            } else {
                Ok(self.overflow.remove(0))
            };
            done = match typed {
                Ok(line) => {
                    if is_typed && editor.add_history_entry(line.trim())? {
                        let _ = editor.append_history(&history);
                    }
                    self.hear(line.trim())
                }
                Err(ReadlineError::Interrupted) => Ok(true),
                Err(ReadlineError::Eof) => Ok(false),
                Err(error) => return Err(error.into()),
            };
        }
        // A person has seen each error as it came. A script has only the status.
        Ok(match (is_typed, has_failed, self.is_parked) {
            (false, true, _) => ExitCode::FAILURE,
            (false, _, true) => crate::run::PARKED.into(),
            _ => ExitCode::SUCCESS,
        })
    }

    /// False ends the chat.
    fn hear(&mut self, line: &str) -> anyhow::Result<bool> {
        let (word, rest) = line
            .split_once(char::is_whitespace)
            .map_or((line, ""), |(word, rest)| (word, rest.trim()));
        match (word.strip_prefix('/').filter(|it| !it.contains('/')), word.strip_prefix('@')) {
            (Some(command), _) => return self.obey(command, rest),
            (_, Some(name)) => self.address(name.trim_end_matches([',', ':']), rest)?,
            _ if line.is_empty() => {}
            _ => self.turn(Some(line))?,
        }
        Ok(true)
    }

    /// With a message, sends just that to another agent or team. Without one, turns to them.
    fn address(&mut self, name: &str, message: &str) -> anyhow::Result<()> {
        let (settings, here) = (
            Settings::load()?,
            Perimeter { workspace: std::env::current_dir()?, ..Perimeter::default() },
        );
        let is_head = name.parse().is_ok_and(|name| settings.real_name(&name) == settings.head());
        let who = Who { agent: (!is_head).then(|| name.to_owned()), team: None };
        let mut other = Partner::latest(&settings, &self.store, &who, here)?;
        // A policy file that binds this chat binds whoever it turns to.
        let Perimeter { policy, bounds, .. } = &self.current.template.perimeter;
        other.template.perimeter.bounds = bounds.iter().chain(policy).cloned().collect();
        other.run.take_if(|_| !other.template.perimeter.bounds.is_empty());
        let other = self
            .earlier
            .iter()
            .rfind(|it| it.template.scope == other.template.scope)
            .cloned()
            .unwrap_or(other);
        if other.template.scope == self.current.template.scope {
            return if message.is_empty() { Ok(()) } else { self.turn(Some(message)) };
        }
        let before = (std::mem::replace(&mut self.current, other), self.model.take());
        self.earlier.push(before.0.clone());
        if message.is_empty() {
            return self.greet();
        }
        self.is_parked = false;
        let answered = self.turn(Some(message));
        // A turn that has parked is the one that `/approve` must reach.
        if !self.is_parked {
            self.earlier.push(std::mem::replace(&mut self.current, before.0));
            self.model = before.1;
        }
        answered
    }

    /// Says where the chat stands, and carries on with a turn that was left open.
    fn greet(&mut self) -> anyhow::Result<()> {
        let Partner { template, run } = &self.current;
        let which = run.as_ref().map_or("new chat".to_owned(), |run| format!("chat {run}"));
        output::note(format_args!(
            "{which} with {}, in {}; /help lists the commands",
            template.speaker(),
            template.perimeter.workspace.display()
        ));
        let Some(run) = run else { return Ok(()) };
        let state = self.store.state(run)?;
        let said = state.conversation.transcript().filter_map(|message| match message {
            Message::User { content } => Some(("you".to_owned(), content)),
            Message::Assistant(reply) if reply.calls.is_empty() => {
                Some((template.speaker(), &reply.content))
            }
            Message::Assistant(_) | Message::Tool { .. } => None,
        });
        let said: Vec<_> = said.collect();
        for (who, text) in said.iter().skip(said.len().saturating_sub(RECAP)) {
            output::note(format_args!(
                "{who}:\n{}",
                approvals::margined(&text::shorten(text.trim(), 600))
            ));
        }
        match state.status() {
            Status::Running if !Settings::load()?.auto_resumes() => {
                output::note("the last turn was cut off; /resume carries it on")
            }
            status if !status.has_ended() => self.turn(None)?,
            _ => {}
        }
        Ok(())
    }
}

fn list(store: &Store, limit: u32, as_json: bool) -> anyhow::Result<ExitCode> {
    let chats = store.runs(&RunFilter { kind: Some(Kind::Chat), ..RunFilter::default() }, limit)?;
    output::listing(
        as_json,
        &chats,
        "no chats yet; start one with `sentinel chat`",
        ["ID", "WITH", "STATUS", "LAST USED", "TITLE"],
        |chat| {
            [
                chat.id.clone(),
                chat.agent.clone(),
                text::word(&chat.status),
                output::local_time(chat.updated),
                chat.title.clone(),
            ]
        },
    )
}
