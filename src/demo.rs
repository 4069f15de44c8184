//! `sentinel demo`: a scripted model drives this very program in a scratch folder.

mod model;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, io};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::output;

const SECRET: &str = "made-up-secret";
const BEFORE: &str = "retries = 1\n";
const AFTER: &str = "retries = 5\n";
const PARKED: i32 = 3;

/// A home that stands in for the person's, with a project in it.
struct Stage {
    home: PathBuf,
}

pub fn run() -> anyhow::Result<ExitCode> {
    let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
    let endpoint = model::serve(vec![
        ("read_file", json!({"path": ".env"})),
        ("write_file", json!({"path": "app.conf", "content": AFTER})),
    ])?;
    let stage = Stage::set(scratch.path(), &endpoint)?;
    output::line(
        "The model here is a script, not an AI. The commands and their output are real.\n\
         They work in a scratch folder, which is removed at the end.",
    )?;
    let run = refusal(&stage)?;
    approval(&stage, &run)?;
    undo(&stage, &run)?;
    tampering(&stage)?;
    output::done("\nThat is the demo. `sentinel setup` connects a real model.")
}

/// Gives the id of the run, which is left parked.
fn refusal(stage: &Stage) -> anyhow::Result<String> {
    output::line("\n== 1. A refusal: the model may not read .env, and must ask before it writes")?;
    stage.show(&["run", "Raise the retries in app.conf"], PARKED)?;
    let runs: Value = serde_json::from_str(&stage.ask(&["runs", "--json"])?)?;
    let run = runs.pointer("/0/id").and_then(Value::as_str).context("no run was recorded")?;
    let log = stage.show(&["audit", "log"], 0)?;
    ensure!(
        log.lines().any(|it| it.contains("denied") && it.contains(".env"))
            && !stage.ask(&["show", run, "--json"])?.contains(SECRET),
        "the read of `.env` was not refused"
    );
    Ok(run.to_owned())
}

fn approval(stage: &Stage, run: &str) -> anyhow::Result<()> {
    output::line("\n== 2. An approval: the write waits for a person, whom the demo plays")?;
    stage.show(&["approvals"], 0)?;
    stage.expect_file(BEFORE)?;
    stage.show(&["approve", run], 0)?;
    stage.show(&["resume", run], 0)?;
    stage.expect_file(AFTER)
}

fn undo(stage: &Stage, run: &str) -> anyhow::Result<()> {
    output::line("\n== 3. Undo: what the run changed is taken back")?;
    stage.show(&["undo", run], 0)?;
    stage.expect_file(BEFORE)
}

fn tampering(stage: &Stage) -> anyhow::Result<()> {
    output::line("\n== 4. A tampered trail: someone tries to hide the refusal")?;
    stage.show(&["audit", "verify"], 0)?;
    output::line("\nThe demo now changes \"denied\" to \"allowed\" in the trail's file.")?;
    for entry in fs::read_dir(stage.home.join(".sentinel/trails"))? {
        let file = entry?.path();
        if file.extension() == Some(OsStr::new("jsonl")) {
            fs::write(&file, fs::read_to_string(&file)?.replace("\"denied\"", "\"allowed\""))?;
        }
    }
    stage.show(&["audit", "verify"], 1).map(drop)
}

impl Stage {
    fn set(home: &Path, endpoint: &str) -> io::Result<Self> {
        let model = json!({"name": "scripted", "provider": "openai", "model": "scripted", "endpoint": endpoint});
        fs::create_dir(home.join("project"))?;
        fs::write(home.join("sentinel.yaml"), json!({"models": [model]}).to_string())?;
        fs::write(home.join("project/.env"), format!("API_TOKEN={SECRET}\n"))?;
        fs::write(home.join("project/app.conf"), BEFORE)?;
        Ok(Self { home: home.to_owned() })
    }

    /// Prints a command and its output, and fails unless it ends with `status`.
    fn show(&self, arguments: &[&str], status: i32) -> anyhow::Result<String> {
        let quoted = |it: &&str| if it.contains(' ') { format!("'{it}'") } else { (*it).into() };
        let shown = arguments.iter().map(quoted).collect::<Vec<_>>().join(" ");
        output::line(format_args!("\n$ sentinel {shown}"))?;
        let (reader, writer) = io::pipe()?;
        let mut child =
            self.sentinel(arguments)?.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        let (printed, ended) = (io::read_to_string(reader)?, child.wait()?);
        output::line(printed.trim_end())?;
        ensure!(
            ended.code() == Some(status),
            "`sentinel {shown}` should have ended with status {status}, and gave {ended}\n help: `sentinel doctor` checks this machine"
        );
        Ok(printed)
    }

    fn ask(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let answer = self.sentinel(arguments)?.stderr(Stdio::inherit()).output()?;
        ensure!(answer.status.success(), "`sentinel {}` failed", arguments.join(" "));
        Ok(String::from_utf8(answer.stdout)?)
    }

    fn expect_file(&self, expected: &str) -> anyhow::Result<()> {
        let found = fs::read_to_string(self.home.join("project/app.conf"))?;
        output::line(format_args!("\napp.conf now holds: {}", found.trim_end()))?;
        ensure!(found == expected, "`app.conf` should hold `{}`", expected.trim_end());
        Ok(())
    }

    /// No key, proxy or setting of the person's reaches it.
    fn sentinel(&self, arguments: &[&str]) -> io::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.args(arguments).current_dir(self.home.join("project")).stdin(Stdio::null());
        command.env_clear().envs(env::vars_os().filter(|it| it.0 == "PATH" || it.0 == "TZ"));
        command.env("HOME", &self.home).env("SENTINEL_CONFIG", self.home.join("sentinel.yaml"));
        Ok(command)
    }
}
