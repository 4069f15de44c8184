//! Weighs an action's effects against the rules and the `enforcement:` settings.

use std::num::NonZeroU32;

use super::{Access, Node, Policy};
use crate::document::{EgressScreen, Enforcement, ScopeBoundary, Switch, UnknownTools};
use crate::{Action, Effect, Endpoint, Finding, Host, Reason, Target, Verdict, text};

const RESTRICT_AFTER: u32 = 3;
const QUARANTINE_AFTER: u32 = 5;
const SSH_PORT: u16 = 22;

/// What one effect calls for.
enum Ruling {
    Note(Finding),
    Ask(Finding),
    Deny(Finding),
}

impl Policy {
    /// Any denial beats any question. A violation is reported ahead of other denials, so that
    /// adding a lesser offence to a call cannot keep it from being counted.
    pub fn decide(&self, action: &Action) -> Verdict {
        let (mut denial, mut question, mut notes) = (None, None, Vec::new());
        for effect in &action.effects {
            let unlisted = self.unlisted_kind(effect).map(Ruling::Deny);
            for ruling in self.ruling(&action.tool, effect).into_iter().chain(unlisted) {
                match ruling {
                    Ruling::Deny(finding) if finding.reason.is_violation() => {
                        return Verdict::Deny(finding);
                    }
                    Ruling::Deny(finding) => _ = denial.get_or_insert(finding),
                    Ruling::Ask(finding) => _ = question.get_or_insert(finding),
                    Ruling::Note(finding) if notes.last() == Some(&finding) => {}
                    Ruling::Note(finding) => notes.push(finding),
                }
            }
        }
        denial.map(Verdict::Deny).or(question.map(Verdict::Ask)).unwrap_or(Verdict::Allow(notes))
    }

    /// The numbers of violations that restrict and that quarantine an agent.
    pub fn thresholds(&self) -> (u32, u32) {
        let lowest = |key: fn(&Enforcement) -> Option<NonZeroU32>| {
            self.settings().filter_map(key).min().map(NonZeroU32::get)
        };
        (
            lowest(|it| it.restrict_after).unwrap_or(RESTRICT_AFTER),
            lowest(|it| it.quarantine_after).unwrap_or(QUARANTINE_AFTER),
        )
    }

    fn settings(&self) -> impl Iterator<Item = &Enforcement> {
        self.layers.iter().map(|layer| &layer.document.enforcement)
    }

    fn strictest<T: Ord>(&self, key: fn(&Enforcement) -> Option<T>, default: T) -> T {
        self.settings().filter_map(key).max().unwrap_or(default)
    }

    fn ruling(&self, tool: &str, effect: &Effect) -> Option<Ruling> {
        match effect {
            Effect::Read(target) => self.named_file(target, Access::Read),
            Effect::Write(target) => self.named_file(target, Access::Write),
            Effect::Touch(target, node, access) => {
                self.forbids_either_end(target, *node, *access).map(Ruling::Deny)
            }
            Effect::Fetch(endpoint) => self
                .forbids_host(endpoint)
                .or_else(|| self.unlisted_host(endpoint))
                .map(Ruling::Deny),
            Effect::FetchGranted(endpoint) => self.forbids_host(endpoint).map(Ruling::Deny),
            Effect::Contact(endpoint) => self.screen(endpoint, Ruling::Deny),
            Effect::MayContact(endpoint) => self.screen(endpoint, Ruling::Note),
            Effect::Concern(finding) => self.concern(finding.clone()),
            Effect::InvokeUnknown => self.unknown_tool(tool),
            Effect::Execute | Effect::Run(_) | Effect::Invoke | Effect::Consult => None,
        }
    }

    pub(crate) fn forbids_either_end(
        &self,
        target: &Target,
        node: Node,
        access: Access,
    ) -> Option<Finding> {
        let forbids = |path| self.forbids(path, node, access);
        forbids(&target.resolved)
            .or_else(|| (target.spelled != target.resolved).then(|| forbids(&target.spelled))?)
    }

    fn named_file(&self, target: &Target, access: Access) -> Option<Ruling> {
        if let Some(finding) = self.forbids_either_end(target, Node::File, access) {
            return Some(Ruling::Deny(finding));
        }
        let finding = self.out_of_scope(target)?;
        Some(match self.strictest(|it| it.scope_boundary, ScopeBoundary::Advisory) {
            ScopeBoundary::Advisory => Ruling::Note(finding),
            ScopeBoundary::Enforce => Ruling::Deny(finding),
        })
    }

    fn egress_screen(&self) -> EgressScreen {
        self.strictest(|it| it.egress_screen, EgressScreen::Off)
    }

    fn screen(&self, endpoint: &Endpoint, enforced: fn(Finding) -> Ruling) -> Option<Ruling> {
        if let Some(finding) = self.forbids_host(endpoint) {
            return Some(Ruling::Deny(finding));
        }
        let ruling = match self.egress_screen() {
            EgressScreen::Off => return None,
            EgressScreen::Warn => Ruling::Note,
            EgressScreen::Enforce => enforced,
        };
        let stays_here = match &endpoint.host {
            Host::Address(address) => address.is_loopback() || address.is_unspecified(),
            name @ Host::Name(_) => name.is_localhost(),
        };
        // Whoever lists a forge means `git@forge:` as well as `https://forge/`.
        let is_forge = endpoint.port == SSH_PORT
            && self.network_hosts().any(|it| it.names(&endpoint.host) && it.ports().contains(&443));
        self.unlisted_host(endpoint).filter(|_| !stays_here && !is_forge).map(ruling)
    }

    fn concern(&self, finding: Finding) -> Option<Ruling> {
        Some(match finding.reason {
            Reason::Destructive => match self.strictest(|it| it.ask_on_destructive, Switch::On) {
                Switch::On => Ruling::Ask(finding),
                Switch::Off => Ruling::Note(finding),
            },
            Reason::UnlistedHost => match self.egress_screen() {
                EgressScreen::Off => return None,
                EgressScreen::Warn => Ruling::Note(finding),
                EgressScreen::Enforce => Ruling::Ask(finding),
            },
            Reason::NotUnderstood | Reason::BroadReach => Ruling::Ask(finding),
            _ => Ruling::Deny(finding),
        })
    }

    /// A file that denies unknown tools is lifted only by its own list, so that a project cannot
    /// undo the operator's setting.
    fn unknown_tool(&self, tool: &str) -> Option<Ruling> {
        let lists = |settings: &Enforcement| {
            settings.allow_unknown_tools.iter().any(|name| match name.strip_suffix('*') {
                Some(prefix) => tool.starts_with(prefix),
                None => tool == name,
            })
        };
        let denies = |it: &Enforcement| it.unknown_tools == Some(UnknownTools::Deny) && !lists(it);
        let strict = self.layers.iter().find(|layer| denies(&layer.document.enforcement));
        if strict.is_none() && self.settings().any(lists) {
            return None;
        }
        let tool = text::shorten(tool, 200);
        let file = strict.map_or(Self::FILE_NAME.into(), |layer| layer.file.to_string_lossy());
        let finding = Finding::new(
            Reason::UnknownTool,
            "enforcement.unknownTools",
            format!("`{tool}` is not a tool that Sentinel knows"),
            format!("a person can add it to `enforcement.allowUnknownTools` in `{file}`"),
        );
        Some(if strict.is_some() { Ruling::Deny(finding) } else { Ruling::Note(finding) })
    }
}
