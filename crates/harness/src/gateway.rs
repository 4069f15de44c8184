//! Connects Muzzle to the trail and the accounts, for the loop and for other programs.

use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver, SyncSender};

use sentinel_guard::{Identity, Recorder, record};
use sentinel_muzzle::{
    Action, Admission, Finding, Gateway, Key, Listener, MuzzleError, Provider, Witness,
};
use sentinel_policy::text;

use crate::budget::{Account, Accounts};
use crate::run::TRAIL;
use crate::{HarnessError, Settings, models};

/// Findings beyond this many that nobody has read are still on the trail.
const MAX_NOTICES: usize = 64;
/// The agent that the calls of `sentinel muzzle serve` are booked to.
const SERVED: &str = "muzzle";

/// Serves one confined agent CLI until it is dropped.
///
/// The CLI must send plain JSON and ask for no hosted tool that was not granted. For Codex that
/// means `features.enable_request_compression = false` and a `web_search` other than `live`.
pub struct ClientGateway {
    /// The key to give the client. With none, its own login goes through to the provider.
    pub placeholder: Option<String>,
    /// What inspection changed or stopped, for the person.
    pub notices: Receiver<Finding>,
    _listener: Listener,
}

struct TrailWitness {
    recorder: Recorder,
    notices: SyncSender<Finding>,
}

pub fn for_client(
    settings: &Settings,
    provider: Provider,
    listener: TcpListener,
    recorder: &Recorder,
    run: &str,
) -> Result<ClientGateway, HarnessError> {
    let model = models::for_client(settings, provider)?;
    let placeholder = model.key.is_some().then(Key::issue).transpose()?;
    let admission =
        placeholder.as_deref().map(Key::new).map_or(Admission::Passthrough, Admission::Issued);
    // A subscription has limits of its own, and no bill that could run away.
    let account =
        Account { has_default_limit: placeholder.is_some(), ..Account::of(run, recorder.agent()) };
    let (gateway, notices) = open(settings, account, recorder);
    let listener = Listener::start(listener, gateway, vec![model], admission)?;
    Ok(ClientGateway { placeholder, notices, _listener: listener })
}

/// Serves every model that is configured or has a key, to whoever holds `key`.
pub fn serve(
    settings: &Settings,
    socket: TcpListener,
    key: &str,
) -> Result<(Listener, Receiver<Finding>), HarnessError> {
    let (gateway, notices) = for_person(settings, SERVED)?;
    let admission = Admission::Issued(Key::new(key));
    Ok((Listener::start(socket, gateway, models::served(settings)?, admission)?, notices))
}

/// A gateway for calls that belong to no run.
pub fn for_person(
    settings: &Settings,
    agent: &str,
) -> Result<(Gateway, Receiver<Finding>), HarnessError> {
    settings.gaps()?;
    let identity = Identity { masker: models::masker(&settings.config), ..Identity::of(agent) };
    let recorder = Recorder::open(&settings.places, TRAIL, identity)?;
    Ok(open(settings, Account::of("", agent), &recorder))
}

pub(crate) fn open(
    settings: &Settings,
    account: Account,
    recorder: &Recorder,
) -> (Gateway, Receiver<Finding>) {
    let mut masker = recorder.masker().clone();
    models::stored_keys(settings).iter().for_each(|it| masker.learn(it));
    let (notices, receiver) = mpsc::sync_channel(MAX_NOTICES);
    let witness = TrailWitness { recorder: recorder.clone(), notices };
    (Gateway::new(masker, Accounts::new(settings, account), witness), receiver)
}

impl Witness for TrailWitness {
    fn found(&self, model: &str, findings: &[Finding]) -> Result<(), MuzzleError> {
        let entry = |finding: &Finding| record::Event::Inspection {
            model: model.to_owned(),
            direction: text::word(&finding.direction),
            category: text::word(&finding.category),
            kind: finding.kind.clone(),
            action: text::word(&finding.action),
        };
        let recorded = self.recorder.transact(|_| (findings.iter().map(entry).collect(), ()));
        recorded.map_err(|cause| MuzzleError::Record(cause.to_string()))?;
        for finding in findings.iter().filter(|it| it.action > Action::Log) {
            let _ = self.notices.try_send(finding.clone());
        }
        Ok(())
    }
}
