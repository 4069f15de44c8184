//! The signed list of releases at `release_url`, and whether Sentinel may go and look at it.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use sentinel_harness::{Name, PhoneHome, Profile, Settings};
use sentinel_leash::{Connector, client};
use sentinel_policy::{Digest, Endpoint};
use serde::{Deserialize, Serialize};

use crate::archive::{self, Contents};
use crate::{HostError, system};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_ARTIFACT_BYTES: u64 = 512 << 20;
const MAX_UNPACKED_BYTES: u64 = 2 << 30;
const BETWEEN_CHECKS: SignedDuration = SignedDuration::from_hours(24);

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// So that a server cannot go on offering an old list.
    expires: Timestamp,
    /// By the machine's architecture.
    #[serde(default)]
    sentinel: BTreeMap<String, Artifact>,
    #[serde(default)]
    pub addons: BTreeMap<Name, Artifact>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Artifact {
    pub version: semver::Version,
    /// From the manifest's address.
    file: String,
    pub sha256: Digest,
    #[serde(default)]
    pub description: String,
}

/// The outcome of the last look.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub time: Timestamp,
    pub manifest: Option<Manifest>,
    pub error: Option<String>,
}

impl Manifest {
    pub fn fetch(settings: &Settings) -> Result<Self, HostError> {
        let (bytes, signature) = (
            download(settings, "manifest.json", MAX_MANIFEST_BYTES)?,
            download(settings, "manifest.json.sig", 64)?,
        );
        // The key's 32 bytes end its encoding, with or without the header that OpenSSL puts first.
        let key = BASE64_STANDARD.decode(settings.release_key().unwrap_or_default().trim()).ok();
        let key = key.and_then(|it| ed25519_dalek::VerifyingKey::from_bytes(it.last_chunk()?).ok());
        let key = key.ok_or_else(|| {
            HostError::invalid(
                "`release_key` is not an Ed25519 public key",
                "set it to the middle line of what `openssl pkey -pubout` prints",
            )
        })?;
        let refusal = |problem: &str| {
            HostError::invalid(
                format!("the list of releases {problem}"),
                "nothing was installed; ask whoever publishes it",
            )
        };
        let signature = ed25519_dalek::Signature::from_slice(&signature)
            .ok()
            .filter(|it| key.verify_strict(&bytes, it).is_ok());
        signature.ok_or_else(|| refusal("is not signed by `release_key`"))?;
        match serde_json::from_slice(&bytes) {
            Ok(Self { format: 1, expires, .. }) if expires < Timestamp::now() => {
                Err(refusal("has expired"))
            }
            Ok(manifest @ Self { format: 1, .. }) => Ok(manifest),
            Ok(_) => Err(refusal("has a format that is newer than this program")),
            Err(cause) => Err(refusal(&format!("cannot be read: {cause}"))),
        }
    }

    /// Sentinel for this machine, unless that is what is installed, or is older.
    pub fn newer(&self, settings: &Settings) -> Option<&Artifact> {
        let (own, record) =
            (env!("CARGO_PKG_VERSION").parse().ok()?, installed(&crate::update::record(settings)));
        let is_newer = |it: &&Artifact| {
            it.version > own
                || it.version == own && record.is_some_and(|record| record != it.sha256)
        };
        self.sentinel.get(std::env::consts::ARCH).filter(is_newer)
    }
}

impl Artifact {
    /// Into a new directory beside `place`, once its digest has been checked.
    pub(crate) fn unpack_in(
        &self,
        settings: &Settings,
        place: &Path,
    ) -> Result<tempfile::TempDir, HostError> {
        let bytes = download(settings, &self.file, MAX_ARTIFACT_BYTES)?;
        let refusal = |problem: String| {
            HostError::invalid(
                format!("`{}` {problem}", self.file),
                "nothing was installed; ask whoever publishes it",
            )
        };
        if Digest::of(&bytes) != self.sha256 {
            return Err(refusal("is not the file that was signed".to_owned()));
        }
        let staging = tempfile::tempdir_in(place).map_err(system::at(place))?;
        archive::unpack(bytes.as_slice(), staging.path(), Contents::Programs, MAX_UNPACKED_BYTES)
            .map_err(|cause| refusal(format!("cannot be unpacked: {cause}")))?;
        Ok(staging)
    }
}

impl Checked {
    pub fn last(settings: &Settings) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::file(settings)).ok()?).ok()
    }

    pub fn now(settings: &Settings) -> Result<Self, HostError> {
        address(settings)?;
        let fetched = Manifest::fetch(settings);
        let checked = Self {
            time: Timestamp::now(),
            error: fetched.as_ref().err().map(ToString::to_string),
            manifest: fetched.ok(),
        };
        let (file, json) = (Self::file(settings), serde_json::json!(checked).to_string());
        sentinel_trail::publish(&file, json.as_bytes(), 0o600)
            .map(|()| checked)
            .map_err(system::at(file))
    }

    /// Looks once a day, for as long as the setting of the moment allows. It installs nothing.
    pub fn watch() -> ! {
        loop {
            let is_due = |settings: &Settings| {
                Self::last(settings)
                    .is_none_or(|it| Timestamp::now().duration_since(it.time) > BETWEEN_CHECKS)
            };
            let settings = Settings::load().ok().filter(|it| {
                it.phone_home() == PhoneHome::Automatic && it.release_url().is_some() && is_due(it)
            });
            // A result that cannot be kept must not turn into a request every few seconds.
            let has_failed = settings.is_some_and(|it| Self::now(&it).is_err());
            std::thread::sleep(Duration::from_secs(if has_failed { 3600 } else { 2 }));
        }
    }

    fn file(settings: &Settings) -> PathBuf {
        settings.places.state.join("releases.json")
    }
}

/// The digest in an `artifact-sha256` record.
pub(crate) fn installed(record: &Path) -> Option<Digest> {
    serde_json::from_value(fs::read_to_string(record).ok()?.trim().into()).ok()
}

fn address(settings: &Settings) -> Result<&str, HostError> {
    match (settings.profile(), settings.phone_home(), settings.release_url()) {
        (Profile::Airgapped, ..) => Err(HostError::invalid(
            "the airgapped profile contacts no release server",
            "bring a package in by hand",
        )),
        (_, PhoneHome::Disabled, _) => Err(HostError::invalid(
            "`phone_home` is `disabled`, so no release server is contacted",
            "`sentinel config set phone_home on_demand` allows it",
        )),
        (.., url) => url.ok_or_else(|| {
            HostError::invalid("no release server is set", "set `release_url` and `release_key`")
        }),
    }
}

fn download(settings: &Settings, file: &str, limit: u64) -> Result<Vec<u8>, HostError> {
    let base = format!("{}/", address(settings)?.trim_end_matches('/'));
    let get = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let (home, base) = Endpoint::of_url(&base)?;
        let mut url = base.join(file)?;
        for _ in 0..5 {
            // The server may send us on to its storage, and not into this machine's network.
            let connector = if Endpoint::of_url(url.as_str())?.0 == home {
                Connector::configured(&home)
            } else {
                Connector::public_web(Vec::new())
            };
            let (head, body) = client::agent(connector, Duration::from_secs(30))
                .get(url.as_str())
                .call()?
                .into_parts();
            match head.headers.get("location").filter(|_| head.status.is_redirection()) {
                Some(next) => url = url.join(next.to_str()?)?,
                None if head.status.is_success() => {
                    let mut bytes = Vec::new();
                    body.into_reader().take(limit + 1).read_to_end(&mut bytes)?;
                    return if bytes.len() as u64 > limit {
                        Err("it is too large".into())
                    } else {
                        Ok(bytes)
                    };
                }
                None => return Err(format!("the server answered {}", head.status).into()),
            }
        }
        Err("the server redirects without end".into())
    };
    get().map_err(|cause| {
        HostError::invalid(
            format!("cannot get `{file}` from the release server: {cause}"),
            "check `release_url` and the network",
        )
    })
}
