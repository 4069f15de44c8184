//! The listener as the harness uses it for a confined agent CLI.
#![cfg(test)]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

use sentinel_muzzle::{
    Admission, Charge, Finding, Gateway, Ledger, Listener, Model, MuzzleError, Provider, Witness,
};
use sentinel_policy::mask::Masker;
use sentinel_testkit::{Server, eventually, respond};

struct Unrecorded;

impl Ledger for Unrecorded {
    fn reserve(&self, _: Charge) -> Result<Option<i64>, MuzzleError> {
        Ok(None)
    }

    fn settle(&self, _: Option<i64>, _: &str, _: Charge) -> Result<(), MuzzleError> {
        Ok(())
    }
}

impl Witness for Unrecorded {
    fn found(&self, _: &str, _: &[Finding]) -> Result<(), MuzzleError> {
        Ok(())
    }
}

fn passthrough(endpoint: &str) -> (Listener, SocketAddr) {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mut masker) = (socket.local_addr().unwrap(), Masker::default());
    masker.learn("plain words here");
    let (gateway, model) =
        (Gateway::new(masker, Unrecorded, Unrecorded), Model::new(Provider::OpenAi, "", endpoint));
    (Listener::start(socket, gateway, vec![model], Admission::Passthrough).unwrap(), address)
}

fn post(address: SocketAddr, body: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    let headers = "authorization: Bearer login\r\nchatgpt-account-id: 7\r\nx-forwarded-host: elsewhere\r\nconnection: close";
    write!(stream, "POST /responses HTTP/1.1\r\n{headers}\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_login_passes_through_inspected_until_the_listener_is_dropped() {
    let upstream = Server::saying("{}");
    let (listener, address) = passthrough(&format!("{}/backend-api/codex", upstream.url()));
    assert!(post(address, r#"{"input": "say plain words here"}"#).starts_with("HTTP/1.1 200"));
    let request = &upstream.requests()[0];
    assert_eq!(
        (&*request.path, &request.json()["input"]),
        ("/backend-api/codex/responses", &"say «redacted»".into())
    );
    let headers =
        ["authorization", "chatgpt-account-id", "x-forwarded-host"].map(|it| request.header(it));
    assert_eq!(headers, [Some("Bearer login"), Some("7"), None]);
    drop(listener);
    eventually("the port is closed", || TcpStream::connect(address).is_err());
}

#[test]
fn a_stream_that_ends_properly_keeps_its_connection() {
    let (seen, peers) = mpsc::channel();
    let upstream = Server::start(move |_, stream| {
        seen.send(stream.peer_addr()?).unwrap();
        respond(stream, 200, &[], "data: {\"type\": \"response.completed\"}\n\n")
    });
    let (_listener, address) = passthrough(&upstream.url());
    (0..2)
        .for_each(|_| assert!(post(address, r#"{"stream": true}"#).contains("response.completed")));
    assert_eq!(peers.recv().unwrap(), peers.recv().unwrap());
}

#[test]
fn a_request_that_would_take_too_much_memory_is_refused() {
    let upstream = Server::saying("{}");
    let (_listener, address) = passthrough(&upstream.url());
    let zeros = |count| format!("{{\"input\": [{}0]}}", "0,".repeat(count));
    assert!(post(address, &zeros(1_100_000)).starts_with("HTTP/1.1 413"));
    assert!(post(address, &zeros(1000)).starts_with("HTTP/1.1 200"));
}
