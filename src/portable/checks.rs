//! The guard's part of `sentinel doctor`.

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};

use sentinel_guard::hook::PROBE_EVENT;
use sentinel_guard::install::{self, Health};
use sentinel_guard::{Check, Client, Extra, Level, Places, Project, Status};
use sentinel_policy::text;
use serde::Deserialize;
use serde_json::json;

use crate::output;

pub fn of_guard(places: &Places, project: &Project) -> Vec<Check> {
    let file = places.config.as_ref().map(|file| file.display().to_string());
    let file = file.unwrap_or("there is none, and none is needed".to_owned());
    let hooks = Client::ALL.map(|it| Check::of(&format!("{it} hook"), hook(places, it, project)));
    [Check::new("configuration", Status::Ok, file), Check::of("policy", policy(places, project))]
        .into_iter()
        .chain(hooks)
        .collect()
}

pub fn report(mut checks: Vec<Check>, as_json: bool) -> anyhow::Result<ExitCode> {
    checks.sort_by_key(|check| check.status == Status::Fail);
    if as_json {
        output::json(&checks)?;
    }
    for Check { name, status, detail } in checks.iter().filter(|_| !as_json) {
        let label = if *status == Status::Fail { "FAIL".to_owned() } else { text::word(status) };
        output::line(format_args!("{label:4}  {name}: {}", detail.replace('\n', "\n     ")))?;
    }
    Ok(if checks.iter().any(|check| check.status == Status::Fail) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn policy(places: &Places, project: &Project) -> anyhow::Result<(Status, String)> {
    let policy = project.policy(places, places.clone().configure()?, Extra::None)?;
    Ok(match (policy.withheld().first(), project.policy_files().last()) {
        (Some(file), _) => (
            Status::Note,
            format!(
                "the grants in `{}` are ignored\n help: `sentinel policy accept` shows and grants them",
                file.display()
            ),
        ),
        (None, Some(file)) => (Status::Ok, file.display().to_string()),
        (None, None) => (Status::Ok, "this project has no file of its own".to_owned()),
    })
}

/// Runs the registered program as the client would, with a message that decides nothing.
fn hook(places: &Places, client: Client, project: &Project) -> anyhow::Result<(Status, String)> {
    #[derive(Deserialize)]
    struct Answer {
        level: Level,
    }
    let health = install::health(places, client, project)?;
    if let Some((problem, help)) = inactive(client, &health) {
        return Ok((
            if health == Health::Absent { Status::Note } else { Status::Fail },
            format!("{problem}\n help: {help}"),
        ));
    }
    let mut command = Command::new(client.hook(places));
    command
        .env("CLAUDE_PROJECT_DIR", &project.workspace)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let reinstall = format!("\n help: `sentinel init {client}` installs it again");
    let mut child = command.spawn().map_err(|cause| {
        anyhow::anyhow!("it is registered, but does not start: {cause}{reinstall}")
    })?;
    // A hook that has already failed closes its input, and says why below.
    let _ = child
        .stdin
        .take()
        .map(|mut input| write!(input, "{}", json!({ "hook_event_name": PROBE_EVENT })));
    let answer = child.wait_with_output()?;
    Ok(match serde_json::from_slice(&answer.stdout).map(|it: Answer| it.level) {
        Ok(Level::Normal) => (Status::Ok, "registered, and it answers".to_owned()),
        Ok(level) => (
            Status::Note,
            format!(
                "registered, and it answers; the agent is {}\n help: `sentinel release --agent={client}`",
                text::word(&level)
            ),
        ),
        Err(_) if answer.stderr.is_empty() => (
            Status::Fail,
            format!("it is registered, but does not answer ({}){reinstall}", answer.status),
        ),
        Err(_) => (Status::Fail, String::from_utf8_lossy(&answer.stderr).trim().to_owned()),
    })
}

/// Why a client is not guarded, and what to do.
pub fn inactive(client: Client, health: &Health) -> Option<(String, String)> {
    let init = format!("`sentinel init {client}`");
    Some(match health {
        Health::Active => return None,
        Health::Absent => {
            ("not registered for this project".to_owned(), format!("{init} registers it"))
        }
        Health::Unregistered(file) => (
            format!("the guard is inactive: `{}` lacks its handlers", file.display()),
            format!("{init} restores them"),
        ),
        Health::SwitchedOff(file) => (
            format!("the guard is inactive: `{}` sets `disableAllHooks`", file.display()),
            "remove that key".to_owned(),
        ),
        Health::OtherState(file) => (
            format!(
                "`{}` runs a hook that keeps its trail and its escalation in another state directory",
                file.display()
            ),
            format!("{init} moves it to this one; or set `SENTINEL_HOME` to that one"),
        ),
        Health::Untrusted => (
            "the guard is inactive until Codex trusts the hook".to_owned(),
            "start `codex`, type `/hooks` and trust Sentinel's; then `sentinel doctor` confirms it"
                .to_owned(),
        ),
    })
}
