//! Programs that hand a list of files to another program.

use super::{Call, Options, Outcome, has};
use crate::Access;
use crate::inspect::marks::{self, BENEATH, UNKNOWN};
use crate::inspect::removal::Extent;
use crate::inspect::shell::Shell;
use crate::inspect::survey::Limit;

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    match call.name {
        "find" | "gfind" => Some(find(shell, call.arguments)),
        "fd" | "fdfind" => Some(fd(shell, call.arguments)),
        "xargs" | "parallel" => Some(xargs(shell, call)),
        _ => None,
    }
}

fn find(shell: &mut Shell<'_>, arguments: &[String]) -> Outcome {
    let start = arguments.iter().take_while(|it| has("-H -L -P -E", it)).count();
    let (_, arguments) = arguments.split_at(start);
    let count = arguments.iter().take_while(|it| !it.starts_with(['-', '(', '!'])).count();
    let (roots, mut rest) = arguments.split_at(count);
    let mut roots: Vec<_> = roots.iter().map(String::as_str).collect();
    roots.extend(roots.is_empty().then_some("."));
    for root in &roots {
        shell.survey.file(root, Access::Read);
    }

    let (mut names, mut directory) = (Vec::new(), String::new());
    let (mut only_reads, mut negated, mut is_empty) = (true, false, false);
    let mut output = String::new();
    while let Some(test) = rest.split_off_first() {
        match test.as_str() {
            "-name" | "-iname" | "-path" | "-ipath" | "-wholename" => {
                let glob = rest.split_off_first().map_or("", String::as_str);
                let (above, name) = glob.rsplit_once('/').unwrap_or(("", glob));
                if !negated && !above.is_empty() {
                    directory = format!("{}/", above.replace('*', &marks::unknown()));
                }
                names.extend((!negated && name != "*").then_some(name));
            }
            "-prune" if rest.first().is_some_and(|next| next == "-o") => {
                names.clear();
                directory.clear();
            }
            "-empty" => is_empty = !negated,
            "-delete" => {
                only_reads = false;
                for path in found(shell, &roots, &directory, &names).iter().filter(|_| !is_empty) {
                    shell.survey.remove(path, Extent::Tree);
                }
            }
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                let length = rest.iter().take_while(|it| !has("; +", it)).count();
                let command = rest.split_off(..length).unwrap_or_default();
                let paths = found(shell, &roots, &directory, &names);
                output += &for_each(shell, command, "{}", &paths);
            }
            "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                rest.first().map(|file| shell.survey.file(file, Access::Write));
            }
            _ => {}
        }
        negated = has("! -not", test) || negated && test == "(";
    }
    if output.is_empty() {
        output = found(shell, &roots, &directory, &names).join("\n");
    }
    Outcome { output, only_reads }
}

/// Stand-ins for what a search would find, which is looked for only if something opens it.
fn found(shell: &mut Shell<'_>, roots: &[&str], directory: &str, names: &[&str]) -> Vec<String> {
    let names = if names.is_empty() { &["*"] } else { names };
    let mut paths = Vec::new();
    for (root, name) in roots.iter().flat_map(|root| names.iter().map(move |name| (root, name))) {
        let path = format!("{root}/{directory}{BENEATH}{name}");
        if !shell.survey.spend(Limit::Steps, 1 + path.len() / 64) {
            break;
        }
        paths.push(path);
    }
    paths
}

/// Runs `command` once for each item, which takes the place of `placeholder`.
fn for_each(
    shell: &mut Shell<'_>,
    command: &[String],
    placeholder: &str,
    items: &[String],
) -> String {
    let mut output = String::new();
    let size: usize = command.iter().map(String::len).sum();
    let uses: usize = command.iter().map(|word| word.matches(placeholder).count()).sum();
    for item in items {
        if !shell.survey.spend(Limit::Bytes, size + uses * item.len()) {
            break;
        }
        let words: Vec<_> = command.iter().map(|word| word.replace(placeholder, item)).collect();
        output += &shell.subshell(|shell| shell.run(&words, None));
    }
    output
}

fn fd(shell: &mut Shell<'_>, arguments: &[String]) -> Outcome {
    let count = arguments.iter().take_while(|it| !has("-x -X --exec --exec-batch", it)).count();
    let (arguments, command) = arguments.split_at(count);
    let options =
        Options::parse(arguments, &["-e --extension -t --type -E --exclude -d --max-depth"]);
    let (pattern, roots) = options.operands.split_first().unwrap_or((&"", &[]));
    let mut names: Vec<_> = options.values("-e --extension").map(|it| format!("*.{it}")).collect();
    if names.is_empty() && !matches!(*pattern, "" | ".") {
        let plain = pattern.replace(['\\', '^', '$'], "");
        names.push(if options.has("-g --glob") { plain } else { format!("*{plain}*") });
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let paths = found(shell, if roots.is_empty() { &["."] } else { roots }, "", &names);
    let mut command = command.get(1..).unwrap_or_default().to_vec();
    if !command.is_empty() && !command.iter().any(|word| word.contains("{}")) {
        command.push("{}".to_owned());
    }
    for_each(shell, &command, "{}", &paths);
    Outcome { output: paths.join("\n"), only_reads: true }
}

fn xargs(shell: &mut Shell<'_>, call: &Call<'_>) -> Outcome {
    let valued =
        "-I -J -n -P -L -s -d -E -a -j --arg-file --max-args --max-procs --delimiter --jobs";
    let (options, command) = Options::leading(call.arguments, &[valued]);
    let (command, listed) = command.split_at(command.iter().take_while(|it| *it != ":::").count());
    let mut input = call.input.map_or_else(marks::unknown, str::to_owned);
    if let Some(file) = options.value("-a --arg-file") {
        shell.survey.file(file, Access::Read);
        input = UNKNOWN.into();
    }
    let placeholder = options.value("-I -J --replace").filter(|it| !it.is_empty());
    let placeholder = placeholder.or(command.iter().any(|it| it.contains("{}")).then_some("{}"));
    let separates = |it: char| it == '\n' || placeholder.is_none() && it.is_whitespace();
    let items = input.split(separates).filter(|it| !it.is_empty());
    let items: Vec<_> = match listed.split_first() {
        Some((_, listed)) => listed.to_vec(),
        None => items.take(shell.survey.left(Limit::Steps) + 1).map(str::to_owned).collect(),
    };
    let output = match (placeholder, command) {
        (_, []) => items.join(" "),
        (_, [script]) if script.contains(' ') => {
            shell.spawn(&format!("{} \"$@\"", script.replace("{}", "\"$@\"")), &items, None)
        }
        (Some(placeholder), _) => for_each(shell, command, placeholder, &items),
        (None, _) => shell.subshell(|shell| shell.run(&[command, &items].concat(), None)),
    };
    Outcome { output, only_reads: true }
}
