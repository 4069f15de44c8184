//! A session with one server, and what a person is told when it fails.

use std::collections::HashSet;
use std::env;

use sentinel_leash::Connector;
use sentinel_mcp::{Client, McpError};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Endpoint, text};
use serde_json::{Map, Value};

use super::program::Program;
use super::{Reply, Server, ToolDefinition};
use crate::{HarnessError, Settings};

const MAX_TOOLS: usize = 512;
const MAX_DEFINITION_BYTES: usize = 64 << 10;

/// Dropping it ends the session, and every process of the server.
pub struct Connection {
    client: Client,
    peer: Peer,
    tools: Vec<ToolDefinition>,
    is_broken: bool,
}

struct Peer {
    server: Server,
    program: Option<Program>,
    /// Knows the server's own credentials, which it might repeat.
    masker: Masker,
}

impl Server {
    /// Starts or reaches the server, whether or not it is enabled, and lists its tools.
    pub fn connect(&self, settings: &Settings) -> Result<Connection, HarnessError> {
        let mut peer = Peer { server: self.clone(), program: None, masker: self.masker() };
        let client = match &self.url {
            Some(url) => {
                let (endpoint, _) = Endpoint::of_url(url)
                    .map_err(|it| HarnessError::invalid(it.to_string(), "correct `url`"))?;
                let headers = self.headers.clone().into_iter().collect();
                Client::over_http(Connector::configured(&endpoint), url, headers, self.time())
            }
            None => {
                let (program, [input, output]) = Program::start(settings, self)?;
                peer.program = Some(program);
                Client::over_pipes(input, output, self.time())
            }
        };
        let client = client.map_err(|it| peer.explain(&it))?;
        let mut connection = Connection { client, peer, tools: Vec::new(), is_broken: false };
        connection.list().map(|()| connection)
    }

    fn masker(&self) -> Masker {
        let mut masker = Masker::default();
        self.env.iter().for_each(|(name, value)| masker.learn_variable(name, value));
        for grant in &self.sandbox.env {
            match grant.split_once('=') {
                Some((name, value)) => masker.learn_variable(name, value),
                None => masker.learn_variable(grant, &env::var(grant).unwrap_or_default()),
            }
        }
        self.headers.values().flat_map(|it| it.rsplit(' ').next()).for_each(|it| masker.learn(it));
        masker
    }
}

impl Connection {
    /// The definitions as the server has them now.
    pub fn tools(&mut self) -> Result<&[ToolDefinition], HarnessError> {
        if self.client.has_news() {
            self.list()?;
        }
        Ok(&self.tools)
    }

    pub fn call(
        &mut self,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Reply, HarnessError> {
        let called = self.client.call(tool, arguments, self.peer.server.time());
        let mut reply = called.map_err(|it| self.fail(&it))?;
        let found = self.peer.masker.find(&reply.text);
        if found.iter().any(|(_, kind)| *kind == "known value") {
            reply.text = self.peer.masker.text(&reply.text).into_owned();
        }
        if let Some(refused) = self.peer.program.as_ref().and_then(Program::refused) {
            reply.text += &format!("\n[refused by the server's sandbox: {refused}]");
        }
        Ok(reply)
    }

    /// After this, only a new connection is of use.
    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }

    fn list(&mut self) -> Result<(), HarnessError> {
        // Until the list is known again, nothing may be called.
        self.is_broken = true;
        let mut tools = self.client.tools(self.peer.server.time()).map_err(|it| self.fail(&it))?;
        let mut names = HashSet::new();
        tools.retain(|it| names.insert(it.name.clone()));
        let size = |it: &ToolDefinition| serde_json::to_vec(it).map_or(0, |it| it.len());
        if tools.len() > MAX_TOOLS || tools.iter().any(|it| size(it) > MAX_DEFINITION_BYTES) {
            let problem = "it has more than 512 tools, or a definition of more than 64 KiB";
            return Err(self.fail(&McpError::Failed(problem.to_owned())));
        }
        (self.tools, self.is_broken) = (tools, false);
        Ok(())
    }

    fn fail(&mut self, error: &McpError) -> HarnessError {
        self.is_broken |= !matches!(error, McpError::Refused(_));
        self.peer.explain(error)
    }
}

impl Peer {
    fn explain(&self, error: &McpError) -> HarnessError {
        let name = &self.server.name;
        let is_at_fault = !matches!(error, McpError::Refused(_) | McpError::Cancelled);
        let program = self.program.as_ref().filter(|_| is_at_fault);
        let last_words = program.map(Program::last_words).unwrap_or_default();
        let problem = format!("the MCP server `{name}` {error}{last_words}");
        let help = match error {
            McpError::Refused(_) => "correct the request".to_owned(),
            McpError::Cancelled => "`sentinel resume` carries the run on".to_owned(),
            McpError::Silent(_) => "`timeout` in its `server.yaml` gives it longer".to_owned(),
            _ if program.is_some() => "check its `command`, and its `sandbox` grants".to_owned(),
            _ => "check its `url` and `headers`, and that it is running".to_owned(),
        };
        HarnessError::invalid(text::shorten(&self.masker.text(&problem), 8192), help)
    }
}
