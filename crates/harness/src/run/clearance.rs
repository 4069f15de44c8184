//! What the profile, `tools:`, standing grants and the run's own history say about a call.

use std::path::Path;

use sentinel_guard::{Approval, Clearance};
use sentinel_policy::{Action, Effect, Finding, Reason, path};

use super::drive::Driver;
use crate::HarnessError;
use crate::config::{ToolName, ToolSetting};
use crate::event::{PendingApproval, Rule};
use crate::state::{Open, Stage};
use crate::tools::{Asks, Bench, Nature, Prepared};

const DEFAULT_DELEGATIONS: u32 = 16;

impl Driver<'_> {
    /// With a need for approval comes the rule that would meet it for good, if one can.
    pub(super) fn clearance(
        &self,
        bench: &Bench<'_>,
        open: &Open,
        prepared: &Prepared<'_>,
    ) -> Result<(Clearance, Option<Rule>), HarnessError> {
        let (tool, action) = (prepared.tool, &prepared.action);
        let (name, setting) = (&tool.spec.name, tool.setting(&bench.settings.config));
        if let Some(finding) = self.refusal(bench, open, prepared, setting) {
            return Ok((Clearance::Refused(finding), None));
        }
        let is_suspect = open.attempted || self.run.state.suspects.contains(&action.digest());
        let (finding, rule) = match prepared.call.objection(bench) {
            _ if is_suspect && matches!(tool.nature, Nature::Effect | Nature::Fetch) => {
                let message = "this call was started before, and its outcome is unknown";
                (
                    Finding::new(
                        Reason::OutcomeUnknown,
                        "record, then act",
                        message,
                        "check whether it took effect; approve to run it again",
                    ),
                    None,
                )
            }
            Some(finding) => (finding, None),
            None if tool.asks == Asks::Always => (
                Finding::new(
                    Reason::ToolSetting,
                    "built-in floor",
                    format!("`{name}` needs approval"),
                    "it changes what agents may do, so it always asks",
                ),
                None,
            ),
            None if setting == ToolSetting::Auto => return Ok((Clearance::Automatic, None)),
            None => {
                let rule =
                    Rule { tool: name.clone(), subject: prepared.call.grant_subject(action) };
                (
                    by_setting(name, "auto", "needs approval", "to stop being asked, set"),
                    (setting == ToolSetting::NeedsApproval).then_some(rule),
                )
            }
        };
        let job = bench.cast.task.job.as_ref().zip(rule.as_ref());
        if let Some((job, _)) = job.filter(|(job, rule)| covers(bench, &job.allow, rule, action)) {
            return Ok((Clearance::Granted(format!("of the job {}", job.name)), rule));
        }
        let given = approval(bench, open, prepared)?;
        let grant = rule
            .as_ref()
            .filter(|_| given.is_none())
            .map(|rule| self.run.store.use_grant(&self.run.id, &bench.agent.name, rule));
        Ok((
            grant
                .transpose()?
                .flatten()
                .map_or(Clearance::NeedsApproval(finding, given), Clearance::Granted),
            rule,
        ))
    }

    fn refusal(
        &self,
        bench: &Bench<'_>,
        open: &Open,
        prepared: &Prepared<'_>,
        setting: ToolSetting,
    ) -> Option<Finding> {
        let (state, name) = (&self.run.state, &prepared.tool.spec.name);
        if state.progress.is_looping(open.request()) {
            let message = format!(
                "this `{name}` call keeps giving the same result, so it was skipped as a loop"
            );
            return Some(Finding::new(
                Reason::InvalidCall,
                "repeated call",
                message,
                "do something different, or give your answer",
            ));
        }
        let limit =
            bench.settings.config.max_delegations_per_round.map_or(DEFAULT_DELEGATIONS, Into::into);
        let delegates = |it: &&Open| {
            bench.tools.named(&it.call.name).is_some_and(|tool| tool.nature == Nature::Delegation)
        };
        if prepared.tool.nature == Nature::Delegation
            && state.open.iter().filter(|it| it.number <= open.number).filter(delegates).count()
                > limit as usize
        {
            let message =
                format!("one reply may hand out only {limit} tasks, so this one was not started");
            return Some(Finding::new(
                Reason::ToolSetting,
                "max_delegations_per_round",
                message,
                "hand it out again in your next reply",
            ));
        }
        if let Stage::Denied(note) = &open.stage {
            let note = note.as_ref().map(|note| format!(", saying: {note}")).unwrap_or_default();
            let unknown = if open.attempted { "an earlier attempt may have run, and " } else { "" };
            let message = format!("{unknown}a person declined this call{note}");
            return Some(Finding::new(
                Reason::DeniedByPerson,
                "approval",
                message,
                "do not try it another way",
            ));
        }
        bench.out_of_reach(&prepared.action).or_else(|| match setting {
            ToolSetting::Deny => {
                Some(by_setting(name, "needs_approval", "is switched off", "a person can set"))
            }
            ToolSetting::InteractiveOnly if !self.has_person => Some(by_setting(
                name,
                "needs_approval",
                "is `interactive_only`, and nobody is at a terminal",
                "a person can run this on a terminal, or set",
            )),
            ToolSetting::Auto | ToolSetting::NeedsApproval | ToolSetting::InteractiveOnly => None,
        })
    }
}

/// A job's entry names a file from the workspace, or with `/*` all that is in a folder. Every file
/// that the call really reaches must be covered, however the call spells it.
fn covers(bench: &Bench<'_>, allowed: &[Rule], wanted: &Rule, action: &Action) -> bool {
    let is_for_tool =
        |it: &&Rule| ToolName::try_from(it.tool.clone()).is_ok_and(|it| it.covers(&wanted.tool));
    let subjects =
        Vec::from_iter(allowed.iter().filter(is_for_tool).map(|it| it.subject.as_deref()));
    if subjects.contains(&None) || !wanted.tool.ends_with("_file") {
        return subjects.contains(&None) || subjects.contains(&wanted.subject.as_deref());
    }
    let (workspace, home) =
        (bench.confined.sandbox.plan().workspace(), &bench.settings.places.home);
    let place =
        |written: &str| path::normalize(&path::absolute(Path::new(written), workspace, home));
    let holds = |written: &str, file: &Path| match written.strip_suffix("/*") {
        Some(folder) => file.starts_with(place(folder)),
        None => file == place(written),
    };
    let files = Vec::from_iter(action.effects.iter().filter_map(Effect::target));
    !files.is_empty()
        && files.iter().all(|file| subjects.iter().flatten().any(|it| holds(it, &file.resolved)))
}

/// The approval that a person gave, unless the diff that they saw is no longer the diff.
fn approval(
    bench: &Bench<'_>,
    open: &Open,
    prepared: &Prepared<'_>,
) -> Result<Option<Approval>, HarnessError> {
    let Stage::Approved(PendingApproval { id, digest, preview, .. }) = &open.stage else {
        return Ok(None);
    };
    let stands = *digest == prepared.action.digest()
        && bench.preview(prepared)?.is_ok_and(|now| now == *preview);
    Ok(stands.then(|| Approval { id: id.clone(), digest: *digest }))
}

fn by_setting(tool: &str, value: &str, message: &str, remedy: &str) -> Finding {
    let remedy = format!("{remedy} `tools: {{{tool}: {value}}}` in `sentinel.yaml`");
    Finding::new(
        Reason::ToolSetting,
        format!("tools.{tool}"),
        format!("`{tool}` {message}"),
        remedy,
    )
}
