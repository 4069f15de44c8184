//! git, whose arguments are revisions, messages and patterns far more often than files.

use super::{Call, Options, Outcome, has, irreversible, network};
use crate::inspect::hosts::{is_url, remote_host};
use crate::inspect::marks::BENEATH;
use crate::inspect::removal::Extent;
use crate::inspect::shell::Shell;
use crate::inspect::survey::Survey;
use crate::{Access, FileKind, Reason};

const VALUED: &str = "-m --message -F --file --grep --author --since --until --format -e --exclude \
    --output --depth --branch --source --template";

const READING: &str = "status log diff show blame annotate grep ls-files ls-tree rev-parse rev-list \
    describe shortlog cat-file merge-base name-rev check-ignore check-attr show-ref for-each-ref \
    diff-tree diff-files diff-index count-objects whatchanged range-diff cherry version";

/// These show or store the content of the paths that they are given.
const OPENING: &str =
    "add stage diff show blame annotate grep cat-file hash-object archive apply am";

/// Settings whose value is a command.
const COMMAND_KEYS: &str = "core.pager core.editor core.sshCommand core.fsmonitor diff.external";

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    if call.name != "git" {
        return None;
    }
    let (global, words) = Options::leading(call.arguments, &["-C -c --git-dir --work-tree"]);
    let Some((subcommand, arguments)) = words.split_first() else {
        return Some(Outcome::new(true));
    };
    let mut only_reads = false;
    let output = shell.subshell(|shell| {
        global.values("-C").for_each(|directory| shell.survey.enter(directory));
        for (key, value) in global.values("-c").filter_map(|setting| setting.split_once('=')) {
            if key.strip_prefix("alias.") == Some(subcommand) {
                let command = value.strip_prefix('!').map_or(format!("git {value}"), str::to_owned);
                shell.spawn(&format!("{command} \"$@\""), arguments, None);
            } else if has(COMMAND_KEYS, key) {
                shell.spawn(value, &[], None);
            }
        }
        let own = match subcommand.as_str() {
            "log" | "diff" | "show" => "-S -G -n -L",
            "grep" => "-A -B -C -f",
            "checkout" | "switch" | "worktree" | "clone" => "-b -B -c -C",
            "rebase" => "-x --exec",
            _ => "",
        };
        let options = Options::parse(arguments, &[VALUED, own]);
        only_reads = !global.has("-c --exec-path") && reads(subcommand, &options);
        if !irreversible::is_rehearsal(arguments) {
            discards(&mut shell.survey, subcommand, arguments, &options);
        }
        paths(&mut shell.survey, subcommand, &options);
        match (subcommand.as_str(), options.operands.as_slice()) {
            ("rebase", _) => {
                options.values("-x --exec").for_each(|it| _ = shell.spawn(it, &[], None))
            }
            ("submodule", ["foreach", ..]) | ("bisect", ["run", ..]) => {
                let (_, command) = Options::leading(arguments.get(1..).unwrap_or_default(), &[]);
                shell.spawn(&command.join(" "), &[], None);
            }
            ("config", [.., key, _])
                if has(COMMAND_KEYS, key) || key.eq_ignore_ascii_case("core.hooksPath") =>
            {
                let message = format!("`{key}` decides what git runs from now on");
                shell.survey.concern(
                    Reason::BroadReach,
                    "built-in floor `**/.git/config`",
                    &message,
                    "a person can approve it",
                );
            }
            ("apply" | "am", _) => shell.survey.patch(call.input.unwrap_or_default()),
            ("ls-files", [])
                if options.has("-o --others") && !options.has("--exclude-standard") =>
            {
                return format!("./{BENEATH}*");
            }
            ("rev-parse", _) if options.has("--show-toplevel") => {
                return shell.survey.locations().project.display().to_string();
            }
            _ => {}
        }
        Outcome::new(false).output
    });
    Some(Outcome { output, only_reads })
}

fn reads(subcommand: &str, options: &Options<'_>) -> bool {
    let first = options.operands.first().copied();
    match subcommand {
        "branch" | "tag" => {
            (first.is_none() || options.has("-l --list --contains --merged --no-merged"))
                && !options.has("-d -D -m -M -u --delete --unset-upstream --set-upstream-to")
        }
        "remote" => first.is_none_or(|it| it == "get-url"),
        "reflog" => first.is_none_or(|it| it == "show"),
        "stash" | "worktree" => first.is_some_and(|it| has("list show", it)),
        "config" => options.has("--get --get-all --get-regexp -l --list"),
        _ => has(READING, subcommand) && !options.has("--output -O --open-files-in-pager"),
    }
}

/// The losses that depend on more than a subcommand's options.
fn discards(
    survey: &mut Survey<'_>,
    subcommand: &str,
    arguments: &[String],
    options: &Options<'_>,
) {
    let operands = &options.operands;
    let loses_changes = match subcommand {
        "checkout" if !options.has("-b -B --orphan --ours --theirs -p --patch") => {
            // A single word is a branch, unless a file has that name.
            let is_path = |it: &&str| {
                it.contains('*')
                    || it.contains(['.', '/']) && survey.kind(it).is_some()
                    || *it == ":/"
            };
            arguments.iter().rev().skip(1).any(|it| it == "--")
                || operands.len() > 1
                || operands.iter().any(is_path)
        }
        "restore" => {
            (!options.has("-S --staged") || options.has("-W --worktree"))
                && !options.has("-p --patch --ours --theirs")
        }
        _ => false,
    };
    if loses_changes {
        survey.destructive(&format!("`git {subcommand}` discards uncommitted changes"));
    }
    if subcommand == "push"
        && !options.has("-n")
        && operands.iter().any(|it| it.starts_with(['+', ':']) && it.len() > 1)
    {
        survey.destructive("`git push` overwrites or deletes a remote branch");
    }
    // Ignored files include the hook's local settings.
    if subcommand == "stash" && options.has("-a --all") {
        survey.displace(".");
    }
    if subcommand == "clean" && !options.has("-n -i --interactive") {
        for path in if operands.is_empty() { &["."][..] } else { operands } {
            if !survey.is_disposable(&survey.spelled(path)) {
                survey.destructive("`git clean` deletes untracked files");
                survey.remove(path, Extent::Tree);
            }
        }
    }
}

fn paths(survey: &mut Survey<'_>, subcommand: &str, options: &Options<'_>) {
    for file in options.values("-F --file --template").filter(|_| !has("grep log", subcommand)) {
        survey.file(file, Access::Read);
    }
    for file in options.values("--output") {
        survey.file(file, Access::Write);
    }
    let is_summary = options.has("--stat --name-only --name-status --numstat --quiet --dry-run");
    let opens =
        has(OPENING, subcommand) && !is_summary || subcommand == "log" && options.has("-p --patch");
    let changes =
        has("rm mv checkout restore", subcommand) && !options.has("--cached --staged -S -n");
    let pattern = usize::from(subcommand == "grep" && !options.has("-e -f"));
    for operand in options.operands.iter().skip(pattern) {
        if has("clone fetch pull push ls-remote submodule", subcommand) {
            if is_url(operand) || remote_host(operand).is_some_and(|host| host.contains('@')) {
                network::remote(survey, operand);
            }
        } else if changes {
            if operand.contains('.') && *operand != "." && survey.kind(operand).is_some() {
                survey.displace(operand);
            }
        } else if opens
            && !operand.starts_with(":!")
            && !operand.starts_with(":(")
            && !operand.starts_with(":^")
        {
            match operand.split_once(':') {
                Some((_, path)) => _ = survey.file(path, Access::Read),
                // git stores a symlink itself, and not what it leads to.
                None if survey.kind(operand) == Some(FileKind::Symlink)
                    && !options.has("--no-index") => {}
                None if has("add stage", subcommand)
                    || survey.kind(operand) == Some(FileKind::Directory) =>
                {
                    _ = survey.file(operand, Access::Read)
                }
                None => survey.guess(operand),
            }
        }
    }
}
