//! Ask the policy, append to the trail, and only then hand out a permit.

use std::path::Path;

use jiff::Timestamp;
use sentinel_policy::{Access, Action, Digest, Effect, Finding, Policy, Reason, Verdict};
use sentinel_trail::TrailError;
use serde_json::json;

use crate::files::read_written;
use crate::record::{Call, Decision, Event, PolicyFile};
use crate::{Client, Level, Recorder, Standing};

/// An entry lists this many targets, programs or findings. The digest covers the rest.
const MAX_LISTED: usize = 32;

pub struct Gate {
    policy: Policy,
    recorder: Recorder,
    /// The hook client whose calls these are, and the directory that it stands in.
    client: Option<(Client, String)>,
    unattended: bool,
}

/// Evidence that policy allowed this exact action and that the trail holds it.
#[must_use]
pub struct Permit {
    action: Action,
}

/// What the caller's own settings say about a call. It can only add to the policy's objections.
pub enum Clearance {
    Automatic,
    /// A person must agree, unless the approval given is for this very action.
    NeedsApproval(Finding, Option<Approval>),
    /// The standing grant with this id meets the caller's need for approval, but not the policy's.
    Granted(String),
    Refused(Finding),
}

pub struct Approval {
    pub id: String,
    pub digest: Digest,
}

#[must_use]
pub enum Admission {
    Permitted(Permit),
    Held(Action, Finding),
    Refused(Finding),
}

impl Gate {
    pub fn new(policy: Policy, recorder: Recorder) -> Self {
        Self { policy, recorder, client: None, unattended: false }
    }

    /// A gate for a hook client. Such an agent is not confined, so its violations escalate.
    pub fn for_client(policy: Policy, recorder: Recorder, client: Client, cwd: &Path) -> Self {
        Self {
            policy,
            recorder,
            client: Some((client, cwd.display().to_string())),
            unattended: false,
        }
    }

    /// With nobody to ask, what would ask is denied.
    pub(crate) fn unattended(self, unattended: bool) -> Self {
        Self { unattended, ..self }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// Decides `action`. If the decision cannot be recorded, there is no permit.
    pub fn admit(
        &self,
        call: &str,
        action: Action,
        clearance: Clearance,
    ) -> Result<Admission, TrailError> {
        let digest = action.digest();
        let (verdict, approval) = match (self.policy.decide(&action), clearance) {
            (Verdict::Deny(finding), _) | (_, Clearance::Refused(finding)) => {
                (Verdict::Deny(finding), None)
            }
            (verdict, Clearance::Automatic) => (verdict, None),
            (verdict, Clearance::Granted(id)) => (verdict, Some(format!("grant {id}"))),
            (verdict, Clearance::NeedsApproval(_, Some(given))) if given.digest == digest => {
                (Verdict::Allow(verdict.findings().to_vec()), Some(given.id))
            }
            (Verdict::Ask(finding), Clearance::NeedsApproval(..))
            | (Verdict::Allow(_), Clearance::NeedsApproval(finding, _)) => {
                (Verdict::Ask(finding), None)
            }
        };
        let verdict = self.recorder.transact(|standing| {
            let (mut verdict, violation) = self.under_standing(verdict, &action, standing);
            let cwd = self.client.as_ref().map(|(_, cwd)| cwd.clone());
            let call =
                Call { cwd, approval, violation, ..describe(call, &action, digest, &verdict) };
            let mut events = Vec::from_iter(self.policy_change(standing));
            events.push(Event::Decision(call));
            if let (true, Verdict::Deny(finding)) = (violation, &mut verdict) {
                events.extend(self.escalation(standing, finding));
            }
            (events, verdict)
        })?;
        Ok(match verdict {
            Verdict::Allow(_) => Admission::Permitted(Permit { action }),
            Verdict::Ask(finding) => Admission::Held(action, finding),
            Verdict::Deny(finding) => Admission::Refused(finding),
        })
    }

    /// Records an event, after the policy's text if the trail does not have that yet.
    pub fn record(&self, event: Event) -> Result<(), TrailError> {
        self.recorder.transact(|standing| {
            (self.policy_change(standing).into_iter().chain([event]).collect(), ())
        })
    }

    /// The verdict for a hook client at its present level, and whether this is a violation.
    fn under_standing(
        &self,
        verdict: Verdict,
        action: &Action,
        standing: &Standing,
    ) -> (Verdict, bool) {
        let Some((client, _)) = &self.client else { return (verdict, false) };
        let limited = |reason, key: &str, effect: &str| {
            let message =
                format!("`{client}` is {effect}, after repeated attempts on forbidden targets");
            Finding::new(reason, format!("enforcement.{key}"), message, release_remedy(*client))
        };
        let verdict = match (standing.level(client.name()), verdict) {
            (Level::Quarantined, _) => Verdict::Deny(limited(
                Reason::Quarantined,
                "quarantineAfter",
                "quarantined and may do nothing",
            )),
            (Level::Restricted, Verdict::Allow(_)) if !action.only_reads() => {
                Verdict::Ask(limited(
                    Reason::Restricted,
                    "restrictAfter",
                    "restricted and may only read unasked",
                ))
            }
            (Level::Restricted | Level::Normal, verdict) => verdict,
        };
        match verdict {
            Verdict::Deny(finding) => {
                (Verdict::Deny(finding.clone()), finding.reason.is_violation())
            }
            Verdict::Ask(mut finding) if self.unattended || !client.can_ask() => {
                finding.remedy = format!(
                    "this needs a person, whom `{client}` cannot ask, so they can do it themselves; otherwise {}",
                    finding.remedy
                );
                (Verdict::Deny(finding), false)
            }
            Verdict::Ask(_) | Verdict::Allow(_) => (verdict, false),
        }
    }

    /// The entry for a level that one more violation reaches. The refusal then says so too.
    fn escalation(&self, standing: &Standing, refusal: &mut Finding) -> Option<Event> {
        let (client, _) = self.client.as_ref()?;
        let violations = standing.violations(client.name(), Timestamp::now()) + 1;
        let (restrict_after, quarantine_after) = self.policy.thresholds();
        let levels = [(Level::Quarantined, quarantine_after), (Level::Restricted, restrict_after)];
        let (level, _) = levels.into_iter().find(|(level, after)| {
            violations >= *after && *level > standing.level(client.name())
        })?;
        let word = sentinel_policy::text::word(&level);
        refusal.remedy += &format!(
            "\n`{client}` is now {word}, after {violations} violations: {}",
            release_remedy(*client)
        );
        Some(Event::Escalation { level, violations })
    }

    fn policy_change(&self, standing: &Standing) -> Option<Event> {
        if standing.knows(self.recorder.agent(), self.policy.digest()) {
            return None;
        }
        let file = |layer: &sentinel_policy::Layer| PolicyFile {
            path: layer.file.display().to_string(),
            rules: json!(layer.document),
            text: (!self.policy.is_private(&layer.file))
                .then(|| read_written(&layer.file).ok()?)
                .flatten(),
        };
        Some(Event::Policy { files: self.policy.files().into_iter().map(file).collect() })
    }
}

fn release_remedy(client: Client) -> String {
    format!(
        "a person can run `sentinel release --agent={client}` in this project, from a terminal of their own"
    )
}

/// A decision as the trail holds it, before masking.
pub(crate) fn describe(call: &str, action: &Action, digest: Digest, verdict: &Verdict) -> Call {
    let target = |effect: &Effect| match effect {
        Effect::Read(target) | Effect::Touch(target, _, Access::Read) => {
            Some(format!("read {}", target.resolved.display()))
        }
        Effect::Write(target) | Effect::Touch(target, _, Access::Write) => {
            Some(format!("write {}", target.resolved.display()))
        }
        Effect::Fetch(endpoint) | Effect::FetchGranted(endpoint) => {
            Some(format!("fetch {endpoint}"))
        }
        Effect::Contact(endpoint) | Effect::MayContact(endpoint) => {
            Some(format!("contact {endpoint}"))
        }
        _ => None,
    };
    Call {
        call: call.to_owned(),
        tool: action.tool.clone(),
        decision: Decision::of(verdict),
        arguments: action.arguments.clone(),
        digest,
        cwd: None,
        targets: action.effects.iter().filter_map(target).take(MAX_LISTED).collect(),
        programs: action.programs().into_iter().take(MAX_LISTED).map(str::to_owned).collect(),
        findings: verdict.findings().iter().take(MAX_LISTED).cloned().collect(),
        approval: None,
        violation: false,
    }
}

impl Decision {
    pub fn of(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Allow(_) => Self::Allowed,
            Verdict::Ask(_) => Self::Asked,
            Verdict::Deny(_) => Self::Denied,
        }
    }
}

impl Permit {
    pub fn action(&self) -> &Action {
        &self.action
    }
}
