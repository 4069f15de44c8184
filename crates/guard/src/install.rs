//! Putting the hook in place for a client, taking it away, and telling whether it works.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use sentinel_policy::{Digest, Policy};

use crate::client::{HOOK_NAME, Settings, codex};
use crate::files::{read_text, replace};
use crate::record::Event;
use crate::{
    Client, Extra, Gate, GuardError, Identity, Level, Places, Project, Recorder, Workload,
    read_yaml, starter,
};

/// The trail for what concerns every project.
pub const USER_TRAIL: &str = "user";

/// What a registration covers.
#[derive(Clone, Debug)]
pub enum Coverage {
    Project(Project),
    User,
}

pub struct Installed {
    pub settings: PathBuf,
    pub policy: PathBuf,
    pub wrote_policy: bool,
    pub changed_settings: bool,
}

/// What `disable` did, to be shown to the person.
pub struct Removed {
    client: Client,
    settings: PathBuf,
    was_registered: bool,
    /// Another `init` still covers this project.
    still_guarded: bool,
    /// The hook is off all the same.
    unrecorded: Option<GuardError>,
}

#[derive(Debug, PartialEq)]
pub enum Health {
    Active,
    /// Nobody has run `init` for this project.
    Absent,
    /// `init` was run, but the settings no longer hold its handlers.
    Unregistered(PathBuf),
    /// These settings have `disableAllHooks`.
    SwitchedOff(PathBuf),
    Untrusted,
    /// These settings run a copy of the hook that keeps its state somewhere else.
    OtherState(PathBuf),
}

impl Coverage {
    /// The project in which a client would be started from the current directory.
    pub fn here(user: bool) -> Result<Self, GuardError> {
        if user { Ok(Self::User) } else { Project::containing(Path::new(".")).map(Self::Project) }
    }

    fn trail(&self) -> Result<String, GuardError> {
        match self {
            Self::Project(project) => project.id(),
            Self::User => Ok(USER_TRAIL.to_owned()),
        }
    }

    fn settings(&self, client: Client, places: &Places) -> Result<Settings, GuardError> {
        let directory = match self {
            Self::Project(project) => Some(project.workspace.as_path()),
            Self::User => None,
        };
        Settings::read(&client.settings_file(places, directory))
    }

    /// Every directory whose settings may register the hook, the workspace last. `None` is the user's.
    fn directories(&self, client: Client, places: &Places) -> Vec<Option<PathBuf>> {
        let Self::Project(project) = self else { return vec![None] };
        let noted = self.noted(client, places);
        let roots = [Some(project.root.clone()), project.main_worktree()].into_iter().flatten();
        let directories =
            roots.flat_map(|root| noted.iter().map(move |directory| root.join(directory)));
        directories.chain([project.workspace.clone()]).map(Some).collect()
    }

    /// Where `init` has been run, from the project's root.
    fn noted(&self, client: Client, places: &Places) -> Vec<PathBuf> {
        let text = self.marker(client, places).and_then(|marker| read_text(&marker));
        text.ok().flatten().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// A file that exists from `init` until `disable`. Its name survives a move of the project.
    fn marker(&self, client: Client, places: &Places) -> Result<PathBuf, GuardError> {
        Ok(markers(client, places).join(self.trail()?))
    }
}

pub fn init(
    places: &Places,
    client: Client,
    coverage: Coverage,
    workload: Option<Workload>,
) -> Result<Installed, GuardError> {
    let (policy, coverage) = match coverage {
        Coverage::Project(project) if project.workspace == places.home => {
            return Err(GuardError::HomeIsNoProject);
        }
        Coverage::Project(project)
            if project.root.join(Policy::FILE_NAME).symlink_metadata().is_ok() =>
        {
            (project.root.join(Policy::FILE_NAME), Coverage::Project(project))
        }
        // The new file makes this directory the project's root.
        Coverage::Project(Project { workspace, .. }) => (
            workspace.join(Policy::FILE_NAME),
            Coverage::Project(Project { root: workspace.clone(), workspace }),
        ),
        Coverage::User => {
            (places.config.clone().unwrap_or_else(|| places.default_config()), Coverage::User)
        }
    };
    // What can fail for a reason of the user's is tried before anything is written.
    let mut settings = coverage.settings(client, places)?;
    settings.register(client, places)?;
    let wrote_policy = policy.symlink_metadata().is_err();
    if !wrote_policy && matches!(coverage, Coverage::Project(_)) {
        read_yaml::<sentinel_policy::document::Document>(&policy)?;
    }

    copy_hook(places, client)?;
    if wrote_policy {
        replace(&policy, starter::text(workload))?;
    }
    let marker = coverage.marker(client, places)?;
    let was_marked = marker.exists();
    let mut noted = coverage.noted(client, places);
    if let Coverage::Project(Project { root, workspace }) = &coverage {
        noted.extend(
            workspace.strip_prefix(root).ok().map(Path::to_owned).filter(|it| !noted.contains(it)),
        );
    }
    replace(&marker, serde_json::to_string(&noted).unwrap_or_default())?;
    let changed_settings = settings.save()?;
    if let (Coverage::Project(project), Client::ClaudeCode) = (&coverage, client) {
        keep_out_of_git(project)?;
    }
    if changed_settings || !was_marked {
        record_init(places, client, &coverage, &settings.path)?;
    }
    Ok(Installed { settings: settings.path, policy, wrote_policy, changed_settings })
}

fn record_init(
    places: &Places,
    client: Client,
    coverage: &Coverage,
    settings: &Path,
) -> Result<(), GuardError> {
    let event = Event::Init { settings: settings.display().to_string() };
    let Coverage::Project(project) = coverage else {
        return Ok(Recorder::open(places, USER_TRAIL, Identity::of(client.name()))?.record(event)?);
    };
    let policy = project.policy(places, places.clone().configure()?, Extra::None)?;
    let identity = Identity { policy: Some(policy.digest()), ..Identity::of(client.name()) };
    Ok(Gate::new(policy, Recorder::open(places, &project.id()?, identity)?).record(event)?)
}

/// Works even when the trail or the policy does not: it is the way out of a lock-out.
pub fn disable(
    places: &Places,
    client: Client,
    coverage: &Coverage,
) -> Result<Removed, GuardError> {
    let files = coverage
        .directories(client, places)
        .into_iter()
        .map(|it| Settings::read(&client.settings_file(places, it.as_deref())));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    // The marker goes first, so that a running client's hook lets the change through.
    let marker = coverage.marker(client, places)?;
    let parked = client.hook(places).with_file_name("disabling");
    let was_marked = fs::rename(&marker, &parked).is_ok();
    let is_shared = client == Client::Codex
        && fs::read_dir(markers(client, places)).is_ok_and(|mut it| it.next().is_some());
    let mut changed = None;
    for settings in files.iter_mut().filter(|_| !is_shared) {
        settings.unregister(client);
        if settings.save().inspect_err(|_| _ = was_marked.then(|| fs::rename(&parked, &marker)))? {
            changed = Some(settings.path.clone());
        }
    }
    let _ = fs::remove_file(parked);
    let was_registered = changed.is_some() || was_marked;
    let settings = changed.or(files.pop().map(|settings| settings.path)).unwrap_or_default();
    let record = || {
        let event = Event::Disable { settings: settings.display().to_string() };
        Ok(Recorder::open(places, &coverage.trail()?, Identity::of(client.name()))?
            .record(event)?)
    };
    let unrecorded = was_registered.then(record).and_then(Result::err);
    let still_guarded =
        matches!(coverage, Coverage::Project(project) if is_wanted(places, client, project));
    Ok(Removed { client, settings, was_registered, still_guarded, unrecorded })
}

impl fmt::Display for Removed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (client, settings) = (self.client, self.settings.display());
        match self.was_registered {
            true => write!(
                formatter,
                "removed the hook for {client} ({settings}); the policy and the trail are kept"
            )?,
            false => {
                write!(formatter, "the hook for {client} was not registered here ({settings})")?
            }
        }
        if self.still_guarded {
            write!(
                formatter,
                "\nit is still on for a project around this one, or for all: `disable --user` removes the latter"
            )?;
        }
        self.unrecorded.iter().try_for_each(|error| {
            write!(formatter, "\nwarning: the trail does not record this: {error}")
        })
    }
}

/// Returns `agent` to normal in one trail, and says which level it had. Where it is normal already,
/// its violations are cleared only if a person has `named` this trail.
pub fn release(
    places: &Places,
    trail: &str,
    agent: &str,
    named: bool,
) -> Result<Option<Level>, GuardError> {
    let recorder = Recorder::open(places, trail, Identity::of(agent))?;
    Ok(recorder.transact(|standing| {
        let released = Some(standing.level(agent)).filter(|level| named || *level != Level::Normal);
        (Vec::from_iter(released.map(|_| Event::Release)), released)
    })?)
}

/// True from `init` until `disable`, for this project, one around it, or the user.
pub(crate) fn is_wanted(places: &Places, client: Client, project: &Project) -> bool {
    let projects = [project.clone()].into_iter().chain(project.enclosing()).map(Coverage::Project);
    projects
        .chain([Coverage::User])
        .any(|it| it.marker(client, places).is_ok_and(|marker| marker.exists()))
}

/// Whether the client, started in the project's workspace, would run the hook.
pub fn health(places: &Places, client: Client, project: &Project) -> Result<Health, GuardError> {
    let mut project = project.clone();
    // From a subdirectory, the question is about the directory in which `init` was run.
    let noted = Coverage::Project(project.clone()).noted(client, places);
    if let Some(first) =
        noted.first().filter(|_| noted.iter().all(|it| project.root.join(it) != project.workspace))
    {
        project.workspace = project.root.join(first);
    }
    let read =
        [Coverage::User, Coverage::Project(project.clone())].map(|it| it.settings(client, places));
    if !is_wanted(places, client, &project) {
        let foreign = read.into_iter().flatten().find(|it| it.has_another_hook(client, places));
        return Ok(foreign.map_or(Health::Absent, |settings| Health::OtherState(settings.path)));
    }
    let [user, local] = read;
    let (user, local) = (user?, local?);
    if !user.is_registered(client, places) && !local.is_registered(client, places) {
        return Ok(Health::Unregistered(local.path));
    }
    if client == Client::Codex {
        return Ok(if codex::is_trusted(&user, places)? {
            Health::Active
        } else {
            Health::Untrusted
        });
    }
    let shared = Settings::read(&project.workspace.join(".claude/settings.json"))?;
    let switch = [local, shared, user].into_iter().find(Settings::disables_all_hooks);
    Ok(switch.map_or(Health::Active, |settings| Health::SwitchedOff(settings.path)))
}

/// The trails that `init` started for projects that are still guarded, and that are gone.
pub fn guarded_without_trail(places: &Places) -> Vec<String> {
    let markers = Client::ALL
        .into_iter()
        .flat_map(|client| fs::read_dir(markers(client, places)))
        .flatten()
        .flatten();
    let names = markers.filter_map(|marker| marker.file_name().into_string().ok());
    names.filter(|name| !name.starts_with('.') && !places.trail(name).path().exists()).collect()
}

/// Brings each installed copy of the hook up to the one that came with this program.
pub fn refresh(places: &Places) -> Result<(), GuardError> {
    let mut installed =
        Client::ALL.into_iter().filter(|client| stamp_file(places, *client).exists());
    installed.try_for_each(|client| copy_hook(places, client))
}

/// Replaces the copy in one step, unless it is the same or from a later release.
pub fn copy_hook(places: &Places, client: Client) -> Result<(), GuardError> {
    let source = env::current_exe()
        .map_err(GuardError::reading(Path::new(HOOK_NAME)))?
        .with_file_name(HOOK_NAME);
    let metadata = fs::metadata(&source).map_err(GuardError::reading(&source))?;
    let build =
        Digest::of(format!("{} {} {}", metadata.len(), metadata.mtime(), metadata.mtime_nsec()));
    let stamp = format!("{} {}", env!("CARGO_PKG_VERSION"), build.short());
    let release = |stamp: &str| {
        stamp.split(['.', '-', ' ']).take(3).flat_map(str::parse).collect::<Vec<u32>>()
    };
    let (copy, installed) =
        (client.hook(places), read_text(&stamp_file(places, client))?.unwrap_or_default());
    if copy.exists() && (installed == stamp || release(&installed) > release(&stamp)) {
        return Ok(());
    }
    let program = fs::read(&source).map_err(GuardError::reading(&source))?;
    sentinel_trail::publish(&copy, &program, 0o700).map_err(GuardError::writing(&copy))?;
    replace(&stamp_file(places, client), stamp)
}

fn stamp_file(places: &Places, client: Client) -> PathBuf {
    client.hook(places).with_file_name("version")
}

fn markers(client: Client, places: &Places) -> PathBuf {
    client.hook(places).with_file_name("guarded")
}

/// The settings name a path of this machine. Committed, they would block everyone else's calls.
fn keep_out_of_git(project: &Project) -> Result<(), GuardError> {
    const PATTERN: &str = "**/.claude/settings.local.json";
    let Some(exclude) = project.git_directory().map(|git| git.join("info/exclude")) else {
        return Ok(());
    };
    if read_text(&exclude)?.is_some_and(|text| text.lines().any(|line| line == PATTERN)) {
        return Ok(());
    }
    let append = || -> io::Result<()> {
        exclude.parent().map(fs::create_dir_all).transpose()?;
        write!(File::options().append(true).create(true).open(&exclude)?, "\n{PATTERN}\n")
    };
    append().map_err(GuardError::writing(&exclude))
}
