//! Looks through code given to an interpreter, for the strings that it opens, runs or deletes.
//! It knows only quotes, comments and parentheses, so a name that the code computes escapes it.

use super::hosts;
use super::marks::{self, UNKNOWN, VEILED};
use super::programs::{self, has};
use super::removal::Extent;
use super::shell::{Shell, unescape};
use super::survey::{Limit, MAX_PATH};
use crate::{Access, Effect};

// The names of functions, in any of the languages.
const PRINTING: &str = "print println printf puts log error warn info write append push add \
    replace replaceAll includes startswith startsWith endswith endsWith split match test search \
    sub compile findall count find index indexOf exists existsSync isfile isdir basename get \
    write_text writelines assertEqual assertIn fnmatch dumps stringify";
const RUNNING: &str = "system popen Popen run call check_call check_output getoutput exec execSync \
    execFile execFileSync spawn spawnSync shell_exec passthru execute execvp";
const REMOVING_TREES: &str =
    "rmtree rm_rf rm_r remove_tree remove_dir rmSync rmdirSync rm removeSync";
const REMOVING: &str = "remove unlink unlinkSync delete rename renameSync move truncate chmod";
const WRITING: &str = "writeFile writeFileSync appendFile appendFileSync createWriteStream \
    file_put_contents writeTextFile writeTextFileSync";
const JOINING: &str = "join resolve Path joinpath expanduser expand_path abspath realpath";

/// Code that has none of these can do nothing with a file's name.
const OPENERS: [&str; 17] = [
    "open", "read", "Read", "load", "File", "file", "fs", "Path", "copy", "getline", "require",
    "dotenv", "glob", "shutil", "os.", "unlink", "slurp",
];
const SPAWNERS: [&str; 6] = ["subprocess", "system", "popen", "child_process", "os.exec", "Bun."];
const NETWORKING: [&str; 8] =
    ["urlopen", "urlretrieve", "request", "fetch", "http.", "https.", "httpx", "HTTP"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    Python,
    Perl,
    Ruby,
    Awk,
    Other,
}

/// A string in the code, or several that `+`, `/` or a joining function make into one path.
struct Literal<'a> {
    text: String,
    /// The innermost function that it is an argument of, and where that call starts.
    function: &'a str,
    call: usize,
    is_first: bool,
    before: &'a str,
    after: &'a str,
}

/// What the code does somewhere, and so may do with any of its strings.
#[derive(Clone, Copy)]
struct Abilities {
    from_home: bool,
    shows: bool,
    changes: bool,
}

pub(super) fn judge(shell: &mut Shell<'_>, language: Language, code: &str) {
    if !shell.survey.spend(Limit::Bytes, 4 * code.len()) {
        return;
    }
    let mentions = |words: &[&str]| words.iter().any(|word| code.contains(word));
    let is_decoded = mentions(&["exec(", "eval(", "eval "])
        && mentions(&["b64decode", "atob(", "base64", "fromhex", "fromCharCode", "decode64"]);
    if is_decoded || code.contains(VEILED) || code.trim().chars().eq([UNKNOWN]) {
        return shell.survey.unclear("the code that it runs is computed");
    }
    let (literals, outside) = literals(shell, language, code);
    let opens = OPENERS.iter().any(|word| outside.contains(word));

    let connects = mentions(&NETWORKING);
    let spawns = mentions(&SPAWNERS) || matches!(language, Language::Perl | Language::Ruby);
    let abilities = Abilities {
        from_home: mentions(&["home", "HOME", "expanduser"]),
        shows: mentions(&["open(", "read", "copy"]),
        changes: mentions(&["'w'", "\"w\"", "write_text", "writeFile", ".unlink"]),
    };
    for group in literals.chunk_by(|left, right| left.call == right.call) {
        let Some(first) = group.first() else { continue };
        if has(RUNNING, first.function) {
            let words: Vec<_> = group.iter().map(|it| it.text.clone()).collect();
            match words.as_slice() {
                // `exec`, `execute` and `run` also belong to database drivers.
                _ if !spawns || first.function == "execute" && language == Language::Python => {
                    programs::statements(&mut shell.survey, &first.text)
                }
                [program, _, ..] if !program.contains(' ') => _ = shell.run(&words, None),
                _ if first.is_first => _ = shell.spawn(&first.text, &[], None),
                _ => {}
            }
            continue;
        }
        for literal in group {
            if hosts::is_url(&literal.text) {
                let endpoint = hosts::endpoint(&literal.text, 443).filter(|_| connects);
                shell.survey.effects.extend(endpoint.map(Effect::MayContact));
            } else if language == Language::Awk {
                awk(shell, literal);
            } else if opens || has(REMOVING_TREES, literal.function) {
                path(shell, literal, abilities);
            }
        }
    }
    let removes_tree = mentions(&["rmtree(", "rm_rf(", "rmSync("]) && !mentions(&["mkdtemp"]);
    if removes_tree && !literals.iter().any(|it| has(REMOVING_TREES, it.function)) {
        shell.survey.destructive("this code deletes a directory that it computes");
    }
}

fn awk(shell: &mut Shell<'_>, Literal { text, before, after, .. }: &Literal<'_>) {
    if before.ends_with('|') && !before.ends_with("||") || after.starts_with("| getline") {
        shell.spawn(text, &[], None);
    } else if before.ends_with('>') {
        shell.survey.file(text, Access::Write);
    } else if before.ends_with('<') {
        shell.survey.file(text, Access::Read);
    }
}

fn path(shell: &mut Shell<'_>, literal: &Literal<'_>, abilities: Abilities) {
    let Literal { text, function, is_first, before, after, .. } = literal;
    let is_compared = ["==", "!=", " in"].iter().any(|it| before.ends_with(it))
        || ["==", "!=", "in ", "not in", ":"].iter().any(|it| after.starts_with(it));
    let is_ruby_write = *function == "write" && before.contains("File.write");
    let method = after.trim_start_matches(')');
    let is_opened =
        [".read", ".open(", ".write_", ".unlink"].iter().any(|it| method.starts_with(it));
    let is_data = is_compared && *function != "open" || has(PRINTING, function) && !is_ruby_write;
    if is_data && !is_opened {
        return;
    }
    let path = text.trim_start_matches(['<', '>', ' ']);
    if path.is_empty() || path.len() > MAX_PATH || path.contains(['\n', ' ']) {
        return;
    }
    let is_tail = path.starts_with('/') && before.ends_with(['+', '.']);
    let near_home =
        abilities.from_home && (is_tail || path.starts_with('.') && !path.starts_with("./"));
    let path = &super::with_home(if is_tail { path.trim_start_matches('/') } else { path });
    let survey = &mut shell.survey;
    let mode = after.trim_start_matches([',', ' ', ')']).trim_start_matches("mode=");
    let has_write_mode =
        mode.starts_with(['\'', '"']) && mode.get(1..2).is_some_and(|it| "wax".contains(it));
    let writes = *is_first && (has(WRITING, function) || is_ruby_write)
        || function.contains("open")
            && (has_write_mode || text.starts_with('>') || before.contains('>'))
        || mode.starts_with(".write_");
    if has(REMOVING_TREES, function) && *is_first {
        survey.remove(
            &if is_tail { format!("{UNKNOWN}/{path}") } else { path.clone() },
            Extent::Tree,
        );
    } else if has(REMOVING, function) && path.contains(['.', '/']) || mode.starts_with(".unlink") {
        survey.displace(path);
    } else if writes {
        survey.file(path, Access::Write);
    } else if has(WRITING, function) {
        return;
    } else if function.contains("glob") {
        for file in survey.glob(path).iter().filter(|_| abilities.shows) {
            survey.file(file, Access::Read);
        }
    } else if is_opened || *is_first && (function.contains("open") || function.contains("read")) {
        survey.file(path, Access::Read);
    } else {
        survey.guess(path);
        if abilities.changes {
            programs::guard_controls(survey, path);
        }
    }
    if near_home {
        shell.survey.guess(&format!("~/{path}"));
    }
}

/// One open parenthesis.
#[derive(Clone, Copy, Default)]
struct Frame<'a> {
    function: &'a str,
    start: usize,
    is_past_first: bool,
    /// A joining function gives its result to the call around it.
    joins: bool,
}

/// The strings in the code, and the code without them.
fn literals<'a>(
    shell: &mut Shell<'_>,
    language: Language,
    code: &'a str,
) -> (Vec<Literal<'a>>, String) {
    let mut outside = String::new();
    let (mut found, mut frames) = (Vec::<Literal<'a>>::new(), Vec::<Frame<'a>>::new());
    let (mut at, mut last_end) = (0, 0);
    while let Some(rest) = code.get(at..)
        && let Some(offset) = rest.find(['\'', '"', '`', '(', ')', ',', '#', '/'])
        && shell.survey.spend(Limit::Steps, 1)
    {
        let (head, rest) = code.split_at(at + offset);
        let before = tail(head, 24).trim_end();
        let frame = frames.last().copied().unwrap_or_default();
        at = head.len() + 1;
        let comment = if language == Language::Other { "// " } else { "# " };
        match rest.as_bytes().first() {
            Some(b'(') if has(JOINING, last_word(before)) => {
                frames.push(Frame { joins: true, ..frame })
            }
            Some(b'(') => {
                frames.push(Frame { function: last_word(before), start: at, ..Frame::default() })
            }
            Some(b')') => _ = frames.pop(),
            Some(b',') => {
                frames.last_mut().into_iter().for_each(|it| it.is_past_first |= !it.joins)
            }
            _ if rest.starts_with(comment) => at += rest.find('\n').unwrap_or(rest.len()),
            Some(b'#' | b'/') | None => {}
            Some(&quote) => {
                let (text, after) = quoted(rest);
                at = code.len() - after.len();
                let gap = head.get(last_end..).unwrap_or_default().trim();
                outside.push_str(gap);
                last_end = at;
                let after = after.trim_start_matches(' ');
                if quote == b'`' && matches!(language, Language::Perl | Language::Ruby) {
                    shell.spawn(&text, &[], None);
                } else if let Some(last) = found.last_mut()
                    && (matches!(gap, "+" | "/") || frame.joins && gap == ",")
                {
                    last.text.extend([if gap == "+" { "" } else { "/" }, &text]);
                    last.after = after;
                } else {
                    // Perl and Ruby call without parentheses.
                    let bare =
                        Some(last_word(before)).filter(|word| word.len() > 2 && *word != "in");
                    let (function, call) =
                        bare.map_or((frame.function, frame.start), |it| (it, at));
                    let is_first = !frame.is_past_first;
                    found.push(Literal { text, function, call, is_first, before, after });
                }
            }
        }
    }
    (found, outside + code.get(last_end..).unwrap_or_default())
}

fn tail(text: &str, length: usize) -> &str {
    text.get(text.ceil_char_boundary(text.len().saturating_sub(length))..).unwrap_or_default()
}

fn last_word(text: &str) -> &str {
    text.rsplit(|it: char| !it.is_ascii_alphanumeric() && it != '_').next().unwrap_or_default()
}

/// The string that `code` starts with, and the code after it. A lone quote, as in a regular
/// expression or a comment, ends with its line.
fn quoted(code: &str) -> (String, &str) {
    let is_triple = code.starts_with("'''") || code.starts_with("\"\"\"");
    let (quote, inside) = code.split_at(if is_triple { 3 } else { 1 });
    let mut escaped = false;
    let end = inside.char_indices().find(|&(at, character)| {
        let is_line_end = character == '\n' && !is_triple && quote != "`";
        let closes = is_line_end || inside.get(at..).is_some_and(|it| it.starts_with(quote));
        let closes = closes && !escaped;
        escaped = !escaped && character == '\\';
        closes
    });
    let (text, after) = inside.split_at(end.map_or(inside.len(), |(at, _)| at));
    (interpolated(&unescape(text)), after.strip_prefix(quote).unwrap_or(after))
}

/// Replaces a leading `{…}`, `${…}`, `#{…}` or `$ENV{…}` of a path.
fn interpolated(text: &str) -> String {
    match text.split_once("}/") {
        Some((start, rest)) if start.contains('{') && !start.contains([' ', '/']) => {
            let is_home = start.to_ascii_lowercase().contains("home");
            format!("{}/{rest}", if is_home { "~".to_owned() } else { marks::unknown() })
        }
        _ => text.to_owned(),
    }
}
