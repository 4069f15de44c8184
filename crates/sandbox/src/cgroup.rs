//! Limits on a sandbox's memory and processes, in a cgroup beneath the supervisor's own.
//!
//! Version 2 serves where it is delegated, and version 1 where it is writable, which means for root.
//! Whatever neither can hold is left to resource limits.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::leftovers::{self, Leftovers};

const ROOT: &str = "/sys/fs/cgroup";
/// Version 2 hands controllers down only from a cgroup with no process, so we step into this one.
const OWN_LEAF: &str = "sentinel.supervisor";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub memory_bytes: Option<u64>,
    /// Processes and threads.
    pub tasks: Option<u64>,
}

pub struct Cgroup {
    pub(crate) quota: Quota,
    pub(crate) kind: &'static str,
    memory: Option<PathBuf>,
    tasks: Option<PathBuf>,
    /// Files to which the executor writes `0` in order to enter.
    pub(crate) doors: Vec<File>,
    _leftovers: Option<Leftovers>,
}

impl Cgroup {
    /// `name` goes into its directories' names.
    pub fn new(name: &str, quota: Quota) -> Self {
        let cgroup = Self::create(name, quota);
        let directories = cgroup.memory.iter().chain(&cgroup.tasks).cloned().collect();
        Self { _leftovers: Some(Leftovers::new(directories)), ..cgroup }
    }

    fn create(name: &str, quota: Quota) -> Self {
        let table = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = |controller: &str| {
            let path = table.lines().find_map(|line| {
                line.split_once(':')?.1.strip_prefix(controller)?.strip_prefix(":/")
            })?;
            Some(Path::new(ROOT).join(controller).join(path)).filter(|it| it.exists())
        };
        let mut cgroup = Self {
            quota,
            _leftovers: None,
            kind: "rlimits",
            memory: None,
            tasks: None,
            doors: Vec::new(),
        };
        let limit = |file: &'static str, value: Option<u64>| value.map(|value| (file, value));
        if let Some(parent) = own("").and_then(delegated) {
            // Swap would turn the limit into slowness.
            let limits = [
                limit("memory.max", quota.memory_bytes),
                limit("pids.max", quota.tasks),
                limit("?memory.swap.max", quota.memory_bytes.and(Some(0))),
            ];
            let directory = cgroup.make(&parent, name, "cgroup.procs", &limits, "cgroup2");
            (cgroup.memory, cgroup.tasks) = (directory.clone(), directory);
            return cgroup;
        }
        let memory = [
            limit("memory.limit_in_bytes", quota.memory_bytes),
            limit("?memory.memsw.limit_in_bytes", quota.memory_bytes),
        ];
        // Entering through `tasks` takes no lock that is shared with the whole machine.
        cgroup.memory = quota
            .memory_bytes
            .and_then(|_| cgroup.make(&own("memory")?, name, "tasks", &memory, "cgroup1"));
        cgroup.tasks = quota.tasks.and_then(|_| {
            cgroup.make(&own("pids")?, name, "tasks", &[limit("pids.max", quota.tasks)], "cgroup1")
        });
        cgroup
    }

    /// A limit whose file's name starts with `?` need not exist.
    fn make(
        &mut self,
        parent: &Path,
        name: &str,
        door: &str,
        limits: &[Option<(&str, u64)>],
        kind: &'static str,
    ) -> Option<PathBuf> {
        let directory = parent.join(leftovers::name(name));
        fs::create_dir(&directory).ok()?;
        leftovers::sweep(parent);
        let set = |(file, value): &(&str, u64)| {
            write(&directory.join(file.trim_start_matches('?')), &value.to_string())
                .or_else(|it| if file.starts_with('?') { Ok(()) } else { Err(it) })
        };
        match limits
            .iter()
            .flatten()
            .try_for_each(set)
            .and_then(|()| File::options().write(true).open(directory.join(door)))
        {
            Ok(door) => self.doors.push(door),
            Err(_) => return fs::remove_dir(&directory).ok().and(None),
        }
        self.kind = kind;
        Some(directory)
    }

    /// The part of the quota that this cgroup does not hold.
    pub(crate) fn rest(&self) -> Quota {
        let quota = self.quota;
        Quota {
            memory_bytes: quota.memory_bytes.filter(|_| self.memory.is_none()),
            tasks: quota.tasks.filter(|_| self.tasks.is_none()),
        }
    }

    /// How often a process was killed for memory, and how often one was refused a new task.
    pub(crate) fn hits(&self) -> [u64; 2] {
        let count = |directory: &Option<PathBuf>, files: &[&str], key: &str| {
            let text = files
                .iter()
                .find_map(|file| fs::read_to_string(directory.as_ref()?.join(file)).ok());
            text.and_then(|text| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()))
                .unwrap_or(0)
        };
        [
            count(&self.memory, &["memory.events", "memory.oom_control"], "oom_kill "),
            count(&self.tasks, &["pids.events"], "max "),
        ]
    }
}

/// Our own cgroup, once it hands the two controllers down. That needs it to be ours alone.
fn delegated(own: PathBuf) -> Option<PathBuf> {
    let parent = if own.ends_with(OWN_LEAF) { own.parent()?.to_owned() } else { own };
    let lists_both = |file: &str| {
        let listed = fs::read_to_string(parent.join(file)).unwrap_or_default();
        ["memory", "pids"].iter().all(|wanted| listed.split_whitespace().any(|it| it == *wanted))
    };
    if lists_both("cgroup.subtree_control") {
        return Some(parent);
    }
    let members = lists_both("cgroup.controllers")
        .then(|| fs::read_to_string(parent.join("cgroup.procs")).ok())??;
    let own = std::process::id().to_string();
    // Our executors are there too, and are the only children that we have.
    let is_ours = |member: &str| {
        member == own
            || fs::read_to_string(format!("/proc/{member}/status"))
                .is_ok_and(|it| it.contains(&format!("\nPPid:\t{own}\n")))
    };
    let leaf = Some(parent.join(OWN_LEAF)).filter(|_| members.lines().all(is_ours))?;
    fs::create_dir_all(&leaf).ok()?;
    members.lines().try_for_each(|member| write(&leaf.join("cgroup.procs"), member)).ok()?;
    write(&parent.join("cgroup.subtree_control"), "+memory +pids").ok().map(|()| parent)
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    io::Write::write_all(&mut File::options().write(true).open(file)?, text.as_bytes())
}
