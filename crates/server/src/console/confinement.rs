//! What really confined a run, and the hosts that it met.

use std::path::Path;

use maud::{Markup, html};
use sentinel_guard::Project;
use sentinel_harness::{Agent, Name, Remembered};
use sentinel_host::activity::{Activity, Blocked};
use sentinel_policy::Reason;
use serde_json::Value;

use super::act::Act;
use super::parts::{self, codes, pill, quoted};
use crate::call::Call;

/// Each layer that the attestation lacks, with its fix.
pub fn gaps(attestation: &Value) -> Vec<String> {
    let fix = |gap: String| match gap.contains("sentinel doctor") {
        true => gap,
        false => format!("{gap}\n help: remove that key from the configuration"),
    };
    texts(attestation, "/gaps").into_iter().map(fix).collect()
}

pub fn layers(attestation: &Value) -> Markup {
    let at = |pointer| attestation.pointer(pointer).unwrap_or(&Value::Null);
    let layer = |name: &str, holds: bool, detail: Markup| {
        parts::row(
            None,
            html! { (name) },
            detail,
            if holds { pill("good", "In force") } else { pill("bad", "Missing") },
        )
    };
    let (namespaces, limiter) = (
        texts(attestation, "/sandbox/namespaces"),
        at("/sandbox/limited_by").as_str().unwrap_or_default(),
    );
    let paths = |pointer| codes(texts(attestation, pointer));
    let body = html! {
        @for gap in gaps(attestation) { div.notice.bad { (parts::problem(&gap)) } }
        ul.rows {
            (layer("Namespaces", !namespaces.is_empty(), html! { @if namespaces.is_empty() { "Programs see the names of files and processes outside." } @else { (namespaces.join(", ")) } }))
            (layer("Landlock", at("/sandbox/landlock_abi").is_number(), html! { "The kernel checks each path. ABI " (at("/sandbox/landlock_abi")) }))
            (layer("Seccomp", *at("/sandbox/seccomp") == true, html! { "Dangerous system calls are refused." }))
            (layer("Network", *at("/egress/default") == "deny", html! { "Closed, but for the hosts that are granted." }))
            (layer("Limits", !limiter.is_empty(), html! { "By " (limiter) @if limiter == "rlimits" { ", for each process. " code { "sentinel doctor" } " says how to get a cgroup." } }))
            @if *at("/gateway") == true { (layer("Gateway", true, html! { "A leashed user, who holds no key and has no other route." })) }
            @if *at("/muzzle_inspected") == true || !at("/muzzle_enabled").is_null() {
                (layer("Inspection of model traffic", *at("/muzzle_inspected") == true, html! { "Muzzle masks secrets on their way to the model. " a href="#/guardrails?at=muzzle" { "Its rules" } }))
            }
        }
        div.card { (parts::facts([
            ("Writes", paths("/sandbox/write")),
            ("Reads", paths("/sandbox/read")),
            ("Hidden", paths("/sandbox/hidden")),
            ("Read-only", paths("/sandbox/frozen")),
            ("Hosts", paths("/egress/hosts")),
            ("Variables", paths("/sandbox/env")),
        ])) }
    };
    parts::section("confinement", "Confinement", body)
}

/// A run's grant goes to its `agent`, and an `exec`'s to its project.
pub fn hosts(call: &Call, activity: &Activity, agent: Option<&Name>, is_live: bool) -> Markup {
    let granted = match agent {
        Some(agent) => Agent::find(&call.settings, agent)
            .map(|it| [it.sandbox.hosts, it.policy.allow.network_hosts].concat())
            .ok(),
        None => Project::containing(Path::new(&activity.workspace))
            .ok()
            .and_then(|it| Some(Remembered::of(call.places(), &it).ok()?.hosts)),
    }
    .unwrap_or_default();
    let grants = |Blocked { host, finding }: &Blocked| {
        let host = sentinel_policy::Endpoint::parse(host, 443)
            .map_or_else(|_| host.clone(), |it| it.rule().to_string());
        let (is_fetch, leash) = (finding.rule.starts_with("policy."), || {
            Act::new(call, "POST /api/leash/allow").with("host", &host).done("Allowed")
        });
        let is_granted = granted.iter().any(|it| it.to_string() == host);
        html! { @if is_granted { (pill("good", "Allowed since")) } @else if finding.reason == Reason::UnlistedHost {
            @if is_live && !is_fetch { (leash().with("run", &activity.run).button("Allow for this run")) }
            @match agent {
                Some(agent) => (Act::new(call, format!("POST /api/agents/{agent}/hosts")).with("host", &host).with("fetch", is_fetch)
                    .confirm(format!("Let {agent} {} {host} from now on?", if is_fetch { "fetch pages from" } else { "and its programs reach" }))
                    .done("Allowed from its next turn on").button(&format!("Allow for {agent}"))),
                None => (leash().with("directory", &activity.workspace).with("span", "always")
                    .confirm(format!("Let every sandbox of this project reach {host}?")).button("Allow for this project")),
            }
        } }
    };
    let body = html! {
        @if activity.blocked.is_empty() && activity.reached.is_empty() { p.quiet { "It has tried to reach no host." } }
        @else { ul.rows {
            @for it in &activity.blocked {
                (parts::row(None, html! { (codes([&it.host])) (pill("bad", "Blocked")) }, html! { (quoted(&it.finding.message)) " " (parts::rule(&it.finding)) }, grants(it)))
            }
            @for host in &activity.reached { (parts::row(None, codes([host]), html! {}, pill("good", "Reached"))) }
        } }
    };
    parts::section("hosts", "Hosts", body)
}

fn texts(attestation: &Value, pointer: &str) -> Vec<String> {
    let list = attestation.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    list.filter_map(Value::as_str).map(str::to_owned).collect()
}
