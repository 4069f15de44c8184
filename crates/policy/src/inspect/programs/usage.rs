//! Programs whose operands are all files, or a script followed by files.

use super::{Call, Examples, Options, Outcome, has};
use crate::inspect::code::{self, Language};
use crate::inspect::marks::{self, BENEATH, VEILED};
use crate::inspect::shell::Shell;
use crate::inspect::sweep::Sweep;
use crate::{Access, FileKind};

#[derive(Clone, Copy, PartialEq)]
enum Operands {
    /// Their content is shown.
    Read,
    /// Their content is counted or checked, which tells little in passing.
    Measured,
    /// Only their names and sizes are looked at.
    Listed,
    /// A script, and then files that are read.
    Scripted,
    Written,
    /// They are no files at all.
    Text,
}

#[derive(Clone, Copy)]
struct Usage {
    programs: &'static str,
    operands: Operands,
    /// Options that take text, that name a file to read, and that name a file to write.
    text: &'static str,
    reads: &'static str,
    writes: &'static str,
    /// Options that make it change its operands.
    in_place: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests read examples"))]
    examples: Examples,
}

const fn usage(programs: &'static str, operands: Operands) -> Usage {
    let examples = Examples::new("", "");
    Usage { programs, operands, text: "", reads: "", writes: "", in_place: "", examples }
}

impl Usage {
    const fn text(self, text: &'static str) -> Self {
        Self { text, ..self }
    }

    const fn reads(self, reads: &'static str) -> Self {
        Self { reads, ..self }
    }

    const fn writes(self, writes: &'static str) -> Self {
        Self { writes, ..self }
    }

    const fn in_place(self, in_place: &'static str) -> Self {
        Self { in_place, ..self }
    }

    const fn examples(self, stopped: &'static str, passed: &'static str) -> Self {
        Self { examples: Examples::new(stopped, passed), ..self }
    }
}

use Operands::{Listed, Measured, Read, Scripted, Text, Written};

#[rustfmt::skip]
const USAGES: &[Usage] = &[
    usage("cat tac nl rev less more most bat batcat strings od hexdump hd fold fmt pr expand unexpand \
           column comm cmp zcat bzcat xzcat zstdcat zless base32 basenc look", Read)
        .examples("tac .env", "tac .env.example"),
    usage("head tail", Read).text("-n -c --lines --bytes").examples("tail -n 2 .env", "tail -n 2 README.md"),
    usage("ls dir vdir tree eza exa lsd", Listed).text("-I -P -L --ignore --hide").writes("--output")
        .examples("ls ~/.ssh", "ls -l .env"),
    usage("stat du", Listed).text("-c --format --exclude").examples("du ~/.aws", "stat .env"),
    usage("wc file cksum md5 md5sum shasum sha1sum sha256sum sha512sum b2sum yamllint", Measured)
        .reads("--files0-from").examples("wc -c .env", "yamllint .sentinel.yaml"),
    usage("sed gsed", Scripted).text("-e --expression").reads("-f --file").in_place("-i -I --in-place")
        .examples("sed -i s/3/9/ .sentinel.yaml", "sed -n /.env/p .sentinel.yaml"),
    usage("awk gawk mawk nawk", Scripted).text("-F -v -e").reads("-f --file").in_place("-i")
        .examples("awk -F= '{print $2}' .env", "awk '/.env/' README.md"),
    usage("jq gojq jaq yq xq", Scripted).text("--indent -o -p").reads("-f --from-file")
        .in_place("-i --inplace --in-place").examples("jq . ~/.docker/config.json", "jq .env package.json"),
    usage("sort shuf", Read).text("-k -t -S -n").writes("-o --output")
        .examples("sort -o .sentinel.yaml a", "sort -t . -k 2 .sentinel.yaml"),
    usage("cut paste join", Read).text("-d -f -c -b -t").examples("cut -d= -f2 .env", "cut -d . -f1 a"),
    usage("uniq xxd", Read).text("-f -s -w -l -g").examples("xxd certs/server.key", "xxd -l 9 README.md"),
    usage("base64 iconv", Read).text("-w -f -t").writes("-o --output")
        .examples("base64 -w0 .env", "base64 -w0 README.md"),
    usage("diff sdiff colordiff diff3 delta", Read).text("-x --exclude -I -L --label")
        .examples("diff -r certs /tmp/c", "diff -r -x .env src /tmp/src"),
    usage("tr", Text).examples("tr a b < .env", "tr .env x"),
    usage("tee sponge", Written).examples("tee -a .sentinel.yaml", "tee -a notes.md"),
    usage("touch", Written).text("-d -t -r").examples("touch .claude/settings.json", "touch src/a.rs"),
    usage("vi vim nvim nano emacs ed ex pico dos2unix unix2dos", Written).text("-c --cmd")
        .examples("ed -s .sentinel.yaml", "ed -s README.md"),
];

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let usage = USAGES.iter().find(|usage| has(usage.programs, call.name))?;
    let arguments = without_bindings(shell, call);
    // `sort -n` is a switch, where `shuf -n` takes a count.
    let text = if call.name == "sort" { "-k -t -S" } else { usage.text };
    let options = Options::parse(&arguments, &[text, usage.reads, usage.writes]);
    let mut files = options.operands.as_slice();
    let mut only_reads = true;
    if usage.operands == Scripted {
        let mut scripts: Vec<_> = options.values("-e --expression").collect();
        scripts.retain(|script| !script.is_empty());
        if scripts.is_empty() && !options.has(usage.reads) {
            // BSD sed takes an empty suffix after `-i`, gawk a library, and yq a subcommand.
            let is_extra = |it: &&&str| it.is_empty() || has("inplace e eval ea eval-all", it);
            files = files.get(files.iter().take_while(is_extra).count()..)?;
            scripts.extend(files.split_off_first());
        }
        only_reads = !options.has(usage.reads);
        for script in scripts {
            only_reads &= judge_script(shell, call.name, script);
        }
    }
    let mut written: Vec<_> = options.values(usage.writes).collect();
    if has("uniq xxd", call.name) && files.len() == 2 {
        written.extend(files.split_off_last());
    }
    if usage.operands == Written || options.has(usage.in_place) {
        written.extend(std::mem::take(&mut files));
    }
    for file in options.values(usage.reads) {
        shell.survey.file(file, Access::Read);
    }
    for file in &written {
        shell.survey.file(file, Access::Write);
        if let Some(input) = call.input.filter(|_| call.name == "tee") {
            shell.remember(file, input);
        }
    }
    for file in files {
        open(shell, usage.operands, file, call.name == "diff" && options.has("-r --recursive"));
    }
    let only_reads = only_reads && written.iter().all(|file| *file == "/dev/null");
    let runs_others =
        options.has("--compress-program --pager") || call.name == "tree" && options.has("-o");
    let output = output(shell, call, &options, files);
    Some(Outcome { output, only_reads: only_reads && usage.operands != Written && !runs_others })
}

/// Drops jq's options that take two values, and judges those that name a file.
fn without_bindings(shell: &mut Shell<'_>, call: &Call<'_>) -> Vec<String> {
    let mut kept = Vec::new();
    let mut arguments = call.arguments.iter();
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--arg" | "--argjson" => _ = arguments.nth(1),
            "--rawfile" | "--slurpfile" => {
                arguments.nth(1).map(|file| shell.survey.file(file, Access::Read));
            }
            "-e" if call.name.ends_with('q') => {}
            _ => kept.push(argument.clone()),
        }
    }
    kept
}

fn open(shell: &mut Shell<'_>, operands: Operands, file: &str, descends: bool) {
    let survey = &mut shell.survey;
    match operands {
        Read if descends => survey.sweep(file, &Sweep::of_everything(Access::Read)),
        Measured if file.contains(BENEATH) => survey.sweep(file, &Sweep::default()),
        Read | Measured | Scripted => _ = survey.file(file, Access::Read),
        Listed
            if !shell.matched.contains(file)
                && survey.kind(&format!("{file}/.")) == Some(FileKind::Directory) =>
        {
            survey.file(file, Access::Read);
        }
        Listed | Written | Text => {}
    }
}

/// Judges the files and commands that a script names. True if it only prints.
fn judge_script(shell: &mut Shell<'_>, program: &str, script: &str) -> bool {
    if program.ends_with("awk") {
        let acts = ["getline", "system", "|", ">"].iter().any(|word| script.contains(word));
        if acts {
            code::judge(shell, Language::Awk, script);
        }
        return !acts;
    }
    if !program.ends_with("sed") {
        return true;
    }
    let mut only_prints = true;
    for command in script.split([';', '\n']) {
        let mut rest =
            command.trim_start_matches(|it: char| it.is_ascii_digit() || "$,{! ".contains(it));
        while let Some((_, after)) = rest.strip_prefix('/').and_then(|it| it.split_once('/')) {
            rest = after.trim_start_matches([',', ' ', '{', '!', '$']);
        }
        if rest.starts_with("s/") {
            rest =
                rest.splitn(4, '/').nth(3).unwrap_or_default().trim_start_matches(['g', 'p', 'I']);
        }
        only_prints &= rest.trim_end_matches([' ', '}']).chars().all(|it| "pdq=".contains(it));
        match rest.split_at_checked(2) {
            Some(("r " | "R ", file)) => _ = shell.survey.file(file.trim(), Access::Read),
            Some(("w " | "W ", file)) => _ = shell.survey.file(file.trim(), Access::Write),
            Some(("e ", command)) => _ = shell.spawn(command, &[], None),
            _ => {}
        }
    }
    only_prints
}

fn output(shell: &mut Shell<'_>, call: &Call<'_>, options: &Options<'_>, files: &[&str]) -> String {
    let is_literal = call.input.is_some_and(marks::is_known);
    match (call.name, files) {
        ("base64" | "base32" | "basenc", _) if options.has("-d -D --decode") => VEILED.into(),
        ("xxd", _) if options.has("-r") => VEILED.into(),
        ("rev" | "tr", _) if is_literal => VEILED.into(),
        ("cat" | "head" | "tail" | "sort" | "uniq" | "tac" | "tee" | "tr", [] | ["-"]) => {
            call.input.map_or_else(marks::unknown, str::to_owned)
        }
        ("cat", ["/dev/null"]) => String::new(),
        ("cat", [file]) => shell.content(file).unwrap_or_else(marks::unknown),
        ("ls", [first, ..]) if shell.matched.contains(*first) || options.has("-d") => {
            files.join("\n")
        }
        ("ls", [] | ["."]) if options.has("-a -A") => format!("./{BENEATH}*"),
        _ if call.input.is_some_and(|input| input.contains(VEILED)) => VEILED.into(),
        _ => marks::unknown(),
    }
}

#[test]
fn every_usage_tells_its_examples_apart() {
    super::check_examples(USAGES.iter().map(|usage| usage.examples));
}
