//! A person's answer to what a run waits for. Any process can give it, and the first one counts.

use sentinel_guard::record::{self, Decision};
use sentinel_guard::{Identity, Recorder};
use serde::Deserialize;

use crate::event::{Event, PendingApproval, Rule};
use crate::run::TRAIL;
use crate::store::{Need, Request, grant, post};
use crate::{HarnessError, Settings, Store, task};

#[derive(Clone, Debug)]
pub enum Answer {
    Approve(Reach),
    /// With a note for the model.
    Deny(Option<String>),
    /// To a question.
    Reply(String),
    /// The run may use its budget once more.
    Extend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    #[default]
    Once,
    /// Every call of this tool, in this run.
    Run,
    /// The approval's [`Rule`], for this agent in this workspace.
    Always,
}

impl Answer {
    /// `id` is a need's, or that of a run in whose tree exactly one need takes such an answer.
    pub fn give(self, settings: &Settings, store: &Store, id: &str) -> Result<Need, HarnessError> {
        store.transact(|transaction| {
            let (need, by) = (self.addressee(store, id)?, settings.person());
            let (id, recorder) = (need.id().to_owned(), recorder(settings, &need)?);
            let verb = self.verb();
            // The trail comes first: only then may the run act on the answer.
            let event = match (self, &need.request) {
                (Self::Approve(reach), Request::Approval(pending)) => {
                    if let Some(rule) = lasting(pending, reach)? {
                        let run = (reach == Reach::Run).then_some(need.run_id.as_str());
                        let span = if run.is_some() {
                            "this run".to_owned()
                        } else {
                            format!("good in {}", need.workspace)
                        };
                        recorder.defer(record::Event::Change {
                            what: format!("grant {id}: {rule}, for {span}"),
                        });
                        grant(transaction, &need, run, &rule, &by)?;
                    }
                    sign(&recorder, pending, Decision::Allowed)?;
                    Event::ApprovalAnswered { id, approved: true, by: by.clone(), note: None }
                }
                (Self::Deny(note), Request::Approval(pending)) => {
                    sign(&recorder, pending, Decision::Denied)?;
                    Event::ApprovalAnswered { id, approved: false, by: by.clone(), note }
                }
                (Self::Reply(answer), _) => {
                    task::check_message(&answer)?;
                    Event::QuestionAnswered { id, answer, by: by.clone() }
                }
                _ => {
                    recorder.record(record::Event::Change {
                        what: format!("extend the budget of run {}", need.root_id),
                    })?;
                    transaction.execute(
                        "UPDATE runs SET extensions = extensions + 1 WHERE id = ?",
                        [&need.root_id],
                    )?;
                    Event::BudgetExtended { by: by.clone() }
                }
            };
            transaction.execute(
                "UPDATE approvals SET pending = 0, answered_by = ?, answer = ? WHERE id = ?",
                [&by, verb, need.id()],
            )?;
            post(transaction, &need.run_id, &event).map(|()| need)
        })
    }

    fn verb(&self) -> &'static str {
        match self {
            Self::Approve(_) => "approved",
            Self::Deny(_) => "denied",
            Self::Reply(_) => "answered",
            Self::Extend => "extended",
        }
    }

    /// The need that [`Self::give`] would answer.
    pub fn addressee(&self, store: &Store, id: &str) -> Result<Need, HarnessError> {
        let mut needs = match (store.need(id), store.find_run(id)) {
            (Err(HarnessError::NotFound { .. }), Ok(run)) => store.needs_of(&run)?,
            (Err(HarnessError::NotFound { .. }), Err(error @ HarnessError::Ambiguous(_))) => {
                return Err(error);
            }
            (need, _) => vec![need?],
        };
        let what = match self {
            Self::Approve(_) | Self::Deny(_) => "approval",
            Self::Reply(_) => "answer to a question",
            Self::Extend => "budget",
        };
        needs.retain(|need| {
            matches!(
                (self, &need.request),
                (Self::Approve(_) | Self::Deny(_), Request::Approval(_))
                    | (Self::Reply(_), Request::Question { .. })
                    | (Self::Extend, Request::Budget { .. })
            )
        });
        // All the runs of a tree share one budget.
        needs.truncate(if matches!(self, Self::Extend) { 1 } else { usize::MAX });
        match <[Need; 1]>::try_from(needs) {
            Ok([need]) => Ok(need),
            Err(needs) if needs.is_empty() => Err(HarnessError::invalid(
                format!("`{id}` waits for no {what}"),
                format!("`sentinel show {id}` says where it stands"),
            )),
            Err(needs) => {
                let ids: Vec<_> = needs.iter().map(Need::id).collect();
                Err(HarnessError::invalid(
                    format!("run `{id}` waits for more than one {what}"),
                    format!("name one of {}", ids.join(", ")),
                ))
            }
        }
    }
}

fn lasting(pending: &PendingApproval, reach: Reach) -> Result<Option<Rule>, HarnessError> {
    match (reach, &pending.rule) {
        (Reach::Once, _) => Ok(None),
        (Reach::Run, Some(rule)) => Ok(Some(Rule { subject: None, ..rule.clone() })),
        (Reach::Always, Some(rule)) => Ok(Some(rule.clone())),
        (_, None) => Err(HarnessError::invalid(
            format!("this `{}` call needs a person each time", pending.tool),
            "approve it once",
        )),
    }
}

fn recorder(settings: &Settings, need: &Need) -> Result<Recorder, HarnessError> {
    let policy =
        if let Request::Approval(pending) = &need.request { Some(pending.policy) } else { None };
    let identity = Identity { run: need.run_id.clone(), policy, ..settings.identity(&need.agent) };
    Ok(Recorder::open(&settings.places, TRAIL, identity)?)
}

fn sign(
    recorder: &Recorder,
    pending: &PendingApproval,
    decision: Decision,
) -> Result<(), HarnessError> {
    let (approval, call) = (pending.id.clone(), pending.call.to_string());
    Ok(recorder.record(record::Event::Approval {
        approval,
        call,
        digest: pending.digest,
        decision,
    })?)
}
