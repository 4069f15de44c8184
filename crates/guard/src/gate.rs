//! Ask the policy, append to the trail, and only then hand out a permit.

use sentinel_policy::mask::Masker;
use sentinel_policy::{Access, Action, Digest, Effect, Finding, Policy, Verdict};
use sentinel_trail::TrailError;

use crate::Recorder;
use crate::record::{Decision, Event};

/// Targets beyond this many are covered by the digest and not listed.
const MAX_TARGETS: usize = 32;

pub struct Gate {
    policy: Policy,
    recorder: Recorder,
    masker: Masker,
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
    pub fn new(policy: Policy, recorder: Recorder, masker: Masker) -> Self {
        Self { policy, recorder, masker }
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
            (verdict, Clearance::NeedsApproval(_, Some(given))) if given.digest == digest => {
                (Verdict::Allow(verdict.findings().to_vec()), Some(given.id))
            }
            (Verdict::Ask(finding), Clearance::NeedsApproval(..))
            | (Verdict::Allow(_), Clearance::NeedsApproval(finding, _)) => {
                (Verdict::Ask(finding), None)
            }
        };
        self.recorder.record(Event::Decision {
            call: self.masker.bounded(call),
            tool: self.masker.bounded(&action.tool),
            decision: match verdict {
                Verdict::Allow(_) => Decision::Allowed,
                Verdict::Ask(_) => Decision::Asked,
                Verdict::Deny(_) => Decision::Denied,
            },
            arguments: self.masker.arguments(&action.arguments),
            digest,
            targets: self.targets(&action),
            findings: verdict
                .findings()
                .iter()
                .take(MAX_TARGETS)
                .map(|it| self.masked(it))
                .collect(),
            approval,
        })?;
        Ok(match verdict {
            Verdict::Allow(_) => Admission::Permitted(Permit { action }),
            Verdict::Ask(finding) => Admission::Held(action, finding),
            Verdict::Deny(finding) => Admission::Refused(finding),
        })
    }

    fn targets(&self, action: &Action) -> Vec<String> {
        let describe = |effect: &Effect| match effect {
            Effect::Read(target) | Effect::Touch(target, _, Access::Read) => {
                Some(format!("read {}", target.resolved.display()))
            }
            Effect::Write(target) | Effect::Touch(target, _, Access::Write) => {
                Some(format!("write {}", target.resolved.display()))
            }
            Effect::Fetch(endpoint) => Some(format!("fetch {endpoint}")),
            Effect::Contact(endpoint) | Effect::MayContact(endpoint) => {
                Some(format!("contact {endpoint}"))
            }
            Effect::Execute
            | Effect::Run(_)
            | Effect::Invoke
            | Effect::Consult
            | Effect::InvokeUnknown
            | Effect::Concern(_) => None,
        };
        let targets = action.effects.iter().filter_map(describe).take(MAX_TARGETS);
        targets.map(|target| self.masker.bounded(&target)).collect()
    }

    fn masked(&self, finding: &Finding) -> Finding {
        let [message, remedy] =
            [&finding.message, &finding.remedy].map(|it| self.masker.bounded(it));
        Finding::new(finding.reason, &finding.rule, message, remedy)
    }
}

impl Permit {
    pub fn action(&self) -> &Action {
        &self.action
    }
}
