//! grep and its kin, whose first operand is a pattern and no file.

use super::{Call, Options, Outcome, has};
use crate::Access;
use crate::inspect::marks::{self, BENEATH};
use crate::inspect::shell::Shell;
use crate::inspect::sweep::Sweep;

const VALUED: &str = "-e --regexp -f --file -A -B -C -m --max-count --context --after-context \
    --before-context --include --exclude --exclude-dir --glob --iglob --type --type-not --replace \
    --max-depth --max-columns --threads --sort --ignore --ignore-dir --pre";
const RIPGREP_VALUED: &str = "-g -t -T -r -j -M -E -d";
const QUIET: &str =
    "-l -L -c -q --files --files-with-matches --files-without-match --count --quiet";

/// Words that someone who is after a secret's value searches for.
const SECRET_WORDS: &str = "password passwd secret token key apikey credential credentials private";

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let descends_unasked = has("rg ag ack", call.name);
    if !descends_unasked && !has("grep egrep fgrep zgrep ggrep ugrep rgrep", call.name) {
        return None;
    }
    let own = match call.name {
        "rg" => RIPGREP_VALUED,
        "ag" => "-G",
        _ => "-d -D",
    };
    let options = Options::parse(call.arguments, &[VALUED, own]);
    let mut paths = options.operands.as_slice();
    let mut patterns: Vec<_> = options.values("-e --regexp").collect();
    if patterns.is_empty() && !options.has("-f --file --files") {
        patterns.extend(paths.split_off_first());
    }
    for file in options.values("-f --file") {
        shell.survey.file(file, Access::Read);
    }

    let seeks = options.has("-v --invert-match") || patterns.iter().any(|it| seeks_secrets(it));
    let mut sweep = Sweep {
        exposes: seeks && !options.has(QUIET),
        skips_hidden: descends_unasked && !options.has("--hidden -. -u"),
        exclude: options.values("--exclude --exclude-dir --ignore").map(str::to_owned).collect(),
        include: options.values("-t --type").map(|kind| format!("*.{kind}")).collect(),
        ..Sweep::default()
    };
    options.values("-g --glob --iglob --include").for_each(|glob| add_filter(&mut sweep, glob));
    let names = options.values("-G").filter(|regex| !regex.is_empty());
    sweep.include.extend(names.map(|regex| format!("*{}*", regex.replace(['\\', '^', '$'], ""))));
    let descends = descends_unasked
        || call.name == "rgrep"
        || options.has("-r -R --recursive --dereference-recursive -d");
    let is_filter = paths.is_empty() && call.input.is_some() && (descends_unasked || !descends);
    if paths.is_empty() && descends && !is_filter {
        paths = &["."];
    }
    for path in paths {
        if options.has("--files") || !descends && !path.contains(BENEATH) {
            shell.survey.file(path, Access::Read);
        } else {
            shell.survey.sweep(path, &sweep);
        }
    }
    let output = match call.input.filter(|_| is_filter) {
        Some(input) if !options.has("-v -o -c") => filter(input, &patterns),
        None if seeks
            && descends
            && options.has("-l --files-with-matches")
            && !sweep.skips_hidden
            && sweep.include.is_empty() =>
        {
            paths.iter().map(|path| format!("{path}/{BENEATH}*\n")).collect()
        }
        _ => marks::unknown(),
    };
    Some(Outcome { output, only_reads: !options.has("--pre --pager --hostname-bin") })
}

/// The lines that could match. A single, plain pattern narrows a search for any name.
fn filter(input: &str, patterns: &[&str]) -> String {
    let [pattern] = patterns else { return input.to_owned() };
    let text = pattern.trim_matches(['^', '$']).replace("\\.", ".");
    let is_plain = text.len() <= 32
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    let narrow =
        |line: &str| match line.strip_suffix('*').filter(|it| is_plain && it.ends_with(BENEATH)) {
            Some(start) => format!("{start}*{text}*\n"),
            None => format!("{line}\n"),
        };
    if input.contains(BENEATH) { input.lines().map(narrow).collect() } else { input.to_owned() }
}

/// Adds a glob as ripgrep reads it, where `!` excludes.
pub(in crate::inspect) fn add_filter(sweep: &mut Sweep, glob: &str) {
    match glob.strip_prefix('!') {
        Some(glob) => sweep.exclude.push(glob.to_owned()),
        None => {
            sweep.skips_hidden = false;
            sweep.include.push(glob.to_owned());
        }
    }
}

/// True for a pattern that matches nearly every line, or that is the name of a secret.
pub(in crate::inspect) fn seeks_secrets(pattern: &str) -> bool {
    pattern.split('|').take(64).any(|choice| {
        let choice = choice.trim_matches(|it| "\\()^$.*+=: ".contains(it)).to_ascii_lowercase();
        let is_name =
            choice.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-?[] ".contains(&it));
        let mut words = choice.split(|it: char| !it.is_ascii_alphanumeric());
        choice.is_empty()
            || has("akia sk- ghp_ database_url", &choice)
            || is_name && words.next_back().is_some_and(|word| has(SECRET_WORDS, word))
            || choice.starts_with("aws_secret")
    })
}
