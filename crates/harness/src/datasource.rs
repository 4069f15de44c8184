//! Datasources: `<state>/datasources/NAME/datasource.yaml`. A password is kept beside that file,
//! never in it, so a definition can be shown whole.

mod mirror;
mod place;
mod reading;
mod snapshot;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sentinel_datasource::{Database, Query, Remote, split_login};
pub use sentinel_datasource::{Kind, SourceError};
use sentinel_guard::Places;
use sentinel_policy::{path, text};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::mirror::{Git, Mirror, Origin};
pub use self::snapshot::Synced;
use crate::review::Review;
use crate::store::{Store, make_private};
use crate::{Definition, Draft, Flaw, HarnessError, Listing, Name, Settings, definition, kept};

const MAX_NAME_BYTES: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Datasource {
    pub name: Name,
    /// `files`, `sqlite`, `postgres`, `mongo` or `git`.
    #[schemars(with = "String")]
    pub kind: Kind,
    pub location: String,
    /// Tells models what it holds.
    pub description: String,
    /// For git. Without one, the repository's default.
    pub branch: Option<String>,
    /// For git: fetch every commit, and offer `log`.
    pub history: bool,
    pub max_rows: usize,
    pub max_bytes: usize,
    /// Seconds for each call.
    pub timeout: u64,
}

/// What [`Datasource::add`] takes.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDatasource {
    pub name: Name,
    /// `files`, `sqlite`, `postgres`, `mongo` or `git`.
    #[schemars(with = "String")]
    pub kind: Kind,
    /// An absolute path, or a URL that may hold a password.
    pub location: String,
    /// Or a token, for git.
    pub password: Option<String>,
    pub description: Option<String>,
    pub branch: Option<String>,
    #[serde(default)]
    pub history: bool,
    pub max_rows: Option<usize>,
    pub max_bytes: Option<usize>,
    pub timeout: Option<u64>,
}

/// One entry of [`Datasource::list`].
#[derive(Serialize, schemars::JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub source: Datasource,
    #[schemars(with = "serde_json::Value")]
    pub synced: Option<Synced>,
}

impl Default for Datasource {
    fn default() -> Self {
        Self {
            name: Name::default(),
            kind: Kind::Files,
            location: String::new(),
            description: String::new(),
            branch: None,
            history: false,
            max_rows: 200,
            max_bytes: 20_000,
            timeout: 30,
        }
    }
}

impl Definition for Datasource {
    const WHAT: &str = "datasource";
    const FOLDER: &str = "datasources";
    const FILE: Option<&str> = Some("datasource.yaml");

    fn name_mut(&mut self) -> &mut Name {
        &mut self.name
    }

    fn check(&self, _: &Settings) -> Result<(), Flaw> {
        let (name, is_git) = (&*self.name, self.kind == Kind::Git);
        let (_, secret) =
            split_login(self.kind, &self.location, None).map_err(|it| Flaw::of("location", it))?;
        match self.kind {
            Kind::Postgres | Kind::Mongo => Database::parse(self.kind, &self.location).map(drop),
            Kind::Git => Remote::parse(&self.location).map(drop),
            Kind::Files | Kind::Sqlite => Ok(()),
        }
        .map_err(|it| Flaw::of("location", it))?;
        let is_path = matches!(self.kind, Kind::Files | Kind::Sqlite);
        let is_branch = |it: &String| {
            !it.is_empty() && !it.contains(|it: char| it.is_control() || " :*?[\\^~".contains(it))
        };
        let rules = [
            (
                "name",
                name.len() <= MAX_NAME_BYTES && !format!("{name}_").contains("__"),
                "use up to 32 characters, with no `__` and no `_` at the end",
            ),
            ("location", secret.is_none(), "`sentinel datasource add` keeps a login apart from it"),
            ("location", !is_path || self.location.starts_with('/'), "give an absolute path"),
            (
                "branch",
                self.branch.iter().all(|it| is_git && is_branch(it)),
                "name a branch of a `git` source",
            ),
            ("history", is_git || !self.history, "it goes with `git`"),
            ("max_rows", (1..=100_000).contains(&self.max_rows), "write 1 to 100000"),
            ("max_bytes", (1000..=1 << 20).contains(&self.max_bytes), "write 1000 to 1048576"),
            ("timeout", (1..=3600).contains(&self.timeout), "write 1 to 3600 seconds"),
        ];
        rules.iter().find(|rule| !rule.1).map_or(Ok(()), |(key, _, help)| {
            Err(Flaw::new(*key, format!("`{key}` is missing or unusable"), *help))
        })
    }

    /// Its password and its mirror go too. The source itself is not touched.
    fn remove(settings: &Settings, name: &Name) -> Result<(), HarnessError> {
        let file = Self::file(&settings.places, name);
        if !definition::exists(&file) {
            return Err(HarnessError::NotFound { what: Self::WHAT, id: name.to_string() });
        }
        let folder = folder(&settings.places, name);
        let _lock = lock(&folder)?;
        Review::forget_all(&Store::open(&settings.places.state)?, name)?;
        settings.record_change(format!("remove the {} {name}", Self::WHAT))?;
        kept::discard(&file).and_then(|()| kept::discard(&folder))
    }
}

impl Datasource {
    /// Saves nothing unless the source can be read, by a user who can do no more.
    /// A repository is not contacted before [`Self::sync`].
    pub fn add(settings: &Settings, new: NewDatasource) -> Result<Self, HarnessError> {
        let (mut location, secret) = split_login(new.kind, &new.location, new.password)?;
        let local = location.strip_prefix("file://").unwrap_or(&location);
        if local.starts_with(['/', '~']) && !matches!(new.kind, Kind::Postgres | Kind::Mongo) {
            let absolute = path::absolute(local.as_ref(), "/".as_ref(), &settings.places.home);
            location = place::real(&absolute)?
                .into_os_string()
                .into_string()
                .map_err(|_| HarnessError::invalid("the path is not valid UTF-8", "rename it"))?;
        }
        let fields = json!({
            "kind": new.kind,
            "location": location,
            "description": new.description,
            "branch": new.branch,
            "history": new.history.then_some(true),
            "max_rows": new.max_rows,
            "max_bytes": new.max_bytes,
            "timeout": new.timeout,
        });
        let draft = Draft::<Self>::create(settings, &new.name, fields)?;
        let source = &draft.value;
        match source.kind {
            Kind::Git => Mirror::of(settings, source)?.local_origin().map(drop)?,
            _ => source.read(settings, None, secret.clone(), Query::Schema(None)).map(drop)?,
        }
        let folder = folder(&settings.places, &new.name);
        make_private(&folder)?;
        let _lock = lock(&folder)?;
        if definition::exists(&Self::file(&settings.places, &new.name)) {
            return Err(HarnessError::Exists { what: Self::WHAT, name: new.name.to_string() });
        }
        // The definition comes last, so a crash leaves no source without its password.
        let file = source.secret_file(&settings.places);
        match secret.map(|it| format!("{}\n{it}", source.server())) {
            Some(text) => sentinel_trail::publish(&file, text.as_bytes(), 0o600)
                .map_err(HarnessError::at(&file))?,
            None => kept::discard(&file)?,
        }
        draft.save(settings).inspect_err(|_| _ = kept::discard(&file))
    }

    pub fn list(settings: &Settings) -> Listing<Summary> {
        let Listing { found, broken } = Self::all(settings);
        let summary = |source: Self| Summary { synced: source.synced(&settings.places), source };
        Listing { found: found.into_iter().map(summary).collect(), broken }
    }

    /// Reaches the source, checks its user's rights, and gives what its `schema` tool would.
    pub fn test(&self, settings: &Settings) -> Result<String, HarnessError> {
        if self.kind == Kind::Git {
            Mirror::of(settings, self)?.probe()?;
        }
        self.ask(settings, None, Query::Schema(None))
    }

    /// Keeps every other process from its mirror.
    pub(crate) fn lock(places: &Places, name: &Name) -> Result<fs::File, HarnessError> {
        lock(&folder(places, name))
    }

    /// `ds__NAME__TOOL`.
    pub fn tool_name(&self, tool: &str) -> String {
        format!("ds__{}__{tool}", self.name)
    }

    /// It goes only to the server that it was given for, whatever is edited later.
    fn secret(&self, places: &Places) -> Result<Option<String>, HarnessError> {
        let file = self.secret_file(places);
        let text = match fs::read_to_string(&file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(HarnessError::at(&file))?,
        };
        let secret = text.strip_prefix(&format!("{}\n", self.server())).ok_or_else(|| {
            let problem = format!("the password of `{}` is for another location", self.name);
            HarnessError::invalid(problem, "a person can remove the datasource and add it again")
        })?;
        Ok(Some(secret.to_owned()))
    }

    fn server(&self) -> String {
        text::one_line(&self.location).into_owned()
    }

    fn secret_file(&self, places: &Places) -> PathBuf {
        folder(places, &self.name).join("password")
    }
}

fn folder(places: &Places, name: &Name) -> PathBuf {
    places.state.join(Datasource::FOLDER).join(name)
}

/// Held while a source is added, synced or removed.
fn lock(folder: &Path) -> Result<fs::File, HarnessError> {
    fs::File::create(folder.join("lock"))
        .and_then(|it| it.lock().map(|()| it))
        .map_err(HarnessError::at(folder))
}
