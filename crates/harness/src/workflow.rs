//! A workflow, `<state>/workflows/NAME.yaml`: steps that agents do in order or side by side.

pub(crate) mod template;

use std::collections::{BTreeMap, BTreeSet};

use sentinel_policy::yaml::or_default;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::task::{Kind, check_message};
use crate::{Agent, Definition, Flaw, HarnessError, Name, Scope, Settings, Task, Team};

const MAX_STEPS: usize = 1000;
const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workflow {
    pub name: Name,
    #[serde(deserialize_with = "or_default")]
    pub description: String,
    /// Each with its default, or with nothing if it must be given.
    #[serde(deserialize_with = "or_default")]
    pub inputs: BTreeMap<Name, Option<String>>,
    #[serde(deserialize_with = "or_default")]
    pub steps: Vec<Step>,
    /// The run's answer. Without it, the output of the last task.
    pub output: Option<String>,
}

/// It has exactly one of `task`, `approval`, `parallel` and, as a branch, `steps`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    #[serde(alias = "name", skip_serializing_if = "Option::is_none")]
    pub id: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parallel: Vec<Step>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

/// What a run of a workflow follows. It is a copy, so editing the file changes no run that has begun.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Every step has an id.
    pub(crate) steps: Vec<Step>,
    pub(crate) output: Option<String>,
    /// The inputs and, in a branch, the outputs from before it, under the names that templates use.
    pub(crate) values: BTreeMap<String, String>,
}

struct Checker<'a> {
    settings: &'a Settings,
    ids: BTreeSet<Name>,
    count: usize,
}

impl Definition for Workflow {
    const WHAT: &str = "workflow";
    const FOLDER: &str = "workflows";

    fn name_mut(&mut self) -> &mut Name {
        &mut self.name
    }

    fn check(&self, settings: &Settings) -> Result<(), Flaw> {
        if self.steps.is_empty() {
            return Err(Flaw::new(
                "steps",
                "the workflow has no steps",
                "list some under `steps:`, each with a `task`",
            ));
        }
        let mut known = self.inputs.keys().map(|name| template::input(name)).collect();
        Checker { settings, ids: BTreeSet::new(), count: 0 }.sequence(
            &self.steps,
            &mut known,
            0,
        )?;
        self.output.iter().try_for_each(|text| template::check(text, &known))
    }
}

impl Workflow {
    pub const EXAMPLE: &str = "\
inputs:
  topic: the workspace          # with nothing after the colon, it must be given
steps:
  - id: draft
    task: Write three sentences about {{ inputs.topic }}.
  - approval: \"Shorten this? {{ steps.draft.output }}\"
  - task: \"Shorten this to one sentence: {{ steps.draft.output }}\"
";

    pub fn task(&self, mut given: BTreeMap<String, String>) -> Result<Task, HarnessError> {
        let names = || Vec::from_iter(self.inputs.keys().map(Name::as_str)).join(", ");
        let (mut values, mut text) = (BTreeMap::new(), self.name.to_string());
        for (name, default) in &self.inputs {
            let value = given.remove(name.as_str()).or(default.clone());
            let value = value.ok_or_else(|| {
                HarnessError::invalid(
                    format!("the workflow `{}` needs the input `{name}`", self.name),
                    format!("give it with `--input {name}=TEXT`"),
                )
            })?;
            text += &format!(" {name}={value}");
            values.insert(template::input(name), value);
        }
        if let Some(name) = given.keys().next() {
            return Err(HarnessError::invalid(
                format!("the workflow `{}` has no input `{}`", self.name, name.escape_debug()),
                format!("its inputs are: {}", names()),
            ));
        }
        check_message(&text)?;
        let mut steps = self.steps.clone();
        name_all(&mut steps, &mut 0)?;
        let plan = Some(Plan { steps, output: self.output.clone(), values });
        Ok(Task {
            task: text,
            agent: self.name.clone(),
            scope: Scope::Workflow(self.name.clone()),
            kind: Kind::Workflow,
            plan,
            ..Task::default()
        })
    }

    /// `message` is a JSON object of inputs, or else the text of the one input that has no default.
    pub(crate) fn task_of(&self, message: &str) -> Result<Task, HarnessError> {
        let object = serde_json::from_str::<BTreeMap<String, Value>>(message).ok();
        let is_ours = |fields: &BTreeMap<String, Value>| {
            fields.keys().all(|key| self.inputs.keys().any(|name| name.as_str() == key))
        };
        if let Some(fields) = object.filter(is_ours) {
            return self.task(
                fields
                    .into_iter()
                    .map(|(name, it)| {
                        (name, it.as_str().map_or_else(|| it.to_string(), str::to_owned))
                    })
                    .collect(),
            );
        }
        let open = self
            .inputs
            .iter()
            .find(|(_, default)| default.is_none())
            .or(self.inputs.first_key_value());
        self.task(
            open.filter(|_| !message.is_empty())
                .map(|(name, _)| (name.to_string(), message.to_owned()))
                .into_iter()
                .collect(),
        )
    }
}

impl Plan {
    /// With those in its branches.
    pub(crate) fn all_steps(&self) -> Vec<&Step> {
        let (mut open, mut all) = (Vec::from_iter(&self.steps), Vec::new());
        while let Some(step) = open.pop() {
            open.extend(step.parallel.iter().chain(&step.steps));
            all.push(step);
        }
        all
    }
}

impl Step {
    pub(crate) fn scope(&self) -> Scope {
        self.team
            .clone()
            .map(Scope::Team)
            .or(self.agent.clone().map(Scope::Agent))
            .unwrap_or_default()
    }

    pub(crate) fn key(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }
}

impl Checker<'_> {
    /// `known` holds what templates may name, and gains these steps' outputs.
    fn sequence(
        &mut self,
        steps: &[Step],
        known: &mut BTreeSet<String>,
        depth: usize,
    ) -> Result<(), Flaw> {
        for step in steps {
            if !step.steps.is_empty() {
                return Err(Flaw::new(
                    step.key(),
                    "`steps` makes a branch, and this is not within `parallel`",
                    "list these steps directly",
                ));
            }
            self.step(step, known, depth)?;
        }
        Ok(())
    }

    fn step(
        &mut self,
        step: &Step,
        known: &mut BTreeSet<String>,
        depth: usize,
    ) -> Result<(), Flaw> {
        self.count += 1;
        let text = step.task.as_ref().or(step.approval.as_ref());
        let near = step
            .id
            .as_ref()
            .map(Name::to_string)
            .or(text.and_then(|it| it.lines().next()).map(str::to_owned))
            .unwrap_or("steps".to_owned());
        let flaw = |problem: &str, help: &str| {
            Err(Flaw::new(&near, format!("step {}: {problem}", self.count), help))
        };
        if self.count > MAX_STEPS || depth > MAX_DEPTH {
            return flaw(
                "the workflow has more than 1,000 steps, or more than four levels of `parallel`",
                "split it up",
            );
        }
        let kinds = [
            step.task.is_some(),
            step.approval.is_some(),
            !step.parallel.is_empty(),
            !step.steps.is_empty(),
        ];
        if kinds.iter().filter(|it| **it).count() != 1
            || text.is_some_and(|it| it.trim().is_empty())
        {
            return flaw(
                "it needs exactly one of `task`, `approval` and `parallel`",
                "split it into several steps, or fill it in",
            );
        }
        if step.agent.iter().chain(&step.team).count() > usize::from(step.task.is_some()) {
            return flaw(
                "only a `task` takes an `agent` or a `team`, and only one of them",
                "remove the other",
            );
        }
        if step.id.clone().is_some_and(|id| {
            id.starts_with("step-") && id.trim_start_matches("step-").parse::<u32>().is_ok()
                || !self.ids.insert(id)
        }) {
            return flaw(
                "its id is taken",
                "give each step an id of its own, and none like `step-1`",
            );
        }
        let agent = step
            .agent
            .iter()
            .filter_map(|name| Some((name, Agent::find(self.settings, name).err()?)));
        let team = step
            .team
            .iter()
            .filter_map(|name| Some((name, Team::load(self.settings, name).err()?)));
        if let Some((name, error)) = agent.chain(team).next() {
            return Err(Flaw::of(format!(": {name}"), error));
        }
        text.iter().try_for_each(|text| template::check(text, known))?;
        self.sequence(&step.steps, known, depth)?;
        // Branches run at once, so none may use another's output.
        let before = if step.parallel.is_empty() { BTreeSet::new() } else { known.clone() };
        for branch in &step.parallel {
            let mut own = before.clone();
            self.step(branch, &mut own, depth + 1)?;
            known.extend(own);
        }
        known.extend(
            step.id.as_ref().filter(|_| step.approval.is_none()).map(|id| template::output(id)),
        );
        Ok(())
    }
}

fn name_all(steps: &mut [Step], count: &mut usize) -> Result<(), HarnessError> {
    for step in steps {
        *count += 1;
        step.id.get_or_insert(format!("step-{count}").parse()?);
        name_all(&mut step.steps, count)?;
        name_all(&mut step.parallel, count)?;
    }
    Ok(())
}
