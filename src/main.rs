//! The `sentinel` command. Each module parses one group of commands, calls a crate and prints.

#![forbid(unsafe_code)]

mod agent;
mod approvals;
mod chat;
mod config;
mod control;
mod cron;
mod datasource;
mod demo;
mod doctor;
mod exec;
mod leash;
mod manual;
mod mcp;
mod memory;
mod moving;
mod muzzle;
mod output;
mod perimeter;
mod review;
mod run;
mod runs;
mod secret;
mod serve;
mod service;
mod setup;
mod skill;
mod status;
mod system;
mod team;
mod terminal;
mod token;
mod tool;
mod undo;
mod update;
mod upkeep;
mod workflow;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use sentinel::{GuardCommand, Spellings, trails};

/// Runs AI agents so that they can do only what you allowed, and proves what they did.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    spellings: Spellings,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Guard Claude Code or Codex in this project: write a policy and register the hook
    Init(system::Init),
    #[command(flatten)]
    Guard(GuardCommand),
    /// Run a program in the sandbox, with the current directory as its workspace
    Exec(exec::Exec),
    /// Give an agent or a team a task
    Run(run::Start),
    /// Talk with an agent or a team, going on with the latest chat
    Chat(chat::Start),
    /// List chats, newest first
    Chats(chat::List),
    /// Go on with an earlier chat
    Restore(chat::Restore),
    /// Tell a busy run something, for its next step
    Steer(control::Steer),
    /// Cancel a run with all its children, or everything
    #[command(visible_alias = "cancel")]
    Stop(control::Stop),
    /// Carry on a run that is parked, has failed or was interrupted
    Resume(run::Resume),
    /// List runs, newest first
    Runs(runs::List),
    /// Show one run's history
    Show(runs::Show),
    /// List the tool calls that wait for a person
    Approvals(approvals::List),
    /// Allow a waiting tool call
    Approve(approvals::Approve),
    /// Refuse a waiting tool call
    Deny(approvals::Deny),
    /// List and revoke the approvals that last
    Grants(approvals::Grants),
    /// Manage the roster of agents
    Agent(agent::AgentCommand),
    /// Manage teams
    Team(team::TeamCommand),
    /// Manage and run workflows
    Workflow(workflow::WorkflowCommand),
    /// Schedule tasks, and serve the schedule
    Cron(cron::Cron),
    /// Serve the console and the HTTP API
    Web(serve::Web),
    /// Serve your endpoints, and your agents as OpenAI-compatible models
    Api(sentinel_server::Listen),
    /// Manage the tokens of the console and the API
    Token(token::TokenCommand),
    /// Manage the endpoints of `sentinel api`
    Endpoint(token::EndpointCommand),
    /// Keep a service running without root
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Manage skills: instructions that an agent loads when a task calls for them
    Skill(skill::SkillCommand),
    /// Manage the tools that you write or upload
    #[command(alias = "tools")]
    Tool(tool::ToolCommand),
    /// Manage MCP servers
    Mcp(mcp::McpCommand),
    /// Manage the folders, databases and repositories that agents may read
    Datasource(datasource::DatasourceCommand),
    /// Read, push or reject the branches that runs make in codebases
    Review(review::ReviewCommand),
    /// Move in from OpenClaw or Hermes
    #[command(subcommand)]
    Import(moving::ImportCommand),
    /// Export or import an agent or a team as a .sentinelpkg
    #[command(subcommand)]
    Package(moving::PackageCommand),
    /// Show what a run changed in its workspace
    Diff(undo::Diff),
    /// Take back what a run changed in its workspace
    Undo(undo::Undo),
    /// Read and change agents' notes, and sync them with an Obsidian vault
    Memory(memory::Memory),
    /// Grant, revoke and review the hosts that sandboxes reach
    #[command(subcommand)]
    Leash(leash::LeashCommand),
    /// Keep credentials that programs use without holding them
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Watch a scripted model meet a refusal, an approval, undo and a tampered trail
    Demo,
    /// Choose a model, store its key and check that it answers
    Setup(setup::Setup),
    /// Manage model aliases
    #[command(subcommand)]
    Model(config::ModelCommand),
    /// Read and change sentinel.yaml
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Serve models to other programs, or try inspection on a text
    #[command(subcommand)]
    Muzzle(muzzle::MuzzleCommand),
    /// Show where tokens and money went
    Usage(status::Usage),
    /// Summarise the configuration and today's use
    Status(status::Status),
    /// Check that everything is set up and working
    Doctor(doctor::Doctor),
    /// Check the machine against its profile
    Preflight(doctor::Preflight),
    /// Show what the services have logged
    Logs(system::Logs),
    /// Copy the state into one file, while runs go on
    Backup(upkeep::Backup),
    /// Check a backup, and put it in place of the state
    RestoreBackup(upkeep::Restore),
    /// Remove the snapshots, outputs and caches that are past their limits
    Gc(upkeep::Gc),
    /// Install a newer version from the release server
    Update(update::Update),
    /// Manage add-ons from the release server
    #[command(subcommand)]
    Addon(update::AddonCommand),
    /// Remove an installed host's services and firewall rule, and keep its data
    Uninstall(system::Uninstall),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Write the man pages into a directory
    #[command(hide = true)]
    Man(manual::Man),
    /// What systemd starts as the gateway
    #[command(hide = true)]
    Gateway,
}

impl Command {
    /// These change what is root's, and keep out of the state.
    fn is_for_root(&self) -> bool {
        use leash::LeashCommand::{Allow, Revoke};
        match self {
            Self::Init(init) => init.leash.is_some(),
            Self::Addon(command) => !matches!(command, update::AddonCommand::Register { .. }),
            Self::Leash(Allow { machine, .. } | Revoke { machine, .. }) => *machine,
            Self::Setup(_)
            | Self::Config(_)
            | Self::Model(_)
            | Self::Update(_)
            | Self::Logs(_)
            | Self::Uninstall(_) => true,
            _ => false,
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // `exec` passes its program's status on, so its own failure needs one that programs avoid.
    let failure = if matches!(cli.command, Some(Command::Exec(_))) { 125 } else { 1 };
    let leaves_traces =
        matches!(cli.command, Some(Command::Exec(_) | Command::Run(_) | Command::Chat(_)));
    let result = dispatch(cli);
    if leaves_traces {
        upkeep::sweep_if_due();
    }
    result.unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        ExitCode::from(failure)
    })
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    if !cli.command.as_ref().is_some_and(Command::is_for_root) {
        system::step_down()?;
    }
    if matches!(cli.command, Some(Command::Run(_) | Command::Chat(_))) {
        system::leave_the_root()?;
    }
    match cli.command {
        Some(Command::Exec(command)) => command.run(),
        Some(Command::Run(command)) => command.run(),
        Some(Command::Chat(command)) => command.run(),
        Some(Command::Chats(command)) => command.run(),
        Some(Command::Restore(command)) => command.run(),
        Some(Command::Steer(command)) => command.run(),
        Some(Command::Stop(command)) => command.run(),
        Some(Command::Grants(command)) => command.run(),
        Some(Command::Agent(command)) => command.run(),
        Some(Command::Team(command)) => command.run(),
        Some(Command::Workflow(command)) => command.run(),
        Some(Command::Cron(command)) => command.run(),
        Some(Command::Web(command)) => command.run(),
        Some(Command::Api(_)) => serve::hand_over(),
        Some(Command::Token(command)) => command.run(),
        Some(Command::Endpoint(command)) => command.run(),
        Some(Command::Service(command)) => command.run(),
        Some(Command::Resume(command)) => command.run(),
        Some(Command::Runs(command)) => command.run(),
        Some(Command::Show(command)) => command.run(),
        Some(Command::Approvals(command)) => command.run(),
        Some(Command::Approve(command)) => command.run(),
        Some(Command::Deny(command)) => command.run(),
        Some(Command::Skill(command)) => command.run(),
        Some(Command::Tool(command)) => command.run(),
        Some(Command::Mcp(command)) => command.run(),
        Some(Command::Datasource(command)) => command.run(),
        Some(Command::Review(command)) => command.run(),
        Some(Command::Import(command)) => command.run(),
        Some(Command::Package(command)) => command.run(),
        Some(Command::Diff(command)) => command.run(),
        Some(Command::Undo(command)) => command.run(),
        Some(Command::Memory(command)) => command.run(),
        Some(Command::Leash(command)) => command.run(),
        Some(Command::Secret(command)) => command.run(),
        Some(Command::Init(command)) => command.run(),
        Some(Command::Demo) => demo::run(),
        Some(Command::Setup(command)) => command.run(),
        Some(Command::Model(command)) => command.run(),
        Some(Command::Config(command)) => command.run(),
        Some(Command::Muzzle(command)) => command.run(),
        Some(Command::Usage(command)) => command.run(),
        Some(Command::Status(command)) => command.run(),
        Some(Command::Doctor(command)) => command.run(),
        Some(Command::Preflight(command)) => command.run(),
        Some(Command::Logs(command)) => command.run(),
        Some(Command::Backup(command)) => command.run(),
        Some(Command::RestoreBackup(command)) => command.run(),
        Some(Command::Gc(command)) => command.run(),
        Some(Command::Update(command)) => command.run(),
        Some(Command::Addon(command)) => command.run(),
        Some(Command::Uninstall(command)) => command.run(),
        Some(Command::Gateway) => match sentinel_host::gateway::serve()? {},
        Some(Command::Guard(command)) => command.run(),
        Some(Command::Completions(command)) => command.run(Cli::command()),
        Some(Command::Man(command)) => command.run(Cli::command()),
        None => cli.spellings.run(Cli::command),
    }
}
