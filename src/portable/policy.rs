//! `sentinel policy`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;
use sentinel_guard::rules::Governed;
use sentinel_guard::simulate::Change;
use sentinel_guard::{Extra, read_yaml};
use sentinel_policy::document::Document;
use sentinel_policy::{Policy, text};

use crate::output;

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

impl PolicyCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let here = || Governed::at(Path::new("."));
        match self {
            Self::Check { file: Some(file) } => {
                read_yaml::<Document>(&file)?;
                output::line(format_args!("{}: ok", file.display()))?;
            }
            Self::Check { file: None } => check(&here()?)?,
            Self::Explain { mut command, json } => {
                let json =
                    json || command.len() == 2 && command.pop_if(|last| last == "--json").is_some();
                explain(&here()?, &command, json)?;
            }
            Self::Simulate { file, json } => simulate(&here()?, &file, json)?,
            Self::Accept => accept(&here()?)?,
            Self::Schema => output::line(include_str!("../../docs/policy.schema.json").trim_end())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn check(here: &Governed) -> anyhow::Result<()> {
    let policy = here.policy(Extra::None)?;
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

fn explain(here: &Governed, words: &[String], json: bool) -> anyhow::Result<()> {
    let command = match words {
        [command] => command.clone(),
        words => words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" "),
    };
    let explanation = here.explain(&command)?;
    if json {
        return Ok(output::json(&explanation)?);
    }
    if explanation.findings.is_empty() {
        output::line("allow: no rule objects")?;
    }
    let say = |finding| output::line(format_args!("{}: {finding}", explanation.verdict));
    Ok(explanation.findings.iter().try_for_each(say)?)
}

fn simulate(here: &Governed, file: &Path, json: bool) -> anyhow::Result<()> {
    let simulation = here.simulate(file)?;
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

fn accept(here: &Governed) -> anyhow::Result<()> {
    let petitions = here.petitions()?;
    if petitions.is_empty() {
        bail!(
            "there is no `{}` here or above\n help: run this in the project's directory",
            Policy::FILE_NAME
        );
    }
    for petition in petitions {
        let (file, requests) = (&petition.file, &petition.requests);
        if requests.is_empty() {
            output::line(format_args!("{} asks for nothing that needs accepting", file.display()))?;
            continue;
        }
        output::line(format_args!("{} asks for:", file.display()))?;
        requests
            .iter()
            .try_for_each(|(key, value)| output::line(format_args!("  {key}: {value}")))?;
        if !output::confirm("Grant this?")? {
            bail!("nothing was accepted");
        }
        here.accept(petition, None)?;
        output::line("accepted; a change to any of this needs accepting again")?;
    }
    Ok(())
}
