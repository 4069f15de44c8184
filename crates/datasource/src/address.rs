//! Locations of servers. A URL parser would refuse the lists of hosts and the empty host that
//! database URLs have.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use sentinel_policy::Endpoint;
use serde::{Deserialize, Serialize};

use crate::{Kind, SourceError};

/// Options that providers put in their URLs, and that mean nothing to one read.
const PASSED_OVER: &[&str] = &[
    "application_name",
    "appname",
    "connect_timeout",
    "connecttimeoutms",
    "directconnection",
    "replicaset",
    "retryreads",
    "retrywrites",
    "w",
];

#[derive(Serialize, Deserialize)]
pub struct Database {
    /// Tried in turn. The reader is told only the one that answered, as `server_name`.
    #[serde(skip)]
    pub places: Vec<Place>,
    pub server_name: String,
    pub name: String,
    pub user: String,
    pub password: String,
    /// The database that holds a MongoDB user.
    pub login_database: String,
    /// Unless the location says, it is used for every other machine.
    pub tls: Option<bool>,
    /// Trusted in place of this machine's authorities.
    pub authority: Option<PathBuf>,
}

#[derive(Clone)]
pub enum Place {
    Host(Endpoint),
    Socket(PathBuf),
}

/// Where a repository comes from.
pub enum Remote {
    Local(PathBuf),
    Web(Endpoint, String),
}

struct Parts<'a> {
    scheme: &'a str,
    login: &'a str,
    hosts: &'a str,
    /// From the end of the hosts.
    rest: &'a str,
}

impl<'a> Parts<'a> {
    /// The login ends at the last `@`, so a password needs no escaping.
    fn of(location: &'a str) -> Option<Self> {
        let (scheme, rest) = location.split_once("://")?;
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Some(Self { scheme, login, hosts, rest })
    }
}

/// The location as it may be shown, and the secret that was in it or is `password`.
/// For git that is the whole login, whose first half is often the token.
pub fn split_login(
    kind: Kind,
    location: &str,
    password: Option<String>,
) -> Result<(String, Option<String>), SourceError> {
    let parts = Parts::of(location).filter(|it| it.scheme != "file");
    let Some(Parts { scheme, login, hosts, rest }) = parts else {
        return match password {
            None => Ok((location.to_owned(), None)),
            Some(_) => Err(SourceError::new("only a URL takes a password", "leave it out")),
        };
    };
    let (user, written) = login.split_once(':').map_or((login, None), |it| (it.0, Some(it.1)));
    if user.contains(['/', '?']) || location.to_lowercase().contains("password=") {
        let help =
            "write the login as `USER:PASSWORD@` before the host, and any later `@` as `%40`";
        return Err(SourceError::new("the login is not where it belongs in the URL", help));
    }
    let password = password.or(written.map(decoded));
    if kind != Kind::Git {
        let at = if user.is_empty() { "" } else { "@" };
        return Ok((format!("{scheme}://{user}{at}{hosts}{rest}"), password));
    }
    let login = match (decoded(user), password) {
        (user, None) if user.is_empty() => None,
        (user, Some(token)) if user.is_empty() => Some(format!("git:{token}")),
        (user, password) => Some(format!("{user}:{}", password.unwrap_or_default())),
    };
    Ok((format!("{scheme}://{hosts}{rest}"), login.map(|it| BASE64_STANDARD.encode(it))))
}

impl Database {
    /// `location` is one that [`split_login`] has given.
    pub fn parse(kind: Kind, location: &str) -> Result<Self, SourceError> {
        let (schemes, mut port, example): (&[_], _, _) = match kind {
            Kind::Mongo => (&["mongodb"], 27017, "mongodb://USER@HOST:27017/DATABASE"),
            _ => (&["postgres", "postgresql"], 5432, "postgres://USER@HOST:5432/DATABASE"),
        };
        let bad = |problem: &str| SourceError::new(problem, format!("write it like `{example}`"));
        if location.starts_with("mongodb+srv:") {
            let help = "use the standard connection string, which lists the hosts";
            return Err(SourceError::new("`mongodb+srv` is not supported", help));
        }
        let parts = Parts::of(location).filter(|it| schemes.contains(&it.scheme));
        let Parts { login, hosts, rest, .. } =
            parts.ok_or_else(|| bad("the location is not a URL of this kind of database"))?;
        let (name, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (name, mut hosts) = (decoded(name.trim_start_matches('/')), decoded(hosts));
        let mut found = Self {
            places: Vec::new(),
            server_name: String::new(),
            login_database: name.clone(),
            name,
            user: decoded(login),
            password: String::new(),
            tls: None,
            authority: None,
        };
        for option in options.split('&').filter(|it| !it.is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            match (key.to_lowercase().as_str(), decoded(value).as_str()) {
                ("host", value) => hosts = value.to_owned(),
                ("port", value) => port = value.parse().map_err(|_| bad("`port` is no port"))?,
                ("user", value) => found.user = value.to_owned(),
                ("authsource", value) => found.login_database = value.to_owned(),
                ("sslmode", "disable") | ("tls" | "ssl", "false") => found.tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") | ("tls" | "ssl", "true") => {
                    found.tls = Some(true);
                }
                ("sslmode", "allow" | "prefer") | ("sslrootcert", "system") => {}
                ("sslrootcert" | "tlscafile", file) if file.starts_with('/') => {
                    found.authority = Some(file.into());
                }
                (key, _) if PASSED_OVER.contains(&key) => {}
                _ => {
                    return Err(SourceError::new(
                        format!(
                            "the URL's option `{key}` is not supported, or not with that value"
                        ),
                        "leave it out, or see docs/datasources.md for the options",
                    ));
                }
            }
        }
        if found.name.is_empty() || found.user.is_empty() || hosts.is_empty() {
            return Err(bad("the URL lacks a user, a host or a database"));
        }
        for host in hosts.split(',') {
            found.places.push(match (host.starts_with('/'), kind) {
                (true, Kind::Mongo) => Place::Socket(host.into()),
                (true, _) => Place::Socket(format!("{host}/.s.PGSQL.{port}").into()),
                (false, _) => Place::Host(
                    Endpoint::parse(host, port).map_err(|_| bad("the URL's host is malformed"))?,
                ),
            });
        }
        Ok(found)
    }
}

impl Remote {
    pub fn parse(location: &str) -> Result<Self, SourceError> {
        let path = location.strip_prefix("file://").unwrap_or(location);
        if path.starts_with('/') {
            return Ok(Self::Local(path.into()));
        }
        match Endpoint::of_url(location) {
            Ok((endpoint, url))
                if url.query().is_none()
                    && url.fragment().is_none()
                    && (url.scheme() == "https" || endpoint.host.is_localhost()) =>
            {
                Ok(Self::Web(endpoint, url.into()))
            }
            _ => Err(SourceError::new(
                "a repository is fetched from a folder or over HTTPS, and this location is neither",
                "write it like `https://HOST/OWNER/NAME.git`, with a token in place of an SSH key, or give the path of a clone",
            )),
        }
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_stays_in_a_location() {
        for written in ["p@ss/w?r#d:", "p%40ss%2Fw%3Fr%23d%3A"] {
            let split = split_login(Kind::Postgres, &format!("postgres://u:{written}@h/d"), None);
            assert_eq!(split.unwrap(), ("postgres://u@h/d".into(), Some("p@ss/w?r#d:".into())));
        }
        let split = split_login(Kind::Git, "https://token@h/r.git", None).unwrap();
        assert_eq!(split, ("https://h/r.git".into(), Some(BASE64_STANDARD.encode("token:"))));
        assert!(split_login(Kind::Postgres, "postgres://h:1/d?password=a@b", None).is_err());
    }

    #[test]
    fn a_repository_on_another_machine_needs_https() {
        assert!(Remote::parse("https://git.example.org/r.git").is_ok());
        for refused in ["http://git.example.org/r.git", "git@example.org:r.git", "ext::sh", "-u"] {
            assert!(Remote::parse(refused).is_err(), "{refused}");
        }
    }
}
