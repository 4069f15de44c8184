//! A scheduled job, `<state>/cron/NAME.yaml`.

mod firing;

use std::collections::BTreeSet;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use sentinel_policy::document::Grants;
use sentinel_policy::yaml::or_default;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::firing::fire_due;
pub use self::firing::{Fate, Firing};
use crate::authored::{Authored, ToolId};
use crate::cast::Cast;
use crate::config::{ToolName, ToolSetting};
use crate::task::{Kind, Scheduled};
use crate::tools::{Asks, Nature, Toolset, native};
use crate::{
    Blank, Carrier, Definition, Draft, Flaw, HarnessError, Name, Rule, Scope, Settings, Store, Task,
};

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub name: Name,
    pub schedule: String,
    /// Without it, the machine's.
    pub timezone: Blank<String>,
    pub agent: Blank<Name>,
    pub team: Blank<Name>,
    pub workflow: Blank<Name>,
    #[serde(deserialize_with = "or_default")]
    pub task: String,
    pub enabled: bool,
    pub missed: Missed,
    pub overlap: Overlap,
    /// Each `TOOL`, or `TOOL:SUBJECT` for one command, file, folder (`/*`) or URL.
    #[serde(deserialize_with = "or_default")]
    pub allow: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub sandbox: Grants,
    /// Notification channels that get each run's answer.
    #[serde(deserialize_with = "or_default")]
    pub deliver: Vec<Name>,
}

#[derive(Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub job: Job,
    pub next: Option<Timestamp>,
    /// Newest first.
    pub firings: Vec<Firing>,
}

/// For due times that passed while nothing was serving.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Missed {
    /// The latest of them runs late.
    Run,
    Skip,
}

/// For a due time at which the last run is still working.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    Skip,
    Replace,
    Allow,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            name: Name::default(),
            schedule: String::new(),
            timezone: Blank::default(),
            agent: Blank::default(),
            team: Blank::default(),
            workflow: Blank::default(),
            task: String::new(),
            enabled: true,
            missed: Missed::Run,
            overlap: Overlap::Skip,
            allow: Vec::new(),
            sandbox: Grants::default(),
            deliver: Vec::new(),
        }
    }
}

impl Definition for Job {
    const WHAT: &str = "job";
    const FOLDER: &str = "cron";

    fn name_mut(&mut self) -> &mut Name {
        &mut self.name
    }

    fn check(&self, settings: &Settings) -> Result<(), Flaw> {
        if self.due_after(Timestamp::now())?.next().is_none() {
            return Err(Flaw::new(
                "schedule",
                format!("`{}` is never due", self.schedule),
                "check its day and month",
            ));
        }
        if self.task.trim().is_empty() && self.workflow.0.is_none() {
            return Err(Flaw::new(
                "task",
                "the job has no task",
                "add `task:` with what is to be done",
            ));
        }
        if [&self.agent, &self.team, &self.workflow].iter().filter(|it| it.0.is_some()).count() > 1
        {
            return Err(Flaw::new(
                "agent",
                "the job names more than one of `agent`, `team` and `workflow`",
                "keep one",
            ));
        }
        for tool in self.allow.iter().map(|it| it.split(':').next().unwrap_or_default()) {
            ToolName::try_from(tool.to_owned()).map_err(|error| Flaw::of(tool, error))?;
        }
        if let Some(name) = self.deliver.iter().find(|name| {
            !settings.config.notifications.iter().any(|it| it.name.as_ref() == Some(name))
        }) {
            return Err(Flaw::new(
                "deliver",
                format!("there is no notification channel `{name}`"),
                "add one of that name to `notifications` in `sentinel.yaml`",
            ));
        }
        Ok(())
    }

    /// Switching it off and on again must count even when no service sees it happen.
    fn after_saving(&self, settings: &Settings) -> Result<(), HarnessError> {
        self.cursor(settings, &Store::open(&settings.places.state)?).map(drop)
    }
}

impl Job {
    /// Like [`Draft::create`], and it must be able to run.
    pub fn create(
        settings: &Settings,
        name: &Name,
        fields: Value,
    ) -> Result<Draft<Self>, HarnessError> {
        let draft: Draft<Self> = Draft::create(settings, name, fields)?;
        draft.value.task(settings)?;
        // It owes nothing for the due times of an earlier job of its name.
        Store::open(&settings.places.state)?
            .connection
            .execute("DELETE FROM jobs WHERE name = ?", [name.as_str()])?;
        Ok(draft)
    }

    pub fn scope(&self) -> Scope {
        let named = self.agent.0.clone().map(Scope::Agent).or(self.team.0.clone().map(Scope::Team));
        named.or(self.workflow.0.clone().map(Scope::Workflow)).unwrap_or_default()
    }

    /// What one run of it is to do. Fails if its agent, team or workflow is missing or broken.
    pub fn task(&self, settings: &Settings) -> Result<Task, HarnessError> {
        let mut task = Task::new(settings, self.scope(), self.task.clone(), None)?;
        let rule = |entry: &String| {
            let (tool, subject) = entry
                .split_once(':')
                .map_or((entry.as_str(), None), |(tool, it)| (tool, Some(it.trim().to_owned())));
            Rule { tool: tool.to_owned(), subject }
        };
        task.perimeter.grants = self.sandbox.clone();
        task.job = Some(Scheduled {
            name: self.name.clone(),
            allow: self.allow.iter().map(rule).collect(),
            deliver: self.deliver.clone(),
        });
        Ok(Task { kind: Kind::Cron, ..task })
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.due_after(Timestamp::now()).ok()?.next().filter(|_| self.enabled)
    }

    fn due_after(&self, start: Timestamp) -> Result<impl Iterator<Item = Timestamp> + use<>, Flaw> {
        let help =
            "write five fields, for minute, hour, day, month and weekday, like `30 2 * * 1-5`";
        // So `0 1,2 * * *` too runs once for each of its times when the clocks change.
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron: Cron = parser.parse(&self.schedule).map_err(|cause| {
            Flaw::new("schedule", format!("`{}` is not a schedule: {cause}", self.schedule), help)
        })?;
        let zone = self.timezone.0.as_deref().map_or(Ok(TimeZone::system()), TimeZone::get);
        let zone = zone.map_err(|_| {
            Flaw::new(
                "timezone",
                "this machine does not know that time zone",
                "write an IANA name like `Europe/Paris`, and install `tzdata`",
            )
        })?;
        let whole = Timestamp::from_second(start.as_second()).unwrap_or(start);
        Ok(cron.iter_after(whole.to_zoned_datetime(zone)).map(|it| it.timestamp()))
    }

    pub fn standing(self, store: &Store, firings: u32) -> Result<Standing, HarnessError> {
        Ok(Standing {
            next: self.next_due(),
            firings: store.firings(&self.name, firings)?,
            job: self,
        })
    }

    /// What would keep it from running unattended.
    pub fn warnings(&self, settings: &Settings) -> Result<Vec<String>, HarnessError> {
        let unserved = (!Carrier::is_running(&settings.places)).then(|| {
            "nothing is running that would fire this job\n help: `sentinel service install --user` keeps a service running; `cron serve`, `web` and `api` fire jobs too".to_owned()
        });
        let told = if settings.config.notifications.is_empty() {
            ", and no `notifications` are set up to tell you"
        } else {
            ""
        };
        let [grantable, certain] =
            self.would_park(settings)?.map(|it| Vec::from_iter(it).join(", "));
        let parks = [
            (
                grantable,
                "`--allow TOOL:SUBJECT`, or `allow:` in the job's file, approves a call in advance",
            ),
            (
                certain,
                "nothing approves these in advance; trust the tool, or take it out of the agent's `tools`",
            ),
        ];
        let parks = parks.into_iter().filter(|it| !it.0.is_empty());
        let parks = parks.map(|(tools, help)| {
            format!("a run will park if it calls {tools}{told}\n help: {help}")
        });
        let halts = self
            .task(settings)?
            .plan
            .is_some_and(|it| it.all_steps().iter().any(|it| it.approval.is_some()));
        let halts = halts.then(|| format!("every run will park at the workflow's `approval` step{told}\n help: answer it each time, or take the step out"));
        Ok(unserved.into_iter().chain(halts).chain(parks).collect())
    }

    /// The tools whose calls would park a run of it, since nobody is there to approve them: those
    /// that `allow` could approve, and those that it could not.
    fn would_park(&self, settings: &Settings) -> Result<[BTreeSet<String>; 2], HarnessError> {
        let [mut grantable, mut certain] = <[BTreeSet<_>; 2]>::default();
        let is_allowed = |tool: &str| {
            self.allow
                .iter()
                .any(|it| ToolName::try_from(it.clone()).is_ok_and(|it| it.covers(tool)))
        };
        let is_untrusted = |tool: &str| {
            let id = tool.parse().ok().filter(|id: &ToolId| id.to_string() == tool);
            id.is_some_and(|id| Authored::load(&settings.places, &id).is_ok_and(|it| !it.trusted))
        };
        for task in crate::cast::involved(settings, &self.task(settings)?)? {
            let cast = Cast::of(settings, &task)?;
            let tools = Toolset::of(settings, &cast, false);
            let natives =
                if cast.agent.is_cli_runtime() { native::governors() } else { Vec::new() };
            for tool in tools.usable().chain(&natives) {
                let name = &tool.spec.name;
                if tool.nature == Nature::Question
                    || tool.asks == Asks::Always
                    || is_untrusted(name)
                {
                    certain.insert(name.clone());
                } else if tool.setting(&settings.config) == ToolSetting::NeedsApproval
                    && !is_allowed(name)
                {
                    grantable.insert(name.clone());
                }
            }
        }
        Ok([grantable, certain])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(schedule: &str, after: &str, count: usize) -> Vec<String> {
        let job = Job {
            schedule: schedule.into(),
            timezone: Blank(Some("Europe/Berlin".into())),
            ..Job::default()
        };
        let due = job.due_after(after.parse().unwrap()).ok().unwrap();
        due.take(count).map(|it| it.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_that_the_clocks_skip_runs_right_after_the_gap() {
        assert_eq!(
            times("30 2 * * *", "2027-03-27T00:00Z", 3),
            ["27 01:30", "28 01:00", "29 00:30"]
        );
    }

    #[test]
    fn a_fixed_time_that_the_clocks_repeat_runs_once_and_an_interval_goes_on() {
        assert_eq!(times("30 2,14 * * *", "2027-10-30T23:00Z", 2), ["31 00:30", "31 13:30"]);
        assert_eq!(
            times("30 * * * *", "2027-10-31T00:00Z", 3),
            ["31 00:30", "31 01:30", "31 02:30"]
        );
    }
}
