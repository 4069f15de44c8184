//! Works out what a sandbox refused, and which grant would allow it.
//!
//! Leash reports its own refusals. The kernel reports none, so for a command that failed the
//! paths and addresses that it names are compared with what the sandbox held.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sentinel_guard::Project;
use sentinel_leash::{Connector, Refusal};
use sentinel_policy::{Access, Endpoint, Host, Node, Policy, path, text};
use sentinel_sandbox::{Confinement, Plan, Quota, Reach, git};

use crate::config::DEFAULT_TASKS;
use crate::egress::HOSTS_KEY;

/// A line names this many refusals and counts the rest.
const MAX_SHOWN: usize = 5;
const MAX_WORDS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hint {
    what: String,
    grant: Option<(Grant, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Grant {
    Host,
    Read,
    Write,
    Expose,
}

impl Grant {
    fn flag_and_key(self) -> (&'static str, &'static str) {
        match self {
            Self::Host => ("--allow-host", HOSTS_KEY),
            Self::Read => ("--read", "sandbox.read"),
            Self::Write => ("--write", "sandbox.write"),
            Self::Expose => ("--expose", "sandbox.expose"),
        }
    }
}

impl From<&Refusal> for Hint {
    fn from(refusal: &Refusal) -> Self {
        let finding = refusal.finding(HOSTS_KEY);
        match refusal.missing_grant() {
            Some(rule) => Self { what: finding.message, grant: Some((Grant::Host, rule)) },
            None => Self { what: format!("{} ({})", finding.message, finding.remedy), grant: None },
        }
    }
}

/// All of `hints` on one line, with the flags and keys that would allow them.
pub(crate) fn line(hints: &[Hint]) -> Option<String> {
    let mut distinct: Vec<&Hint> = Vec::new();
    for hint in hints {
        if !distinct
            .iter()
            .any(|seen| *seen == hint || seen.grant.is_some() && seen.grant == hint.grant)
        {
            distinct.push(hint);
        }
    }
    let (shown, rest) = distinct.split_at(distinct.len().min(MAX_SHOWN));
    let mut line = shown
        .iter()
        .map(|hint| hint.what.clone())
        .reduce(|line, what| format!("{line}; {what}"))?;
    if !rest.is_empty() {
        line += &format!("; and {} more", rest.len());
    }
    let (mut flags, mut keys) = (Vec::new(), Vec::new());
    for (grant, value) in shown.iter().filter_map(|hint| hint.grant.as_ref()) {
        let (flag, key) = grant.flag_and_key();
        flags.push(format!("{flag} {}", text::shell_word(value)));
        keys.extend((!keys.contains(&key)).then_some(key));
    }
    if !flags.is_empty() {
        line += &format!("; allow with `{}` or in `{}`", flags.join(" "), keys.join("`, `"));
    }
    Some(text::one_line(&line).into_owned())
}

/// What the words of a failed command name that the sandbox withheld.
pub(crate) fn files_named(command: &str, plan: &Plan, policy: &Policy) -> Vec<Hint> {
    let home = &policy.locations().home;
    let hint = |(word, access): (&str, Access)| {
        let word = word.strip_prefix("$HOME").map_or(word.to_owned(), |rest| format!("~{rest}"));
        let path = path::absolute(Path::new(&word), plan.workspace(), home);
        about(
            &path::resolve(&path, |link| fs::read_link(link).ok()).ok()?.path,
            access,
            plan,
            policy,
        )
    };
    words(command).filter_map(hint).collect()
}

/// For a program that is not in the sandbox but is on the person's `PATH`.
pub(crate) fn program_named(program: &Path, plan: &Plan) -> Option<Hint> {
    let search = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search)
        .map(|it| plan.workspace().join(it).join(program))
        .find(|it| it.is_file())?;
    let real = fs::canonicalize(&found).ok()?;
    let directory = [&found, &real]
        .into_iter()
        .find(|it| plan.reach(it, Access::Read) != Reach::Shared)?
        .parent()?;
    let grant = Some((Grant::Read, directory.display().to_string()));
    Some(Hint { what: format!("`{}` is outside the sandbox", found.display()), grant })
}

/// For a command during which a connection found nothing to connect to.
pub(crate) fn addresses_named(command: &str, connector: &Connector) -> Vec<Hint> {
    let address = |(word, _): (&str, Access)| {
        let endpoint =
            Endpoint::of_url(word).map(|it| it.0).or_else(|_| Endpoint::parse(word, 0)).ok()?;
        let is_address = matches!(endpoint.host, Host::Address(_)) || endpoint.host.is_localhost();
        connector.check(&endpoint).err().filter(|_| is_address && endpoint.port != 0)
    };
    let named: Vec<_> =
        words(command).filter_map(address).map(|refusal| Hint::from(&refusal)).collect();
    if !named.is_empty() {
        return named;
    }
    let what =
        "a connection found no server inside the sandbox, and none outside was granted".to_owned();
    vec![Hint { what, grant: Some((Grant::Host, "HOST:PORT".to_owned())) }]
}

/// For git, in a workspace that is only a part of its repository.
pub(crate) fn repository_above(command: &str, project: &Project, plan: &Plan) -> Option<Hint> {
    let is_outside = || {
        project.git_directory().is_some_and(|git| plan.reach(&git, Access::Read) != Reach::Shared)
    };
    (project.root != project.workspace
        && words(command).any(|(word, _)| word == "git")
        && is_outside())
    .then(|| Hint {
        what: "the repository starts above the workspace".to_owned(),
        grant: Some((Grant::Write, project.root.display().to_string())),
    })
}

/// For git, when it was to change the tree and tracks a file that is read-only inside.
pub(crate) fn protected_from_git(command: &str, project: &Project, frozen: &[String]) -> Vec<Hint> {
    let has = |wanted: &[&str]| words(command).any(|(word, _)| wanted.contains(&word));
    let changes_tree = has(&["git"])
        && has(&[
            "checkout",
            "cherry-pick",
            "merge",
            "pull",
            "rebase",
            "reset",
            "restore",
            "revert",
            "stash",
            "switch",
        ]);
    let tracked = changes_tree
        .then(|| project.git_directory())
        .flatten()
        .map(|it| git::tracked(&project.root, &it, frozen));
    let hint = |file: &str| Hint {
        what: format!("git cannot change the protected file `{file}`"),
        grant: (!file.ends_with(Policy::FILE_NAME)).then(|| (Grant::Write, file.to_owned())),
    };
    tracked.into_iter().flatten().map(hint).collect()
}

/// `hit` is for memory and for tasks. Only a cgroup tells, so without one a failure names the suspect.
pub(crate) fn limits(confinement: &Confinement, hit: [bool; 2], has_failed: bool) -> Vec<Hint> {
    let is_uncounted = has_failed && confinement.limited_by == "rlimits";
    let Quota { memory_bytes, tasks } = confinement.limits;
    let memory = memory_bytes
        .map(|bytes| (format!("{} MiB of memory (`run_memory_max`)", bytes >> 20), true));
    let tasks = tasks.map(|tasks| {
        (format!("{tasks} processes and threads (`run_tasks_max`)"), tasks != DEFAULT_TASKS)
    });
    let hint = |(limit, hit): (Option<(String, bool)>, bool)| {
        let (limit, _) = limit.filter(|(_, is_chosen)| hit || is_uncounted && *is_chosen)?;
        Some(Hint {
            what: format!("the limit of {limit} {} hit", if hit { "was" } else { "may have been" }),
            grant: None,
        })
    };
    [memory, tasks].into_iter().zip(hit).filter_map(hint).collect()
}

fn about(path: &Path, access: Access, plan: &Plan, policy: &Policy) -> Option<Hint> {
    let hint = |what: &str, grant: Option<(Grant, &Path)>| {
        let grant = grant.map(|(grant, path)| (grant, path.display().to_string()));
        Some(Hint { what: format!("`{}` {what}", path.display()), grant })
    };
    let exists = path.exists();
    let existing: PathBuf =
        if exists { path } else { path.parent().filter(|it| it.is_dir())? }.into();
    // These always exist inside, or can never be granted.
    let is_furniture = plan.workspace().starts_with(&existing)
        && (exists || existing.parent().is_none())
        || ["/dev", "/proc"].iter().any(|it| path.starts_with(it));
    let forbidden =
        || policy.forbids(path, if path.is_dir() { Node::Directory } else { Node::File }, access);
    match plan.reach(path, access) {
        Reach::Hidden if !policy.is_private(path) => hint("is hidden", Some((Grant::Expose, path))),
        Reach::Shared => None,
        Reach::Private if is_furniture || !exists || path.starts_with("/etc") => None,
        Reach::Outside if is_furniture || !exists && (access == Access::Read) => None,
        _ if policy.is_private(path) => hint("is Sentinel's own and is never granted", None),
        _ if forbidden().is_some() => {
            hint("is forbidden (`policy.forbid.except` lifts single entries)", None)
        }
        Reach::Hidden | Reach::Frozen => hint("is protected", None),
        Reach::ReadOnly => hint("is read-only", Some((Grant::Write, &existing))),
        Reach::Private | Reach::Outside => {
            let grant = if access == Access::Write { Grant::Write } else { Grant::Read };
            hint("is outside the sandbox", Some((grant, &existing)))
        }
    }
}

/// A rough split of a command, with a guess at which words it writes to.
fn words(command: &str) -> impl Iterator<Item = (&str, Access)> {
    const WRITERS: &[&str] =
        &["chmod", "cp", "install", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate"];
    let simple_commands = command.split([';', '|', '&', '\n']);
    let words = simple_commands.flat_map(|simple| {
        simple.split('>').enumerate().flat_map(|(redirections, part)| {
            let words: Vec<_> = part
                .split(|it: char| it.is_whitespace() || "'\"`(),<=".contains(it))
                .filter(|it| !it.is_empty())
                .collect();
            let (writes, last) =
                (words.iter().any(|word| WRITERS.contains(word)), words.len().saturating_sub(1));
            let is_written = move |index| writes && index == last || redirections > 0 && index == 0;
            words.into_iter().enumerate().map(move |(index, word)| {
                (word, if is_written(index) { Access::Write } else { Access::Read })
            })
        })
    });
    words.filter(|(word, _)| word.len() < 4096).take(MAX_WORDS)
}
