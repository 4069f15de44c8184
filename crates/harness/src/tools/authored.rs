//! Calls of the tools that people write.

use std::sync::OnceLock;

use sentinel_guard::Permit;
use sentinel_muzzle::ToolSpec;
use sentinel_policy::{Action, Effect, Finding, Reason};
use sentinel_sandbox::SandboxError;
use serde_json::{Map, Value};

use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::authored::{Authored, Setting, ToolId};
use crate::cast::Cast;
use crate::event::Outcome;
use crate::{HarnessError, Settings};

struct AuthoredCall {
    id: ToolId,
    arguments: Map<String, Value>,
    /// Read once, so that the code which is judged and shown is the code that runs.
    tool: OnceLock<Result<Authored, String>>,
}

pub(super) fn tools(settings: &Settings, cast: &Cast, warnings: &mut Vec<String>) -> Vec<Tool> {
    let granted = ToolId::all(&settings.places).into_iter();
    let granted = granted.filter(|id| cast.has_tool(&id.to_string()));
    let load = |id: ToolId| {
        let loaded = Authored::load(&settings.places, &id);
        loaded.map_err(|it| warnings.push(format!("the tool `{id}` is left out: {it}"))).ok()
    };
    granted.filter_map(load).map(offer).collect()
}

fn offer(authored: Authored) -> Tool {
    let (parameters, Authored { id, manifest, .. }) = (authored.parameters(), authored);
    let spec = ToolSpec { name: id.to_string(), description: manifest.description, parameters };
    let mut tool = Tool::new(spec, Nature::Effect, move |arguments| {
        let used = Value::Object(arguments.clone());
        Ok((Box::new(AuthoredCall { id: id.clone(), arguments, tool: OnceLock::new() }), used))
    });
    tool.is_repeatable = manifest.repeatable;
    tool.asking(Asks::IfConfigured)
}

impl AuthoredCall {
    fn tool(&self, bench: &Bench<'_>) -> Result<&Authored, Failure> {
        let load = || Authored::load(&bench.settings.places, &self.id).map_err(|it| it.to_string());
        self.tool.get_or_init(load).as_ref().map_err(Failure::told)
    }
}

impl Call for AuthoredCall {
    fn subject(&self) -> &str {
        ""
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        self.tool(bench)?.check(&self.arguments).map_err(Failure::Tool)?;
        Ok(vec![Effect::Invoke])
    }

    fn preview(&self, bench: &Bench<'_>, action: &Action) -> Result<String, Failure> {
        let tool = self.tool(bench)?;
        let review = if tool.trusted { String::new() } else { tool.review() + "--- arguments\n" };
        Ok(format!("{review}{:#}", action.arguments))
    }

    fn objection(&self, bench: &Bench<'_>) -> Option<Finding> {
        self.tool(bench).ok().filter(|it| !it.trusted).map(|it| {
            Finding::new(
                Reason::ToolSetting,
                "code trust",
                format!("the code of `{}` is new or has changed", it.id),
                format!(
                    "approving trusts it until it changes, as `sentinel tool trust {}` does",
                    it.id
                ),
            )
        })
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let (tool, settings) = (self.tool(bench)?, bench.settings);
        // With the objection above, the permit means that a person has approved this very code.
        if !tool.trusted {
            tool.id.trust(settings, tool.digest).map_err(Failure::told)?;
        }
        let mut perimeter = bench.cast.task.perimeter.clone();
        perimeter.grants.write.extend(bench.cast.prepare_workspaces(settings)?);
        let setting = Setting {
            settings,
            perimeter: &perimeter,
            profile: Some(bench.agent),
            outputs: bench.outputs,
            interrupter: bench.interrupter,
            confined: Some(bench.confined),
        };
        let ran = tool.run(&setting, &self.arguments, true).map_err(|error| match error {
            HarnessError::Sandbox(SandboxError::Lost(_)) => Failure::Run(error),
            _ => Failure::told(error),
        })?;
        let outcome = if ran.succeeded { Outcome::Ok } else { Outcome::Error };
        let mut result = bench.fitted(outcome, ran.output.as_bytes())?;
        ran.remarks.iter().for_each(|remark| result.remark(remark));
        result.refused = ran.refused;
        Ok(result.into())
    }
}
