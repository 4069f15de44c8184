//! Programs that delete, copy, move or link files.

use super::{Call, Options, Outcome, network};
use crate::inspect::hosts::{self, remote_host};
use crate::inspect::marks::{self, BENEATH};
use crate::inspect::removal::Extent;
use crate::inspect::shell::Shell;
use crate::inspect::survey::Survey;
use crate::inspect::sweep::Sweep;
use crate::path::is_within;
use crate::{Access, FileKind, Node};

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let parse = |valued| Options::parse(call.arguments, &[valued]);
    let survey = &mut shell.survey;
    match call.name {
        "rm" | "unlink" | "rimraf" | "del-cli" => {
            let options = parse("");
            let descends =
                options.has("-r -R --recursive") || !matches!(call.name, "rm" | "unlink");
            for path in &options.operands {
                let is_directory = descends && survey.kind(path) != Some(FileKind::File);
                let extent =
                    if shell.matched.contains(*path) { Extent::Matched } else { Extent::Named };
                survey.remove(path, if is_directory { Extent::Tree } else { extent });
            }
        }
        "rmdir" | "trash" | "trash-put" => {
            parse("").operands.iter().for_each(|path| _ = survey.displace(path));
        }
        "shred" | "srm" | "wipe" | "truncate" => {
            let options = parse("-n -s -r --size --iterations --reference");
            for path in &options.operands {
                survey.file(path, Access::Write);
                if call.name != "truncate" {
                    survey.remove(path, Extent::Matched);
                }
                if !options.value("-s --size").is_some_and(|size| size.starts_with('+')) {
                    survey.erase(path);
                }
            }
        }
        "dd" => {
            for (key, path) in call.arguments.iter().filter_map(|it| it.split_once('=')) {
                match key {
                    "if" => _ = survey.file(path, Access::Read),
                    "of" => {
                        survey.file(path, Access::Write);
                        survey.erase(path);
                    }
                    _ => {}
                }
            }
        }
        "mkdir" => parse("-m --mode").operands.iter().for_each(|path| make_directory(survey, path)),
        "chmod" | "chown" | "chgrp" | "chattr" | "setfacl" => change_mode(survey, &parse("")),
        "cp" | "mv" | "ln" | "install" | "ditto" => {
            // A second name for a file is a way to change it.
            for source in call.arguments.iter().filter(|_| call.name == "ln") {
                super::guard_controls(survey, source);
            }
            let valued = if call.name == "install" { "-t -m -o -g" } else { "-t -S" };
            copy(
                survey,
                call.name,
                &Options::parse(call.arguments, &[valued, "--target-directory"]),
            );
        }
        "scp" => copy(survey, call.name, &parse("-i -P -o -F -J -l -c")),
        "rsync" => copy(survey, call.name, &parse("-e --rsh --exclude --include --filter -f")),
        "patch" | "apply_patch" | "applypatch" => {
            let options = parse("-p -i -d -o --input");
            for text in call.input.into_iter().chain(options.operands.iter().copied()) {
                survey.patch(text);
            }
            let patched = options.operands.first().filter(|_| call.name == "patch");
            for file in patched.copied().into_iter().chain(options.value("-o")) {
                survey.file(file, Access::Write);
            }
        }
        _ => return None,
    }
    Some(Outcome { output: String::new(), only_reads: false })
}

fn make_directory(survey: &mut Survey<'_>, path: &str) {
    let Some(target) = survey.target(path) else { return };
    if survey.facts.kind(&target.resolved).is_none() && !survey.remote {
        if marks::is_known(path) {
            survey.created.insert(target.resolved.clone());
        }
        survey.touch(target, Node::Directory, Access::Write);
    }
}

fn change_mode(survey: &mut Survey<'_>, options: &Options<'_>) {
    // A mode such as `-x` reads as an option, so the first operand may be a file after all.
    for (index, path) in options.operands.iter().enumerate() {
        if index == 0 && options.operands.len() > 1 {
            continue;
        }
        let Some(directory) = survey.file(path, Access::Write) else { continue };
        survey.guard_settings(&directory);
        if options.has("-R --recursive") && is_within(&survey.locations().home, &directory.resolved)
        {
            survey.destructive(&format!("this changes the permissions of everything in `{path}`"));
        }
    }
}

fn copy(survey: &mut Survey<'_>, program: &str, options: &Options<'_>) {
    let mut sources = options.operands.as_slice();
    let directory = options.value("-t --target-directory").filter(|it| !it.is_empty());
    let last =
        (directory.is_none() && sources.len() > 1).then(|| sources.split_off_last()).flatten();
    let destination = directory.or(last.copied()).unwrap_or(".");
    let is_remote = |path: &str| {
        matches!(program, "scp" | "rsync") && (remote_host(path).is_some() || hosts::is_url(path))
    };
    for path in options.operands.iter().filter(|path| is_remote(path)) {
        network::remote(survey, path);
    }
    let is_rehearsal = program == "rsync" && options.has("-n --dry-run");
    let exclude = options.values("--exclude").map(str::to_owned).collect();
    let sweep = Sweep { exclude, exposes: program != "ln" && !is_rehearsal, ..Sweep::default() };
    let is_into = !options.has("-T --no-target-directory")
        && (directory.is_some()
            || destination.ends_with('/')
            || survey.kind(&format!("{destination}/.")) == Some(FileKind::Directory));

    for source in sources {
        if program == "mv" && !source.contains(BENEATH) {
            survey.displace(source);
        }
        let moves_link = program == "mv" && survey.kind(source) == Some(FileKind::Symlink);
        if !is_remote(source) && !moves_link {
            survey.sweep(source, &sweep);
        }
        if is_remote(destination) || is_rehearsal {
            continue;
        }
        let spelled = if program == "rsync" { source } else { source.trim_end_matches('/') };
        let name = spelled.rsplit(['/', ':']).next().unwrap_or_default().replace(BENEATH, "");
        let written =
            if is_into { format!("{destination}/{name}") } else { destination.to_owned() };
        survey.file(&written, Access::Write);
        if let Some(target) = survey.target(&written) {
            survey.guard_settings(&target);
        }
        if *source == "/dev/null" {
            survey.erase(&written);
        }
        if program == "mv" && destination == "/dev/null" {
            survey.remove(source, Extent::Matched);
        }
    }
    let mirrors = "--del --delete --delete-before --delete-during --delete-after --delete-excluded";
    if options.has(mirrors) && !is_rehearsal {
        let is_spare =
            !is_remote(destination) && survey.is_disposable(&survey.spelled(destination));
        if !is_spare {
            survey.destructive(&format!("this deletes what only `{destination}` has"));
        }
    }
}
