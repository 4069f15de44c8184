//! Collects the effects of one call, within limits on the work that it may take.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::marks::{self, BENEATH, PIPED, UNKNOWN, VEILED};
use super::sweep::Sweep;
use crate::{
    Access, Effect, Facts, FileKind, Finding, Locations, Node, Policy, Program, Reason, Target,
    path, text,
};

/// The kernel refuses longer paths.
pub(super) const MAX_PATH: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Limit {
    /// Words read, words expanded and commands followed.
    Steps,
    /// Text read or produced by expansion.
    Bytes,
    /// Names in the paths that are looked up.
    Names,
    /// Directory entries looked at.
    Entries,
}

pub(super) struct Survey<'a> {
    pub policy: &'a Policy,
    pub facts: &'a dyn Facts,
    pub effects: Vec<Effect>,
    /// Where relative paths start.
    pub directory: PathBuf,
    /// The command runs on another machine or in a container, with system files of its own.
    pub remote: bool,
    /// Wildcards match hidden names too.
    pub dot_glob: bool,
    /// Directories that the command itself creates.
    pub created: BTreeSet<PathBuf>,
    // What `effects` already holds.
    touched: BTreeSet<(OsString, OsString, bool)>,
    programs: BTreeSet<(String, bool)>,
    concerns: Vec<Reason>,
    steps: usize,
    bytes: usize,
    names: usize,
    entries: usize,
    exhausted: bool,
}

impl<'a> Survey<'a> {
    pub fn new(policy: &'a Policy, facts: &'a dyn Facts, directory: &Path) -> Self {
        Self {
            policy,
            facts,
            effects: Vec::new(),
            directory: directory.to_owned(),
            remote: false,
            dot_glob: false,
            created: BTreeSet::new(),
            touched: BTreeSet::new(),
            programs: BTreeSet::new(),
            concerns: Vec::new(),
            steps: 60_000,
            bytes: 8 << 20,
            names: 40_000,
            entries: 30_000,
            exhausted: false,
        }
    }

    pub fn locations(&self) -> &'a Locations {
        self.policy.locations()
    }

    fn allowance(&mut self, limit: Limit) -> (&mut usize, &'static str) {
        match limit {
            Limit::Steps => (&mut self.steps, "it has too many words"),
            Limit::Bytes => (&mut self.bytes, "it expands to too much text"),
            Limit::Names => (&mut self.names, "it names too many files"),
            Limit::Entries => (&mut self.entries, "it covers too many files"),
        }
    }

    pub fn left(&mut self, limit: Limit) -> usize {
        *self.allowance(limit).0
    }

    /// False once any limit is passed. The call then asks, so the caller may simply stop.
    pub fn spend(&mut self, limit: Limit, amount: usize) -> bool {
        let (left, why) = self.allowance(limit);
        match left.checked_sub(amount) {
            Some(rest) => *left = rest,
            None => self.give_up(why),
        }
        !self.exhausted
    }

    pub fn give_up(&mut self, why: &str) {
        self.unclear(why);
        self.exhausted = true;
    }

    /// Keeps the first concern of each kind, which is all that a verdict can report.
    pub fn concern(&mut self, reason: Reason, rule: &str, message: &str, remedy: &str) {
        if !self.exhausted && !self.concerns.contains(&reason) {
            self.concerns.push(reason);
            let message = marks::shown(&text::shorten(message, 600));
            self.effects.push(Effect::Concern(Finding::new(reason, rule, message, remedy)));
        }
    }

    /// `why` follows "because".
    pub fn unclear(&mut self, why: &str) {
        self.concern(
            Reason::NotUnderstood,
            "what cannot be understood asks",
            &format!("Sentinel cannot tell what this call does, because {why}"),
            "write it more plainly or in smaller steps, or have a person approve it",
        );
    }

    /// `what` is a whole sentence about the damage.
    pub fn destructive(&mut self, what: &str) {
        self.concern(
            Reason::Destructive,
            "enforcement.askOnDestructive",
            &format!("{what}, which cannot be undone"),
            "a person can approve it, or run it themselves",
        );
    }

    pub fn ran(&mut self, name: &str, only_reads: bool) {
        let name = marks::shown(&text::shorten(name, 64));
        if self.programs.insert((name.clone(), only_reads)) {
            self.effects.push(Effect::Run(Program { name, only_reads }));
        }
    }

    fn absolute(&self, path: &str) -> PathBuf {
        let path = text::shorten(path, MAX_PATH);
        // Programs other than the shell expand `~` too, and a directory of that name is rare.
        path::absolute(Path::new(&marks::shown(&path)), &self.directory, &self.locations().home)
    }

    pub fn spelled(&self, path: &str) -> PathBuf {
        path::normalize(&self.absolute(path))
    }

    pub fn enter(&mut self, path: &str) {
        let directory = self.spelled(path);
        if directory.as_os_str().len() > MAX_PATH {
            return self.give_up("a path is too long");
        }
        self.directory = directory;
    }

    pub fn made(&self, path: &Path) -> bool {
        !self.created.is_empty() && path.ancestors().any(|it| self.created.contains(it))
    }

    fn look_up(&mut self, path: &str) -> Option<PathBuf> {
        let absolute = self.absolute(path);
        let cost = absolute.iter().count() + absolute.as_os_str().len() / 64;
        self.spend(Limit::Names, cost).then_some(absolute)
    }

    /// What is at a path, without following a symlink there.
    pub fn kind(&mut self, path: &str) -> Option<FileKind> {
        self.facts.kind(&self.look_up(path)?)
    }

    /// False for a path that is too long to judge, which asks.
    pub fn fits(&mut self, path: &str) -> bool {
        if path.len() > MAX_PATH {
            self.unclear("a path is too long");
        }
        path.len() <= MAX_PATH && !self.exhausted
    }

    pub fn target(&mut self, path: &str) -> Option<Target> {
        let absolute = self.fits(path).then(|| self.look_up(path))??;
        self.resolve(&absolute)
    }

    pub fn resolve(&mut self, absolute: &Path) -> Option<Target> {
        let Locations { home, project, .. } = self.locations();
        let read_link = |link: &Path| {
            let is_real = project.starts_with(link) || home.starts_with(link);
            if is_real { None } else { self.facts.read_link(link) }
        };
        let Ok(resolution) = path::resolve(absolute, read_link) else {
            self.unclear("a path goes through a loop of symlinks");
            return None;
        };
        let followed = resolution.links.iter().map(|(_, content)| content.iter().count()).sum();
        self.spend(Limit::Names, followed);
        Some(Target { spelled: path::normalize(absolute), resolved: resolution.path })
    }

    pub fn node(&self, target: &Target) -> Node {
        match self.facts.kind(&target.resolved) {
            Some(FileKind::Directory) => Node::Directory,
            _ => Node::File,
        }
    }

    pub fn touch(&mut self, target: Target, node: Node, access: Access) {
        let [spelled, resolved] = [&target.spelled, &target.resolved].map(OsString::from);
        if self.touched.insert((spelled, resolved, access == Access::Write)) {
            self.effects.push(Effect::Touch(target, node, access));
        }
    }

    /// Records that a command opens `path`. Gives the directory, if it is one.
    pub fn file(&mut self, path: &str, access: Access) -> Option<Target> {
        if self.exhausted {
            return None;
        }
        if path.contains(BENEATH) {
            self.sweep(path, &Sweep::of_everything(access));
            return None;
        }
        if path.contains(VEILED) && !path.starts_with(PIPED) {
            self.unclear("a file's name is decoded or scrambled");
        }
        if path.is_empty() || path == "-" || path.starts_with(PIPED) || self.device(path, access) {
            return None;
        }
        // An unknown part may well be empty, or a name's harmless ending.
        if let Some(start) = path.strip_suffix(UNKNOWN).filter(|it| !it.ends_with(['/', UNKNOWN])) {
            self.file(start, access);
        }
        let target = self.target(path)?;
        let is_foreign = self.remote && !target.spelled.starts_with(&self.locations().home);
        if is_foreign && path.starts_with('/') {
            return None;
        }
        let node = self.node(&target);
        self.touch(target.clone(), node, access);
        (node == Node::Directory).then_some(target)
    }

    /// True for the devices that are no files, whose links lead to the judge's own descriptors.
    fn device(&mut self, path: &str, access: Access) -> bool {
        let Some(device) = path.strip_prefix("/dev/") else { return false };
        let starts = |prefixes: &[&str]| prefixes.iter().any(|it| device.starts_with(it));
        if starts(&["tcp/", "udp/"]) {
            self.contact(&device.get(4..).unwrap_or_default().replacen('/', ":", 1), 0);
            return true;
        }
        if access == Access::Write
            && starts(&[
                "sd", "hd", "vd", "xvd", "nvme", "mmcblk", "disk", "rdisk", "mapper/", "md",
            ])
        {
            self.destructive(&format!("this overwrites the disk `{path}`"));
        }
        !path.contains("..") && starts(&["null", "std", "tty", "fd/", "zero", "random", "urandom"])
    }

    /// Judges an argument of a program that is not known, if it plainly is a file.
    pub fn guess(&mut self, word: &str) {
        if word.len() > MAX_PATH || word.starts_with(PIPED) {
            return;
        }
        if let Some(path) = word.strip_prefix("file://").or(word.strip_prefix("fileb://")) {
            self.file(path, Access::Read);
            return;
        }
        if word.contains("://") || word.contains('\n') {
            return;
        }
        if word.contains(BENEATH) {
            return self.sweep(word, &Sweep::default());
        }
        let has_slash = word.contains('/');
        let is_file = match self.kind(word) {
            Some(FileKind::File) => true,
            // `kubectl get secrets` does not mean the directory of that name.
            Some(FileKind::Directory) => has_slash || word.contains('.'),
            Some(FileKind::Symlink) => has_slash || self.kind(&format!("{word}/.")).is_none(),
            None => {
                let Locations { home, .. } = self.locations();
                let is_ours =
                    word.starts_with(['.', '~', UNKNOWN]) || Path::new(word).starts_with(home);
                has_slash && is_ours && !word.contains([' ', '*'])
            }
        };
        if is_file {
            self.file(word, Access::Read);
        }
    }
}
