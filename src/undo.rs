//! `sentinel diff` and `sentinel undo`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use clap::Args;
use sentinel_harness::HarnessError;
use sentinel_harness::undo::{Changes, Kind, Step};
use sentinel_policy::{path, text};
use serde_json::json;

use crate::{output, trails};

#[derive(Args)]
struct Which {
    /// A run's id, or its start
    run: String,
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    which: Which,
    /// Only the names
    #[arg(long)]
    stat: bool,
}

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    which: Which,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Which {
    fn changes(
        &self,
        find: impl FnOnce(&str, &[PathBuf]) -> Result<Changes, HarnessError>,
    ) -> anyhow::Result<Changes> {
        let here = env::current_dir()?;
        let paths: Vec<_> = self.paths.iter().map(|it| path::normalize(&here.join(it))).collect();
        let changes = find(&self.run, &paths)?;
        if changes.is_open {
            output::note(
                "sentinel: this run has not ended cleanly, so edits that others made since its start are listed too",
            );
        }
        Ok(changes)
    }
}

impl Diff {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let places = trails::places()?;
        let changes = self.which.changes(|run, paths| Changes::of(&places, run, paths))?;
        let mut listed = Vec::new();
        for (path, kind, [old, new]) in changes.each() {
            let name = name(path);
            let patch = (!self.stat).then(|| sentinel_harness::undo::patch(&name, &old, &new));
            if self.which.json {
                listed.push(json!({"path": path.to_string_lossy(), "change": kind, "diff": patch}));
            } else {
                output::line(
                    format!("{} {name}\n{}", text::word(&kind), patch.unwrap_or_default())
                        .trim_end_matches('\n'),
                )?;
            }
        }
        if self.which.json {
            output::json(&listed)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Undo {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let places = trails::places()?;
        let find = if self.dry_run { Changes::of } else { Changes::to_undo };
        let changes = self.which.changes(|run, paths| find(&places, run, paths))?;
        let (mut steps, mut id) = (changes.preview()?, None);
        if !self.which.json {
            show(&steps)?;
        }
        let has_work = steps.iter().any(|step| step.kept.is_none());
        if has_work && !self.dry_run && (self.yes || output::confirm("Restore these?")?) {
            let (done, undo) = changes.undo(&places)?;
            for step in done.iter().filter(|it| {
                it.kept.is_some()
                    && steps.iter().any(|planned| planned.path == it.path && planned.kept.is_none())
            }) {
                output::note(format_args!(
                    "not restored: {}: {}",
                    name(Path::new(&step.path)),
                    step.kept.as_deref().unwrap_or_default()
                ));
            }
            output::note(format_args!("Done. `sentinel undo {undo}` takes this back."));
            (steps, id) = (done, Some(undo));
        } else if !has_work {
            output::note("There is nothing to restore.");
        }
        if self.which.json {
            output::json(&json!({"undo": id, "steps": steps}))?;
        }
        Ok(u8::from(!self.dry_run && steps.iter().any(|step| step.kept.is_some())).into())
    }
}

fn show(steps: &[Step]) -> io::Result<()> {
    steps.iter().try_for_each(|step| {
        let name = name(Path::new(&step.path));
        output::line(match (&step.kept, step.change) {
            (Some(reason), _) => format!("keep    {name}: {reason}"),
            (None, Kind::Added) => format!("remove  {name}"),
            (None, _) => format!("restore {name}"),
        })
    })
}

fn name(path: &Path) -> String {
    let relative = env::current_dir()
        .ok()
        .and_then(|here| path.strip_prefix(here).ok())
        .filter(|it| *it != Path::new(""));
    text::one_line(&relative.unwrap_or(path).to_string_lossy()).into_owned()
}
