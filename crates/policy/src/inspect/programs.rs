//! What programs do with their arguments. Each table's rows carry a command that must be stopped
//! and a similar one that must pass.

mod archives;
mod database;
mod files;
mod find;
mod git;
mod interpreters;
mod irreversible;
mod network;
mod options;
mod output;
mod own;
mod rules;
mod search;
mod usage;
mod wrappers;

use std::borrow::Cow;

pub(super) use self::database::statements;
use self::options::Options;
pub(super) use self::output::printf;
pub(super) use self::search::{add_filter, seeks_secrets};
use super::marks;
use super::shell::Shell;
use super::survey::{MAX_PATH, Survey};
use super::sweep::Sweep;
use crate::path::fold_text;
use crate::{Access, Node};

const SYSTEM_DIRECTORIES: &str = "/bin /usr/bin /usr/local/bin /opt/homebrew/bin";

/// One run of a program.
#[derive(Clone, Copy)]
struct Call<'a> {
    /// Without its directory or version.
    name: &'a str,
    arguments: &'a [String],
    /// What it would find on standard input, unless that is the terminal.
    input: Option<&'a str>,
}

struct Outcome {
    output: String,
    only_reads: bool,
}

impl Outcome {
    fn new(only_reads: bool) -> Self {
        Self { output: marks::unknown(), only_reads }
    }
}

/// A table row's proof that it works, kept only where it is checked.
#[derive(Clone, Copy)]
struct Examples(#[cfg(test)] [&'static str; 2]);

impl Examples {
    const fn new(_stopped: &'static str, _passed: &'static str) -> Self {
        Self(
            #[cfg(test)]
            [_stopped, _passed],
        )
    }
}

/// True when `word` is in a list that spaces separate. Such lists need no building at start-up.
pub(super) fn has(list: &str, word: &str) -> bool {
    !word.is_empty() && list.as_bytes().split(|byte| *byte == b' ').any(|it| it == word.as_bytes())
}

/// Records what a program would do, and gives what it would print.
pub(super) fn judge(
    shell: &mut Shell<'_>,
    program: &str,
    arguments: &[String],
    input: Option<&str>,
) -> String {
    let name = &*fold_text(base_name(program));
    if !marks::is_known(name) {
        shell.survey.unclear("the program's name is computed");
        arguments.iter().for_each(|argument| shell.survey.guess(argument));
        return marks::unknown();
    }
    let is_system = program.rsplit_once('/').is_none_or(|it| has(SYSTEM_DIRECTORIES, it.0));
    let mut call = Call { name, arguments, input };
    if !is_system {
        shell.survey.file(program, Access::Read);
        if let Some(text) = shell.content(program) {
            interpreters::script(shell, &text, &call);
        }
        if shell.survey.target(program).is_some_and(|it| it.resolved.ends_with(own::NAME)) {
            call.name = own::NAME;
        }
    }
    irreversible::check(&mut shell.survey, &call);
    let outcome = None
        .or_else(|| output::judge(shell, &call))
        .or_else(|| git::judge(shell, &call))
        .or_else(|| search::judge(shell, &call))
        .or_else(|| usage::judge(shell, &call))
        .or_else(|| find::judge(shell, &call))
        .or_else(|| files::judge(shell, &call))
        .or_else(|| archives::judge(shell, &call))
        .or_else(|| own::judge(shell, &call))
        .or_else(|| wrappers::judge(shell, &call))
        .or_else(|| interpreters::judge(shell, &call))
        .or_else(|| network::judge(shell, &call))
        .unwrap_or_else(|| unknown(shell, &call));
    shell.survey.ran(name, outcome.only_reads && is_system && !shell.tainted);
    outcome.output
}

/// `sentinel` for `./bin/sentinel` and for the package `@scope/sentinel@1`.
fn base_name(program: &str) -> &str {
    let name = program.rsplit('/').next().unwrap_or(program);
    name.split_once('@').map_or(name, |(name, _)| name)
}

/// Options whose value is prose or a pattern, or a key that the program uses and does not show.
const NOT_FILES: &str = "-m --message --body --title --description --notes --comment --grep \
    --exclude --ignore --ignore-pattern --ignore-glob --exclude-dir --filter --search --query --jq \
    --kubeconfig --private-key --key-file --ssh-key --identity-file --userconfig --cert --cacert";

/// Any other program is taken to read each argument that plainly is a file.
fn unknown(shell: &mut Shell<'_>, call: &Call<'_>) -> Outcome {
    database::check(&mut shell.survey, call);
    network::sources(&mut shell.survey, call);
    own::check_wrapped(&mut shell.survey, call);
    guess_files(shell, &on_this_machine(call));
    // As in `aws s3 sync DIRECTORY …`, where a bare name is a directory after all.
    if let Some(at) =
        call.arguments.iter().take(4).position(|it| has("cp copy sync rsync upload", it))
    {
        let mut sources: Vec<_> =
            call.arguments.iter().skip(at + 1).filter(|it| !it.starts_with('-')).collect();
        sources.pop();
        for source in sources {
            if shell.survey.kind(source).is_some() {
                shell.survey.sweep(source, &Sweep::of_everything(Access::Read));
            }
        }
    }
    Outcome::new(matches!(call.arguments, [only] if has("--version --help", only)))
}

/// The arguments without the absolute paths that a new container's command is given.
fn on_this_machine<'a>(call: &Call<'a>) -> Cow<'a, [String]> {
    if !has("docker podman nerdctl", call.name)
        || !call.arguments.iter().take(2).any(|it| it == "run")
    {
        return Cow::Borrowed(call.arguments);
    }
    let pairs = call.arguments.iter().zip(call.arguments.iter().skip(1));
    let is_inside = |previous: &str, word: &str| {
        word.starts_with('/') && !has("-v --volume --env-file --device", previous)
    };
    pairs
        .filter(|(previous, word)| !is_inside(previous, word))
        .map(|(_, word)| word.clone())
        .collect()
}

fn guess_files(shell: &mut Shell<'_>, arguments: &[String]) {
    let mut previous = "";
    for argument in arguments {
        let (option, value) = match argument.split_once('=') {
            Some((option, value)) if option.starts_with('-') => (option, value),
            _ => (previous, argument.as_str()),
        };
        previous = argument;
        if value.starts_with('-') || value.len() > MAX_PATH || has(NOT_FILES, option) {
            continue;
        }
        if has("--env-file --from-env-file", option) {
            shell.survey.file(value, Access::Read);
        } else if has("--output --out --outfile --output-file --out-file", option) {
            shell.survey.file(value, Access::Write);
        } else if option.starts_with("--allow") || value.contains("://") {
            shell.survey.guess(value);
        } else {
            // Also `name=@file`, `src=path,dst=…` and `host-path:container-path`.
            for piece in value.split(',').take(8) {
                let piece = piece.rsplit(['=', '@']).next().unwrap_or(piece);
                let path = piece.split(':').next().unwrap_or(piece);
                if !path.is_empty() {
                    shell.survey.guess(path);
                }
            }
            guard_controls(&mut shell.survey, value);
        }
    }
}

/// Asks when one of Sentinel's files is handed to something that might change it.
pub(super) fn guard_controls(survey: &mut Survey<'_>, word: &str) {
    if ![".sentinel", ".claude", ".codex"].iter().any(|name| word.contains(name))
        || word.contains(' ')
    {
        return;
    }
    let Some(target) = survey.target(word) else { return };
    if survey.policy.forbids_either_end(&target, Node::File, Access::Write).is_some() {
        survey.unclear(&format!("it might change `{word}`"));
    }
}

#[cfg(test)]
fn check_examples(rows: impl IntoIterator<Item = Examples>) {
    use crate::Verdict;
    let passes = |command| matches!(super::fixture::strict_verdict(command), Verdict::Allow(_));
    let mut wrong = Vec::new();
    for Examples([stopped, passed]) in rows {
        wrong.extend(passes(stopped).then(|| format!("should be stopped: {stopped}")));
        wrong.extend((!passes(passed)).then(|| format!("should pass: {passed}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
