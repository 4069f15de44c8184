//! What a sandbox is given so that ordinary work goes on: caches, a git identity, credentials.

use std::fs;
use std::path::{Path, PathBuf};
use std::{env, io};

use sentinel_guard::{Places, Project};
use sentinel_leash::{Credential, Credentials};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, Policy};
use sentinel_sandbox::{Environment, Plan, git};

use crate::remembered::Secret;
use crate::store::make_private;
use crate::{Agent, HarnessError, Name, Skill, confined::new_id};

/// Each variable, and its place within the project's cache.
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "xdg"),
    ("CARGO_HOME", "cargo"),
    ("npm_config_cache", "npm"),
    ("GOMODCACHE", "go"),
    ("CONDA_PKGS_DIRS", "conda"),
];
const BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const BUNDLE_VARIABLES: &[&str] = &[
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const MAX_EXPOSED_BYTES: u64 = 1 << 20;

/// Writable paths that the operator adds to every run, and a worktree's repository.
pub(super) fn implied_writes(project: &Project) -> impl Iterator<Item = PathBuf> {
    let extra: Vec<_> =
        env::split_paths(&env::var_os("SENTINEL_EXTRA_RW").unwrap_or_default()).collect();
    let extra = extra
        .into_iter()
        .filter(|it| it.is_absolute())
        .flat_map(fs::canonicalize)
        .filter(|it| it.parent().is_some());
    let is_apart = |git: &PathBuf| {
        project.root == project.workspace
            && git.ends_with(".git")
            && !git.starts_with(&project.root)
    };
    extra.chain(project.git_directory().filter(is_apart))
}

pub(super) fn tools(
    plan: &mut Plan,
    environment: &mut Environment,
    places: &Places,
    project: &Project,
    cache: &Path,
) -> Result<(), HarnessError> {
    make_private(cache)?;
    let cache = plan.lend(cache, "cache", true);
    CACHES.iter().for_each(|(name, place)| environment.set(name, cache.join(place)));
    let (mut settings, ignored) = git::identity(&places.home, &project.root);
    // `git add -A` would stop at the first file that it cannot read.
    let ignored = [ignored, git::patterns(&project.root, plan.hidden())].join("\n");
    if ignored != "\n" {
        let file = plan.provide("gitignore", ignored.into())?;
        settings += &format!("[core]\n\texcludesFile = {}\n", file.display());
    }
    environment.set("GIT_CONFIG_SYSTEM", plan.provide("gitconfig", settings.into())?);
    Ok(())
}

/// Shows the folder of each of the agent's skills, read-only, and says where.
pub(super) fn skills(
    agent: &Agent,
    places: &Places,
    plan: &mut Plan,
    policy: &mut Policy,
) -> Vec<(Name, PathBuf)> {
    let names: std::collections::BTreeSet<_> = agent.skills.iter().collect();
    let lend = |name: &Name| {
        Skill::load(places, name).ok()?;
        let host = Skill::folder(places, name).canonicalize().ok()?;
        let inside = plan.lend(&host, &format!("skills/{name}"), false);
        policy.lend(inside.clone());
        Some((name.clone(), inside))
    };
    names.into_iter().filter_map(lend).collect()
}

/// Keeps a token in a remote's address out of the sandbox. Returns a warning for each file.
pub(super) fn cover_logins(plan: &mut Plan, places: &Places) -> Result<Vec<String>, HarnessError> {
    let keep = |text: &str| {
        let copy = places.state.join("caches").join(format!("git-{}", Digest::of(text).short()));
        if !copy.exists() {
            sentinel_trail::publish(&copy, text.as_bytes(), 0o600)
                .map_err(HarnessError::at(&copy))?;
        }
        Ok::<_, HarnessError>(copy)
    };
    let warning = |file: PathBuf| {
        format!(
            "`{}` holds a login, so programs get a read-only copy without it; `sentinel secret set` or `--expose` lets them log in",
            file.display()
        )
    };
    Ok(plan.cover_logins(keep)?.into_iter().map(warning).collect())
}

/// Gives programs a placeholder for each secret, and has them trust Leash's certificates.
pub(super) fn credentials(
    secrets: Vec<Secret>,
    plan: &mut Plan,
    environment: &mut Environment,
    masker: &mut Masker,
) -> Result<Option<Credentials>, HarnessError> {
    if secrets.is_empty() {
        return Ok(None);
    }
    let mut list = Vec::new();
    for Secret { name, host, header, value } in secrets {
        let placeholder = format!("sentinel-placeholder-{}", new_id()?);
        environment.set(&name, &placeholder);
        masker.learn(&value);
        list.push(Credential { host, header, placeholder, value });
    }
    let credentials = Credentials::new(list).map_err(HarnessError::Leash)?;
    let files = env::var_os("SSL_CERT_FILE")
        .map(PathBuf::from)
        .into_iter()
        .chain(BUNDLES.iter().map(PathBuf::from));
    let usual = files.flat_map(fs::read_to_string).next().unwrap_or_default();
    // Only the certificates: such a file may hold a private key too.
    let usual = usual
        .split_inclusive("-----END CERTIFICATE-----")
        .filter_map(|it| it.get(it.rfind("-----BEGIN CERTIFICATE-----")?..));
    let bundle = usual.chain([credentials.certificate().as_str()]).collect::<Vec<_>>().join("\n");
    let bundle = plan.provide("certificates.pem", bundle.into())?;
    BUNDLE_VARIABLES.iter().for_each(|name| environment.set(name, &bundle));
    Ok(Some(credentials))
}

/// Teaches `masker` the values in a file that programs may read. A plain word under an ordinary
/// name, such as `MODE=development`, would be masked in every sentence, so it is left.
pub(super) fn learn_values(file: &Path, masker: &mut Masker) {
    let Ok(opened) = fs::File::open(file)
        .and_then(|it| it.metadata()?.is_file().then_some(it).ok_or(io::ErrorKind::Other.into()))
    else {
        return;
    };
    let mut bytes = Vec::new();
    let _ = io::Read::read_to_end(&mut io::Read::take(opened, MAX_EXPOSED_BYTES), &mut bytes);
    for line in String::from_utf8_lossy(&bytes).lines() {
        let (name, value) =
            line.split_once(['=', ':']).filter(|it| it.1.len() > 2).unwrap_or(("", line));
        let value = value.trim().trim_end_matches(',');
        let value = match value.strip_prefix(['"', '\'']) {
            Some(quoted) => quoted.rsplit_once(['"', '\'']).map_or(quoted, |it| it.0),
            None => value.split_once(" #").map_or(value, |it| it.0.trim_end()),
        };
        let is_word = value.chars().all(|it| it.is_lowercase() || it == ' ');
        if !name.is_empty() && Masker::is_secret_name(name.trim())
            || !is_word && !line.starts_with('#')
        {
            masker.learn(value);
        }
    }
}
