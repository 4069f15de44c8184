//! Who may use the console and the APIs. `<state>/tokens.json` holds only each token's SHA-256.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use sentinel_harness::{HarnessError, Name, Settings};
use sentinel_policy::{Digest, text};
use serde::{Deserialize, Serialize};

use crate::HostError;

pub const VARIABLE: &str = "SENTINEL_WEB_TOKEN";
/// The name of the token in [`VARIABLE`].
const OWNER: &str = "admin";
const MIN_OWNER_BYTES: usize = 16;
const VERSION: u32 = 1;
const CODE_TIME: SignedDuration = SignedDuration::from_mins(15);
const LOGIN_TIME: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_TOKENS: usize = 1000;

/// Each may do all that those before it may, except that an endpoint's token stands apart.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Calls one endpoint of `sentinel api`.
    Endpoint,
    /// Reads.
    Viewer,
    /// Starts, steers and stops runs, and answers them.
    Operator,
    /// Changes agents, policy and tokens.
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    #[schemars(with = "String")]
    pub created: Timestamp,
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
}

/// A token with its secret, which is shown this once.
#[derive(Serialize, JsonSchema)]
pub struct Issued {
    #[serde(flatten)]
    pub about: Token,
    pub token: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    about: Token,
    digest: Digest,
    /// It opens nothing, and can be exchanged once for a login.
    is_code: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Keyring {
    version: u32,
    tokens: Vec<Stored>,
}

/// The token in the environment.
pub struct Owner(Digest);

impl Owner {
    pub fn find() -> Result<Option<Self>, HostError> {
        match std::env::var(VARIABLE).as_deref().map(str::trim) {
            Err(_) | Ok("") => Ok(None),
            Ok(secret) if secret.len() >= MIN_OWNER_BYTES => Ok(Some(Self(Digest::of(secret)))),
            Ok(_) => Err(HostError::invalid(
                format!("`{VARIABLE}` is too short to withstand guessing"),
                "give it 16 characters or more, like the output of `openssl rand -hex 32`",
            )),
        }
    }
}

/// Digests are compared, so the time taken says nothing about a secret.
pub fn identify(
    settings: &Settings,
    owner: Option<&Owner>,
    secret: &str,
) -> Result<Option<Token>, HostError> {
    let digest = Digest::of(secret);
    if owner.is_some_and(|it| it.0 == digest) {
        let created = Timestamp::UNIX_EPOCH;
        return Ok(Some(Token {
            name: OWNER.to_owned(),
            role: Role::Admin,
            created,
            expires: None,
        }));
    }
    Ok(read(settings)?.into_iter().find(|it| it.digest == digest && !it.is_code).map(|it| it.about))
}

pub fn list(settings: &Settings) -> Result<Vec<Token>, HostError> {
    Ok(read(settings)?.into_iter().filter(|it| !it.is_code).map(|it| it.about).collect())
}

/// Without a role, the first lasting token is an admin's and any later one a viewer's.
pub fn create(settings: &Settings, name: &Name, role: Option<Role>) -> Result<Issued, HostError> {
    if role == Some(Role::Endpoint) {
        return Err(HostError::invalid(
            "an endpoint's token comes with the endpoint",
            "`sentinel endpoint create` makes both",
        ));
    }
    change(settings, |tokens| {
        let is_first =
            tokens.iter().all(|it| it.about.expires.is_some() || it.about.role == Role::Endpoint);
        let role = role.unwrap_or(if is_first { Role::Admin } else { Role::Viewer });
        if name.as_str() == OWNER && role != Role::Admin {
            return Err(HostError::invalid(
                format!("the name `{OWNER}` is for an admin"),
                "choose another",
            ));
        }
        issue(settings, tokens, name.to_string(), role, None)
    })
}

/// Makes an endpoint's token, in place of any that it had.
pub fn renew_for(settings: &Settings, endpoint: &Name) -> Result<Issued, HostError> {
    change(settings, |tokens| {
        tokens.retain(|it| it.about.name != name_for(endpoint));
        issue(settings, tokens, name_for(endpoint), Role::Endpoint, None)
    })
}

pub fn name_for(endpoint: &Name) -> String {
    format!("endpoint:{endpoint}")
}

/// A single-use code for a login, which will be called `DEVICE-` and a few digits.
pub fn invite(settings: &Settings, device: &Name, role: Role) -> Result<String, HostError> {
    let code = secret()?;
    let (digest, created) = (Digest::of(&code), Timestamp::now());
    let name = format!("{device}-{}", text::shorten(&digest.short(), 6).trim_end_matches('…'));
    let about = Token {
        name,
        role: if role == Role::Endpoint { Role::Viewer } else { role },
        created,
        expires: created.checked_add(CODE_TIME).ok(),
    };
    change(settings, |tokens| add(tokens, Stored { about, digest, is_code: true })).map(|()| code)
}

pub fn redeem(settings: &Settings, code: &str) -> Result<Option<Issued>, HostError> {
    let is_it = |it: &Stored| it.is_code && it.digest == Digest::of(code);
    // Anyone can try a code, so a wrong one must cost no lock and no write.
    if !read(settings)?.iter().any(is_it) {
        return Ok(None);
    }
    change(settings, |tokens| {
        let found = tokens.iter().position(is_it).map(|index| tokens.remove(index).about);
        found.map(|it| issue(settings, tokens, it.name, it.role, Some(LOGIN_TIME))).transpose()
    })
}

/// It stops working at once, in streams that are open too.
pub fn revoke(settings: &Settings, name: &str) -> Result<(), HostError> {
    change(settings, |tokens| match tokens.extract_if(.., |it| it.about.name == name).count() {
        0 if name == OWNER => Err(HostError::invalid(
            format!("`{OWNER}` is the token in `{VARIABLE}`"),
            "change the variable, and restart the service",
        )),
        0 => Err(HarnessError::NotFound { what: "token", id: name.to_owned() }.into()),
        _ => Ok(()),
    })?;
    // Taking away must not depend on the trail.
    Ok(settings.record_change(format!("revoke the token {name}"))?)
}

fn issue(
    settings: &Settings,
    tokens: &mut Vec<Stored>,
    name: String,
    role: Role,
    time: Option<SignedDuration>,
) -> Result<Issued, HostError> {
    let (token, created) = (secret()?, Timestamp::now());
    let about =
        Token { name, role, created, expires: time.and_then(|it| created.checked_add(it).ok()) };
    add(tokens, Stored { about: about.clone(), digest: Digest::of(&token), is_code: false })?;
    settings.record_change(format!("create the token {} as {}", about.name, text::word(&role)))?;
    Ok(Issued { about, token })
}

fn add(tokens: &mut Vec<Stored>, new: Stored) -> Result<(), HostError> {
    if tokens.iter().any(|it| it.about.name == new.about.name) {
        return Err(HarnessError::Exists { what: "token", name: new.about.name }.into());
    } else if tokens.len() >= MAX_TOKENS {
        return Err(HostError::invalid(
            format!("there are {MAX_TOKENS} tokens, which is the limit"),
            "revoke some",
        ));
    }
    tokens.push(new);
    Ok(())
}

fn secret() -> Result<String, HostError> {
    Ok(sentinel_muzzle::Key::issue()?)
}

fn change<T>(
    settings: &Settings,
    edit: impl FnOnce(&mut Vec<Stored>) -> Result<T, HostError>,
) -> Result<T, HostError> {
    let path = file(settings);
    let failed = |cause| HarnessError::File { path: path.clone(), cause };
    sentinel_trail::make_private(&settings.places.state).map_err(failed)?;
    let lock = File::options().append(true).create(true).open(path.with_extension("lock"));
    let _lock = lock.and_then(|it| it.lock().map(|()| it)).map_err(failed)?;
    let mut tokens = read(settings)?;
    let result = edit(&mut tokens)?;
    let bytes =
        serde_json::to_vec(&Keyring { version: VERSION, tokens }).map_err(HarnessError::from)?;
    Ok(sentinel_trail::publish(&path, &bytes, 0o600).map(|()| result).map_err(failed)?)
}

/// Without those that have expired.
fn read(settings: &Settings) -> Result<Vec<Stored>, HostError> {
    let path = file(settings);
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(|cause| HarnessError::File { path: path.clone(), cause })?,
    };
    let keyring = serde_json::from_slice(&bytes).ok().filter(|it: &Keyring| it.version == VERSION);
    let Keyring { mut tokens, .. } = keyring.ok_or_else(|| HarnessError::Config {
        file: path,
        problem: "it is damaged, or from a later release".to_owned(),
        help: "update Sentinel, or remove the file and create the tokens again".to_owned(),
    })?;
    tokens.retain(|it| it.about.expires.is_none_or(|end| Timestamp::now() < end));
    Ok(tokens)
}

fn file(settings: &Settings) -> PathBuf {
    settings.places.state.join("tokens.json")
}
