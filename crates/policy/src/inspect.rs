//! Turns a client's tool call into an [`Action`]: the files, hosts and programs that it reaches.

mod arguments;
mod code;
#[cfg(test)]
mod fixture;
#[cfg(test)]
mod fuzz;
mod glob;
mod hosts;
mod marks;
mod patch;
mod programs;
mod removal;
mod shell;
mod survey;
mod sweep;

use std::path::Path;

use serde_json::Value;

use self::programs::has;
use self::shell::Shell;
use self::survey::{Limit, Survey};
use self::sweep::Sweep;
use crate::{Action, Effect, Endpoint, Facts, Policy, Reason, Target, text};

/// Tools that only look at, or keep notes in, the client's own session.
const CONSULTING: &str = "AskUserQuestion BashOutput CronList EnterPlanMode ExitPlanMode \
    ListAgents ListMcpResourcesTool ReportFindings TaskCreate TaskGet TaskList TaskOutput \
    TaskUpdate TodoRead TodoWrite ToolSearch update_plan request_user_input";

/// Tools that reach no file or host themselves. What they start is judged call by call.
const DELEGATING: &str = "Agent CronCreate CronDelete EnterWorktree ExitWorktree KillBash \
    KillShell ScheduleWakeup SendMessage Skill SlashCommand Task TaskStop Workflow spawn_agent \
    send_input wait_agent resume_agent close_agent";

/// A tool call as Claude Code or Codex reports it.
#[derive(Clone, Copy, Debug)]
pub struct ToolUse<'a> {
    pub tool: &'a str,
    pub input: &'a Value,
    pub cwd: &'a Path,
    /// Where the client sends a web search, such as `api.anthropic.com`.
    pub provider_host: &'a str,
}

/// Works out what a call would do. The input may also be an action's arguments as the trail keeps
/// them, with digests in place of content.
pub fn action(call: &ToolUse<'_>, policy: &Policy, facts: &dyn Facts) -> Action {
    let mut shell = Shell::new(Survey::new(policy, facts, call.cwd));
    let mut arguments = call.input.clone();
    let survey = &mut shell.survey;
    match call.tool {
        "Bash" | "Monitor" | "shell" | "shell_command" | "exec_command" => {
            command(&mut shell, call)
        }
        "Read" | "NotebookRead" | "view_image" => survey.named(call.path(), Effect::Read),
        "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => survey.named(call.path(), Effect::Write),
        "Grep" | "Glob" | "LS" => survey.search(call),
        "WebFetch" => survey.fetch(call.text("url").unwrap_or_default()),
        "WebSearch" => survey.web_search(call),
        "apply_patch" => {
            survey.apply_patch(call);
            if let Some(fields) = arguments.as_object_mut()
                && let Some(body) = fields.remove("command").or_else(|| fields.remove("input"))
            {
                fields.insert("patch".to_owned(), body);
            }
        }
        tool if has(CONSULTING, tool) => survey.effects.push(Effect::Consult),
        tool if has(DELEGATING, tool) => survey.effects.push(Effect::Invoke),
        tool => {
            let is_known = tool == "ReadMcpResourceTool";
            survey.effects.push(if is_known { Effect::Consult } else { Effect::InvokeUnknown });
            shell.arguments(tool, call.input);
        }
    }
    Action { tool: call.tool.to_owned(), arguments, effects: shell.survey.effects }
}

impl ToolUse<'_> {
    fn text(&self, key: &str) -> Option<&str> {
        self.input.get(key)?.as_str()
    }

    fn path(&self) -> Option<&str> {
        ["file_path", "notebook_path", "path"].into_iter().find_map(|key| self.text(key))
    }
}

fn command(shell: &mut Shell<'_>, call: &ToolUse<'_>) {
    if let Some(directory) = call.text("workdir") {
        shell.survey.enter(directory);
    }
    match call.input.get("command").or(call.input.get("cmd")) {
        Some(Value::String(command)) => shell.judge(command),
        Some(Value::Array(words)) => shell.judge(&joined(words)),
        _ => {
            shell.survey.effects.push(Effect::Execute);
            shell.survey.unclear("it has no command");
        }
    }
}

/// A program and its arguments, as a shell command.
fn joined(words: &[Value]) -> String {
    let words: Vec<_> = words.iter().filter_map(Value::as_str).map(text::shell_word).collect();
    words.join(" ")
}

/// Some tools expand `$HOME`, and no real directory is called that.
fn with_home(path: &str) -> String {
    let rest = path.strip_prefix("$HOME/").or(path.strip_prefix("${HOME}/"));
    rest.map_or_else(|| path.to_owned(), |rest| format!("~/{rest}"))
}

impl Survey<'_> {
    fn named(&mut self, path: Option<&str>, effect: fn(Target) -> Effect) {
        let Some(path) = path.filter(|path| marks::is_known(path)) else {
            return self.unclear("it names no usable file");
        };
        let path = with_home(path.trim());
        let Some(target) = self.target(&path) else { return };
        // A client may drop `link/..` as text, where the kernel would follow the link first.
        let tidied = path.contains("..").then(|| self.resolve(&target.spelled)).flatten();
        self.effects.extend(tidied.filter(|it| *it != target).map(effect));
        self.effects.push(effect(target));
    }

    fn search(&mut self, call: &ToolUse<'_>) {
        let mut path = with_home(call.path().unwrap_or("."));
        let pattern = call.text("pattern").unwrap_or_default();
        if call.tool == "Glob" {
            let fixed = sweep::fixed_part(pattern);
            path = if fixed.starts_with(['/', '~']) { fixed } else { format!("{path}/{fixed}") };
        }
        let Some(target) = self.target(&path) else { return };
        self.effects.push(Effect::Read(target));
        if call.tool == "Grep" {
            let shows_lines = call.text("output_mode") == Some("content");
            let mut sweep = Sweep {
                exposes: shows_lines && programs::seeks_secrets(pattern),
                ..Sweep::default()
            };
            for pattern in call.text("glob").unwrap_or_default().split_whitespace() {
                programs::add_filter(&mut sweep, pattern);
            }
            self.sweep(&path, &sweep);
        }
    }

    /// A URL that cannot be read is on no list, so it is denied like an unlisted host.
    fn fetch(&mut self, url: &str) {
        if let Some(path) = hosts::file_uri(url.trim()) {
            return self.named(Some(&path), Effect::Read);
        }
        if !self.spend(Limit::Steps, 16) {
            return;
        }
        let start = url.get(..url.floor_char_boundary(survey::MAX_PATH)).unwrap_or_default();
        let is_whole = start == url || start.split_once("://").is_some_and(|it| it.1.contains('/'));
        let endpoint = Endpoint::of_url(start).ok().map(|(endpoint, _)| endpoint);
        match endpoint.or_else(|| hosts::endpoint(start, 443)).filter(|_| is_whole) {
            Some(endpoint) => self.effects.push(Effect::Fetch(endpoint)),
            None => self.concern(
                Reason::InvalidCall,
                "policy.allow.networkHosts",
                &format!("no host can be read from `{}`", text::shorten(url, 200)),
                "write the URL like `https://example.com/page`",
            ),
        }
    }

    fn web_search(&mut self, call: &ToolUse<'_>) {
        self.fetch(call.provider_host);
        let domains = call.input.get("allowed_domains").and_then(Value::as_array);
        for domain in domains.into_iter().flatten().filter_map(Value::as_str) {
            self.fetch(domain.trim_start_matches("*."));
        }
    }

    fn apply_patch(&mut self, call: &ToolUse<'_>) {
        let body = ["command", "input", "patch"].into_iter().find_map(|key| call.input.get(key));
        match body.unwrap_or(call.input) {
            Value::String(body) => {
                for file in patch::files(body) {
                    self.named(Some(file), Effect::Write);
                }
                if self.effects.is_empty() {
                    self.unclear("the patch names no file");
                }
            }
            Value::Object(summary) if summary.contains_key("sha256") => {
                self.effects.push(Effect::Invoke);
            }
            _ => self.unclear("it has no patch"),
        }
    }
}
