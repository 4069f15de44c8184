//! `sentinel muzzle`.

use std::io::{self, Read};
use std::net::{IpAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::{Args, Subcommand, ValueEnum};
use sentinel_harness::{Settings, gateway, models};
use sentinel_host::keys;
use sentinel_muzzle::{Direction, Origin, simulate};

use crate::output;

const MAX_SIMULATED_BYTES: u64 = 32 << 20;

#[derive(Subcommand)]
pub enum MuzzleCommand {
    /// Serve the OpenAI, Anthropic, Gemini and Ollama APIs to other programs, inspected
    Serve(Serve),
    /// Print the key that programs must give to `serve`
    Key,
    /// Show what inspection would do to a text. Exits 1 if it would be blocked
    Simulate(Simulate),
}

#[derive(Args)]
pub struct Serve {
    /// 0 takes any free port
    #[arg(long, default_value_t = 11435)]
    port: u16,
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    /// Listen beyond loopback, because a proxy in front provides TLS
    #[arg(long)]
    allow_external: bool,
}

#[derive(Args)]
pub struct Simulate {
    /// Read from standard input when absent
    text: Option<String>,
    /// What the text is
    #[arg(long = "as", value_enum, default_value = "tool-result")]
    role: Role,
    /// Use this alias's rules
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    ToolResult,
    Prompt,
    Reply,
}

impl MuzzleCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        match self {
            Self::Serve(serve) => serve.run(&settings)?,
            Self::Key => output::line(keys::of_listener(&settings)?)?,
            Self::Simulate(simulate) => return simulate.run(&settings),
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Serve {
    fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let Self { port, host, allow_external } = self;
        if !host.is_loopback() && !allow_external {
            bail!(
                "on `{host}`, the key and every prompt would cross the network unencrypted\n help: put a TLS proxy in front, then add `--allow-external`"
            );
        }
        let socket = TcpListener::bind((host, port)).map_err(|cause| {
            anyhow!("cannot listen on port {port}: {cause}\n help: choose another with `--port`")
        })?;
        let address = socket.local_addr()?;
        let (_listener, notices) = gateway::serve(settings, socket, &keys::of_listener(settings)?)?;
        output::line(format_args!("http://{address}"))?;
        output::note("Muzzle is listening; `sentinel muzzle key` prints the key for clients");
        notices.iter().for_each(output::note);
        Ok(())
    }
}

impl Simulate {
    fn run(self, settings: &Settings) -> anyhow::Result<ExitCode> {
        let text = self.text.map_or_else(read_input, Ok)?;
        let (direction, origin) = match self.role {
            Role::ToolResult => (Direction::Request, Origin::ToolResult),
            Role::Prompt => (Direction::Request, Origin::Ordinary),
            Role::Reply => (Direction::Reply, Origin::Ordinary),
        };
        let rules = models::rules(settings, self.model.as_deref())?;
        let simulation = simulate(&rules, &models::full_masker(settings), direction, origin, &text);
        if self.json {
            output::json(&simulation)?;
        } else {
            simulation.findings.iter().for_each(output::note);
            simulation
                .text
                .iter()
                .try_for_each(|it| output::line(it.strip_suffix('\n').unwrap_or(it)))?;
        }
        Ok(if simulation.text.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn read_input() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if io::stdin().take(MAX_SIMULATED_BYTES).read_to_end(&mut bytes)? as u64 == MAX_SIMULATED_BYTES
    {
        bail!("the text is larger than a request may be, 32 MiB\n help: try a part of it");
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
