//! `sentinel skill`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Subcommand};
use sentinel_harness::{Bundle, Name, Settings, Skill};
use serde_json::json;

use crate::output;

#[derive(Args)]
pub struct SkillCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List the skills and the drafts
    List,
    /// Show a skill or a draft
    Show { name: Name },
    /// Copy in a skill's folder, or its SKILL.md alone
    Add {
        path: PathBuf,
        /// Its name, instead of the one in its header
        #[arg(long)]
        name: Option<Name>,
        /// Replace a skill of the same name
        #[arg(long)]
        replace: bool,
    },
    /// Have a model draft a skill from a finished run
    Learn {
        run: String,
        /// The draft's name, instead of the one that the model gives it
        #[arg(long)]
        name: Option<Name>,
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
    },
    /// Read a draft, and make a skill of it
    Accept { name: Name },
    /// Delete a skill or a draft
    Remove { name: Name },
}

impl SkillCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let places = &settings.places;
        let skill = match self.verb {
            Verb::List => {
                let all = Skill::all(places);
                all.found.iter().for_each(warn);
                let empty = "no skills yet; `sentinel skill add PATH` adds one";
                return output::definitions(
                    self.json,
                    &all,
                    empty,
                    ["NAME", "DESCRIPTION"],
                    |it| {
                        let mark = if it.draft { " (draft)" } else { "" };
                        [format!("{}{mark}", it.name), it.description.clone()]
                    },
                );
            }
            Verb::Show { name } => return show(&Skill::find(places, &name)?, self.json),
            Verb::Remove { name } => {
                Skill::remove(settings, &name)?;
                return output::done(format_args!("removed `{name}`"));
            }
            Verb::Add { path, name, replace } => {
                Skill::add(settings, name.as_ref(), Bundle::read(&path)?, replace)?
            }
            Verb::Learn { run, name, model } => {
                Skill::learn(settings, &run, name.as_ref(), model.as_deref())?
            }
            Verb::Accept { name } => {
                let draft = Skill::find(places, &name)?;
                output::note(format_args!("{}\n\n{}\n", draft.description, draft.body));
                if draft.draft && !output::confirm("Accept this skill?")? {
                    bail!("`{name}` stays a draft\n help: `sentinel skill remove` deletes it");
                }
                Skill::accept(settings, &name, draft.digest)?;
                Skill::load(places, &name)?
            }
        };
        if self.json {
            return show(&skill, true);
        }
        warn(&skill);
        let name = &skill.name;
        output::done(match skill.draft {
            true => format!("drafted `{name}`; `sentinel skill accept {name}` shows it and asks"),
            false => format!("added `{name}`; `sentinel agent add-skill AGENT {name}` grants it"),
        })
    }
}

fn show(skill: &Skill, as_json: bool) -> anyhow::Result<ExitCode> {
    output::fields(as_json, [json!(skill)])
}

fn warn(skill: &Skill) {
    skill.warnings.iter().for_each(|it| output::note(format_args!("warning: {it}")));
}
