//! Programs that open no file, and whose output a command may go on to use.

use super::{Call, Outcome, has};
use crate::inspect::marks::{self, UNKNOWN};
use crate::inspect::shell::{Shell, unescape};

const MAX_PRINTED: usize = 4 << 20;

const SILENT: &str = ": true false test [ sleep exit return break continue wait set shift shopt \
    unset unalias umask ulimit trap popd let getopts hash clear";
const INFORMING: &str = "whoami id groups uname nproc seq expr type printenv tty uptime ps pgrep \
    free df locale getconf arch cal whereis dirs jobs help man tput lsof";

/// Commands whose output is a few lines of settings for `eval`.
const SETTINGS: &str = "ssh-agent dircolors pyenv rbenv nodenv goenv fnm mise direnv brew conda \
    mamba micromamba opam starship zoxide minikube";

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let survey = &mut shell.survey;
    let mut operands = call.arguments.iter().filter(|it| !it.starts_with('-')).map(String::as_str);
    let output = match call.name {
        "echo" => echo(call.arguments),
        "printf" => printf(call.arguments),
        "pwd" => format!("{}\n", survey.directory.display()),
        "dirname" => match operands.next()?.trim_end_matches('/').rsplit_once('/') {
            Some((directory, _)) => directory.to_owned(),
            None => ".".to_owned(),
        },
        "basename" => {
            let name = operands.next()?.trim_end_matches('/').rsplit('/').next()?;
            operands.next().and_then(|suffix| name.strip_suffix(suffix)).unwrap_or(name).to_owned()
        }
        "realpath" | "readlink" => match operands.next()? {
            path if marks::is_known(path) => survey.target(path)?.resolved.display().to_string(),
            path => path.to_owned(),
        },
        "which" => format!("/usr/bin/{}", operands.next()?),
        "command" if call.arguments.first().is_some_and(|it| has("-v -V", it)) => {
            format!("/usr/bin/{}", operands.next()?)
        }
        "mktemp" => {
            return Some(Outcome { output: format!("/tmp/tmp.{UNKNOWN}"), only_reads: false });
        }
        "date" | "hostname" => {
            let sets = call.arguments.iter().any(|it| !it.starts_with('+') && !has("-u -I -R", it));
            return Some(Outcome::new(!sets));
        }
        name if has(SILENT, name) => String::new(),
        name if has(INFORMING, name) => marks::unknown(),
        name if has(SETTINGS, name) && operands.next().is_none_or(is_setup) => {
            return Some(Outcome { output: String::new(), only_reads: false });
        }
        _ => return None,
    };
    Some(Outcome { output, only_reads: true })
}

fn is_setup(subcommand: &str) -> bool {
    has("init env hook export activate shellenv shell shell.bash docker-env", subcommand)
}

fn echo(arguments: &[String]) -> String {
    let options = arguments.iter().take_while(|it| has("-n -e -E -ne -en", it)).count();
    let (options, words) = arguments.split_at(options);
    let given = |letter| options.iter().any(|option| option.contains(letter));
    let text = words.join(" ") + if given('n') { "" } else { "\n" };
    if given('e') { unescape(&text) } else { text }
}

pub(in crate::inspect) fn printf(arguments: &[String]) -> String {
    let mut values = arguments.iter().skip_while(|it| *it == "--").peekable();
    let format = values.next().map(|format| unescape(format)).unwrap_or_default();
    let mut printed = String::new();
    // The format is used again for as long as there are values.
    for round in 1.. {
        let (mut rest, mut used) = (format.as_str(), false);
        while let Some((before, after)) = rest.split_once('%') {
            printed.push_str(before);
            let mut after =
                after.trim_start_matches(|it: char| "-+ #.0123456789".contains(it)).chars();
            match after.next() {
                Some('%') | None => printed.push('%'),
                Some(conversion) => {
                    used = true;
                    let value = values.next().map_or("", String::as_str);
                    printed += &if conversion == 'b' { unescape(value) } else { value.to_owned() };
                }
            }
            rest = after.as_str();
        }
        printed.push_str(rest);
        if !used || values.peek().is_none() {
            break;
        }
        if format.len().saturating_mul(round) > MAX_PRINTED {
            return marks::VEILED.to_string();
        }
    }
    printed
}
