//! A thread that answers one short request for each connection, until it is dropped.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, Shutdown, SocketFlags};

const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Service(Arc<OwnedFd>);

impl Service {
    /// A request ends when its sender closes its side, or after `limit` bytes.
    pub(crate) fn start(
        listener: impl Into<OwnedFd>,
        limit: u64,
        mut answer: impl FnMut(&[u8]) -> Vec<u8> + Send + 'static,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener.into());
        let service = Self(listener.clone());
        let mut serve = move |mut stream: TcpStream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.set_write_timeout(Some(PATIENCE))?;
            let mut request = Vec::new();
            (&stream).take(limit).read_to_end(&mut request)?;
            stream.write_all(&answer(&request))
        };
        thread::Builder::new().spawn(move || {
            loop {
                match net::accept_with(&listener, SocketFlags::CLOEXEC) {
                    // Nothing here depends on the kind of stream.
                    Ok(stream) => _ = serve(stream.into()),
                    Err(Errno::INTR | Errno::CONNABORTED) => {}
                    Err(_) => return,
                }
            }
        })?;
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }
}
