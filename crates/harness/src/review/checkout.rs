//! A run's own checkout, `<state>/checkouts/RUN/workspace`.
//!
//! Once an agent has had it, git runs there only in a sandbox without the mirror or its login, and
//! all that leaves is two ids and a pack, which the mirror checks.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::params;
use sentinel_policy::document::Grants;
use sentinel_policy::text;
use sentinel_sandbox::{Ending, Limits};

use super::{Review, now};
use crate::confined::Confined;
use crate::datasource::{Datasource, Git, Kind, Origin};
use crate::store::make_private;
use crate::{Definition, HarnessError, Name, Settings, Store, kept};

pub(crate) const FOLDER: &str = "checkouts";
const WORKSPACE: &str = "workspace";
/// Marks a checkout whose work could not be saved, which is left for a person.
const UNSAVED: &str = "unsaved";
const LIMITS: Limits = Limits { time: Duration::from_secs(600), output_bytes: 128 << 20 };

/// Makes the run's checkout, or finds the one that it was parked in.
pub(crate) fn prepare(
    settings: &Settings,
    store: &Store,
    run: &str,
    agent: &Name,
    codebase: &Name,
) -> Result<PathBuf, HarnessError> {
    let folder = folder(&store.state, run);
    let place = folder.join(WORKSPACE);
    kept::discard(&folder.join(UNSAVED))?;
    if !place.exists() {
        sweep(settings, store);
        let review = match Review::of(store, run)? {
            Some(review) => review,
            None => begin(settings, store, run, agent, codebase)?,
        };
        review.with_git(settings, Origin::Absent, |git| {
            let next = git.workspace.join("next");
            kept::discard(&next)?;
            git.run(&["update-ref", &review.reference(), &review.tip])?;
            let left = review.uncommitted.as_ref().map(|_| recovery(run)).unwrap_or_default();
            let made = git.script(include_str!("make.sh"), &[&review.branch, agent, &left], b"");
            // It is moved whole, so a crash leaves no half of a checkout.
            made.and_then(|_| make_private(&folder))
                .and_then(|()| fs::rename(&next, &place).map_err(HarnessError::at(&place)))
                .inspect_err(|_| _ = kept::discard(&next))
        })?;
    }
    place.canonicalize().map_err(HarnessError::at(&place))
}

/// git cannot read the files that the sandbox hides, and would take them for changed.
pub(crate) fn overlook_hidden(confined: &Confined) -> Result<(), HarnessError> {
    let (plan, mut command) = (confined.sandbox.plan(), shell(include_str!("overlook.sh"), &[]));
    let hidden = plan.hidden().filter(|it| it.starts_with(plan.workspace()));
    let count = command.len();
    command.extend(hidden.map(OsString::from));
    if command.len() > count {
        confined.sandbox.capture(command, b"", LIMITS)?;
    }
    Ok(())
}

/// Puts the run's branch up for review, and gives its diffstat. `confined` is the run's sandbox.
pub(crate) fn request(
    settings: &Settings,
    confined: &Confined,
    run: &str,
    summary: &str,
) -> Result<String, HarnessError> {
    let store = Store::open(&settings.places.state)?;
    let review = Review::find(&store, run)?;
    let parcel = Parcel::of(confined, &review, "clean")?;
    review.with_git(settings, Origin::Absent, |git| {
        parcel.deliver(&store, git, &review)?.open(&store, git, summary)
    })
}

/// Saves the branch and what is uncommitted, and only then removes the directory. The caller
/// holds the run, whose sandbox has ended. Gives what the person should be told.
pub(crate) fn reap(settings: &Settings, store: &Store, run: &str) -> Option<String> {
    let folder = folder(&store.state, run);
    let place = folder.join(WORKSPACE);
    let reap = || {
        let saved = place.exists().then(|| save(settings, store, run, &folder)).transpose()?;
        // What a crash leaves of it must not pass for a checkout.
        let _ = fs::rename(&place, folder.join("removed"));
        kept::discard(&folder).map(|()| saved.and_then(|it| it.uncommitted))
    };
    match reap() {
        Ok(uncommitted) => uncommitted.map(|_| {
            format!("uncommitted work was saved; `sentinel review recover {run}` gives it")
        }),
        Err(error) => {
            let _ = fs::write(folder.join(UNSAVED), error.to_string());
            Some(format!("the checkout stays in `{}`: {error}", place.display()))
        }
    }
}

/// Reaps the checkouts of runs that ended while parked or without their process.
pub(super) fn sweep(settings: &Settings, store: &Store) {
    let has_ended = |run: &str| match store.run(run) {
        Ok(it) => it.status.has_ended(),
        Err(error) => matches!(error, HarnessError::NotFound { .. }),
    };
    for run in Name::all_in(&store.state.join(FOLDER), "") {
        if has_ended(&run)
            && !folder(&store.state, &run).join(UNSAVED).exists()
            && let Ok(_held) = store.lock(&run, Duration::ZERO)
            && has_ended(&run)
        {
            reap(settings, store, &run);
        }
    }
}

pub(super) fn folder(state: &Path, run: &str) -> PathBuf {
    state.join(FOLDER).join(run)
}

pub(crate) fn is_checkout(state: &Path, workspace: &Path) -> bool {
    workspace.starts_with(state.join(FOLDER))
}

fn begin(
    settings: &Settings,
    store: &Store,
    run: &str,
    agent: &Name,
    codebase: &Name,
) -> Result<Review, HarnessError> {
    let source = Datasource::load(settings, codebase)?;
    if source.kind != Kind::Git {
        let problem = format!("the codebase `{codebase}` is not a `git` datasource");
        return Err(HarnessError::invalid(problem, "name one that is, as the agent's `codebase`"));
    }
    let synced = source.synced(&settings.places).ok_or_else(|| {
        HarnessError::invalid(
            format!("the codebase `{codebase}` was never synced"),
            format!("run `sentinel datasource sync {codebase}`"),
        )
    })?;
    store.connection.execute(
        "INSERT INTO reviews (run, agent, codebase, base, tip, updated) VALUES (?1, ?2, ?3, ?4, ?4, ?5)",
        params![run, agent.as_str(), codebase.as_str(), synced.commit, now()],
    )?;
    existing(store, run)
}

fn save(
    settings: &Settings,
    store: &Store,
    run: &str,
    folder: &Path,
) -> Result<Review, HarnessError> {
    let review = existing(store, run)?;
    let name = format!("checkout:{run}");
    let parcel = Confined::apart(settings, &name, folder, Grants::default(), |confined| {
        overlook_hidden(confined).and_then(|()| Parcel::of(confined, &review, "all"))
    })?;
    review.with_git(settings, Origin::Absent, |git| parcel.deliver(store, git, &review))
}

/// Its run need not be stored yet.
fn existing(store: &Store, run: &str) -> Result<Review, HarnessError> {
    Review::of(store, run)?.ok_or(HarnessError::NotFound { what: "review", id: run.to_owned() })
}

fn recovery(run: &str) -> String {
    format!("refs/uncommitted/{run}")
}

/// What a checkout says of itself. None of it is trusted.
struct Parcel {
    tip: String,
    uncommitted: Option<String>,
    pack: Vec<u8>,
}

impl Parcel {
    fn of(confined: &Confined, review: &Review, extent: &str) -> Result<Self, HarnessError> {
        let command = shell(include_str!("pack.sh"), &[&review.reference(), &review.base, extent]);
        let ran = confined.sandbox.capture(command, b"", LIMITS)?;
        let problem = match ran.ending {
            Ending::Exited(0) => match Self::parse(&ran.output) {
                Some(parcel) => return Ok(parcel),
                None => "git gave no commit".to_owned(),
            },
            Ending::OutputLimit => "the new files are larger than 128 MiB".to_owned(),
            Ending::TimeLimit => "git took more than ten minutes".to_owned(),
            Ending::Exited(_) | Ending::Killed(_) => {
                text::shorten(String::from_utf8_lossy(&ran.output).trim(), 4000).into_owned()
            }
        };
        let help = format!("commit what belongs on `{}`, and remove the rest", review.branch);
        Err(HarnessError::invalid(problem, help))
    }

    fn parse(output: &[u8]) -> Option<Self> {
        let (line, pack) = output.split_at(memchr::memchr(b'\n', output)? + 1);
        let is_id =
            |it: &str| it.len() == 40 && it.bytes().all(|it| b"0123456789abcdef".contains(&it));
        let ids = str::from_utf8(line).ok()?.split_whitespace();
        let mut ids =
            ids.map(|it| is_id(it).then(|| it.to_owned())).collect::<Option<Vec<_>>>()?.into_iter();
        Some(Self { tip: ids.next()?, uncommitted: ids.next(), pack: pack.to_vec() })
    }

    fn deliver(
        &self,
        store: &Store,
        git: &Git<'_>,
        review: &Review,
    ) -> Result<Review, HarnessError> {
        let Self { tip, uncommitted, pack } = self;
        let (run, left) = (&review.run_id, uncommitted.as_deref().unwrap_or_default());
        let arguments = [&review.reference(), tip, &recovery(run), left];
        git.script(include_str!("unpack.sh"), &arguments, pack)?;
        // A verdict does not cover work that comes after it.
        store.connection.execute(
            "UPDATE reviews SET tip = ?1, uncommitted = ?2, status = iif(status IN ('pushed', 'rejected') \
             AND (tip != ?1 OR uncommitted IS NOT ?2), 'unrequested', status) WHERE run = ?3",
            params![tip, uncommitted, run],
        )?;
        existing(store, run)
    }
}

fn shell(script: &str, arguments: &[&str]) -> Vec<OsString> {
    ["/bin/sh", "-c", script, "sh"].iter().chain(arguments).map(OsString::from).collect()
}
