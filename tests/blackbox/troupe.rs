//! A model that plays several agents. It keeps no state, so a run may be killed and ask again.

use sentinel_testkit::{Machine, Run, ScriptedModel, Turn};
use serde_json::Value;

/// One request, as the model that is asked sees it.
pub struct Cue(pub Value);

impl Cue {
    pub fn system(&self) -> &str {
        self.0["messages"][0]["content"].as_str().unwrap()
    }

    pub fn speaker(&self) -> &str {
        self.system().strip_prefix("You are ").map_or("", |it| it.split(',').next().unwrap())
    }

    /// How often it has replied in this conversation.
    pub fn step(&self) -> usize {
        self.texts("assistant").len()
    }

    pub fn texts(&self, role: &str) -> Vec<&str> {
        let messages =
            self.0["messages"].as_array().unwrap().iter().filter(|it| it["role"] == role);
        messages.map(|it| it["content"].as_str().unwrap_or_default()).collect()
    }

    pub fn tools(&self) -> Vec<&str> {
        self.0["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["function"]["name"].as_str().unwrap())
            .collect()
    }

    /// An answer that holds every tool result so far.
    pub fn report(&self) -> Turn {
        Turn::say(&format!("{} reports: {}", self.speaker(), self.texts("tool").join(" | ")))
    }
}

pub fn troupe(
    machine: &Machine,
    settings: &str,
    play: impl Fn(&Cue) -> Turn + Send + Sync + 'static,
) -> ScriptedModel {
    let model = ScriptedModel::deciding(move |request| play(&Cue(request.json())));
    machine.configure(&(model.config("openai") + settings));
    model
}

pub fn cues(model: &ScriptedModel, speaker: &str) -> Vec<Cue> {
    model.prompts().into_iter().map(Cue).filter(|cue| cue.speaker() == speaker).collect()
}

pub fn calls(calls: impl IntoIterator<Item = (&'static str, Value)>) -> Turn {
    Turn::Calls(
        String::new(),
        calls
            .into_iter()
            .map(|(tool, arguments)| (tool.to_owned(), arguments.to_string()))
            .collect(),
    )
}

/// Runs a command that must work. Its words are parted by single spaces.
#[track_caller]
pub fn ok(machine: &Machine, command: &str) -> String {
    machine.sentinel(&command.split(' ').collect::<Vec<_>>()).run().succeeds().stdout
}

#[track_caller]
pub fn listed(machine: &Machine, command: &str) -> Value {
    serde_json::from_str(&ok(machine, &format!("{command} --json"))).unwrap()
}

#[track_caller]
pub fn refused(machine: &Machine, command: &str, saying: &str) {
    machine.sentinel(&command.split(' ').collect::<Vec<_>>()).run().fails().says(saying);
}

/// The id of the oldest run.
pub fn first_run(machine: &Machine) -> String {
    listed(machine, "runs").as_array().unwrap().last().unwrap()["id"].as_str().unwrap().to_owned()
}

/// The team `crew`, of `lead` and these members.
pub fn crew(machine: &Machine, members: &[&str]) {
    ["lead"]
        .iter()
        .chain(members)
        .for_each(|name| _ = ok(machine, &format!("agent create {name}")));
    ok(machine, &format!("team create crew --leader lead --members lead,{}", members.join(",")));
}
