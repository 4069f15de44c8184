//! Shells and interpreters, which take code as an argument, on standard input or in a file.

use super::{Call, Options, Outcome, base_name, guess_files, has, own};
use crate::Access;
use crate::inspect::code::{self, Language};
use crate::inspect::marks;
use crate::inspect::shell::Shell;

const SHELLS: &str = "sh bash zsh dash ksh ash mksh fish";

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    if has(SHELLS, call.name) {
        return Some(another_shell(shell, call));
    }
    let (language, inline, valued) = language(call.name)?;
    let mut arguments = call.arguments;
    if has("deno bun", call.name) {
        match arguments.split_off_first()?.as_str() {
            "eval" => arguments.iter().for_each(|text| code::judge(shell, language, text)),
            "run" => {}
            "-e" | "--eval" | "-p" | "--print" => arguments = call.arguments,
            _ => return None,
        }
    }
    if language == Language::Python
        && let Some(at) = arguments.iter().position(|it| it == "-m" || !it.starts_with('-'))
        && let Some([option, command @ ..]) = arguments.get(at..)
        && option == "-m"
    {
        match command {
            [module, files @ ..] if module == "json.tool" => {
                files.iter().for_each(|file| shell.survey.guess(file));
            }
            _ => _ = shell.run(command, call.input),
        }
        return Some(Outcome::new(false));
    }
    // Node's `-p` takes code only when `-e` does not follow.
    let inline = if arguments.iter().any(|it| it == "-e" || it == "-pe") { "-e" } else { inline };
    let (options, rest) = Options::leading(arguments, &[inline, valued, "--env-file"]);
    options.values("--env-file").for_each(|file| _ = shell.survey.file(file, Access::Read));
    if options.has(inline) {
        options.values(inline).for_each(|text| code::judge(shell, language, text));
        for file in rest {
            match options.has("-i") && matches!(language, Language::Perl | Language::Ruby) {
                true => _ = shell.survey.file(file, Access::Write),
                false => shell.survey.guess(file),
            }
        }
        return Some(Outcome::new(false));
    }
    match rest.split_first().filter(|(file, _)| !has("- /dev/stdin", file)) {
        Some((file, _))
            if has("manage.py artisan console rails", base_name(file)) || is_own(file) =>
        {
            let name = if is_own(file) { own::NAME } else { base_name(file) };
            shell.run(&[&[name.to_owned()], rest.get(1..)?].concat(), call.input);
        }
        Some((file, arguments)) => {
            shell.survey.guess(file);
            shell.content(file).inspect(|text| code::judge(shell, language, text));
            guess_files(shell, arguments);
        }
        None => {
            call.input.inspect(|text| code::judge(shell, language, text));
            guess_files(shell, rest);
        }
    }
    Some(Outcome::new(matches!(call.arguments, [only] if has("--version -V -v", only))))
}

fn is_own(file: &str) -> bool {
    base_name(file).trim_end_matches(".js") == own::NAME || file.contains("/sentinel/dist/")
}

/// The language, the options that hold code, and the other options that take a value.
fn language(program: &str) -> Option<(Language, &'static str, &'static str)> {
    Some(match program.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.') {
        "python" | "pypy" | "py" => (Language::Python, "-c", "-W -X"),
        "node" | "nodejs" | "bun" | "deno" | "tsx" | "ts-node" => {
            (Language::Other, "-e --eval -p --print", "-r --require --import --input-type")
        }
        "perl" => (Language::Perl, "-e -E", "-I -M -m -F"),
        "ruby" => (Language::Ruby, "-e", "-r -I"),
        "php" => (Language::Perl, "-r", "-d -S -t"),
        "lua" | "Rscript" | "rscript" | "julia" | "osascript" | "elixir" => {
            (Language::Other, "-e", "")
        }
        _ => return None,
    })
}

fn another_shell(shell: &mut Shell<'_>, call: &Call<'_>) -> Outcome {
    let (options, rest) = Options::leading(call.arguments, &["-o -O --rcfile --init-file"]);
    shell.survey.dot_glob |= options.value("-O") == Some("dotglob");
    let output = match rest.split_first() {
        Some((text, rest)) if options.has("-c") => {
            let output = shell.spawn(text, rest.get(1..).unwrap_or_default(), call.input);
            return Outcome { output, only_reads: !options.has("-i --rcfile --init-file") };
        }
        Some((file, arguments)) if !options.has("-s") && !has("- /dev/stdin", file) => {
            shell.survey.file(file, Access::Read);
            guess_files(shell, arguments);
            let text = shell.content(file).filter(|_| !options.has("-n"));
            text.map(|text| shell.spawn(&text, arguments, call.input))
        }
        _ => call.input.filter(|_| !options.has("-n")).map(|text| shell.spawn(text, rest, None)),
    };
    Outcome { output: output.unwrap_or_else(marks::unknown), only_reads: false }
}

/// Judges a program whose text the command wrote itself.
pub(super) fn script(shell: &mut Shell<'_>, text: &str, call: &Call<'_>) {
    let first_line = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut words = first_line.unwrap_or_default().split([' ', '/']);
    match words.find_map(language) {
        Some((language, ..)) => code::judge(shell, language, text),
        None => _ = shell.spawn(text, call.arguments, call.input),
    }
}
