//! Turning a machine into a host, and back. Each is a list of steps, which can be shown or taken.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use sentinel_guard::SYSTEM_DIRECTORY;
use sentinel_harness::models::SYSTEM_KEYS;
use sentinel_harness::{Name, Profile};
use sentinel_policy::text;

use super::account::Account;
use super::{CONFIG, FIREWALL, GATEWAY_USER, HOSTS, TARGET, at, run, units};
use crate::{ConfigFile, HostError, addon, tokens};

const DATA_ROOT: &str = "/var/lib/sentinel-home";
const APPARMOR: &str = "/etc/apparmor.d/sentinel";
const TOKEN: &str = "/etc/sentinel/web.env";

pub struct Wanted {
    pub user: Name,
    pub data_root: Option<PathBuf>,
    pub profile: Option<Profile>,
    pub muzzle: bool,
}

pub enum Step {
    Run(Vec<String>),
    Directory { path: PathBuf, mode: u32, owner: [u32; 2] },
    Write { path: PathBuf, mode: u32, text: String },
    Remove(PathBuf),
}

/// Hands each step to `take`, in order. Whatever is in place already stays as it is.
pub fn install(
    wanted: &Wanted,
    mut take: impl FnMut(Step) -> Result<(), HostError>,
) -> Result<(), HostError> {
    let (user, programs) = (wanted.user.as_str(), check_machine()?);
    let (config, data_root) = configuration(wanted)?;
    if [GATEWAY_USER, &env::var("SUDO_USER").unwrap_or_default()].contains(&user)
        || Account::named(user).is_some_and(|it| it.uid == 0)
    {
        return Err(HostError::invalid(
            format!("`{user}` cannot be the leashed user, who loses the network"),
            "choose a name that nobody logs in with",
        ));
    }
    if Account::named(user).is_some_and(|it| it.home != data_root) {
        return Err(HostError::invalid(
            format!("`{user}` is somebody's account already, and would lose the network"),
            "choose a new name; or, for an account that was made for this, give its home as `--data-root`",
        ));
    }
    let mut account = |name: &str, home: &Path| {
        if Account::named(name).is_none() {
            take(command(&[
                "useradd",
                "--system",
                "--user-group",
                "--no-create-home",
                "--shell",
                "/usr/sbin/nologin",
                "--home-dir",
                &home.to_string_lossy(),
                name,
            ]))?;
        }
        // Only a dry run finds no account now.
        Ok::<_, HostError>(Account::named(name).map_or([u32::MAX; 2], |it| [it.uid, it.gid]))
    };
    let ([uid, gid], [_, gateway]) =
        (account(user, &data_root)?, account(GATEWAY_USER, Path::new("/nonexistent"))?);
    if data_root.symlink_metadata().is_ok_and(|it| {
        !it.is_dir()
            || it.uid() != uid && fs::read_dir(&data_root).is_ok_and(|mut it| it.next().is_some())
    }) {
        return Err(HostError::invalid(
            format!("`{}` holds what is not `{user}`'s", data_root.display()),
            "choose an empty directory with `--data-root`",
        ));
    }
    let directory = |path: &dyn AsRef<Path>, mode, owner| Step::Directory {
        path: path.as_ref().to_owned(),
        mode,
        owner,
    };
    let write = |path: &dyn AsRef<Path>, mode, text| Step::Write {
        path: path.as_ref().to_owned(),
        mode,
        text,
    };
    // With the set-group bit, a file that replaces another is readable from its first moment.
    let mut steps = vec![
        directory(&SYSTEM_DIRECTORY, 0o2755, [0, gid]),
        directory(&Path::new(SYSTEM_DIRECTORY).join("addons"), 0o2755, [0, gid]),
        directory(&SYSTEM_KEYS, 0o2755, [0, gateway]),
        directory(
            &Path::new(addon::SYSTEM_SHELF).parent().unwrap_or(Path::new("/opt")),
            0o755,
            [0, 0],
        ),
        directory(&addon::SYSTEM_SHELF, 0o755, [0, 0]),
        directory(&data_root, 0o700, [uid, gid]),
        write(&CONFIG, 0o640, config),
        write(&FIREWALL, 0o644, units::firewall(uid)),
    ];
    let token = format!(
        "{}={}\n",
        tokens::VARIABLE,
        sentinel_muzzle::Key::issue()?.rsplit('-').next().unwrap_or_default()
    );
    let hosts =
        "# The hosts that the leashed user's commands may reach, one on each line.\n".to_owned();
    let firsts = [(TOKEN, 0o600, token), (HOSTS, 0o644, hosts)]
        .into_iter()
        .filter(|it| !Path::new(it.0).exists());
    steps.extend(firsts.map(|(path, mode, text)| write(&path, mode, text)));
    steps.extend(
        units::names()
            .zip(units::texts(user, gid, &data_root, &programs))
            .map(|(name, text)| write(&units::path(name), 0o644, text)),
    );
    if Path::new("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").exists()
        && Path::new("/etc/apparmor.d/abi/4.0").exists()
    {
        steps.extend([
            write(
                &APPARMOR,
                0o644,
                include_str!("../../../../packaging/sentinel.apparmor").to_owned(),
            ),
            command(&["apparmor_parser", "--replace", APPARMOR]),
        ]);
    }
    steps.extend(
        [
            &["nft", "-f", FIREWALL][..],
            &["systemctl", "daemon-reload"],
            &["systemctl", "enable", TARGET],
            &["systemctl", "restart", TARGET],
        ]
        .map(command),
    );
    steps.into_iter().try_for_each(take)
}

/// The users, `/etc/sentinel` and the data stay.
pub fn uninstall(take: impl FnMut(Step) -> Result<(), HostError>) -> Result<(), HostError> {
    if !super::is_administrator() || !super::is_installed() {
        return Err(HostError::invalid(
            "this is for root, on an installed host",
            "run it with `sudo`; `sentinel disable` removes a hook",
        ));
    }
    let mut steps = vec![
        command(&["systemctl", "disable", TARGET]),
        command(&[&["systemctl", "stop"], &*Vec::from_iter(units::names())].concat()),
    ];
    steps.extend(
        run("nft", ["list", "table", "inet", "sentinel"])
            .ok()
            .map(|_| command(&["nft", "delete", "table", "inet", "sentinel"])),
    );
    if Path::new(APPARMOR).exists() {
        steps.extend([
            command(&["apparmor_parser", "--remove", APPARMOR]),
            Step::Remove(APPARMOR.into()),
        ]);
    }
    steps.extend(
        units::names()
            .map(|it| Step::Remove(units::path(it)))
            .chain([command(&["systemctl", "daemon-reload"])]),
    );
    steps.into_iter().try_for_each(take)
}

impl Step {
    pub fn take(self) -> Result<(), HostError> {
        match self {
            Self::Run(words) => {
                run(words.first().map_or("", String::as_str), words.iter().skip(1)).map(drop)
            }
            Self::Directory { path, mode, owner: [uid, gid] } => fs::create_dir_all(&path)
                .and_then(|()| lchown(&path, Some(uid), Some(gid)))
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
                .map_err(at(&path)),
            Self::Write { path, mode, text } => {
                sentinel_trail::publish(&path, text.as_bytes(), mode).map_err(at(&path))
            }
            Self::Remove(path) => super::remove(&path),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(words) => write!(
                formatter,
                "run     {}",
                Vec::from_iter(words.iter().map(|it| text::shell_word(it))).join(" ")
            ),
            Self::Directory { path, mode, .. } => {
                write!(formatter, "make    {}/ ({mode:04o})", path.display())
            }
            Self::Write { path, mode, .. } => {
                write!(formatter, "write   {} ({mode:04o})", path.display())
            }
            Self::Remove(path) => write!(formatter, "remove  {}", path.display()),
        }
    }
}

fn command(words: &[&str]) -> Step {
    Step::Run(words.iter().map(|it| (*it).to_owned()).collect())
}

/// Gives the directory from which the services will start the programs.
fn check_machine() -> Result<PathBuf, HostError> {
    let program = env::current_exe().map_err(at("/proc/self/exe"))?;
    let is_roots = |it: &Path| {
        it.metadata()
            .is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0 && it.mode() & 0o005 == 0o005)
    };
    let needs = [
        (
            super::is_administrator(),
            "installing takes root",
            "run it with `sudo`, and without `SENTINEL_HOME` or `SENTINEL_CONFIG`",
        ),
        (
            Path::new("/run/systemd/system").exists(),
            "this machine does not run systemd",
            "use Sentinel without installing, or on another machine",
        ),
        (run("nft", ["--version"]).is_ok(), "`nft` is missing", "install the package `nftables`"),
        (
            program.ancestors().all(is_roots),
            "the broker would run as root from a place that others can change or cannot read",
            "install the package, or run `install.sh` as root",
        ),
    ];
    match needs.iter().find(|it| !it.0) {
        Some((_, problem, help)) => Err(HostError::invalid(*problem, *help)),
        None => Ok(crate::update::lasting(program.parent().unwrap_or(&program))),
    }
}

/// The text of the configuration with what is wanted in it, and the data's root.
fn configuration(
    Wanted { user, data_root, profile, muzzle }: &Wanted,
) -> Result<(String, PathBuf), HostError> {
    let mut file = ConfigFile::at(CONFIG.into())?;
    let data_root =
        data_root.as_ref().map(|it| std::path::absolute(it).map_err(at(it))).transpose()?;
    let lasting = [
        ("leashed_user", Some(user.to_string()), user.as_str()),
        ("data_root", data_root.map(|it| it.display().to_string()), DATA_ROOT),
    ];
    for (key, wanted, default) in lasting {
        match (file.written(key), wanted) {
            (Some(known), Some(wanted)) if known != wanted => {
                return Err(HostError::invalid(
                    format!("`{key}` is `{known}` already"),
                    format!("keep that, or first move the data and change `{CONFIG}`"),
                ));
            }
            (known, wanted) => {
                file.set_json(key, &known.or(wanted).unwrap_or(default.to_owned()).into())?
            }
        }
    }
    if let Some(profile) =
        profile.or(file.written("profile").is_none().then_some(Profile::Production))
    {
        file.set("profile", &text::word(&profile))?;
    }
    if file.written("default_agent").is_none() {
        file.set_json("default_agent", &user.as_str().into())?;
    }
    if *muzzle {
        file.set("muzzle_enabled", "true")?;
    }
    let data_root = file.settings()?.data_root().unwrap_or_default();
    if ["/home", "/root", "/tmp", "/var/tmp"].iter().any(|it| data_root.starts_with(it)) {
        return Err(HostError::invalid(
            format!("the services cannot see `{}`", data_root.display()),
            format!("choose a place like `{DATA_ROOT}`"),
        ));
    }
    Ok((file.text().to_owned(), data_root))
}
