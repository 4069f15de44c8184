//! Finds paths, URLs and commands in the arguments of a tool that is not known.

use serde_json::Value;

use super::programs::{self, has};
use super::shell::Shell;
use super::survey::{Limit, MAX_PATH};
use super::{hosts, marks};
use crate::{Access, Effect, FileKind};

const MAX_DEPTH: usize = 32;

// Words in the name of a tool or of an argument.
const WRITING: &str = "write edit create update delete remove move rename append save put patch \
    replace insert mkdir rm mv unlink chmod truncate modify set overwrite";
const DISPLACING: &str = "delete remove move rename rm mv unlink";
const DESTINATIONS: &str = "destination dest dst output out to save";
const PATHS: &str = "path paths file files filename filenames filepath filepaths dir dirs \
    directory directories folder cwd root attachment attachments source src destination dest dst";
const PROSE: &str = "content contents text body message description title prompt query pattern \
    patterns regex comment summary note notes question thought code string str diff patch \
    exclude ignore search q";

impl Shell<'_> {
    pub(super) fn arguments(&mut self, tool: &str, input: &Value) {
        let verb = words(tool.rsplit("__").next().unwrap_or(tool));
        self.argument(&verb, &[], input, 0);
    }

    fn argument(&mut self, tool: &[String], key: &[String], value: &Value, depth: usize) {
        if depth > MAX_DEPTH {
            return self.survey.give_up("its arguments are nested too deeply");
        }
        if !self.survey.spend(Limit::Steps, 1 + key.len()) {
            return;
        }
        match value {
            Value::String(text) => self.string(tool, key, text),
            Value::Array(items) if is_command(key) && items.iter().all(Value::is_string) => {
                self.judge(&super::joined(items));
            }
            Value::Array(items) => {
                items.iter().for_each(|item| self.argument(tool, key, item, depth + 1));
            }
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.argument(tool, &words(key), value, depth + 1);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn string(&mut self, tool: &[String], key: &[String], text: &str) {
        let last_is = |list| key.last().is_some_and(|word| has(list, word));
        if is_command(key) {
            return self.judge(text);
        }
        if last_is("sql statement") || last_is("query") && any(tool, "query sql execute") {
            return programs::statements(&mut self.survey, text);
        }
        let text = text.trim();
        let is_named_path = last_is(PATHS);
        if last_is(PROSE) || text.is_empty() || text.contains('\n') {
            return;
        }
        let uri = hosts::file_uri(text);
        if uri.is_none() && hosts::is_url(text) {
            let scheme = text.split(':').next().and_then(hosts::scheme_port);
            if scheme.is_some() && (last_is("url uri urls") || !text.contains(' ')) {
                self.survey.fetch(text);
            }
            return;
        }
        let path = uri.as_deref().unwrap_or(text);
        let is_path = uri.is_some()
            || is_named_path
            || path.len() <= MAX_PATH
                && !path.contains(' ')
                && (path.starts_with("~/")
                    || path.contains(['/', '.']) && self.survey.kind(path).is_some());
        if !is_path || !marks::is_known(path) {
            return;
        }
        let is_source = any(key, "source src from input") && !any(tool, DISPLACING);
        let writes = any(key, DESTINATIONS) || any(tool, WRITING) && !is_source;
        let Some(target) = self.survey.target(&super::with_home(path)) else { return };
        if writes && any(tool, DISPLACING) {
            self.survey.guard_settings(&target);
        }
        let access = if writes { Access::Write } else { Access::Read };
        // `source: "web"` is no file, so only what looks like one is held to the allowed targets.
        let kind = self.survey.facts.kind(&target.resolved);
        if kind == Some(FileKind::Directory) || kind.is_none() && !path.contains(['/', '.']) {
            let node = self.survey.node(&target);
            return self.survey.touch(target, node, access);
        }
        self.survey.effects.push(if writes { Effect::Write(target) } else { Effect::Read(target) });
    }
}

fn is_command(key: &[String]) -> bool {
    key.last().is_some_and(|word| has("command cmd", word))
}

fn any(words: &[String], list: &str) -> bool {
    words.iter().any(|word| has(list, word))
}

/// The lowercase words of `snake_case`, `kebab-case` or `camelCase`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lowercase = false;
    for character in name.chars().take(128) {
        if after_lowercase && character.is_uppercase() {
            spaced.push(' ');
        }
        after_lowercase = character.is_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }
    let words = spaced.split(|it: char| !it.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}
