//! Black-box tests: the real binaries on the real kernel. Only models and remote hosts are scripted.
#![cfg(test)]

mod agents;
mod api;
mod api_access;
mod api_files;
mod approvals;
mod audit;
mod authored;
mod bad_models;
mod chat;
mod clients;
mod codebases;
mod config;
mod console;
mod credentials;
mod cron;
mod databases;
mod datasources;
mod demo;
mod endpoints;
mod examples;
mod files;
mod formats;
mod hook;
mod host;
mod imports;
mod inspection;
mod install;
mod leash;
mod listener;
mod long_runs;
mod mcp;
mod mcp_peers;
mod memory;
mod network;
mod packages;
mod policy;
mod presets;
mod processes;
mod properties;
mod real_model;
mod recovery;
mod reduced;
mod releases;
mod report;
mod research;
mod reviews;
mod runs;
mod runtimes;
mod saving;
mod setup;
mod skills;
mod teams;
mod terminal;
mod tools;
mod trail;
mod troupe;
mod undo;
mod upkeep;
mod work;
mod workflows;

use std::path::Path;

use sentinel_testkit::{Machine, Run, ScriptedModel, Turn, User};

const ALL_AUTO: &str = "tools: {write_file: auto, edit_file: auto, run_command: auto}\n";

fn machine() -> Machine {
    machine_of(User::Current)
}

fn machine_of(user: User) -> Machine {
    Machine::new(Path::new(env!("CARGO_BIN_EXE_sentinel")), user)
}

/// Runs `test` as the current user and, when that is root, as an ordinary user too.
fn as_each_user(test: impl Fn(&Machine)) {
    Machine::users().into_iter().for_each(|user| test(&machine_of(user)));
}

/// Points the machine at a model that plays `turns` and then says "done".
fn script(
    machine: &Machine,
    settings: &str,
    turns: impl IntoIterator<Item = Turn>,
) -> ScriptedModel {
    let turns: Vec<_> = turns.into_iter().chain([Turn::say("done")]).collect();
    let model = ScriptedModel::new(turns);
    machine.configure(&(model.config("openai") + settings));
    model
}

/// What the model is told about each of its calls, in a run that needs no approvals.
fn results(
    machine: &Machine,
    settings: &str,
    turns: impl IntoIterator<Item = Turn>,
) -> Vec<String> {
    let model = script(machine, &format!("{ALL_AUTO}{settings}"), turns);
    machine.sentinel(&["run", "work"]).run().succeeds().prints("done\n");
    model.results()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from {text:?}");
}
