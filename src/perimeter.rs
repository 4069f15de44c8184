//! The flags that widen a sandbox, shared by `exec` and `run`.

use std::path::{self, PathBuf};

use anyhow::anyhow;
use clap::Args;
use sentinel_harness::Perimeter;
use sentinel_policy::HostRule;
use sentinel_policy::document::Grants;

#[derive(Args)]
pub struct PerimeterFlags {
    /// Let programs reach a host: NAME or *.DOMAIN (ports 80 and 443), or either with :PORT
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_host: Vec<HostRule>,
    /// Let programs read a path
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let programs read and write a path
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pass a variable in, or set it with NAME=VALUE
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Let programs read a forbidden file that would be hidden, such as .env
    #[arg(long, value_name = "PATH")]
    expose: Vec<PathBuf>,
    /// Apply this policy file, grants included
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Make a server on this port inside answer on the same port of this machine's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Hold a connection to an unlisted host for 30 seconds, for `sentinel leash allow`
    #[arg(long)]
    ask_hosts: bool,
}

impl PerimeterFlags {
    pub fn perimeter(self) -> anyhow::Result<Perimeter> {
        let Self { allow_host: hosts, read, write, env, expose, policy, publish, ask_hosts } = self;
        let workspace = std::env::current_dir().map_err(|cause| {
            anyhow!("cannot use the current directory: {cause}\n help: change to one that exists")
        })?;
        let policy = policy.map(path::absolute).transpose()?;
        Ok(Perimeter {
            workspace,
            grants: Grants { hosts, read, write, env, expose },
            policy,
            bounds: Vec::new(),
            publish,
            ask_hosts,
        })
    }
}
