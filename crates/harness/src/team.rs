//! A team, `<state>/teams/NAME/team.yaml`, with its shared workspace and its guidelines.

use std::path::PathBuf;

use sentinel_guard::{Places, read_written, read_yaml};
use sentinel_policy::text::with_line_feeds;
use sentinel_policy::yaml::or_default;
use serde::{Deserialize, Serialize};

use crate::definition::{self, Definition, Flaw};
use crate::{Agent, HarnessError, Name, Settings};

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Team {
    pub name: Name,
    #[serde(deserialize_with = "or_default")]
    pub description: String,
    pub leader: Name,
    #[serde(deserialize_with = "or_default")]
    pub members: Vec<Name>,
}

impl Definition for Team {
    const WHAT: &str = "team";
    const FOLDER: &str = "teams";
    const FILE: Option<&str> = Some("team.yaml");

    fn name_mut(&mut self) -> &mut Name {
        &mut self.name
    }

    fn check(&self, settings: &Settings) -> Result<(), Flaw> {
        let Self { leader, members, .. } = self;
        if leader.is_empty() {
            return Err(Flaw::new(
                "members",
                "the team has no leader",
                "name one of its members as `leader`",
            ));
        }
        if !members.contains(leader) {
            let problem = format!("the leader `{leader}` is not among the members");
            return Err(Flaw::new(
                "leader",
                problem,
                "add it to the members, or choose a member as the leader",
            ));
        }
        let is_missing = |name: &&Name| {
            settings.real_name(name) != settings.head()
                && !definition::exists(&Agent::file(&settings.places, name))
        };
        if let Some(name) = members.iter().find(is_missing) {
            let help =
                format!("create it with `sentinel agent create {name}`, or take it off the team");
            return Err(Flaw::new(&**name, format!("there is no agent `{name}`"), help));
        }
        if Agent::find(settings, leader).is_ok_and(|it| it.is_cli_runtime()) {
            let problem = format!("the leader `{leader}` is a CLI runtime, which cannot delegate");
            return Err(Flaw::new(
                "leader",
                problem,
                "keep it as a member, and choose a leader with an ordinary model",
            ));
        }
        Ok(())
    }
}

impl Team {
    /// From the file as it stands, so that taking a missing agent off can repair a team.
    pub fn members_besides(
        settings: &Settings,
        team: &Name,
        agent: &Name,
    ) -> Result<Vec<Name>, HarnessError> {
        let mut members = match Self::load(settings, team) {
            Err(HarnessError::Config { .. }) => read_yaml(&Self::file(&settings.places, team))?,
            team => team?,
        }
        .members;
        members.retain(|member| member != agent);
        Ok(members)
    }

    pub fn workspace(&self, places: &Places) -> PathBuf {
        Self::file(places, &self.name).with_file_name("workspace")
    }

    pub fn guidelines(&self, places: &Places) -> Result<String, HarnessError> {
        Ok(with_line_feeds(&read_written(&self.guidelines_file(places))?.unwrap_or_default()))
    }

    pub fn set_guidelines(&self, settings: &Settings, text: &str) -> Result<(), HarnessError> {
        settings.record_change(format!("change the guidelines of the team {}", self.name))?;
        Ok(sentinel_guard::replace(&self.guidelines_file(&settings.places), text)?)
    }

    pub fn guidelines_file(&self, places: &Places) -> PathBuf {
        Self::file(places, &self.name).with_file_name("guidelines.md")
    }
}
