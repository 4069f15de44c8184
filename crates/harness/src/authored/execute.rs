//! Runs a copy of the very bytes that were trusted, and finds out whether its commands failed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sentinel_policy::text;
use sentinel_sandbox::{Captured, Ending, Launch, Limits};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Authored, DEFAULT_SECONDS, Record, requirements};
use crate::confined::{Confined, Perimeter, Purpose, new_id};
use crate::run::TRAIL;
use crate::{Agent, HarnessError, Interrupter, Settings, bundle, hints, kept};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_FAILURES: usize = 5;
const WRAPPER: &str = include_str!("wrapper.sh");
/// Each interpreter loads one of these first, and notes the commands that fail.
const WATCHERS: [(&str, &str); 3] = [
    ("sitecustomize.py", include_str!("sitecustomize.py")),
    ("watch.bash", include_str!("watch.bash")),
    ("watch.cjs", include_str!("watch.cjs")),
];
/// What a program says on standard error when it meets a wall.
const COMPLAINTS: &[&str] = &[
    "fatal:",
    "no such file",
    "not found",
    "not permitted",
    "permission denied",
    "read-only file system",
];

#[derive(Serialize)]
pub struct Ran {
    pub succeeded: bool,
    pub output: String,
    /// How it ended, what it said on standard error, and any warning about its commands.
    pub remarks: Vec<String>,
    /// What the sandbox withheld.
    pub refused: Option<String>,
}

/// The run that a tool works for.
pub(crate) struct Setting<'a> {
    pub settings: &'a Settings,
    pub perimeter: &'a Perimeter,
    pub profile: Option<&'a Agent>,
    /// A folder that the sandbox can read and cannot write.
    pub outputs: &'a Path,
    pub interrupter: &'a Interrupter,
    /// Without one, the tool gets a sandbox of its own.
    pub confined: Option<&'a Confined>,
}

impl Authored {
    /// Runs the tool for a person, trusted or not, in a sandbox around `workspace`.
    /// Its credentials take part only once it is trusted.
    pub fn test(
        &self,
        settings: &Settings,
        workspace: PathBuf,
        arguments: &Map<String, Value>,
    ) -> Result<Ran, HarnessError> {
        self.check(arguments).map_err(|problem| {
            HarnessError::invalid(
                problem,
                format!("give an object that fits {}", self.parameters()),
            )
        })?;
        settings.record_change(format!("test the tool {}: {}", self.id, self.digest))?;
        let outputs = bundle::scratch_in(&settings.places.state.join("caches"))?;
        let setting = Setting {
            settings,
            perimeter: &Perimeter { workspace, ..Perimeter::default() },
            profile: None,
            outputs: outputs.path(),
            interrupter: &Interrupter::default(),
            confined: None,
        };
        self.run(&setting, arguments, self.trusted)
    }

    /// Checks the required names and the plain types at the schema's top level.
    pub(crate) fn check(&self, arguments: &Map<String, Value>) -> Result<(), String> {
        let schema = &self.manifest.parameters;
        let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
        if let Some(name) = required.flat_map(Value::as_str).find(|it| !arguments.contains_key(*it))
        {
            return Err(format!("the argument `{name}` is missing"));
        }
        for (name, value) in arguments {
            let kind = || schema.get("properties")?.get(name)?.get("type")?.as_str();
            let (kind, fits) = match kind() {
                Some(it @ "string") => (it, value.is_string()),
                Some(it @ "integer") => (it, value.is_i64() || value.is_u64()),
                Some(it @ "number") => (it, value.is_number()),
                Some(it @ "boolean") => (it, value.is_boolean()),
                Some(it @ "array") => (it, value.is_array()),
                Some(it @ "object") => (it, value.is_object()),
                _ => continue,
            };
            if !fits {
                return Err(format!("the argument `{name}` is not of the type `{kind}`"));
            }
        }
        Ok(())
    }

    /// Programs in one sandbox share its Leash, so a tool with credentials gets a second sandbox,
    /// which is like the run's.
    pub(crate) fn run(
        &self,
        setting: &Setting<'_>,
        arguments: &Map<String, Value>,
        is_trusted: bool,
    ) -> Result<Ran, HarnessError> {
        let Setting { settings, outputs, .. } = setting;
        let mut secrets = kept::read::<Record>(&self.id.record(&settings.places))?.secrets;
        secrets.retain(|_| is_trusted);
        if let Some(confined) = setting.confined.filter(|_| secrets.is_empty()) {
            return self.run_in(confined, setting, arguments);
        }
        let (launch, run, mut perimeter) = (Launch::begin()?, new_id()?, setting.perimeter.clone());
        perimeter.grants.hosts.extend(secrets.iter().map(|it| it.host.clone()));
        perimeter.publish.clear();
        let purpose = Purpose {
            agent: &self.id.to_string(),
            run: &run,
            trail: Some(TRAIL),
            outputs: Some(outputs),
            profile: setting.profile,
            parent: setting.confined,
            secrets: &secrets,
            ..Purpose::default()
        };
        let confined = Confined::start(launch, settings, &perimeter, &purpose)?;
        let _killer = setting.interrupter.on_interrupt(confined.sandbox.killer()?);
        let ran = self.run_in(&confined, setting, arguments);
        let warnings = confined.close(&run).warnings;
        ran.map(|ran| Ran { remarks: [ran.remarks, warnings].concat(), ..ran })
    }

    fn run_in(
        &self,
        confined: &Confined,
        setting: &Setting<'_>,
        arguments: &Map<String, Value>,
    ) -> Result<Ran, HarnessError> {
        let packages = requirements::installed(self, &setting.settings.places, confined)?;
        let (copy, mut files) = (bundle::scratch_in(setting.outputs)?, bundle::Bundle::default());
        WATCHERS.iter().try_for_each(|(name, code)| files.insert(name, code.as_bytes().into()))?;
        files.write_into(&copy.path().join("watch"))?;
        let script = &self.manifest.script;
        let (mut files, code) = (self.files.clone(), self.files.files().get(script));
        let mut program = code.and_then(|it| interpreter(script, it)).unwrap_or_default();
        // A shell takes neither a byte-order mark nor a carriage return.
        if let Some(code) = code.and_then(|it| str::from_utf8(it).ok()) {
            files.insert(script, bundle::decode(code.as_bytes()).into())?;
        }
        files.write_into(&copy.path().join("tool"))?;

        let inside = confined.outputs.join(copy.path().file_name().unwrap_or_default());
        let marker = format!("\n{}\n", new_id()?);
        program.push(inside.join("tool").join(script).into());
        let wrapper = ["/bin/sh", "-c", WRAPPER, "tool", &marker].map(OsString::from);
        let command = [&wrapper[..], &[inside.into(), packages.into()], &program].concat();
        let seconds = self.manifest.timeout.unwrap_or(DEFAULT_SECONDS);
        let limits = Limits { time: Duration::from_secs(seconds), output_bytes: MAX_OUTPUT_BYTES };
        let Captured { output, ending } =
            confined.sandbox.capture(command, &serde_json::to_vec(arguments)?, limits)?;

        let output = String::from_utf8_lossy(&output);
        let mut parts = output.splitn(3, &marker);
        let [output, errors, failures] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let succeeded = ending == Ending::Exited(0);
        let mut failed: Vec<_> = failures.lines().chain(complaint(errors)).collect();
        failed.dedup();
        let named = (!succeeded || !failed.is_empty()).then(|| format!("{failures}\n{errors}"));
        let refused = hints::line(&confined.hints(named.as_deref()));
        let ending = match ending {
            Ending::Exited(0) => output.is_empty().then(|| "exit status 0, no output".to_owned()),
            Ending::Exited(code) => Some(format!("exit status {code}")),
            Ending::Killed(signal) => Some(format!("killed by signal {signal}")),
            Ending::TimeLimit => Some(format!("stopped at its time limit of {seconds} s")),
            Ending::OutputLimit => Some("stopped at the output limit of 16 MiB".to_owned()),
        };
        let remarks = [
            Some(errors.trim())
                .filter(|it| !it.is_empty())
                .map(|it| format!("standard error: {it}")),
            ending,
            refused
                .as_ref()
                .map(|line| format!("refused by the sandbox: {line}; only a person can")),
            (!succeeded || !failed.is_empty() || refused.is_some()).then(|| warning(&failed)),
        ];
        let remarks = remarks.into_iter().flatten().collect();
        Ok(Ran { succeeded, output: output.to_owned(), remarks, refused })
    }
}

/// The words that go before the script's path. Its own `#!` line is read here, and not by the
/// kernel, so that it need not lie where programs may be run.
pub(super) fn interpreter(script: &str, code: &[u8]) -> Option<Vec<OsString>> {
    let start = bundle::decode(code.split_at(code.len().min(256)).0);
    let usual = match Path::new(script).extension().and_then(|it| it.to_str()) {
        Some("py") => Some("python3"),
        Some("sh" | "bash") => Some("bash"),
        Some("js" | "mjs" | "cjs") => Some("node"),
        _ => None,
    };
    let line = start.lines().next().and_then(|it| it.strip_prefix("#!")).or(usual)?;
    Some(line.split_whitespace().map(OsString::from).collect())
}

fn complaint(errors: &str) -> Option<&str> {
    errors.lines().find(|line| COMPLAINTS.iter().any(|it| line.to_lowercase().contains(it)))
}

fn warning(failed: &[&str]) -> String {
    let each = |it: &&str| format!("; {}", text::shorten(it.trim(), 200));
    format!(
        "warning: some of this tool's work failed{}. A count or a \"none found\" in this result is unverified: say that the check could not complete",
        failed.iter().take(MAX_FAILURES).map(each).collect::<String>()
    )
}
