//! Figures in Prometheus's text format.

use std::sync::atomic::Ordering;

use sentinel_harness::{Grouping, Status};
use sentinel_host::tokens::Role::Viewer;
use sentinel_policy::text;

use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::output::Typed;
use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    routes.add("GET /metrics", Viewer, "Figures for Prometheus", metrics);
}

fn metrics(call: &Call, _: Nothing) -> Result<Typed> {
    let (census, usage, mut page) =
        (call.store.census()?, call.store.usage(Grouping::Model, u16::MAX)?, String::new());
    let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        page += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        page.extend(samples.iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
    };
    let one = |value: f64| vec![(String::new(), value)];
    let count =
        |status: &Status| census.iter().find(|it| it.0 == *status).map_or(0.0, |it| it.1 as f64);
    family(
        "sentinel_runs",
        "Runs, by status.",
        Status::ALL.iter().map(|it| (labels(&[("status", &text::word(it))]), count(it))).collect(),
    );
    family(
        "sentinel_runs_driven",
        "Runs that this process is driving.",
        one(call.app.carrier.driving() as f64),
    );
    family(
        "sentinel_needs",
        "Approvals, questions and budgets that wait for a person.",
        one(call.store.count_needs()?.into()),
    );
    family(
        "sentinel_failed_jobs",
        "Jobs whose last due time failed.",
        one(call.store.failed_jobs(&call.settings)?.len() as f64),
    );
    let by_model = |value: fn(&sentinel_harness::UsageSummary) -> f64| {
        usage.iter().map(|it| (labels(&[("model", &it.name)]), value(it))).collect()
    };
    family("sentinel_model_calls_total", "Calls to models.", by_model(|it| it.calls as f64));
    family(
        "sentinel_input_tokens_total",
        "Tokens sent to models.",
        by_model(|it| it.usage.input_tokens as f64),
    );
    family(
        "sentinel_output_tokens_total",
        "Tokens that models wrote.",
        by_model(|it| it.usage.output_tokens as f64),
    );
    family(
        "sentinel_cost_total",
        "Money spent on models that have a price.",
        by_model(|it| it.cost),
    );
    let responses = call.app.responses.iter().enumerate().skip(2);
    let responses = responses.map(|(class, count)| {
        (labels(&[("code", &format!("{class}xx"))]), count.load(Ordering::Relaxed) as f64)
    });
    family("sentinel_http_responses_total", "Responses of this process.", responses.collect());
    let pages = std::fs::read_to_string("/proc/self/statm")
        .ok()
        .and_then(|it| it.split(' ').nth(1)?.parse::<f64>().ok());
    family(
        "process_resident_memory_bytes",
        "Resident memory.",
        pages.map(|it| one(it * rustix::param::page_size() as f64)).unwrap_or_default(),
    );
    let open = std::fs::read_dir("/proc/self/fd").map(|it| one(it.count() as f64));
    family("process_open_fds", "Open descriptors.", open.unwrap_or_default());
    Ok(Typed("text/plain; version=0.0.4; charset=utf-8", page.into()))
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| text::one_line(value).replace('\\', r"\\").replace('"', "\\\"");
    format!(
        "{{{}}}",
        Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))))
            .join(",")
    )
}
