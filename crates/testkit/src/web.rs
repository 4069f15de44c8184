//! `sentinel web` or `sentinel api`, running until it is dropped.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::{Machine, PATIENCE, eventually};

pub struct Web {
    pub child: Child,
    pub url: String,
    pub output: BufReader<ChildStdout>,
}

#[derive(Debug)]
pub struct Answered {
    pub status: u16,
    /// In lowercase.
    pub head: String,
    pub body: String,
}

/// Server-Sent Events.
pub struct Stream(BufReader<TcpStream>);

impl Web {
    /// The admin's.
    pub const TOKEN: &str = "a-made-up-token-for-tests";

    pub fn start(machine: &Machine, face: &str) -> Self {
        Self::of(&mut machine.sentinel(&[face, "--port", "0"]))
    }

    pub fn of(command: &mut Command) -> Self {
        command.env("SENTINEL_WEB_TOKEN", Self::TOKEN).stdout(Stdio::piped());
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        let url =
            line.split_whitespace().find(|it| it.starts_with("http")).expect("it did not start");
        Self { url: url.trim_end_matches(';').to_owned(), child, output }
    }

    pub fn authority(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// `address` is a method and a path. Without a `Host` among the `headers`, it has the right one.
    pub fn open(&self, address: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.authority()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let unless = |name: &str, value: &dyn ToString| match headers.contains(name) {
            true => String::new(),
            false => format!("{name} {}\r\n", value.to_string()),
        };
        let usual = unless("Host:", &self.authority()) + &unless("Content-Length:", &body.len());
        stream
            .write_all(format!("{address} HTTP/1.0\r\n{usual}{headers}\r\n{body}").as_bytes())
            .unwrap();
        stream
    }

    pub fn send(&self, address: &str, headers: &str, body: &str) -> Answered {
        let mut response = Vec::new();
        // A refusal may close the connection on a body that it has not read.
        let _ = self.open(address, headers, body).read_to_end(&mut response);
        let response = String::from_utf8_lossy(&response);
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        Answered {
            status: head[9..12].parse().unwrap(),
            head: head.to_lowercase(),
            body: body.to_owned(),
        }
    }

    pub fn call_as(&self, token: &str, address: &str, body: &Value) -> Answered {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(address, &format!("Authorization: Bearer {token}\r\n"), &body)
    }

    pub fn call(&self, address: &str, body: Value) -> Answered {
        self.call_as(Self::TOKEN, address, &body)
    }

    #[track_caller]
    pub fn ok(&self, address: &str, body: Value) -> Value {
        self.call(address, body).is(200).json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null)
    }

    /// Gives the run's id.
    pub fn chat(&self, message: &str) -> String {
        self.ok("POST /api/chat", serde_json::json!({ "message": message }))["run_id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The run, once it has this status.
    pub fn run_when(&self, run: &str, status: &str) -> Value {
        let mut shown = Value::Null;
        eventually(&format!("the run is {status}"), || {
            shown = self.get(&format!("/api/runs/{run}"));
            assert!(shown["status"] != "failed" || status == "failed", "{}", shown["error"]);
            shown["status"] == status && shown["queued"] == Value::Array(Vec::new())
        });
        shown
    }

    pub fn stream(&self, token: &str, path: &str, headers: &str) -> Stream {
        Stream(BufReader::new(self.open(
            &format!("GET {path}"),
            &format!("Authorization: Bearer {token}\r\n{headers}"),
            "",
        )))
    }
}

impl Answered {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    /// An error with this cause, and with some remedy.
    #[track_caller]
    pub fn refuses(self, status: u16, cause: &str) {
        let fault = self.is(status).json();
        assert!(
            fault["error"].as_str().unwrap().contains(cause) && fault["remedy"] != "",
            "{fault}"
        );
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Iterator for Stream {
    /// The event's name, its id and its data.
    type Item = (String, String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let (mut event, mut id) = Default::default();
        for line in (&mut self.0).lines() {
            match line.unwrap().split_once(": ") {
                Some(("event", name)) => event = name.to_owned(),
                Some(("id", number)) => id = number.to_owned(),
                Some(("data", data)) => {
                    return Some((event, id, serde_json::from_str(data).unwrap()));
                }
                _ => {}
            }
        }
        None
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
