//! `sentinel init --leash`, `uninstall` and `logs`, and standing in for root.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sentinel_harness::{Agent, Name, Profile, Settings};
use sentinel_host::HostError;
use sentinel_host::system::account::Account;
use sentinel_host::system::install::{self, Step, Wanted};
use sentinel_host::system::{self, CONFIG};

use crate::output;

#[derive(Args)]
#[command(mut_arg("client", |it| it.required(false).required_unless_present("leash")))]
pub struct Init {
    #[command(flatten)]
    hook: sentinel::guard::Init,
    /// As root, make this machine a host whose agents run as this new user
    #[arg(long, value_name = "USER", conflicts_with_all = ["client", "user", "workload"])]
    pub leash: Option<Name>,
    #[command(flatten)]
    layout: Layout,
}

// What installing takes, besides the user.
#[derive(Args)]
pub struct Layout {
    /// Where the leashed user's data goes [default: /var/lib/sentinel-home]
    #[arg(long, value_name = "DIRECTORY", requires = "leash")]
    data_root: Option<PathBuf>,
    /// [default: production]
    #[arg(long, requires = "leash", value_parser = PossibleValuesParser::new(["development", "production", "airgapped"]).try_map(|it| serde_json::from_value::<Profile>(it.into())))]
    profile: Option<Profile>,
    /// Switch Muzzle's inspection on, if it was off
    #[arg(long, requires = "leash")]
    muzzle: bool,
    /// Only say what would be done
    #[arg(long, requires = "leash")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Uninstall {
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Logs {
    /// Only this service
    #[arg(value_parser = ["web", "api", "cron", "broker", "gateway"])]
    service: Option<String>,
    /// Go on as more is written
    #[arg(long, short)]
    follow: bool,
    #[arg(long, short = 'n', default_value_t = 100)]
    lines: u32,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Some(user) = self.leash else { return self.hook.run() };
        self.layout.install(user)?;
        if self.layout.dry_run { Ok(ExitCode::SUCCESS) } else { welcome(false) }
    }
}

impl Layout {
    pub fn install(&self, user: Name) -> anyhow::Result<()> {
        let wanted = Wanted {
            user,
            data_root: self.data_root.clone(),
            profile: self.profile,
            muzzle: self.muzzle,
        };
        Ok(install::install(&wanted, taker(self.dry_run))?)
    }

    /// Whether any flag was given that only installing takes.
    pub fn is_given(&self) -> bool {
        self.data_root.is_some() || self.profile.is_some() || self.muzzle || self.dry_run
    }
}

impl Uninstall {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        install::uninstall(taker(self.dry_run))?;
        output::done(format_args!(
            "The users, the data and `{CONFIG}` stay. Installing again takes them up."
        ))
    }
}

impl Logs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut command = Command::new("journalctl");
        match system::is_installed() {
            true => {
                command.arg(format!("--unit=sentinel-{}", self.service.as_deref().unwrap_or("*")))
            }
            false => command.args(["--user", "--unit=sentinel.service"]),
        };
        command.args(["--no-pager".to_owned(), format!("--lines={}", self.lines)]);
        let cause = command
            .args(self.follow.then_some("--follow"))
            .args(self.json.then_some("--output=json"))
            .exec();
        bail!(
            "cannot start `journalctl`: {cause}\n help: without systemd, a service logs to its own standard error"
        )
    }
}

/// The console's address, a link to log in with, and `doctor`.
pub fn welcome(has_model: bool) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let link = loop {
        let printed = again(&["web", "login"])?.output()?;
        if printed.status.success() || started.elapsed() > Duration::from_secs(20) {
            break String::from_utf8_lossy(&printed.stdout).trim().to_owned();
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    if let Some((url, _)) = link.split_once("/#") {
        output::line(format_args!(
            "\nThe console is at {url}, and its token is in /etc/sentinel/web.env.\nThis link logs you in, once: {link}\n"
        ))?;
    }
    let check: &[&str] =
        if has_model { &["doctor", "--no-probe"] } else { &["doctor", "--no-model"] };
    Ok(u8::from(!again(check)?.status()?.success()).into())
}

/// This program with other arguments.
pub fn again(arguments: &[&str]) -> anyhow::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(arguments).current_dir("/");
    Ok(command)
}

/// On an installed host, root's command goes on as the leashed user.
pub fn step_down() -> anyhow::Result<()> {
    let Some(account) = Account::standing_in_for_root()? else { return Ok(()) };
    let cause =
        account.assume(Command::new(env::current_exe()?).args(env::args_os().skip(1))).exec();
    Err(anyhow!(
        "cannot become the leashed user: {cause}\n help: install Sentinel where all users can run it"
    ))
}

/// `/` can be no workspace, so on a host the head's stands in for it.
pub fn leave_the_root() -> anyhow::Result<()> {
    if env::current_dir().is_ok_and(|it| it.parent().is_none())
        && sentinel_leash::machine::is_in_use()
    {
        let settings = &Settings::load()?;
        let workspace = Agent::find(settings, &settings.head())?.workspace(settings);
        sentinel_trail::make_private(&workspace)?;
        env::set_current_dir(workspace)?;
    }
    Ok(())
}

fn taker(is_dry: bool) -> impl FnMut(Step) -> Result<(), HostError> {
    move |step| {
        let _ = output::line(&step);
        if is_dry { Ok(()) } else { step.take() }
    }
}
