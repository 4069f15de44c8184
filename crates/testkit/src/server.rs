//! A small HTTP/1.1 server that hands each request to a closure.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

pub struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Server {
    /// On a free loopback port. An error from `handle` closes the connection.
    pub fn start(
        handle: impl Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::at("127.0.0.1:0", handle)
    }

    pub fn at(
        address: &str,
        handle: impl Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let (handle, requests) = (Arc::new(handle), server.requests.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (handle, requests) = (handle.clone(), requests.clone());
                thread::spawn(move || -> io::Result<()> {
                    stream.set_nodelay(true)?;
                    let mut reader = BufReader::new(stream.try_clone()?);
                    loop {
                        let request = Request::read(&mut reader)?;
                        requests.lock().unwrap().push(request.clone());
                        handle(&request, &mut stream)?;
                    }
                });
            }
        });
        server
    }

    /// Answers every request with `body`.
    pub fn saying(body: &'static str) -> Self {
        Self::start(move |_, stream| respond(stream, 200, &[], body))
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Request {
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let header = |it: &httparse::Header<'_>| {
            (it.name.to_lowercase(), String::from_utf8_lossy(it.value).into_owned())
        };
        let (method, path) = (parsed.method.unwrap().to_owned(), parsed.path.unwrap().to_owned());
        let mut request = Self {
            method,
            path,
            headers: parsed.headers.iter().map(header).collect(),
            body: Vec::new(),
        };
        let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
        reader.take(length).read_to_end(&mut request.body)?;
        while request.header("transfer-encoding").is_some() {
            let mut line = String::new();
            reader.read_line(&mut line)?;
            let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            reader.take(size).read_to_end(&mut request.body)?;
            reader.read_line(&mut line)?;
            if size == 0 {
                break;
            }
        }
        Ok(request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub fn respond(
    stream: &mut impl Write,
    status: u16,
    headers: &[(&str, &str)],
    body: &str,
) -> io::Result<()> {
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    stream.write_all(
        format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
            .as_bytes(),
    )
}
