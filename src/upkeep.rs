//! `sentinel backup`, `restore-backup` and `gc`.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use anyhow::bail;
use clap::Args;
use sentinel_harness::{Settings, gc};
use sentinel_host::backup::{self, PASSPHRASE};
use sentinel_policy::text;
use serde_json::json;

use crate::{output, system};

#[derive(Args)]
pub struct Backup {
    /// [default: a new file in the state's `backups`]
    file: Option<PathBuf>,
    /// Ask for a passphrase, and include the secrets. SENTINEL_BACKUP_PASSPHRASE does the same
    #[arg(long)]
    encrypt: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Restore {
    file: PathBuf,
    /// Go on although a trail in it does not verify
    #[arg(long)]
    unverified: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Gc {
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Backup {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let given = passphrase(false);
        let passphrase = passphrase(self.encrypt).or(self.encrypt.then(String::new));
        if self.encrypt
            && given.is_none()
            && io::stdin().is_terminal()
            && output::read_secret("Once more: ") != passphrase
        {
            bail!("the two passphrases differ\n help: try again");
        }
        let (file, manifest) = backup::make(&Settings::load()?, self.file.as_deref(), passphrase)?;
        if self.json {
            return output::fields(
                true,
                [json!({"file": file.to_string_lossy()}), json!(manifest)],
            );
        } else if !manifest.left_out.is_empty() {
            output::note(format_args!(
                "Left out, since they hold secrets or cannot be read; `--encrypt` includes secrets:\n  {}",
                lines(&manifest.left_out)
            ));
        }
        output::done(file.display())
    }
}

impl Restore {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let restored = backup::restore(
            &Settings::load()?,
            &self.file,
            passphrase(backup::is_encrypted(&self.file)),
            self.unverified,
        )?;
        if self.json {
            return output::fields(true, [json!(restored)]);
        }
        let lists = [
            (
                "These runs were under way, and may have done more since. Check, then `sentinel resume` them",
                &restored.stopped,
            ),
            ("These were not in the backup, and must be set again", &restored.missing),
            ("These trails do not verify", &restored.unsound),
        ];
        lists
            .iter()
            .filter(|it| !it.1.is_empty())
            .for_each(|(what, list)| output::note(format_args!("{what}:\n  {}", lines(list))));
        output::done(format_args!(
            "restored the backup of {}; what it replaced is in {}",
            output::local_time(restored.made),
            restored.replaced.display()
        ))
    }
}

impl Gc {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let swept = gc::collect(&Settings::load()?, self.dry_run)?;
        let heading = ["KIND", if self.dry_run { "WOULD REMOVE" } else { "REMOVED" }, "MIB"];
        output::listing(self.json, &swept, "", heading, |it| {
            [
                it.kind.to_owned(),
                it.removed.to_string(),
                format!("{:.1}", it.bytes as f64 / 1048576.0),
            ]
        })
    }
}

/// Once a day, leaves `gc` running in the background, so that the limits hold without a service.
pub fn sweep_if_due() {
    if Settings::load().is_ok_and(|it| gc::is_due(&it)) {
        let _ = system::again(&["gc"]).map(|mut it| {
            it.stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
        });
    }
}

fn lines(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|it| text::one_line(it))).join("\n  ")
}

fn passphrase(may_ask: bool) -> Option<String> {
    let given = std::env::var(PASSPHRASE).ok().filter(|it| !it.is_empty());
    given.or_else(|| may_ask.then(|| output::read_secret("Passphrase: ")).flatten())
}
