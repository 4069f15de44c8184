//! The socket, its TLS, and the connections on it.

use std::convert::Infallible;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sentinel_harness::{Face, HarnessError, Listening, Observer, Settings};
use sentinel_host::HostError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::call::App;
use crate::dispatch;
use crate::site::{self, Site};

const MAX_CONNECTIONS: usize = 2048;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a handshake, for a request's head, and between requests.
const PATIENCE: Duration = Duration::from_secs(30);

// Where and how to listen.
#[derive(clap::Args)]
pub struct Listen {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,
    /// 0 takes any free port [default: 8700 for web, 8701 for api]
    #[arg(long)]
    port: Option<u16>,
    /// A certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Encrypt with a certificate of Sentinel's own, about which browsers warn
    #[arg(long, conflicts_with = "tls_cert")]
    tls_selfsigned: bool,
    /// Listen beyond loopback without TLS, because a proxy in front provides it
    #[arg(long)]
    allow_external: bool,
}

pub struct Server {
    pub listening: Listening,
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    app: Arc<App>,
    _note: File,
}

impl Server {
    /// From here on it also carries runs on and fires jobs.
    pub fn bind(face: Face, listen: &Listen, journal: impl Observer) -> Result<Self, HostError> {
        let (settings, host) = (Settings::load()?, listen.host);
        let files = match (&listen.tls_cert, &listen.tls_key) {
            (Some(certificate), Some(key)) => Some([certificate.clone(), key.clone()]),
            _ => listen.tls_selfsigned.then(|| self_signed(&settings, host)).transpose()?,
        };
        if files.is_none() && !host.is_loopback() && !listen.allow_external {
            return Err(HostError::invalid(
                format!("on `{host}`, tokens would cross the network unencrypted"),
                "add `--tls-selfsigned`, or `--tls-cert` and `--tls-key`; or put a TLS proxy in front and add `--allow-external`",
            ));
        }
        let (tls, certificate) =
            files.map(|[chain, key]| acceptor(&chain, &key)).transpose()?.unzip();
        let wanted = SocketAddr::new(host, listen.port.unwrap_or(face.default_port()));
        let socket = std::net::TcpListener::bind(wanted).and_then(|socket| {
            rustix::net::listen(&socket, MAX_CONNECTIONS as i32)?;
            socket.set_nonblocking(true)?;
            Ok((socket.local_addr()?, socket))
        });
        let (address, socket) = socket.map_err(|cause| {
            HostError::invalid(
                format!("cannot listen on {wanted}: {cause}"),
                "stop the program that has the port, or choose another with `--port`",
            )
        })?;
        let site = Site { face, address, certificate };
        let listening = Listening { face, port: address.port(), url: site.url() };
        let note = listening.announce(&settings.places)?;
        Ok(Self { listening, socket, tls, app: App::start(settings, site, journal)?, _note: note })
    }

    pub fn serve(self) -> std::io::Result<Infallible> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let socket = tokio::net::TcpListener::from_std(self.socket)?;
            let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            loop {
                let place = places.clone().acquire_owned().await;
                let Ok((stream, _)) = socket.accept().await else {
                    // Descriptors have run out, most likely, and some will be freed.
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let (app, tls) = (self.app.clone(), self.tls.clone());
                tokio::spawn(async move {
                    let (_place, _) = (place, stream.set_nodelay(true));
                    let local = stream.local_addr().ok()?.ip().to_canonical();
                    match tls {
                        Some(tls) => {
                            converse(
                                app,
                                local,
                                timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?,
                            )
                            .await
                        }
                        None => converse(app, local, stream).await,
                    }
                });
            }
        })
    }
}

async fn converse(
    app: Arc<App>,
    local: IpAddr,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<()> {
    let answer = service_fn(|request| {
        let response = dispatch::answer(app.clone(), local, request);
        async { Ok::<_, Infallible>(response.await) }
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), answer)
        .await
        .ok()
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    let text = if text == "localhost" { "127.0.0.1" } else { text };
    text.parse().map_err(|_| "write an address, like `127.0.0.1` or `0.0.0.0`")
}

fn acceptor(chain: &Path, key: &Path) -> Result<(TlsAcceptor, CertificateDer<'static>), HostError> {
    let unusable = |file: &Path, cause: &dyn std::fmt::Display| {
        HostError::invalid(
            format!("cannot use `{}` for TLS: {cause}", file.display()),
            "give a certificate and its own key, both in PEM",
        )
    };
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(|it| unusable(chain, &it))?;
    let own =
        certificates.first().cloned().ok_or_else(|| unusable(chain, &"it holds no certificate"))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|it| unusable(key, &it))?;
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_no_client_auth().with_single_cert(certificates, secret));
    Ok((Arc::new(config.map_err(|it| unusable(key, &it))?).into(), own))
}

/// It is made once, so that an exception in a browser lasts.
fn self_signed(settings: &Settings, host: IpAddr) -> Result<[PathBuf; 2], HostError> {
    let files =
        ["console.crt", "console.key"].map(|name| settings.places.state.join("tls").join(name));
    if files.iter().all(|it| it.exists()) {
        return Ok(files);
    }
    let public =
        settings.public_url().and_then(|it| Some(url::Url::parse(it).ok()?.host_str()?.to_owned()));
    let mut names = vec![
        "localhost".to_owned(),
        "127.0.0.1".to_owned(),
        "::1".to_owned(),
        site::machine_name(),
    ];
    names.extend(public.into_iter().chain((!host.is_unspecified()).then(|| host.to_string())));
    let made = rcgen::generate_simple_self_signed(names).map_err(|cause| {
        HostError::invalid(
            format!("cannot make a certificate: {cause}"),
            "bring one with `--tls-cert` and `--tls-key`",
        )
    })?;
    for (path, text) in files.iter().zip([made.cert.pem(), made.signing_key.serialize_pem()]) {
        sentinel_trail::publish(path, text.as_bytes(), 0o600)
            .map_err(|cause| HarnessError::File { path: path.clone(), cause })?;
    }
    Ok(files)
}
