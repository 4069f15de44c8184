//! Turns words into the arguments that a program would get.

use super::syntax::{Part, Word};
use super::{Shell, size};
use crate::inspect::glob;
use crate::inspect::marks::{self, BENEATH, PIPED, SPLIT, UNKNOWN, VEILED};
use crate::inspect::survey::Limit;

/// Trimming a value tries every cut, so only short values are trimmed.
const MAX_TRIMMED: usize = 256;

/// Variables that name a program or a person. Any other is believed only when it is a path,
/// because the environment holds keys and whatever is expanded can end up in the trail.
const PLAIN_VARIABLES: [&str; 7] = ["CC", "CXX", "EDITOR", "LOGNAME", "PAGER", "USER", "VISUAL"];

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// To be split and matched against files, so literal characters are escaped.
    Pattern,
    Text,
}

impl Shell<'_> {
    /// The arguments that a word gives, after braces, splitting and wildcards.
    pub(super) fn fields(&mut self, word: &[Part]) -> Vec<String> {
        let is_quoted = word.iter().any(|part| matches!(part, Part::Quoted(_)))
            || matches!(word, [Part::Substitution { quoted: true, .. }]);
        let mut fields = Vec::new();
        for candidate in self.candidates(word, Use::Pattern) {
            let Some(choices) = glob::braces(candidate) else {
                self.survey.give_up("its braces expand to too many words");
                break;
            };
            for field in choices.iter().flat_map(|choice| choice.split(SPLIT)) {
                if !self.survey.spend(Limit::Steps, 1 + field.len() / 1024) {
                    return fields;
                }
                let field = self.with_home(field);
                let is_pattern = glob::is_pattern(&field) && !field.contains([BENEATH, PIPED]);
                let found = if is_pattern { self.survey.glob(&field) } else { Vec::new() };
                self.matched.extend(found.iter().cloned());
                if found.is_empty() && (is_quoted || !field.is_empty()) {
                    fields.push(glob::literal(&field));
                }
                fields.extend(found);
            }
        }
        fields
    }

    /// Every value that a word could have where nothing is split, as in an assignment.
    pub(super) fn values(&mut self, word: &[Part]) -> Vec<String> {
        self.candidates(word, Use::Text)
    }

    pub(super) fn text(&mut self, word: &[Part]) -> String {
        let mut text = String::new();
        for part in word {
            let value = self.part(part, Use::Text).join("\n");
            if self.survey.spend(Limit::Bytes, value.len()) {
                text.push_str(&value);
            }
        }
        text
    }

    /// Replaces a leading `~` or `~user`.
    pub(super) fn with_home(&mut self, text: &str) -> String {
        let Some(rest) = text.strip_prefix('~') else { return text.to_owned() };
        let (user, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let home = &self.survey.locations().home;
        let directory = match user {
            "" => self.variable("HOME").concat(),
            "+" => self.variable("PWD").concat(),
            "-" => self.variable("OLDPWD").concat(),
            _ if home.ends_with(user) => home.to_string_lossy().into_owned(),
            "root" => "/root".to_owned(),
            _ => format!("/home/{user}"),
        };
        directory + rest
    }

    /// A variable may hold several values: an array's, or one from each branch that set it.
    fn candidates(&mut self, word: &[Part], usage: Use) -> Vec<String> {
        let mut candidates = vec![String::new()];
        for part in word {
            let values = self.part(part, usage);

            let mut cost = size(&values).saturating_mul(candidates.len());
            if values.len() > 1 {
                cost = cost.saturating_add(size(&candidates).saturating_mul(values.len()));
            }
            if !self.survey.spend(Limit::Bytes, cost) {
                return Vec::new();
            }
            if let [value] = values.as_slice() {
                candidates.iter_mut().for_each(|candidate| candidate.push_str(value));
            } else if !values.is_empty() {
                let joined = |start: &String| -> Vec<_> {
                    values.iter().map(|value| format!("{start}{value}")).collect()
                };
                candidates = candidates.iter().flat_map(joined).collect();
            }
        }
        candidates
    }

    fn part(&mut self, part: &Part, usage: Use) -> Vec<String> {
        if !self.survey.spend(Limit::Steps, 1) {
            return Vec::new();
        }
        let (values, quoted) = match part {
            Part::Bare(text) => return vec![text.clone()],
            Part::Array(items) => return items.iter().flat_map(|it| self.fields(it)).collect(),
            Part::Quoted(text) => (vec![text.clone()], true),
            Part::Parameter { name, operation, quoted } => {
                (self.parameter(name, operation), *quoted)
            }
            Part::Substitution { script, quoted } => {
                let output = self.subshell(|shell| shell.script(script, None));
                (vec![output.trim_end_matches('\n').to_owned()], *quoted)
            }
            Part::Process(script) => {
                let output = self.subshell(|shell| shell.script(script, None));
                (vec![format!("{PIPED}{output}")], true)
            }
            Part::Arithmetic(expression) => {
                self.text(expression);
                (vec![marks::unknown()], true)
            }
        };
        match usage {
            Use::Text => values,
            Use::Pattern => values.iter().map(|value| protect(value, quoted)).collect(),
        }
    }

    fn variable(&mut self, name: &str) -> Vec<String> {
        if !self.survey.spend(Limit::Steps, 0) {
            return Vec::new();
        }
        let values = self.stored(name);
        self.survey.spend(Limit::Bytes, size(&values) / 2);
        values
    }

    fn stored(&self, name: &str) -> Vec<String> {
        let path = |path: &std::path::Path| path.to_string_lossy().into_owned();
        if let Some(values) = self.variables.get(name) {
            return values.to_vec();
        }
        let inherited = || {
            let is_plain = |it: &String| it.starts_with('/') || PLAIN_VARIABLES.contains(&name);
            self.survey.facts.variable(name).filter(|it| is_plain(it) && marks::is_known(it))
        };
        vec![match (name, name.parse::<usize>()) {
            ("@" | "*", _) => return self.arguments.to_vec(),
            (_, Ok(position @ 1..)) => {
                self.arguments.get(position - 1).cloned().unwrap_or_default()
            }
            ("HOME", _) => path(&self.survey.locations().home),
            ("PWD", _) => path(&self.survey.directory),
            ("IFS", _) => " ".to_owned(),
            ("SHELL", _) => "/bin/sh".to_owned(),
            ("TMPDIR", _) => inherited().unwrap_or_else(|| "/tmp".to_owned()),
            _ => inherited().unwrap_or_else(marks::unknown),
        }]
    }

    fn parameter(&mut self, name: &str, operation: &Word) -> Vec<String> {
        let operation = self.text(operation);
        let mut values = self.variable(name);
        let mut operation = operation.as_str();
        if name == "!" && !operation.is_empty() {
            let named = self.variable(operation);
            values = named.first().map(|name| self.variable(name)).unwrap_or_default();
            operation = "";
        }
        if let Some((index, rest)) = operation.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let chosen = index.parse().ok().and_then(|index: usize| values.get(index)).cloned();
            values = chosen.map_or(values, |value| vec![value]);
            operation = rest;
        }
        let size = size(&values) + values.len() * operation.len();
        if !self.survey.spend(Limit::Bytes, size) {
            return Vec::new();
        }
        let is_unset = values.iter().all(|it| it.chars().all(|it| it == UNKNOWN));
        let cost = |value: &String| 1 + value.len().min(MAX_TRIMMED).pow(2) / 128;
        let condition = operation.strip_prefix(':').unwrap_or(operation);
        match condition.split_at_checked(1) {
            _ if operation.is_empty() => values,
            Some(("-" | "=", default)) if is_unset => vec![self.with_home(default)],
            Some(("-" | "=" | "?", _)) => values,
            Some(("+", alternative)) => vec![alternative.to_owned()],
            _ if self.survey.spend(Limit::Steps, values.iter().map(cost).sum()) => {
                values.iter().map(|value| transform(value, operation)).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Escapes what must stay literal in a value, and marks where an unquoted one splits.
fn protect(value: &str, quoted: bool) -> String {
    let mut pattern = String::with_capacity(value.len());
    for character in value.chars() {
        match character {
            ' ' | '\t' | '\n' if !quoted => pattern.push(SPLIT),
            '*' | '?' | '[' | ']' if !quoted => pattern.push(character),
            '*' | '?' | '[' | ']' | '{' | '}' | ',' | '~' | '\\' => {
                pattern.extend(['\\', character]);
            }
            _ => pattern.push(character),
        }
    }
    pattern
}

/// Applies the rest of `${name%…}`, `${name/…/…}`, `${name:…}` and their kin.
fn transform(value: &str, operation: &str) -> String {
    if !marks::is_known(value) || value.len() > MAX_TRIMMED || operation.len() > MAX_TRIMMED / 4 {
        return if value.contains(VEILED) { VEILED } else { UNKNOWN }.to_string();
    }
    let cuts = || (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let (operator, operand) = match operation.split_at_checked(2) {
        Some(doubled @ ("##" | "%%" | "//" | ",," | "^^", _)) => doubled,
        _ => operation.split_at_checked(1).unwrap_or_default(),
    };
    let prefix = |cut: &(&str, &str)| glob::matches(operand, cut.0);
    let suffix = |cut: &(&str, &str)| glob::matches(operand, cut.1);
    let (old, new) = operand.split_once('/').unwrap_or((operand, ""));
    match operator {
        "#" => cuts().find(prefix).map_or(value, |cut| cut.1).to_owned(),
        "##" => cuts().rfind(prefix).map_or(value, |cut| cut.1).to_owned(),
        "%" => cuts().rfind(suffix).map_or(value, |cut| cut.0).to_owned(),
        "%%" => cuts().find(suffix).map_or(value, |cut| cut.0).to_owned(),
        "/" | "//" if glob::is_pattern(old) => marks::unknown(),
        "/" => value.replacen(old, new, 1),
        "//" => value.replace(old, new),
        ",," => value.to_lowercase(),
        "^^" => value.to_uppercase(),
        ":" => substring(value, operand).unwrap_or_else(marks::unknown),
        _ => marks::unknown(),
    }
}

fn substring(value: &str, bounds: &str) -> Option<String> {
    let (start, length) = match bounds.split_once(':') {
        Some((start, length)) => (start, length.parse().ok()?),
        None => (bounds, usize::MAX),
    };
    Some(value.chars().skip(start.parse().ok()?).take(length).collect())
}
