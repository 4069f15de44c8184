//! The tools that one run has, and those of them that its model is shown.

use std::collections::HashSet;

use sentinel_muzzle::{Message, REFUSED_CALL, ToolSpec};
use sentinel_policy::{Finding, Reason, text};

use super::{
    Asks, Tool, ask, authored, background, datasource, delegate, fetch, files, introspect, invalid,
    manage, mcp, memory, review, search, shell, skill, soul,
};
use crate::Settings;
use crate::cast::Cast;
use crate::config::{Routing, ToolSetting};
use crate::state::{Conversation, Open};

/// Every built-in tool, for checking the names that people write.
pub(crate) const NAMES: &[&str] = &[
    "read_file",
    "write_file",
    "edit_file",
    "list_dir",
    "search_files",
    "run_command",
    "command_output",
    "stop_command",
    "web_fetch",
    "web_search",
    "ask_user",
    "remember",
    "recall",
    "load_skill",
    "edit_soul",
    "update_user",
    "delegate",
    "spawn_subagent",
    "save_subagent",
    "create_agent",
    "update_agent",
    "create_team",
    "schedule_job",
    "whoami",
    "list_agents",
    "list_runs",
    "find_tools",
    review::REQUEST_REVIEW,
];

/// The tools for files, commands, pages and memory.
pub(crate) fn usual() -> Vec<Tool> {
    let groups = [files::tools(), shell::tools(), fetch::tools(), memory::tools()];
    groups.into_iter().flatten().filter(|it| it.asks != Asks::Never).collect()
}

pub(crate) struct Toolset {
    /// Each with whether the model may be shown it.
    tools: Vec<(Tool, bool)>,
    /// Those that only Sentinel calls, after a model's call.
    follow_ups: Vec<Tool>,
    /// What gates an agent CLI's own tools.
    pub governors: Vec<Tool>,
    routing: Routing,
    /// Tools that the run should have had, and why it lacks them.
    pub warnings: Vec<String>,
}

impl Toolset {
    /// `has_person` says whether anybody follows the run.
    pub(crate) fn of(settings: &Settings, cast: &Cast, has_person: bool) -> Self {
        let (config, mut warnings) = (&settings.config, Vec::new());
        let groups = [
            files::tools(),
            shell::tools(),
            background::tools(),
            fetch::tools(),
            search::tools(settings),
            memory::tools(),
            ask::tools(),
            soul::tools(cast),
            review::tools(cast),
            delegate::tools(settings, cast),
            manage::tools(cast),
            introspect::tools(settings, cast),
            skill::tools(settings, cast, &mut warnings),
            authored::tools(settings, cast, &mut warnings),
            datasource::tools(settings, &mut warnings),
            mcp::tools(settings, cast, has_person, &mut warnings),
        ];
        let is_granted = |tool: &Tool| match tool.spec.name.as_str() {
            "command_output" | "stop_command" => cast.has_tool("run_command"),
            skill::LOAD_SKILL | review::REQUEST_REVIEW => true,
            "delegate" if cast.led().is_some() => true,
            name => cast.has_tool(name) || tool.asks == Asks::Never && !cast.agent.tools.is_empty(),
        };
        let entry = |mut tool: Tool| {
            tool.is_repeatable |= config.repeatable.iter().any(|it| it.covers(&tool.spec.name));
            let setting = tool.setting(config);
            let is_shown = setting != ToolSetting::Deny
                && (has_person || setting != ToolSetting::InteractiveOnly);
            (tool, is_shown)
        };
        let tools = groups.into_iter().flatten().filter(is_granted).map(entry).collect();
        Self {
            tools,
            follow_ups: delegate::follow_ups(settings),
            governors: Vec::new(),
            routing: config.tool_routing,
            warnings,
        }
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().map(|it| &it.0).find(|tool| tool.spec.name == name)
    }

    pub(crate) fn find(&self, open: &Open) -> Option<&Tool> {
        match &open.follow_up {
            Some((_, request)) => {
                self.follow_ups.iter().find(|tool| tool.spec.name == request.name)
            }
            None => self.named(&open.call.name),
        }
    }

    pub(crate) fn usable(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|it| it.1).map(|it| &it.0)
    }

    /// With routing, the list only grows within a run, and so seldom spoils a provider's cache.
    pub(crate) fn offered(&self, conversation: &Conversation) -> Vec<ToolSpec> {
        if self.routing == Routing::Off {
            return self.usable().map(|tool| tool.spec.clone()).collect();
        }
        let mut words = HashSet::new();
        for message in conversation.transcript() {
            match message {
                Message::User { content } => words.extend(stems(content)),
                Message::Assistant(reply) => {
                    let asked = reply.calls.iter().map(|it| {
                        if it.name == introspect::FIND_TOOLS { &it.arguments } else { &it.name }
                    });
                    words.extend(asked.flat_map(|text| stems(text)));
                }
                Message::Tool { .. } => {}
            }
        }
        self.usable()
            .filter(|tool| tool.keywords == "*" || tool.suits(&words))
            .map(|tool| tool.spec.clone())
            .collect()
    }

    /// Why the run has no such tool.
    pub(super) fn absence(&self, name: &str, cast: &Cast) -> Finding {
        if name == REFUSED_CALL {
            let message = "this call held a redaction mask, which would replace the real value, so it did not run";
            return invalid(message, "use `edit_file` on the text around the masked value");
        }
        let name = text::shorten(name, 100);
        if (NAMES.contains(&&*name) || name.contains("__")) && !cast.has_tool(&name) {
            let remedy =
                format!("a person can add it to `tools` in the profile of `{}`", cast.agent.name);
            return Finding::new(
                Reason::ToolSetting,
                "the agent's tools",
                format!("`{name}` is not granted to this agent"),
                remedy,
            );
        }
        let names: Vec<_> = self.usable().map(|tool| tool.spec.name.as_str()).collect();
        invalid(format!("unknown tool `{name}`"), format!("the tools are `{}`", names.join("`, `")))
    }
}

impl Tool {
    /// A tool without keywords is known by its description.
    pub(super) fn suits(&self, words: &HashSet<String>) -> bool {
        let about = if self.keywords.is_empty() { &self.spec.description } else { self.keywords };
        stems(&self.spec.name).chain(stems(about)).any(|stem| words.contains(&stem))
    }
}

/// The first letters of each word that can tell one tool from another.
pub(super) fn stems(text: &str) -> impl Iterator<Item = String> {
    const COMMON: &[&str] =
        &["the", "and", "for", "with", "that", "this", "from", "you", "are", "mcp", "query"];
    let words = text.split(|it: char| !it.is_alphanumeric()).map(str::to_lowercase);
    let words = words.filter(|word| word.len() > 2 && !COMMON.contains(&word.as_str()));
    words.map(|word| word.trim_end_matches('s').chars().take(5).collect())
}
