//! What Claude Code and Codex need in order to work inside the sandbox.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use sentinel_guard::hook::{self, Supervised};
use sentinel_guard::{Client, Identity, Places, Recorder, install};
use sentinel_muzzle::Provider;
use sentinel_policy::{Access, Node, Policy};
use sentinel_sandbox::Plan;
use serde_json::json;

use crate::confined::{Confined, Perimeter};
use crate::gateway::{self, ClientGateway};
use crate::service::Service;
use crate::store::make_private;
use crate::{Agent, Definition, Event, HarnessError, Name, Settings, models};

const MUZZLE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 13129);
/// Where Codex waits for the browser at the end of a login.
const CODEX_LOGIN_PORT: u16 = 1455;

/// How long a runtime's call waits for a person: two weeks, which the clients' timers can still count.
pub(super) const PATIENT_SECONDS: u32 = 14 * 24 * 3600;

pub(crate) struct Preset {
    pub client: Client,
    program: PathBuf,
    unattended: bool,
    /// It is an agent's runtime, so its hook waits for people.
    is_patient: bool,
    /// The agent's own, so that it sees no other's sessions. A login is only in the shared one.
    home: Option<PathBuf>,
}

/// Serves the client until it is dropped.
pub(crate) struct Attached {
    start: Vec<OsString>,
    pub gateway: ClientGateway,
    _hook: Service,
}

impl Attached {
    /// The command that points the client at Muzzle and the hook.
    pub(crate) fn command(&self, arguments: &[OsString]) -> Vec<OsString> {
        [&self.start, arguments].concat()
    }
}

impl Preset {
    /// Nothing unless `program` is a client that is installed.
    pub(crate) fn of(program: &Path, unattended: bool) -> Option<Self> {
        let client = match program.file_name()?.to_str()? {
            "claude" => Client::ClaudeCode,
            "codex" => Client::Codex,
            _ => return None,
        };
        Self::find(client, program, unattended)
    }

    pub(crate) fn for_run(
        client: Client,
        settings: &Settings,
        agent: &Name,
    ) -> Result<Self, HarnessError> {
        let (variable, usual) = match client {
            Client::ClaudeCode => ("SENTINEL_CLAUDE_BIN", "claude"),
            Client::Codex => ("SENTINEL_CODEX_BIN", "codex"),
        };
        let program =
            env::var_os(variable).filter(|it| !it.is_empty()).map_or(usual.into(), PathBuf::from);
        let preset = Self::find(client, &program, true).ok_or_else(|| {
            HarnessError::invalid(
                format!(
                    "{client} is not installed for this user: there is no `{}`",
                    program.display()
                ),
                format!("put `{usual}` on the `PATH`, or set `{variable}` to it"),
            )
        })?;
        let has_key = models::for_client(settings, preset.provider())?.key.is_some();
        let home = has_key
            .then(|| Agent::file(&settings.places, agent).with_extension("").join(client.name()));
        Ok(Self { is_patient: true, home, ..preset })
    }

    /// The event that says what thinks for `agent`.
    pub(crate) fn choice(&self, settings: &Settings, agent: &Agent) -> Result<Event, HarnessError> {
        let (name, upstream) =
            (self.client.name().to_owned(), models::for_client(settings, self.provider())?);
        let (model, source) = (
            agent.cli_model.0.clone().unwrap_or(name.clone()),
            format!("through {}", self.program.display()),
        );
        Ok(Event::ModelChosen {
            name,
            provider: self.provider(),
            model,
            endpoint: models::origin(&upstream.endpoint),
            source,
        })
    }

    fn hooks(&self, places: &Places) -> serde_json::Value {
        self.client.hooks(places, self.is_patient.then_some(PATIENT_SECONDS))
    }

    fn find(client: Client, program: &Path, unattended: bool) -> Option<Self> {
        let search =
            if program.components().count() > 1 { ".".into() } else { env::var_os("PATH")? };
        let found = env::split_paths(&search).map(|it| it.join(program)).find(|it| it.is_file())?;
        Some(Self {
            client,
            program: found.canonicalize().ok()?,
            unattended,
            is_patient: false,
            home: None,
        })
    }

    fn provider(&self) -> Provider {
        match self.client {
            Client::ClaudeCode => Provider::Anthropic,
            Client::Codex => Provider::OpenAi,
        }
    }

    pub(crate) fn is_inspected(&self, settings: &Settings) -> bool {
        models::for_client(settings, self.provider()).is_ok_and(|model| model.rules.inspects())
    }

    /// With no key the client uses a subscription, and must reach the hosts that renew its login.
    /// The model's own host is granted only to the command that logs in.
    pub(crate) fn widen(
        &self,
        perimeter: &mut Perimeter,
        arguments: &[OsString],
        settings: &Settings,
    ) -> Result<(), HarnessError> {
        let logs_in = matches!(arguments, [first, ..] if first == "login")
            && self.client == Client::Codex
            || matches!(arguments, [first, second, ..] if first == "auth" && second == "login")
                && self.client == Client::ClaudeCode;
        let hosts: &[&str] = match self.client {
            _ if !logs_in && models::for_client(settings, self.provider())?.key.is_some() => &[],
            Client::ClaudeCode if logs_in => {
                &["platform.claude.com", "claude.ai", "api.anthropic.com"]
            }
            Client::ClaudeCode => &["platform.claude.com"],
            Client::Codex => &["auth.openai.com"],
        };
        perimeter.grants.hosts.extend(hosts.iter().flat_map(|host| host.parse()));
        perimeter
            .publish
            .extend((logs_in && self.client == Client::Codex).then_some(CODEX_LOGIN_PORT));
        Ok(())
    }

    /// Adds the program, the hook, a home that lasts, and the user's instructions. Returns warnings.
    pub(crate) fn furnish(
        &self,
        plan: &mut Plan,
        places: &Places,
        policy: &Policy,
    ) -> Result<Vec<String>, HarnessError> {
        let kept = places.state.join("clients").join(self.client.name());
        let (directory, shown) = match self.client {
            Client::ClaudeCode => {
                (".claude", &["CLAUDE.md", "agents", "commands", "rules", "skills"][..])
            }
            Client::Codex => (".codex", &["AGENTS.md", "prompts", "skills"][..]),
        };
        let home = self.home.clone().unwrap_or_else(|| kept.join("home"));
        make_private(&home.join(directory))?;
        plan.keep_home_in(&home);
        let inside = plan.home().join(directory);
        // An npm package's launcher needs the packages beside it.
        let package = self
            .program
            .ancestors()
            .filter(|it| it.ends_with("@anthropic-ai") || it.ends_with("@openai"))
            .last();
        let package = package.unwrap_or(&self.program);
        install::copy_hook(places, self.client)?;
        let hook = self.client.hook(places);
        if self.client == Client::Codex {
            let (file, hooks) = (
                kept.join(if self.is_patient { "patient-hooks.json" } else { "hooks.json" }),
                json!({"hooks": self.hooks(places)}).to_string(),
            );
            if fs::read_to_string(&file).ok().as_ref() != Some(&hooks) {
                sentinel_trail::publish(&file, hooks.as_bytes(), 0o600)
                    .map_err(HarnessError::at(&file))?;
            }
            plan.show(&file, &inside.join("hooks.json"));
        }
        plan.show(&hook, &hook);
        let instructions = shown.iter().filter_map(|name| {
            Some((self.client.home(places).join(name).canonicalize().ok()?, inside.join(name)))
        });
        let mut warnings = Vec::new();
        for (host, inside) in instructions.chain([(package.to_owned(), package.to_owned())]) {
            // The package holds no secret of the user's, and may hold sample keys.
            let forbidden = if host == package {
                policy.forbids(&host, Node::File, Access::Read).map(|_| host.clone())
            } else {
                forbidden_within(&host, policy)
            };
            match forbidden {
                Some(file) => warnings.push(format!(
                    "`{}` is not shown to {}, because `{}` is forbidden",
                    host.display(),
                    self.client,
                    file.display()
                )),
                None => plan.show(&host, &inside),
            }
        }
        Ok(warnings)
    }

    /// What answers the hook of a client that a person has started.
    pub(crate) fn supervised(
        &self,
        confined: &Confined,
        settings: &Settings,
        run: &str,
    ) -> Result<Supervised, HarnessError> {
        let (masker, policy) = (confined.gate.recorder().masker().clone(), confined.gate.policy());
        let identity = Identity {
            run: run.to_owned(),
            policy: Some(policy.digest()),
            masker,
            reported: true,
            ..Identity::of(self.client.name())
        };
        let recorder = Recorder::open(&settings.places, &confined.project.id()?, identity)?;
        Ok(Supervised {
            client: self.client,
            project: confined.project.clone(),
            policy: policy.clone(),
            recorder,
            unattended: self.unattended,
        })
    }

    /// Starts Muzzle, which books to `run`, and the hook's other end.
    pub(crate) fn attach(
        &self,
        confined: &Confined,
        settings: &Settings,
        run: &str,
        answer: impl FnMut(&[u8]) -> Vec<u8> + Send + 'static,
    ) -> Result<Attached, HarnessError> {
        let listen = |address| confined.dock.tcp(address).map_err(HarnessError::Leash);
        let gateway = gateway::for_client(
            settings,
            self.provider(),
            listen(MUZZLE)?,
            confined.gate.recorder(),
            run,
        )?;
        let hook = Service::start(listen(hook::SUPERVISOR)?, hook::MAX_BYTES + 1, answer);
        let key = gateway.placeholder.as_deref();
        let (variables, options) = match self.client {
            Client::ClaudeCode => self.for_claude(key, &settings.places),
            Client::Codex => self.for_codex(key),
        };
        let before = [
            "/usr/bin/env".to_owned(),
            format!("{}={}", hook::SUPERVISED, if self.is_patient { hook::PATIENTLY } else { "1" }),
        ]
        .into_iter()
        .chain(variables);
        let own = before
            .map(OsString::from)
            .chain([self.program.clone().into()])
            .chain(options.into_iter().map(Into::into));
        Ok(Attached { start: own.collect(), gateway, _hook: hook.map_err(HarnessError::Leash)? })
    }

    fn for_claude(&self, key: Option<&str>, places: &Places) -> (Vec<String>, Vec<String>) {
        let fixed =
            ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_AUTOUPDATER=1", "IS_SANDBOX=1"]
                .map(str::to_owned);
        let model = [format!("ANTHROPIC_BASE_URL=http://{MUZZLE}")]
            .into_iter()
            .chain(key.map(|key| format!("ANTHROPIC_AUTH_TOKEN={key}")));
        let settings = json!({"hooks": self.hooks(places), "disableAllHooks": false, "sandbox": {"enabled": false}});
        let options = [format!("--settings={settings}")]
            .into_iter()
            .chain(self.unattended.then(|| "--dangerously-skip-permissions".to_owned()));
        (model.chain(fixed).collect(), options.collect())
    }

    fn for_codex(&self, key: Option<&str>) -> (Vec<String>, Vec<String>) {
        let login = if key.is_some() {
            "env_key = 'SENTINEL_MUZZLE_KEY'"
        } else {
            "requires_openai_auth = true"
        };
        let provider = format!(
            "model_providers.sentinel={{name = 'Sentinel', base_url = 'http://{MUZZLE}/v1', wire_api = 'responses', {login}}}"
        );
        let fixed = [
            "model_provider='sentinel'",
            "sandbox_mode='danger-full-access'",
            "web_search='disabled'",
            "check_for_update_on_startup=false",
            "analytics.enabled=false",
            "features.plugins=false",
            "features.enable_request_compression=false",
        ];
        let settings = fixed
            .into_iter()
            .chain([provider.as_str()])
            .chain(self.unattended.then_some("approval_policy='never'"));
        let options =
            settings.flat_map(|setting| ["-c", setting]).chain(["--dangerously-bypass-hook-trust"]);
        (
            Vec::from_iter(key.map(|key| format!("SENTINEL_MUZZLE_KEY={key}"))),
            options.map(str::to_owned).collect(),
        )
    }
}

fn forbidden_within(path: &Path, policy: &Policy) -> Option<PathBuf> {
    let is_directory = path.symlink_metadata().ok()?.is_dir();
    let mut entries =
        is_directory.then(|| fs::read_dir(path)).into_iter().flatten().flatten().flatten();
    let own =
        policy.forbids(path, if is_directory { Node::Directory } else { Node::File }, Access::Read);
    own.map(|_| path.to_owned())
        .or_else(|| entries.find_map(|entry| forbidden_within(&entry.path(), policy)))
}
