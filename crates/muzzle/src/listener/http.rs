//! Reads a client's HTTP/1.1 request, within limits.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use serde_json::Value;

use super::memory::Share;
use super::reply::Refusal;

const MAX_HEAD_BYTES: u64 = 32 << 10;
/// The largest request that the providers themselves take.
const MAX_BODY_BYTES: u64 = 32 << 20;
const MAX_VALUES: u64 = 1_000_000;
/// Parsed, a value of two bytes may take this much.
const BYTES_PER_VALUE: u64 = 400;

const CREDENTIALS: &[&str] = &["authorization", "x-api-key", "x-goog-api-key"];
/// The starts of the names of headers that providers need. Others could steer a request elsewhere.
const FORWARDED: &[&str] = &[
    "anthropic-",
    "openai-beta",
    "chatgpt-account-id",
    "originator",
    "session",
    "user-agent",
    "version",
    "x-app",
    "x-claude-",
    "x-codex-",
    "x-openai-",
    "x-stainless-",
    "x-goog-api-client",
];

pub(super) struct Head {
    pub method: String,
    pub target: String,
    /// Names are in lowercase.
    headers: Vec<(String, String)>,
}

impl Head {
    /// Nothing, when the client has left.
    pub(super) fn read(reader: &mut impl BufRead) -> Result<Option<Self>, Refusal> {
        let (mut reader, mut bytes) = (reader.take(MAX_HEAD_BYTES), Vec::with_capacity(512));
        while !bytes.ends_with(b"\n\r\n") && !bytes.ends_with(b"\n\n") {
            match reader.read_until(b'\n', &mut bytes) {
                _ if reader.limit() == 0 => {
                    return Err(malformed("its headers are larger than 32 KiB"));
                }
                Ok(0) | Err(_) => return Ok(None),
                Ok(_) => {}
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&bytes).map_err(malformed)?;
        let header = |it: &httparse::Header<'_>| {
            (it.name.to_ascii_lowercase(), String::from_utf8_lossy(it.value).into_owned())
        };
        Ok(Some(Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            headers: parsed.headers.iter().map(header).collect(),
        }))
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    }

    pub(super) fn closes(&self) -> bool {
        self.header("connection").is_some_and(|it| it.eq_ignore_ascii_case("close"))
    }

    pub(super) fn forwarded(&self) -> Vec<(String, String)> {
        let is_needed = |name: &str| FORWARDED.iter().any(|start| name.starts_with(start));
        self.headers.iter().filter(|it| is_needed(&it.0)).cloned().collect()
    }

    pub(super) fn credential_headers(&self) -> impl Iterator<Item = &(String, String)> {
        self.headers.iter().filter(|it| CREDENTIALS.contains(&it.0.as_str()))
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = &str> {
        self.credential_headers().filter_map(|it| it.1.rsplit(' ').next())
    }

    pub(super) fn json_body(
        &self,
        reader: &mut BufReader<&TcpStream>,
        share: &mut Share<'_>,
    ) -> Result<Value, Refusal> {
        if self.header("content-encoding").is_some_and(|it| it != "identity") {
            return Err(Refusal::new(
                415,
                "Muzzle cannot inspect a compressed request\n help: switch the client's request compression off",
            ));
        }
        if self.header("expect").is_some() {
            reader.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").map_err(malformed)?;
        }
        let mut body = Vec::new();
        if self.header("transfer-encoding").is_none() {
            let length = self.header("content-length").unwrap_or("0").parse().map_err(malformed)?;
            append(reader, length, &mut body, share)?;
        } else {
            loop {
                let size = line(reader)?;
                let size = size.split(';').next().unwrap_or_default().trim();
                let size = u64::from_str_radix(size, 16).map_err(malformed)?;
                append(reader, size, &mut body, share)?;
                line(reader)?;
                if size == 0 {
                    break;
                }
            }
        }
        // Commas in text count too, which errs on the safe side and needs no parsing.
        let values = [b',', b'[', b'{']
            .map(|it| memchr::memchr_iter(it, &body).count() as u64)
            .iter()
            .sum::<u64>();
        if values > MAX_VALUES {
            return Err(Refusal::new(
                413,
                "the request has more than a million values\n help: shorten the conversation",
            ));
        }
        share.grow(values * BYTES_PER_VALUE)?;
        // The provider gets this value written anew, so it cannot read the bytes another way.
        serde_json::from_slice(&body)
            .map(Value::Object)
            .map_err(|_| malformed("its body is not a JSON object"))
    }
}

/// Closing with input unread would reset the connection, and the client would lose the refusal.
pub(super) fn hang_up(reader: BufReader<&TcpStream>) -> io::Result<()> {
    reader.get_ref().shutdown(Shutdown::Write)?;
    reader.get_ref().set_read_timeout(Some(Duration::from_secs(1)))?;
    io::copy(&mut reader.take(2 * MAX_BODY_BYTES), &mut io::sink()).map(drop)
}

fn append(
    reader: &mut impl Read,
    length: u64,
    body: &mut Vec<u8>,
    share: &mut Share<'_>,
) -> Result<(), Refusal> {
    if length > MAX_BODY_BYTES - body.len() as u64 {
        return Err(Refusal::new(
            413,
            "the request is larger than 32 MiB\n help: shorten the conversation",
        ));
    }
    // It is held as bytes or as a value, and once more on its way out.
    share.grow(2 * length)?;
    let start = body.len();
    body.resize(start + length as usize, 0);
    reader.read_exact(body.split_at_mut(start).1).map_err(malformed)
}

fn line(reader: &mut impl BufRead) -> Result<String, Refusal> {
    let mut line = String::new();
    reader.take(256).read_line(&mut line).map_err(malformed)?;
    Ok(line)
}

fn malformed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        400,
        format!("Muzzle cannot read this request: {cause}\n help: send JSON over plain HTTP/1.1"),
    )
}
