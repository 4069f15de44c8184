//! `sentinel muzzle serve`, running until it is dropped.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::{Machine, Run};

pub struct Served {
    child: Child,
    pub url: String,
    pub key: String,
}

impl Served {
    /// The key that every upstream is given.
    pub const REAL_KEY: &str = "the-real-provider-key";

    pub fn start(machine: &Machine) -> Self {
        let mut command = machine.sentinel(&["muzzle", "serve", "--port", "0"]);
        command
            .env("SENTINEL_MODEL_API_KEY", Self::REAL_KEY)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let (mut child, mut url) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        assert!(url.starts_with("http://"), "the listener did not start");
        let key = machine.sentinel(&["muzzle", "key"]).run().succeeds().stdout;
        Self { child, url: url.trim().to_owned(), key: key.trim().to_owned() }
    }

    /// The status and the whole response, head included.
    pub fn post(&self, path: &str, body: &Value) -> (u16, String) {
        self.send(
            &format!("POST {path} HTTP/1.1\r\nauthorization: Bearer {}", self.key),
            &body.to_string(),
        )
    }

    pub fn send(&self, head: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        write!(
            stream,
            "{head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
