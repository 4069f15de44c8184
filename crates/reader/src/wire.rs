//! The connection that the supervisor has made, and TLS over it.

use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use sentinel_datasource::{Database, SourceError};

use crate::page::Page;
use crate::{Answer, confine};

const MAX_MESSAGE_BYTES: usize = 64 << 20;

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub(crate) struct Wire(Box<dyn Stream>);

impl Wire {
    /// Confines the process. `before_tls` asks the server for TLS, where a protocol has to.
    pub(crate) fn open(
        database: &Database,
        page: &mut Page,
        before_tls: impl FnOnce(&mut Self) -> Answer,
    ) -> Answer<Self> {
        page.masker.learn(&database.password);
        let socket = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(lost)?);
        let tls = (database.tls == Some(true)).then(|| client(database)).transpose();
        let tls = tls.map_err(untrusted)?;
        confine(&[])?;
        let mut plain = Self(Box::new(socket));
        let Some(mut tls) = tls else { return Ok(plain) };
        before_tls(&mut plain)?;
        tls.complete_io(&mut plain.0).map_err(untrusted)?;
        Ok(Self(Box::new(StreamOwned::new(tls, plain.0))))
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) -> Answer {
        self.0.write_all(bytes).and_then(|()| self.0.flush()).map_err(lost)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Answer<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes).map_err(lost)
    }

    pub(crate) fn bytes(&mut self, count: usize) -> Answer<Vec<u8>> {
        if count > MAX_MESSAGE_BYTES {
            let help = "ask for a part of the value, or check the source's kind and port";
            return Err(SourceError::new("the server sent a message of more than 64 MiB", help));
        }
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).map(|()| bytes).map_err(lost)
    }
}

fn client(database: &Database) -> Result<ClientConnection, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &database.authority {
        Some(file) => CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(ClientConnection::new(config.into(), ServerName::try_from(database.server_name.clone())?)?)
}

pub(crate) fn lost(cause: impl Display) -> SourceError {
    SourceError::new(
        format!("the connection to the database broke: {cause}"),
        "check that it is running, the source's kind and port, and whether it demands TLS",
    )
}

pub(crate) fn untrusted(cause: impl Display) -> SourceError {
    SourceError::new(
        format!("cannot set up TLS with the database: {cause}"),
        "name its authority's file in the URL with `sslrootcert=` or `tlsCAFile=`; on a network that you trust, `sslmode=disable` or `tls=false` does without",
    )
}
