//! From a definition and a question to a request for `sentinel-reader`.

use std::fs;
use std::path::{Path, PathBuf};

use sentinel_datasource::{Database, Folder, Kind, Limits, Place, Query, Request, Source, ask};
use sentinel_policy::{Digest, Endpoint};

use super::snapshot::Snapshot;
use super::{Datasource, place};
use crate::confined::Confined;
use crate::{HarnessError, Settings};

/// Where the policy takes a repository to be, so that a pattern like `secrets/**` binds in it.
const CODEBASE: &str = "/codebase";
const MAX_KEPT_MAPS: usize = 256;

impl Datasource {
    /// `run` is the sandbox of the run that asks, whose forbids then apply.
    pub(crate) fn ask(
        &self,
        settings: &Settings,
        run: Option<&Confined>,
        query: Query,
    ) -> Result<String, HarnessError> {
        match self.kind {
            Kind::Git => self.read_snapshot(settings, run, query),
            _ => self.read(settings, run, self.secret(&settings.places)?, query),
        }
    }

    /// The hosts that a question may go to.
    pub(crate) fn endpoints(&self) -> Vec<Endpoint> {
        let host = |place| if let Place::Host(endpoint) = place { Some(endpoint) } else { None };
        let database = Database::parse(self.kind, &self.location);
        database.into_iter().flat_map(|it| it.places).filter_map(host).collect()
    }

    pub(super) fn read(
        &self,
        settings: &Settings,
        run: Option<&Confined>,
        password: Option<String>,
        query: Query,
    ) -> Result<String, HarnessError> {
        let writable = run.map_or(&[][..], |it| it.sandbox.plan().roots());
        let local = |is_right: fn(&Path) -> bool, what: &str| {
            let path = place::unmoved(settings, self.location.as_ref())?;
            place::check_unwritable(settings, &path, writable)?;
            let problem = format!("`{}` is not a {what}", path.display());
            is_right(&path).then_some(path).ok_or_else(|| {
                HarnessError::invalid(problem, "check the source's kind and location")
            })
        };
        let database = || {
            let database = Database::parse(self.kind, &self.location)?;
            let socket =
                |it: &Place| if let Place::Socket(it) = it { Some(it.clone()) } else { None };
            for path in database.places.iter().filter_map(socket).chain(database.authority.clone())
            {
                place::check_unwritable(settings, &path, writable)?;
            }
            Ok::<_, HarnessError>(Database { password: password.unwrap_or_default(), ..database })
        };
        let source = match self.kind {
            Kind::Postgres => Source::Postgres(database()?),
            Kind::Mongo => Source::Mongo(database()?),
            Kind::Sqlite => {
                let file = local(Path::is_file, "file")?;
                let (node, access) = (sentinel_policy::Node::File, sentinel_policy::Access::Read);
                match run.and_then(|it| it.gate.policy().forbids(&file, node, access)) {
                    Some(finding) => return Err(HarnessError::Refused(finding)),
                    None => Source::Sqlite(file),
                }
            }
            Kind::Files | Kind::Git => {
                Source::Folder(folder(settings, run, local(Path::is_dir, "folder")?))
            }
        };
        Ok(ask(self.request(source, query))?)
    }

    fn read_snapshot(
        &self,
        settings: &Settings,
        run: Option<&Confined>,
        query: Query,
    ) -> Result<String, HarnessError> {
        let Some(snapshot) = Snapshot::hold(&settings.places, self)? else {
            let problem = format!("`{}` was added but never synced, so it is empty", self.name);
            let help = format!("a person can run `sentinel datasource sync {}`", self.name);
            return match query {
                Query::Schema(_) => Ok(format!("{problem}; {help}")),
                _ => Err(HarnessError::invalid(problem, help)),
            };
        };
        let mut files = folder(settings, run, snapshot.tree());
        (files.names, files.log) = (Some(snapshot.names()), snapshot.log());
        files.judged_as = CODEBASE.into();
        files.forbids.iter_mut().for_each(|(_, base, _)| *base = CODEBASE.into());
        let request = self.request(Source::Folder(files), query);
        match request.query {
            Query::Schema(_) => Ok(format!("{}\n{}", snapshot.synced, ask(request)?)),
            Query::Map(_) => remembered(&snapshot.maps(), request),
            _ => Ok(ask(request)?),
        }
    }

    fn request(&self, source: Source, query: Query) -> Request {
        let limits = Limits { rows: self.max_rows, bytes: self.max_bytes, seconds: self.timeout };
        Request { source, query, limits }
    }
}

fn folder(settings: &Settings, run: Option<&Confined>, root: PathBuf) -> Folder {
    let forbids = match run {
        Some(run) => (run.gate.policy().layers().iter())
            .map(|it| (it.file.clone(), it.base.clone(), it.document.policy.forbid.clone()))
            .collect(),
        None => (settings.places.config.iter())
            .map(|file| (file.clone(), root.clone(), settings.config.document().policy.forbid))
            .collect(),
    };
    Folder {
        judged_as: root.clone(),
        root,
        names: None,
        log: None,
        home: settings.places.home.clone(),
        forbids,
    }
}

/// A snapshot never changes, so the same request, which includes the forbids, has the same answer.
fn remembered(folder: &Path, request: Request) -> Result<String, HarnessError> {
    let key = Digest::of(serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), &request))?);
    let file = folder.join(key.to_string());
    if let Ok(answer) = fs::read_to_string(&file) {
        return Ok(answer);
    }
    let answer = ask(request)?;
    if fs::read_dir(folder).is_ok_and(|it| it.count() >= MAX_KEPT_MAPS) {
        let _ = fs::remove_dir_all(folder);
    }
    // If it cannot be kept, it is worked out again.
    let _ = sentinel_trail::publish(&file, answer.as_bytes(), 0o600);
    Ok(answer)
}
