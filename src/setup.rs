//! `sentinel setup`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::Args;
use sentinel_harness::models::PREFERRED_LOCAL_MODEL;
use sentinel_host::setup::{self, Guide, Wanted};
use sentinel_muzzle::Provider;
use sentinel_muzzle::ollama::Pulling;
use sentinel_policy::text;

use crate::doctor::Doctor;
use crate::{config, output, system};

const BAR_WIDTH: usize = 30;

#[derive(Args)]
pub struct Setup {
    /// The head agent's name. As root, this also makes the machine a host, with a user of that name
    #[arg(long, value_name = "NAME")]
    leash: Option<String>,
    #[command(flatten)]
    layout: system::Layout,
    /// ollama (the default), openai, anthropic or gemini
    #[arg(long, value_parser = config::provider)]
    provider: Option<Provider>,
    /// The provider's name for the model; for Ollama, qwen2.5:7b by default
    #[arg(long)]
    model: Option<String>,
    /// The alias to give it; by default the model's own name
    #[arg(long)]
    name: Option<String>,
    /// The provider's base URL
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The key. Other users can see arguments, so prefer SENTINEL_MODEL_API_KEY or the prompt
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Ask nothing, and download the Ollama model if it is missing
    #[arg(long, short)]
    yes: bool,
}

struct Person {
    is_asked: bool,
    agrees: bool,
    last_status: String,
}

impl Setup {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let is_asked = !self.yes && io::stdin().is_terminal();
        let mut person = Person { is_asked, agrees: self.yes, last_status: String::new() };
        if self.api_key.is_some() {
            output::note(
                "warning: other users can see `--api-key`; prefer `SENTINEL_MODEL_API_KEY`",
            );
        }
        let may_install = sentinel_host::system::is_administrator();
        let prompt = if may_install {
            "Name of the head agent and its new Linux user [none]: "
        } else {
            "Name of the head agent [unchanged]: "
        };
        let agent = self.leash.or_else(|| person.ask(prompt));
        if agent.as_ref().is_some_and(|it| {
            it.is_empty() || !it.chars().all(|it| it.is_alphanumeric() || "-_".contains(it))
        }) {
            bail!("that is not a name for an agent\n help: use letters, digits, `-` and `_`");
        }
        if let Some(user) = agent.as_ref().filter(|_| may_install || self.layout.is_given()) {
            self.layout.install(user.parse()?)?;
            if self.layout.dry_run {
                return Ok(ExitCode::SUCCESS);
            }
        }
        let asked = || person.ask("Provider: ollama, openai, anthropic or gemini [ollama]: ");
        let provider =
            self.provider.map(Ok).or_else(|| asked().map(|it| config::provider(&it))).transpose();
        let provider = provider
            .map_err(|help| anyhow!("there is no such provider\n help: {help}"))?
            .unwrap_or(Provider::Ollama);
        let default = (provider == Provider::Ollama).then_some(PREFERRED_LOCAL_MODEL);
        let prompt = default.map_or("Model: ".to_owned(), |it| format!("Model [{it}]: "));
        let model = self.model.or_else(|| person.ask(&prompt)).or(default.map(str::to_owned));
        let Some(model) = model.filter(|it| !it.trim().is_empty()) else {
            bail!(
                "`{}` needs a model\n help: add `--model` with the provider's name for it",
                text::word(&provider)
            );
        };
        let alias = self.name.unwrap_or_else(|| model.clone());
        let wanted = Wanted {
            agent,
            alias,
            provider,
            model,
            endpoint: self.endpoint,
            key: self.api_key,
            is_default: true,
        };
        let file = setup::run(&wanted, &mut person)
            .map_err(|error| anyhow!("{error}\nno model was saved"))?;
        output::line(format_args!(
            "`{}` answers, and is now the default in {}\ntry it with `sentinel run 'Summarise this project'`\n",
            wanted.alias,
            file.path().display()
        ))?;
        if may_install && file.settings()?.is_of_host() {
            system::welcome(true)
        } else {
            Doctor::without_probe().run()
        }
    }
}

impl Person {
    /// `None` for an empty answer, or when nobody is asked.
    fn ask(&self, prompt: &str) -> Option<String> {
        self.is_asked.then(|| output::read_line(prompt))?.filter(|it| !it.is_empty())
    }
}

impl Guide for Person {
    fn key(&mut self, provider: &str) -> Option<String> {
        self.is_asked
            .then(|| output::read_secret(&format!("Key for {provider} (not shown): ")))?
            .filter(|it| !it.is_empty())
    }

    fn may_pull(&mut self, model: &str) -> bool {
        self.agrees
            || self.is_asked
                && output::confirm(&format!("Download `{model}` with Ollama?")).unwrap_or(false)
    }

    /// A bar on a terminal, and elsewhere one line for each stage.
    fn pulling(&mut self, Pulling { status, completed, total }: Pulling<'_>) {
        let status = text::one_line(&text::shorten(status, 30)).into_owned();
        let is_new = status != self.last_status;
        if io::stderr().is_terminal() && total > 0 {
            let share = completed.min(total) as f64 / total as f64;
            let bar = "#".repeat((share * BAR_WIDTH as f64) as usize);
            let _ = write!(
                io::stderr(),
                "\r\x1b[K{status} [{bar:BAR_WIDTH$}] {:3.0}% of {} MB",
                share * 100.0,
                total / 1_000_000
            );
        } else if is_new {
            let clear = if io::stderr().is_terminal() { "\r\x1b[K" } else { "" };
            let _ = writeln!(io::stderr(), "{clear}{status}");
        }
        self.last_status = status;
    }

    fn checking(&mut self, model: &str) {
        output::note(format_args!("calling `{model}` to check it"));
    }
}
