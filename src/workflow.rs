//! `sentinel workflow`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::{Args, Subcommand};
use sentinel_guard::read_text;
use sentinel_harness::{Definition, Draft, Name, Settings, Workflow};
use serde_json::json;

use crate::output;
use crate::run::Common;

#[derive(Args)]
pub struct WorkflowCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Add a workflow, from a file or from steps. With neither, write an example to edit
    Create {
        name: Name,
        /// A workflow in YAML
        #[arg(long, short, alias = "from", value_name = "FILE")]
        file: Option<PathBuf>,
        /// A task for the head, or AGENT=TASK. Each is given the output of the one before
        #[arg(long, value_name = "TASK", conflicts_with = "file")]
        step: Vec<String>,
    },
    /// List the workflows
    List,
    /// Check a workflow and show it
    Show { name: Name },
    /// Run a workflow
    Run {
        name: Name,
        #[arg(long, short, value_name = "NAME=TEXT")]
        input: Vec<String>,
    },
    /// Remove a workflow. Runs that have begun go on
    Remove { name: Name },
}

impl WorkflowCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        match self.verb {
            Verb::Create { name, file, step } => {
                let draft: Draft<Workflow> = match file {
                    Some(file) => {
                        let text = read_text(&file)?.ok_or_else(|| {
                            anyhow!("there is no file `{}`\n help: check the path", file.display())
                        })?;
                        Draft::of_text(settings, &name, &text, Some(&file))?
                    }
                    None if step.is_empty() => {
                        Draft::of_text(settings, &name, Workflow::EXAMPLE, None)?
                    }
                    None => Draft::create(
                        settings,
                        &name,
                        json!({"steps": Vec::from_iter(step.iter().enumerate().map(chained))}),
                    )?,
                };
                output::saved(settings, self.json, &name, &draft.must_be_new()?.save(settings)?)
            }
            Verb::List => {
                let empty = "no workflows yet; `sentinel workflow create NAME` writes an example";
                output::definitions(
                    self.json,
                    &Workflow::all(settings),
                    empty,
                    ["NAME", "INPUTS", "STEPS", "DESCRIPTION"],
                    |it| {
                        let inputs = Vec::from_iter(it.inputs.keys().map(Name::as_str)).join(", ");
                        [
                            it.name.to_string(),
                            inputs,
                            it.steps.len().to_string(),
                            it.description.clone(),
                        ]
                    },
                )
            }
            Verb::Show { name } => match Workflow::load(settings, &name)? {
                workflow if self.json => output::fields(true, [json!(workflow)]),
                _ => output::done(Workflow::text(&settings.places, &name)?.trim_end()),
            },
            Verb::Run { name, input } => {
                let pair = |text: &String| match text.split_once('=') {
                    Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
                    None => {
                        bail!("the input `{text}` has no name\n help: write `--input NAME=TEXT`")
                    }
                };
                let task = Workflow::load(settings, &name)?
                    .task(input.iter().map(pair).collect::<Result<_, _>>()?)?;
                Common { model: None, json: self.json }.start(settings, task)
            }
            Verb::Remove { name } => output::done(
                Workflow::remove(settings, &name).map(|()| format!("removed `{name}`"))?,
            ),
        }
    }
}

fn chained((index, step): (usize, &String)) -> serde_json::Value {
    let named = step.split_once('=').filter(|(agent, _)| agent.parse::<Name>().is_ok());
    let (agent, task) = named.unwrap_or((sentinel_harness::agent::HEAD, step));
    let earlier = if index > 0 {
        format!("\n\nThe step before gave:\n{{{{ steps.s{index}.output }}}}")
    } else {
        String::new()
    };
    json!({"id": format!("s{}", index + 1), "agent": agent, "task": format!("{task}{earlier}")})
}
