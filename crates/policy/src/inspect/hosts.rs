//! Reads the host out of the many ways in which programs are told where to connect.

use super::marks;
use super::survey::{Limit, Survey};
use crate::{Access, Effect, Endpoint, Reason};

const MAX_AUTHORITY: usize = 512;

impl Survey<'_> {
    /// Records a connection to a URL or to `[user@]host[:port][/path]`.
    pub fn contact(&mut self, address: &str, default_port: u16) {
        if let Some(path) = file_uri(address) {
            self.file(&path, Access::Read);
            return;
        }
        if self.remote || !self.spend(Limit::Steps, 16) {
            return;
        }
        match endpoint(address, default_port) {
            Some(endpoint) => self.effects.push(Effect::Contact(endpoint)),
            None => self.concern(
                Reason::UnlistedHost,
                "enforcement.egressScreen",
                "this connects to a host that cannot be told from the command",
                "write the host out, or have a person approve it",
            ),
        }
    }
}

pub(super) fn endpoint(address: &str, default_port: u16) -> Option<Endpoint> {
    let (port, rest) = match address.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
        Some((scheme, rest)) => (scheme_port(scheme).unwrap_or(default_port), rest),
        None => (default_port, address),
    };
    let authority = rest.split(['/', '?', '#']).next()?;
    // Programs disagree on whether a backslash ends the host, so nothing can be said.
    if authority.len() > MAX_AUTHORITY || authority.contains('\\') {
        return None;
    }
    let host = authority.rsplit('@').next()?;
    let host = match host.rsplit_once(':') {
        Some((host, port)) if !marks::is_known(port) => host,
        _ => host,
    };
    Endpoint::parse(Some(host).filter(|it| marks::is_known(it))?, port).ok()
}

pub(super) fn is_url(word: &str) -> bool {
    word.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

fn is_scheme(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+')
}

pub(super) fn scheme_port(scheme: &str) -> Option<u16> {
    Some(match scheme.to_ascii_lowercase().trim_start_matches("git+") {
        "http" | "ws" => 80,
        "https" | "wss" => 443,
        "ssh" | "sftp" | "scp" => 22,
        "ftp" => 21,
        "git" => 9418,
        "rsync" => 873,
        _ => return None,
    })
}

/// The host of `[user@]host:path`, as scp, rsync and git read it.
pub(super) fn remote_host(word: &str) -> Option<&str> {
    let (host, _) = word.split_once(':')?;
    (!host.is_empty() && !host.contains('/') && !is_url(word)).then_some(host)
}

/// The path in a `file:` URI.
pub(super) fn file_uri(text: &str) -> Option<String> {
    let (_, rest) = text.split_at_checked(5).filter(|it| it.0.eq_ignore_ascii_case("file:"))?;
    let path = rest.strip_prefix("//localhost/").map_or(rest.to_owned(), |it| format!("/{it}"));
    let path = path.strip_prefix("//").unwrap_or(&path).split(['?', '#']).next()?;
    let mut pieces = path.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let code = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(code.unwrap_or(b'%'));
        bytes.extend(piece.bytes().skip(if code.is_some() { 2 } else { 0 }));
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
