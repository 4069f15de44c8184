//! `sentinel policy`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::Subcommand;
use sentinel_guard::record::{Decision, Entry, Event};
use sentinel_guard::simulate::{Change, Simulation};
use sentinel_guard::{Client, DiskFacts, Extra, Identity, Places, Project, Recorder, read_yaml};
use sentinel_policy::document::Document;
use sentinel_policy::inspect::{self, ToolUse};
use sentinel_policy::{Policy, text};
use sentinel_trail::TrailError;
use serde_json::{Map, Value, json};

use crate::{output, trails};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Validate a policy file, or all those that apply here
    Check { file: Option<PathBuf> },
    /// Say what the hook would make of a shell command, without running or recording it
    Explain {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Replay this project's recorded calls against another policy file
    Simulate {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what this project's policy file asks to be granted, and grant it
    Accept,
    /// Print the JSON Schema of a policy file, for editors
    Schema,
}

/// The current directory's project, with the operator's part of its policy.
struct Here {
    places: Places,
    project: Project,
    operator: Document,
}

impl PolicyCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check { file: Some(file) } => {
                read_yaml::<Document>(&file)?;
                output::line(format_args!("{}: ok", file.display()))?;
            }
            Self::Check { file: None } => Here::load()?.check()?,
            Self::Explain { mut command, json } => {
                let json =
                    json || command.len() == 2 && command.pop_if(|last| last == "--json").is_some();
                Here::load()?.explain(&command, json)?;
            }
            Self::Simulate { file, json } => Here::load()?.simulate(&file, json)?,
            Self::Accept => Here::load()?.accept()?,
            Self::Schema => output::line(include_str!("../docs/policy.schema.json").trim_end())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Here {
    fn load() -> anyhow::Result<Self> {
        let mut places = Places::discover()?;
        Ok(Self {
            operator: places.configure()?,
            project: Project::containing(Path::new("."))?,
            places,
        })
    }

    fn policy(&self, extra: Extra<'_>) -> anyhow::Result<Policy> {
        Ok(self.project.policy(&self.places, self.operator.clone(), extra)?)
    }

    fn check(&self) -> anyhow::Result<()> {
        let policy = self.policy(Extra::None)?;
        let files: Vec<_> = policy.files().into_iter().map(|layer| &layer.file).collect();
        if files.is_empty() {
            output::line("no policy file applies here, only the built-in floor")?;
        }
        for file in files {
            let note = if policy.withheld().contains(file) {
                ", but its grants wait for `sentinel policy accept`"
            } else {
                ""
            };
            output::line(format_args!("{}: ok{note}", file.display()))?;
        }
        Ok(())
    }

    fn explain(&self, words: &[String], json: bool) -> anyhow::Result<()> {
        let command = match words {
            [command] => command.clone(),
            words => words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" "),
        };
        let (policy, input) = (self.policy(Extra::None)?, json!({ "command": command }));
        let call = ToolUse {
            tool: "Bash",
            input: &input,
            cwd: &self.project.workspace,
            provider_host: Client::ClaudeCode.provider_host(),
        };
        let action = inspect::action(&call, &policy, &DiskFacts);
        let verdict = policy.decide(&action);
        let word = match Decision::of(&verdict) {
            Decision::Allowed => "allow",
            Decision::Asked => "ask",
            Decision::Denied => "deny",
        };
        if json {
            return Ok(output::json(
                &json!({"verdict": word, "findings": verdict.findings(), "programs": action.programs()}),
            )?);
        }
        if verdict.findings().is_empty() {
            output::line("allow: no rule objects")?;
        }
        Ok(verdict
            .findings()
            .iter()
            .try_for_each(|finding| output::line(format_args!("{word}: {finding}")))?)
    }

    fn simulate(&self, file: &Path, json: bool) -> anyhow::Result<()> {
        let proposed = self.policy(Extra::Replacing(file))?;
        // A broken file is a common reason to try another.
        let present = self.policy(Extra::None).unwrap_or_else(|_| proposed.clone());
        let trail = trails::of_this_project(&self.places)?;
        let trail = trail.ok_or_else(|| {
            anyhow!(
                "this project has no trail to replay\n help: `sentinel init claude-code` starts one"
            )
        })?;
        let mut simulation = Simulation::default();
        let replay = |line: &[u8]| {
            _ = Entry::parse(line).map(|entry| simulation.replay(&entry, &present, &proposed))
        };
        if let Some(flaw) = trail.verify(&self.places.keys().keyring()?, &[], replay)?.flaw {
            return Err(TrailError::Unsound { path: trail.path(), flaw }.into());
        }
        if json {
            return Ok(output::json(&simulation)?);
        }
        for Change { seq, tool, subject, before, after, finding } in &simulation.changes {
            let rule = finding.as_ref().map(|it| format!("  [{}]", it.rule)).unwrap_or_default();
            let call = format!("{tool} {}{rule}", text::shorten(subject, 200));
            output::line(format_args!(
                "{seq:>5}  {} -> {}  {}",
                text::word(before),
                text::word(after),
                text::one_line(&call)
            ))?;
        }
        Ok(output::line(format_args!(
            "{} of {} calls would be decided differently",
            simulation.changes.len(),
            simulation.calls
        ))?)
    }

    fn accept(&self) -> anyhow::Result<()> {
        let files = self.project.policy_files();
        if files.is_empty() {
            bail!(
                "there is no `{}` here or above\n help: run this in the project's directory",
                Policy::FILE_NAME
            );
        }
        for file in files {
            let document = read_yaml(&file)?;
            let requests: Map<_, _> = Project::requests(&document)
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .collect();
            if requests.is_empty() {
                output::line(format_args!(
                    "{} asks for nothing that needs accepting",
                    file.display()
                ))?;
                continue;
            }
            output::line(format_args!("{} asks for:", file.display()))?;
            requests
                .iter()
                .try_for_each(|(key, value)| output::line(format_args!("  {key}: {value}")))?;
            if !output::confirm("Grant this?")? {
                bail!("nothing was accepted");
            }
            let event =
                Event::Accept { file: file.display().to_string(), grants: Value::Object(requests) };
            Recorder::open(&self.places, &self.project.id()?, Identity::of("sentinel"))?
                .record(event)?;
            Project::accept(&self.places, &file, &document)?;
            output::line("accepted; a change to any of this needs accepting again")?;
        }
        Ok(())
    }
}
