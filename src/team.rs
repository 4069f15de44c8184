//! `sentinel team`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::{Definition, Draft, Name, Scope, Settings, Task, Team};
use serde_json::json;

use crate::output;
use crate::run::Common;

#[derive(Args)]
pub struct TeamCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Make a team of agents
    Create {
        name: Name,
        /// One of the members
        #[arg(long, value_name = "AGENT")]
        leader: Name,
        #[arg(long, alias = "member", value_name = "LIST", value_delimiter = ',', num_args = 1.., required = true)]
        members: Vec<Name>,
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
    },
    /// List the teams
    List,
    /// Show a team and its guidelines
    Show { name: Name },
    /// Put an agent on a team
    AddMember { name: Name, agent: Name },
    /// Take an agent off a team
    RemoveMember { name: Name, agent: Name },
    /// Have another member lead
    SetLeader { name: Name, agent: Name },
    /// Replace the text that every member is given
    SetGuidelines { name: Name, text: String },
    /// Give a team a task
    Run {
        name: Name,
        #[arg(required = true)]
        task: Vec<String>,
    },
    /// Remove a team. Its agents, workspace and guidelines stay
    Remove { name: Name },
}

impl TeamCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let draft: Draft<Team> = match self.verb {
            Verb::Create { name, leader, members, description } => Draft::create(
                settings,
                &name,
                json!({"description": description, "leader": leader, "members": members}),
            )?,
            Verb::AddMember { name, agent } => {
                let members =
                    [Team::members_besides(settings, &name, &agent)?, vec![agent]].concat();
                Draft::change(settings, &name, json!({ "members": members }))?
            }
            Verb::RemoveMember { name, agent } => Draft::change(
                settings,
                &name,
                json!({"members": Team::members_besides(settings, &name, &agent)?}),
            )?,
            Verb::SetLeader { name, agent } => {
                Draft::change(settings, &name, json!({ "leader": agent }))?
            }
            Verb::SetGuidelines { name, text } => {
                Team::load(settings, &name)?
                    .set_guidelines(settings, &format!("{}\n", text.trim_end()))?;
                return output::done(format!("saved the guidelines of `{name}`"));
            }
            Verb::Remove { name } => {
                return output::done(
                    Team::remove(settings, &name).map(|()| format!("removed `{name}`"))?,
                );
            }
            Verb::Run { name, task } => {
                return Common { model: None, json: self.json }.start(
                    settings,
                    Task::new(settings, Scope::Team(name), task.join(" "), None)?,
                );
            }
            Verb::Show { name } => {
                let team = Team::load(settings, &name)?;
                let derived = json!({"workspace": team.workspace(&settings.places).to_string_lossy(), "guidelines": team.guidelines(&settings.places)?});
                return output::fields(self.json, [json!(team), derived]);
            }
            Verb::List => {
                let empty = "no teams yet; `sentinel team create` makes one";
                return output::definitions(
                    self.json,
                    &Team::all(settings),
                    empty,
                    ["NAME", "LEADER", "MEMBERS"],
                    |team| {
                        [
                            team.name.to_string(),
                            team.leader.to_string(),
                            Vec::from_iter(team.members.iter().map(|it| &**it)).join(", "),
                        ]
                    },
                );
            }
        };
        let team = draft.save(settings)?;
        output::saved(settings, self.json, &team.name, &team)
    }
}
