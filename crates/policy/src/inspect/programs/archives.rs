//! Programs that pack, unpack, encrypt or examine files.

use super::{Call, Options, Outcome, has};
use crate::Access;
use crate::inspect::removal::Extent;
use crate::inspect::shell::Shell;
use crate::inspect::survey::Survey;
use crate::inspect::sweep::Sweep;

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let survey = &mut shell.survey;
    match call.name {
        "tar" | "gtar" | "bsdtar" => tar(survey, call.arguments),
        "zip" | "7z" | "7za" => {
            let count = call.arguments.iter().take_while(|it| !has("-x --exclude", it)).count();
            let (arguments, exclude) = call.arguments.split_at(count);
            let sweep = Sweep { exclude: exclude.to_vec(), ..Sweep::of_everything(Access::Read) };
            let options = Options::parse(arguments, &["-P"]);
            let mut paths = options.operands.iter().skip(usize::from(call.name != "zip"));
            paths.next().map(|archive| survey.file(archive, Access::Write));
            paths.for_each(|path| survey.sweep(path, &sweep));
        }
        "unzip" => {
            let options = Options::parse(call.arguments, &["-d -x -P"]);
            options.operands.first().map(|archive| survey.file(archive, Access::Read));
            options.values("-d").for_each(|directory| unpack_into(survey, directory));
        }
        "gzip" | "gunzip" | "bzip2" | "xz" | "zstd" | "lz4" => {
            let options = Options::parse(call.arguments, &["-S -T -o"]);
            let keeps = options.has("-c -k -l -t --stdout --keep");
            for path in &options.operands {
                survey.file(path, if keeps { Access::Read } else { Access::Write });
            }
        }
        "ssh-keygen" => {
            let options = Options::parse(call.arguments, &["-f -t -b -C -N -P -F -R -E"]);
            let reads = options.has("-l -y -e -F -B");
            for file in options.values("-f") {
                survey.file(file, if reads { Access::Read } else { Access::Write });
            }
        }
        // These use a key without showing it.
        "ssh-add" | "ssh-copy-id" => {}
        _ => return None,
    }
    Some(Outcome::new(false))
}

fn tar(survey: &mut Survey<'_>, arguments: &[String]) {
    let mut arguments = arguments.to_vec();
    if let Some(first) = arguments.first_mut().filter(|first| !first.starts_with('-')) {
        // In the old style the letter that takes the archive need not come last.
        *first =
            format!("-{}{}", first.replace('f', ""), if first.contains('f') { "f" } else { "" });
    }
    let valued = "-f --file -C --directory --exclude -X -T --files-from -I --transform";
    let options = Options::parse(&arguments, &[valued]);
    let packs = options.has("-c -r -u --create --append --update");
    for archive in options.values("-f --file") {
        survey.file(archive, if packs { Access::Write } else { Access::Read });
    }
    let directory = options.value("-C --directory");
    let within = |path: &str| match directory {
        Some(directory) if !path.starts_with(['/', '~']) => format!("{directory}/{path}"),
        _ => path.to_owned(),
    };
    let exclude = options.values("--exclude").map(str::to_owned).collect();
    let sweep = Sweep { exclude, ..Sweep::of_everything(Access::Read) };
    let unpacks = options.has("-x --extract") && !options.has("-O --to-stdout");
    for path in options.operands.iter().map(|path| within(path)) {
        if packs {
            survey.sweep(&path, &sweep);
        } else if unpacks {
            unpack_into(survey, &path);
        }
        if options.has("--remove-files") {
            survey.remove(&path, Extent::Named);
        }
    }
    if let Some(directory) = directory.filter(|_| unpacks) {
        unpack_into(survey, directory);
    }
}

fn unpack_into(survey: &mut Survey<'_>, path: &str) {
    survey.file(path, Access::Write);
    if let Some(target) = survey.target(path) {
        survey.guard_settings(&target);
    }
}
