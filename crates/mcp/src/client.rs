//! The session: its handshake, its list of tools and its calls, each within a time limit.

use std::error::Error;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, Implementation, ProtocolVersion,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, NotificationContext,
    RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ClientHandler, RoleClient, ServiceError};
use sentinel_leash::Connector;
use sentinel_leash::client::is_stopped;
use serde_json::{Map, Value};
use tokio::net::unix::pipe;
use tokio::runtime::{Builder, Runtime};
use tokio::time;

use crate::http::Http;
use crate::{MAX_MESSAGE_BYTES, Reply, ToolDefinition};

const MAX_PAGES: usize = 64;
/// How often a wait looks whether its run was cancelled.
const GLANCE: Duration = Duration::from_millis(20);
/// How long a server is given to hear that the session has ended.
const FAREWELL: Duration = Duration::from_millis(500);

pub struct Client {
    service: RunningService<RoleClient, Listener>,
    http: Option<Http>,
    runtime: Runtime,
}

/// Each message completes a sentence that starts with the server's name.
#[derive(Debug, thiserror::Error)]
pub enum McpError {
    /// The session can go on after this one alone.
    #[error("refused the request: {0}")]
    Refused(String),
    #[error("did not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error("ended without an answer")]
    Ended,
    #[error("was left, because the run was cancelled")]
    Cancelled,
    #[error("failed: {0}")]
    Failed(String),
}

/// Offers a server nothing: no model, no roots and no questions to a person.
#[derive(Clone, Default)]
struct Listener {
    has_news: Arc<AtomicBool>,
}

impl Client {
    /// Speaks to a program through the pipes to its input and from its output.
    pub fn over_pipes(input: OwnedFd, output: OwnedFd, time: Duration) -> Result<Self, McpError> {
        Self::open(None, time, || {
            let reader = pipe::Receiver::from_owned_fd(output.try_clone()?)?;
            let writer = pipe::Sender::from_owned_fd(input.try_clone()?)?;
            Ok(AsyncRwTransport::new_client(reader, writer).with_max_line_length(MAX_MESSAGE_BYTES))
        })
    }

    /// Speaks streamable HTTP. No redirect is followed, so `headers` go to `url` alone.
    pub fn over_http(
        connector: Connector,
        url: &str,
        headers: Vec<(String, String)>,
        time: Duration,
    ) -> Result<Self, McpError> {
        let http = Http::new(connector, headers);
        Self::open(Some(http.clone()), time, || Ok(http.transport(url))).inspect_err(|_| http.end())
    }

    fn open<T: Transport<RoleClient> + 'static>(
        http: Option<Http>,
        time: Duration,
        transport: impl Fn() -> io::Result<T>,
    ) -> Result<Self, McpError> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let greet = async |lifecycle| {
            let greeting =
                serve_client_with_lifecycle(Listener::default(), transport()?, lifecycle);
            Ok::<_, McpError>(greeting.await)
        };
        // The older handshake goes first, since a server that knows only that one may stay silent
        // at the newer, whereas a newer server refuses at once.
        let service = within(&runtime, time, async {
            let service = match greet(ClientLifecycleMode::Initialize).await? {
                Err(refusal @ ClientInitializeError::JsonRpcError(_)) => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    let second = greet(ClientLifecycleMode::Discover { preferred_versions });
                    second.await?.map_err(|_| refusal)?
                }
                first => first?,
            };
            service.peer().set_response_cache_config(ClientCacheConfig::disabled()).await;
            Ok(service)
        })?;
        Ok(Self { service, http, runtime })
    }

    pub fn tools(&self, time: Duration) -> Result<Vec<ToolDefinition>, McpError> {
        self.service.service().has_news.store(false, Ordering::SeqCst);
        if self.service.peer_info().is_some_and(|it| it.capabilities.tools.is_none()) {
            return Ok(Vec::new());
        }
        within(&self.runtime, time, async {
            let listed = self.service.list_all_tools_with_max_pages(MAX_PAGES).await?;
            Ok(listed.items.into_iter().map(Into::into).collect())
        })
    }

    /// Whether the server has announced other tools since they were last listed.
    pub fn has_news(&self) -> bool {
        // The first turn reads what has arrived meanwhile, and the second hands it to the listener.
        self.runtime.block_on(async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        self.service.service().has_news.load(Ordering::SeqCst)
    }

    pub fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        time: Duration,
    ) -> Result<Reply, McpError> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        within(&self.runtime, time, async { Ok(self.service.call_tool(request).await?.into()) })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(http) = &self.http {
            let _ = self.runtime.block_on(self.service.close_with_timeout(FAREWELL));
            http.end();
        }
    }
}

fn within<T>(
    runtime: &Runtime,
    limit: Duration,
    work: impl Future<Output = Result<T, McpError>>,
) -> Result<T, McpError> {
    let stopped = async {
        while !is_stopped() {
            time::sleep(GLANCE).await;
        }
    };
    runtime.block_on(async {
        tokio::select! {
            biased;
            () = stopped => Err(McpError::Cancelled),
            done = time::timeout(limit, work) => done.unwrap_or(Err(McpError::Silent(limit))),
        }
    })
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let ours = Implementation::new("sentinel", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), ours)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.has_news.store(true, Ordering::SeqCst);
    }
}

impl From<io::Error> for McpError {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<ServiceError> for McpError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(refusal) => Self::Refused(refusal.message.into_owned()),
            ServiceError::TransportClosed => Self::Ended,
            ServiceError::TransportSend(sending) => first_cause(&*sending.error),
            ServiceError::ResponseTooLarge { .. } => {
                Self::Failed("its answer is larger than 16 MiB".to_owned())
            }
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<ClientInitializeError> for McpError {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(it) => Self::Refused(it.message.into_owned()),
            ClientInitializeError::ConnectionClosed(_) => Self::Ended,
            ClientInitializeError::TransportError { error, .. } => first_cause(&*error.error),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// The outer messages name Rust types.
fn first_cause(error: &(dyn Error + 'static)) -> McpError {
    match error.source() {
        Some(cause) => first_cause(cause),
        None if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
            McpError::Ended
        }
        None => McpError::Failed(error.to_string()),
    }
}
