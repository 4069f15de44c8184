//! A stdio server in a sandbox of its own. A sandbox ends with the thread that launched it, so
//! each has a thread that does nothing else.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sentinel_guard::{Admission, Clearance};
use sentinel_policy::{Action, Effect, path, text};
use sentinel_sandbox::{Ending, Job};
use serde_json::json;

use super::{Server, folder};
use crate::confined::Confined;
use crate::hints::{self, Hint};
use crate::tail::Tail;
use crate::{HarnessError, Settings};

const KEPT_ERROR_BYTES: usize = 2048;
/// How long a server may take to end once its pipes have closed.
const GRACE: Duration = Duration::from_millis(200);

pub(super) struct Program {
    requests: Option<Sender<Request>>,
    keeper: Option<JoinHandle<()>>,
}

enum Request {
    Refused(Sender<Option<String>>),
    LastWords(Sender<String>),
}

type Started = Sender<Result<[OwnedFd; 2], HarnessError>>;

impl Program {
    /// Gives the pipes to its input and from its output, too.
    pub(super) fn start(
        settings: &Settings,
        server: &Server,
    ) -> Result<(Self, [OwnedFd; 2]), HarnessError> {
        let ((requests, inbox), (started, pipes)) = (mpsc::channel(), mpsc::channel());
        let (server, actor) = (server.clone(), settings.actor.clone());
        let keeper = thread::Builder::new().spawn(move || {
            let kept = Settings::load()
                .and_then(|it| keep(&Settings { actor, ..it }, &server, &started, &inbox));
            let _ = kept.map_err(|error| started.send(Err(error)));
        });
        let keeper = Some(keeper.map_err(HarnessError::Thread)?);
        let program = Self { requests: Some(requests), keeper };
        Ok((program, pipes.recv().map_err(|it| HarnessError::Thread(io::Error::other(it)))??))
    }

    /// The hosts that it was refused since the last call.
    pub(super) fn refused(&self) -> Option<String> {
        self.ask(Request::Refused)
    }

    /// How it ended, what it said and what it lacked, each after a semicolon.
    pub(super) fn last_words(&self) -> String {
        self.ask(Request::LastWords)
    }

    fn ask<T: Default>(&self, request: fn(Sender<T>) -> Request) -> T {
        let (reply, replied) = mpsc::channel();
        let _ = self.requests.as_ref().map(|it| it.send(request(reply)));
        replied.recv().unwrap_or_default()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.keeper.take().map(JoinHandle::join);
    }
}

fn keep(
    settings: &Settings,
    server: &Server,
    started: &Started,
    inbox: &Receiver<Request>,
) -> Result<(), HarnessError> {
    let folder = folder(&settings.places, &server.name);
    let mut grants = server.sandbox.clone();
    grants.env.extend(server.env.iter().map(|(name, value)| format!("{name}={value}")));
    if server.addon {
        let config = sentinel_guard::read_text(&settings.addon_config(&server.name))?;
        grants.env.push(format!("SENTINEL_ADDON_CONFIG={}", config.unwrap_or_default()));
    }
    // No shell reads the command, and people write `~/` in it.
    let expand = |word: &String| match word.starts_with("~/") {
        true => path::absolute(Path::new(word), &folder, &settings.places.home).into(),
        false => word.into(),
    };
    let command = server.command.iter().map(expand).collect();
    let line = server.command.iter().map(|it| text::shell_word(it)).collect::<Vec<_>>().join(" ");
    Confined::apart(settings, &format!("mcp:{}", server.name), &folder, grants, |confined| {
        let arguments = json!({ "server": server.name, "command": line });
        let action =
            Action { tool: "mcp_start".to_owned(), arguments, effects: vec![Effect::Invoke] };
        if let Admission::Held(_, finding) | Admission::Refused(finding) =
            confined.gate.admit("start", action, Clearance::Automatic)?
        {
            return Err(HarnessError::Refused(finding));
        }
        let pipe = || io::pipe().map_err(HarnessError::Thread);
        let (input, output, error) = (pipe()?, pipe()?, pipe()?);
        let job = confined
            .sandbox
            .start(command, [input.0.as_fd(), output.1.as_fd(), error.1.as_fd()])?;
        drop((input.0, output.1, error.1));
        let errors = Tail::follow(error.0, KEPT_ERROR_BYTES).map_err(HarnessError::Thread)?;
        let _ = started.send(Ok([input.1.into(), output.0.into()]));
        for request in inbox {
            match request {
                Request::Refused(reply) => _ = reply.send(hints::line(&confined.hints(None))),
                Request::LastWords(reply) => {
                    let _ = reply.send(last_words(confined, &job, &errors, server, &line));
                }
            }
        }
        // Its input has closed, which asks it to end.
        let _ = job.wait(GRACE);
        Ok(())
    })
}

fn last_words(
    confined: &Confined,
    job: &Job,
    errors: &Tail,
    server: &Server,
    line: &str,
) -> String {
    let mut lacked: Vec<Hint> = Vec::new();
    let ending = match job.wait(GRACE) {
        Ok(Some(Ending::Exited(code))) => Some(format!("exit status {code}")),
        Ok(Some(Ending::Killed(signal))) => Some(format!("killed by signal {signal}")),
        Ok(_) => None,
        Err(error) => {
            let named = |it: &String| hints::program_named(Path::new(it), confined.sandbox.plan());
            lacked.extend(server.command.first().and_then(named));
            error.to_string().lines().next().map(str::to_owned)
        }
    };
    lacked.extend(confined.hints(Some(line)));
    let said = String::from_utf8_lossy(&errors.take().0).trim().to_owned();
    let parts = [
        ending,
        hints::line(&lacked).map(|it| format!("refused by its sandbox: {it}")),
        (!said.is_empty()).then(|| format!("it said: {said}")),
    ];
    parts.into_iter().flatten().map(|it| format!("; {it}")).collect()
}
