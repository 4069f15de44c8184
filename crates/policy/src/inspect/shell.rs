//! Follows a shell script without running it. Every branch counts as taken, and every command
//! gives back what it would print, with marks for what cannot be known.

mod builtins;
mod expand;
mod parse;
mod syntax;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::rc::Rc;

use self::parse::Parser;
use self::syntax::{Body, Command, Direction, Part, Pipeline, Redirect, Word};
pub(super) use self::words::unescape;
use super::marks::{self, PIPED};
use super::programs;
use super::survey::{Limit, Survey};
use crate::{Access, Effect};

const MAX_COMMAND: usize = 2 << 20;
/// Across substitutions, functions, wrappers and shells within shells.
const MAX_DEPTH: usize = 48;

type Values = Rc<[String]>;

pub(super) struct Shell<'a> {
    pub survey: Survey<'a>,
    /// The arguments that came from a wildcard.
    pub matched: BTreeSet<String>,
    /// A variable was set that could make a harmless program run something else.
    pub tainted: bool,
    variables: BTreeMap<String, Values>,
    /// Each variable's earlier value, so that leaving a subshell can restore it.
    undo: Vec<(String, Option<Values>)>,
    arguments: Values,
    /// Each function's body, and whether it was called.
    functions: BTreeMap<String, (Rc<Command>, bool)>,
    aliases: BTreeMap<String, String>,
    /// What the script has written to files, in case it goes on to run them.
    written: BTreeMap<PathBuf, String>,
    pushed: Vec<PathBuf>,
    conditional: bool,
    relied_on: bool,
    depth: usize,
}

impl<'a> Shell<'a> {
    pub fn new(survey: Survey<'a>) -> Self {
        Self {
            survey,
            matched: BTreeSet::new(),
            tainted: false,
            variables: BTreeMap::new(),
            undo: Vec::new(),
            arguments: Rc::new([marks::unknown()]),
            functions: BTreeMap::new(),
            aliases: BTreeMap::new(),
            written: BTreeMap::new(),
            pushed: Vec::new(),

            conditional: false,
            relied_on: false,
            depth: 0,
        }
    }

    /// Judges a command as a tool was given it.
    pub fn judge(&mut self, command: &str) {
        self.survey.effects.push(Effect::Execute);
        if command.len() > MAX_COMMAND {
            return self.survey.unclear("it is too long");
        }
        if !marks::is_known(command) {
            return self.survey.unclear("it contains control characters");
        }
        self.source(command, None);
        // The client's shell may live on, so a function can be called later.
        for (body, called) in mem::take(&mut self.functions).into_values() {
            if !called {
                self.command(&body, None);
            }
        }
    }

    /// Follows text as a script in this shell.
    pub fn source(&mut self, text: &str, input: Option<&str>) -> String {
        if !self.survey.spend(Limit::Bytes, text.len()) {
            return marks::unknown();
        }
        let allowed = self.survey.left(Limit::Steps);
        let mut parser = Parser::new(text, allowed);
        let parsed = parser.whole();
        match parsed {
            _ if !self.survey.spend(Limit::Steps, allowed - parser.tokens) => {}
            Ok(script) => return self.script(&script, input),
            Err(why) => self.survey.unclear(why),
        }
        marks::unknown()
    }

    /// Follows text as the script of another shell, with `arguments` as `$1` and onwards.
    pub fn spawn(&mut self, text: &str, arguments: &[String], input: Option<&str>) -> String {
        if !self.survey.spend(Limit::Bytes, size(arguments)) {
            return String::new();
        }
        self.subshell(|shell| {
            shell.arguments = arguments.into();
            shell.source(text, input)
        })
    }

    /// Undoes the changes that `run` makes to the directory and the variables.
    pub fn subshell(&mut self, run: impl FnOnce(&mut Self) -> String) -> String {
        let saved = (self.survey.directory.clone(), self.arguments.clone());
        let (mark, remote, relied_on) = (self.undo.len(), self.survey.remote, self.relied_on);
        let output = run(self);
        for (name, earlier) in self.undo.split_off(mark).into_iter().rev() {
            match earlier {
                Some(values) => self.variables.insert(name, values),
                None => self.variables.remove(&name),
            };
        }
        (self.survey.directory, self.arguments) = saved;
        (self.survey.remote, self.relied_on) = (remote, relied_on);
        output
    }

    pub fn nested(&mut self, run: impl FnOnce(&mut Self) -> String) -> String {
        if self.depth == MAX_DEPTH {
            self.survey.give_up("it is nested too deeply");
        }
        if !self.survey.spend(Limit::Steps, 1) {
            return String::new();
        }
        self.depth += 1;
        let output = run(self);
        self.depth -= 1;
        if self.survey.spend(Limit::Bytes, output.len() / 4) { output } else { String::new() }
    }

    /// The text at `path`, if this script put it there.
    pub fn content(&mut self, path: &str) -> Option<String> {
        let text = match path.strip_prefix(PIPED) {
            Some(text) => text,
            None if self.written.is_empty() => return None,
            None => self.written.get(&self.survey.spelled(path))?,
        };
        self.survey.spend(Limit::Bytes, text.len()).then(|| text.to_owned())
    }

    pub fn remember(&mut self, path: &str, text: &str) {
        if !self.survey.spend(Limit::Bytes, text.len() / 4) {
            return;
        }
        self.written.entry(self.survey.spelled(path)).or_default().push_str(text);
    }

    fn script(&mut self, script: &[Pipeline], input: Option<&str>) -> String {
        let outer = self.conditional;
        let mut output = String::new();
        for pipeline in script {
            // What follows `a && b=1` in the same chain runs only if `b` was set.
            self.conditional = outer || pipeline.conditional && !pipeline.relied_on;
            self.relied_on = pipeline.relied_on;
            output += &match pipeline.commands.as_slice() {
                [command] if !pipeline.background => self.command(command, input),
                commands => self.pipeline(commands, input),
            };
        }
        self.conditional = outer;
        output
    }

    fn pipeline(&mut self, commands: &[Command], input: Option<&str>) -> String {
        let mut flow = None;
        for command in commands {
            flow = Some(self.subshell(|shell| shell.command(command, flow.as_deref().or(input))));
        }
        flow.unwrap_or_default()
    }

    fn command(&mut self, command: &Command, input: Option<&str>) -> String {
        self.nested(|shell| {
            let (mut given, mut files) = (None, Vec::new());
            for redirect in &command.redirects {
                shell.redirect(redirect, &mut given, &mut files);
            }
            let output = shell.body(&command.body, given.as_deref().or(input));
            for (file, direction) in &files {
                if *direction == Direction::Overwrite && is_idle(&command.body, &output) {
                    shell.survey.erase(file);
                }
                shell.remember(file, &output);
            }
            if files.is_empty() { output } else { String::new() }
        })
    }

    /// Sets `input` to what the command would read, and adds to the `files` that get its output.
    fn redirect(
        &mut self,
        redirect: &Redirect,
        input: &mut Option<String>,
        files: &mut Vec<(String, Direction)>,
    ) {
        let Some(word) = redirect.word.get() else { return };
        if redirect.direction == Direction::Text {
            return *input = Some(self.text(word));
        }
        for file in self.fields(word) {
            match redirect.direction {
                Direction::Duplicate if file == "-" || file.parse::<u8>().is_ok() => {}
                Direction::Read | Direction::Text => {
                    self.survey.file(&file, Access::Read);
                    *input = Some(self.content(&file).unwrap_or_else(marks::unknown));
                }
                Direction::Overwrite | Direction::Append | Direction::Duplicate => {
                    self.survey.file(&file, Access::Write);
                    if redirect.descriptor.is_none_or(|descriptor| descriptor == 1) {
                        files.push((file, redirect.direction));
                    }
                }
            }
        }
    }

    fn body(&mut self, body: &Body, input: Option<&str>) -> String {
        match body {
            Body::Simple(words) => return self.simple(words, input),
            Body::Subshell(script) => return self.subshell(|shell| shell.script(script, input)),
            Body::Group(script) => return self.script(script, input),
            Body::Branches(script) => {
                let outer = mem::replace(&mut self.conditional, true);
                let output = self.script(script, input);
                self.conditional = outer;
                return output;
            }
            Body::For { name, items, body } => return self.for_loop(name, items, body, input),
            Body::Function(name, body) => {
                self.functions.insert(name.clone(), (Rc::clone(body), false));
            }
            Body::Test(words) => words.iter().for_each(|word| _ = self.text(word)),
        }
        String::new()
    }

    fn for_loop(
        &mut self,
        name: &str,
        items: &[Word],
        body: &[Pipeline],
        input: Option<&str>,
    ) -> String {
        let items: Vec<_> = items.iter().flat_map(|item| self.fields(item)).collect();

        let mut output = String::new();
        for item in items {
            if !self.survey.spend(Limit::Steps, 1 + body.len()) {
                break;
            }
            self.set(name, vec![item]);
            output += &self.script(body, input);
        }

        output
    }

    fn simple(&mut self, mut words: &[Word], input: Option<&str>) -> String {
        let assignments = words.iter().take_while(|word| assigned_name(word).is_some()).count();
        let assignments = words.split_off(..assignments).unwrap_or_default();
        let declares =
            words.first().and_then(|it| syntax::bare(it)).is_some_and(builtins::declares);

        let mut arguments = Vec::new();
        for word in words {
            match assigned_name(word) {
                Some(_) if declares => self.assign(word),
                _ => arguments.extend(self.fields(word)),
            }
        }
        if words.is_empty() {
            assignments.iter().for_each(|word| self.assign(word));
            return String::new();
        }
        if assignments.is_empty() || arguments.first().is_some_and(|name| name == "read") {
            assignments.iter().for_each(|word| _ = self.text(word));
            return self.call(&arguments, input);
        }
        self.subshell(|shell| {
            assignments.iter().for_each(|word| shell.assign(word));
            shell.call(&arguments, input)
        })
    }

    /// Runs a function, an alias, a builtin or a program.
    fn call(&mut self, words: &[String], input: Option<&str>) -> String {
        let Some((name, arguments)) = words.split_first() else { return String::new() };
        if let Some((body, called)) = self.functions.get_mut(name) {
            *called = true;
            let body = Rc::clone(body);
            let outer = mem::replace(&mut self.arguments, arguments.into());
            let output = self.command(&body, input);
            self.arguments = outer;
            return output;
        }
        // Whether aliases expand depends on the shell's options, so both readings are judged.
        if let Some(alias) = self.aliases.remove(name) {
            self.spawn(&format!("{alias} \"$@\""), arguments, input);
            self.aliases.insert(name.clone(), alias);
        }
        self.run(words, input)
    }

    /// Runs a builtin or a program.
    pub fn run(&mut self, words: &[String], input: Option<&str>) -> String {
        let Some((name, arguments)) = words.split_first() else { return String::new() };
        // A program may apply each option, or its longest argument, to each of its operands.
        let longest = words.iter().map(String::len).max().unwrap_or(0);
        let options: usize =
            words.iter().filter(|it| it.starts_with('-')).map(|it| it.len().min(24)).sum();
        let bytes =
            size(words) + longest.saturating_mul(words.len()) / 8 + input.map_or(0, str::len) / 2;
        let steps = 4 + words.len().saturating_mul(256 + options) / 256;
        if !self.survey.spend(Limit::Bytes, bytes) || !self.survey.spend(Limit::Steps, steps) {
            return String::new();
        }
        self.nested(|shell| {
            let output = shell.builtin(name, arguments, input);
            output.unwrap_or_else(|| programs::judge(shell, name, arguments, input))
        })
    }

    fn assign(&mut self, word: &[Part]) {
        let Some(name) = assigned_name(word) else { return };
        let is_array = matches!(word.last(), Some(Part::Array(_)));
        let mut values = Vec::new();
        for assignment in self.values(word) {
            let (target, value) = assignment.split_once('=').unwrap_or_default();
            let earlier = self.variables.get(name).filter(|_| target.ends_with(['+', ']']));
            let earlier = earlier.cloned().unwrap_or_default();
            if !self.survey.spend(Limit::Bytes, size(&earlier) + earlier.len() * value.len()) {
                return;
            }
            if is_array || earlier.is_empty() || target.ends_with(']') {
                values.extend(earlier.iter().cloned().chain([self.with_home(value)]));
            } else {
                values.extend(earlier.iter().map(|start| format!("{start}{value}")));
            }
        }
        if self.conditional
            && let Some(earlier) = self.variables.get(name)
            && self.survey.spend(Limit::Bytes, size(earlier))
        {
            values.extend(earlier.iter().cloned());
            values.sort_unstable();
            values.dedup();
        }
        self.set(name, values);
    }

    pub fn set(&mut self, name: &str, values: Vec<String>) {
        let is_cosmetic =
            name.starts_with("LC_") || ["IFS", "LANG", "NO_COLOR", "TZ"].contains(&name);
        self.tainted |= !is_cosmetic && !name.bytes().any(|byte| byte.is_ascii_lowercase());
        if self.survey.spend(Limit::Bytes, name.len()) {
            let earlier = self.variables.insert(name.to_owned(), values.into());
            self.undo.push((name.to_owned(), earlier));
        }
    }
}

/// Roughly the memory that a copy of these texts takes.
fn size(texts: &[String]) -> usize {
    texts.iter().map(|text| text.len() + 32).sum()
}

/// The variable that `name=…`, `name+=…` or `name[…]=…` sets.
fn assigned_name(word: &[Part]) -> Option<&str> {
    let Part::Bare(text) = word.first()? else { return None };
    let (name, rest) = text.split_at(text.find(['=', '+', '['])?);
    let closes = |part: &Part| matches!(part, Part::Bare(text) if text.contains("]="));
    let assigns = rest.starts_with('=') || rest.starts_with("+=") || word.iter().any(closes);
    (assigns && syntax::is_name(name)).then_some(name)
}

/// True for a command that is there only so that its redirection empties a file.
fn is_idle(body: &Body, output: &str) -> bool {
    let Body::Simple(words) = body else { return false };
    let name = words.first().map(|word| syntax::bare(word).unwrap_or_default());
    output.trim().is_empty()
        && matches!(name, None | Some(":" | "true" | "cat" | "echo" | "printf"))
}
