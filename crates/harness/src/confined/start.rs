//! From the policy, the flags and what is remembered to a running sandbox.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sentinel_guard::record::Event;
use sentinel_guard::{Gate, Identity, Places, Project, Recorder};
use sentinel_leash::{CONSOLE_PORTS, Connector, Extras, Leash};
use sentinel_policy::document::Grants;
use sentinel_policy::{Policy, path};
use sentinel_sandbox::{Cgroup, Confinement, Environment, Launch, Mode, Options, Plan, git};
use serde_json::json;

use super::{Confined, Perimeter, Purpose, furnish, rules};
use crate::agent::is_kept_workspace;
use crate::egress::{EgressLog, SandboxNetwork};
use crate::live::{self, Live, Running};
use crate::review::checkout;
use crate::{HarnessError, Listening, Remembered, Settings, authored, models, undo};

/// The trail's attestation lists this many paths of each kind, and counts the rest.
const MAX_ATTESTED_PATHS: usize = 50;

impl Confined {
    pub(crate) fn start(
        mut launch: Launch,
        settings: &Settings,
        perimeter: &Perimeter,
        purpose: &Purpose<'_>,
    ) -> Result<Self, HarnessError> {
        let Settings { places, config, .. } = settings;
        let mut gaps: Vec<_> = settings.gaps()?.into_iter().map(str::to_owned).collect();
        // A dead run may have left a policy file, so this comes before any is read.
        let mut warnings = live::recover(places);
        let project = rules::project(places, &perimeter.workspace, purpose.is_apart)?;
        let (id, remembered) = (project.id()?, Remembered::of(places, &project)?);
        let mut policy = rules::policy(settings, &project, perimeter, purpose)?;
        let flags = perimeter
            .grants
            .clone()
            .anchored(|it| path::absolute(it, &project.workspace, &places.home));
        let mut grants = if purpose.is_apart { Grants::default() } else { policy.grants() };
        grants.join(flags.clone());
        grants.hosts.extend(remembered.hosts);
        if purpose.is_apart {
            policy.entrust(project.workspace.clone());
        } else {
            grants.write.extend(furnish::implied_writes(&project));
        }
        let named = grants
            .read
            .iter()
            .chain(&grants.write)
            .chain(&purpose.overseen)
            .chain([&project.workspace]);
        named.filter(|it| is_kept_workspace(places, it)).for_each(|it| policy.entrust(it.clone()));
        // The executor gets ready meanwhile.
        let mut plan = Plan::new(&project.workspace, &grants, &mut policy)?;
        let cgroup = Cgroup::new(purpose.run, config.quota());
        let (mode, obstacle) = launch.mode()?;
        if let Some(obstacle) = obstacle {
            gaps.push(settings.reduced_mode(obstacle)?);
            let exposed = remember_exposed(places, &project, &flags, remembered.expose)?;
            if !exposed.is_empty() {
                grants.expose.extend(exposed);
                plan = Plan::new(&project.workspace, &grants, &mut policy)?;
            }
        }
        settings.require_depth()?;
        warnings.extend(rules::oversee(&mut plan, &mut policy, &grants, &purpose.overseen, mode));
        let published =
            perimeter.publish.iter().filter(|_| mode == Mode::Full).map(|port| publish(*port));
        let published = published.collect::<Result<_, _>>()?;
        plan.fit(mode, purpose.run)?;
        warnings.extend(furnish::cover_logins(&mut plan, places)?);
        if let Some(preset) = purpose.preset {
            warnings.extend(preset.furnish(&mut plan, places, &policy)?);
        }
        let outputs =
            purpose.outputs.map(|host| plan.lend(host, "outputs", false)).unwrap_or_default();
        purpose.outputs.inspect(|_| policy.lend(outputs.clone()));
        purpose.profile.inspect(|_| plan.lend_worker());
        let skills = purpose.profile.map(|it| furnish::skills(it, places, &mut plan, &mut policy));
        let packages =
            Some(authored::packages(places)).filter(|it| purpose.outputs.is_some() && it.is_dir());
        let packages = packages.map(|host| plan.lend(&host, "packages", false));

        let mut masker = models::masker(config);
        let mut environment = Environment::new(&plan, Recorder::user());
        Leash::variables().for_each(|(name, value)| environment.set(name, value));
        let is_checkout = checkout::is_checkout(&places.state, &project.workspace);
        if is_checkout {
            // This outranks the repository's own configuration, which hook managers change.
            environment.set("GIT_CONFIG_PARAMETERS", "'core.hooksPath=/dev/null'");
        }
        // The caches of a helper program or a checkout go when its workspace does.
        let cache = if purpose.is_apart || is_checkout {
            project.workspace.with_file_name("cache")
        } else {
            places.state.join("caches").join(&id)
        };
        furnish::tools(&mut plan, &mut environment, places, &project, &cache)?;
        for grant in &grants.env {
            if let Some((name, value)) = environment.grant(grant)? {
                masker.learn_variable(name, &value.to_string_lossy());
            }
        }
        plan.exposed().iter().for_each(|file| furnish::learn_values(file, &mut masker));
        let mut secrets = remembered.secrets;
        secrets.extend_from_slice(purpose.secrets);
        let bound: Vec<_> =
            secrets.iter().map(|it| json!({"name": it.name, "host": it.host})).collect();
        let credentials = furnish::credentials(secrets, &mut plan, &mut environment, &mut masker)?;
        let (agent, run, trail) =
            (purpose.agent.to_owned(), purpose.run.to_owned(), purpose.trail.unwrap_or(&id));

        let watch = plan.watch();
        let options = Options {
            environment,
            networks: Leash::networks(&grants.hosts),
            service: Leash::service(),
            streams: purpose.streams,
            cgroup,
            dangerous_skip_landlock: config.fs_sandbox == Some(false),
        };
        let (sandbox, dock, (recorder, live)) = launch.confine(plan, options, || {
            let identity = Identity {
                agent,
                run,
                policy: Some(policy.digest()),
                masker,
                ..Identity::default()
            };
            (
                Recorder::open(places, trail, identity),
                Live::begin(places, purpose.run, trail, watch),
            )
        })?;
        let (recorder, live) = (recorder?, live?);
        // Each relayed connection takes several descriptors. The sandbox keeps the limit it had.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let egress = Arc::new(EgressLog::new(recorder.clone(), purpose.run));
        let connector = Connector::new(
            grants.hosts.clone(),
            policy.forbidden_hosts().cloned().chain(Listening::forbidden(places)).collect(),
        );
        let extras = Extras { asks: perimeter.ask_hosts, credentials, published };
        let leash = Leash::start(SandboxNetwork(dock.clone()), connector, egress.clone(), extras)
            .map_err(HarnessError::Leash)?;

        let (confinement, workspace) =
            (sandbox.confinement(), project.workspace.display().to_string());
        let attestation = json!({
            "profile": config.profile,
            "gateway": sentinel_leash::machine::is_in_use(),
            "sandbox": abridged(confinement),
            "exposed": Vec::from_iter(grants.expose.iter().map(|it| it.display().to_string())),
            "egress": {
                "default": "deny",
                "hosts": grants.hosts,
                "secrets": bound,
                "published": perimeter.publish,
                "public_web": purpose.profile.is_some_and(|it| it.public_web),
            },
            "muzzle_inspected": purpose.preset.is_some_and(|it| it.is_inspected(settings)),
            "gaps": gaps,
        });
        recorder.defer(Event::Attestation {
            workspace: workspace.clone(),
            confinement: attestation.clone(),
        });
        warnings.extend(gaps.into_iter().chain(notices(&policy, &project, confinement)));

        let secret = confinement
            .hidden
            .iter()
            .map(PathBuf::from)
            .chain(sandbox.plan().exposed().iter().cloned());
        let undo = purpose.undo.then(|| {
            undo::Recording::begin(
                places,
                purpose.run,
                sandbox.plan().roots().to_vec(),
                secret.collect(),
            )
        });
        let undo = undo.and_then(|it| {
            it.inspect_err(|cause| warnings.push(format!("this run cannot be undone: {cause}")))
                .ok()
        });
        let about = Running {
            run: purpose.run.to_owned(),
            project: id.clone(),
            workspace,
            ..Running::default()
        };
        live.serve(about, leash.handle().clone(), recorder.clone(), sandbox.killer()?);
        let (gate, dead_ends, limit_hits) =
            (Gate::new(policy, recorder), Mutex::new(0), Mutex::default());
        Ok(Self {
            sandbox,
            leash,
            dock,
            gate,
            project,
            egress,
            live,
            undo,
            dead_ends,
            limit_hits,
            outputs,
            skills: skills.unwrap_or_default(),
            packages,
            attestation,
            warnings,
        })
    }
}

/// Adds the files that the flags expose to those `known`, and returns the ones that still exist.
fn remember_exposed(
    places: &Places,
    project: &Project,
    flags: &Grants,
    mut known: Vec<PathBuf>,
) -> Result<Vec<PathBuf>, HarnessError> {
    // They are kept relative, so that they move with the project.
    for file in flags.expose.iter().filter_map(|it| it.strip_prefix(&project.root).ok()) {
        if !known.iter().any(|it| it == file) {
            Remembered::change(
                places,
                project,
                format!("expose {} where it cannot be hidden", file.display()),
                |it| {
                    it.expose.push(file.to_owned());
                    true
                },
            )?;
        }
    }
    known.iter_mut().for_each(|file| *file = project.root.join(&*file));
    // A program could have put a symlink in its place.
    known.retain(|file| file.canonicalize().is_ok_and(|real| real == *file));
    Ok(known)
}

fn publish(port: u16) -> Result<(TcpListener, u16), HarnessError> {
    // A page served there could read the login that a browser keeps for the console.
    if CONSOLE_PORTS.contains(&port) {
        return Err(HarnessError::invalid(
            format!("port {port} is kept for Sentinel's console and API"),
            "publish another",
        ));
    }
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .map(|it| (it, port))
        .map_err(|cause| HarnessError::Publish { port, cause })
}

fn notices(policy: &Policy, project: &Project, confinement: &Confinement) -> Vec<String> {
    let ignored = policy.withheld().iter().map(|file| {
        format!(
            "the grants in `{}` are ignored until you accept them with `sentinel policy accept`",
            file.display()
        )
    });
    let repository = (!confinement.hidden.is_empty()).then(|| project.git_directory()).flatten();
    let tracked = repository
        .map(|it| git::tracked(&project.root, &it, &confinement.hidden))
        .unwrap_or_default();
    let tracked = tracked.first().map(|file| {
        let more = if tracked.len() > 1 { format!(" and {} more", tracked.len() - 1) } else { String::new() };
        format!("git tracks the hidden file `{file}`{more}: what was committed stays readable, and `git commit -a` fails until you run `git update-index --assume-unchanged` on it")
    });
    ignored.chain(tracked).collect()
}

fn abridged(confinement: &Confinement) -> Confinement {
    let mut abridged = confinement.clone();
    for paths in [&mut abridged.hidden, &mut abridged.frozen] {
        if let Some(rest @ 1..) = paths.len().checked_sub(MAX_ATTESTED_PATHS) {
            paths.splice(MAX_ATTESTED_PATHS.., [format!("and {rest} more")]);
        }
    }
    abridged
}
