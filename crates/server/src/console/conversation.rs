//! A run's events as people would tell them: messages, and calls together with their results.

use jiff::Timestamp;
use maud::{Markup, html};
use sentinel_guard::record::{self, Decision};
use sentinel_harness::{Event, History, Logged, Outcome, RunSummary, Status, ToolResult};
use sentinel_host::activity::Activity;
use sentinel_muzzle::ToolCall;
use sentinel_policy::text;

use super::act::Act;
use super::markdown;
use super::parts::{self, exact, pill, plain};
use crate::call::Call;

/// Of a longer run only the end is shown at first.
const SHOWN: usize = 300;
const SHOWN_BYTES: usize = 8000;
const ROUTINE: &[&str] = &[
    "read_file",
    "list_dir",
    "search_files",
    "recall",
    "load_skill",
    "whoami",
    "list_agents",
    "list_runs",
    "find_tools",
    "Read",
    "Glob",
    "Grep",
];

pub struct Story<'a> {
    pub call: &'a Call,
    pub history: &'a History,
    pub activity: &'a Activity,
    items: Vec<Item<'a>>,
}

enum Item<'a> {
    Person { seq: u32, by: &'a str, text: &'a str, is_steering: bool },
    Reply(u32, &'a str),
    Use(Use<'a>),
    Note(u32, &'static str, String),
}

struct Use<'a> {
    number: u32,
    seq: u32,
    request: &'a ToolCall,
    subject: Option<&'a str>,
    preview: Option<&'a str>,
    answer: Option<String>,
    child: Option<&'a str>,
    result: Option<&'a ToolResult>,
    times: [Option<Timestamp>; 2],
}

impl<'a> Story<'a> {
    pub fn of(call: &'a Call, history: &'a History, activity: &'a Activity) -> Self {
        // Where in `items` each call is, and the call that last asked.
        let (mut items, mut places, mut asking) = (Vec::new(), Vec::new(), 0);
        for Logged { seq, time, event } in &history.events {
            let (seq, mut requests) = (*seq, [].as_slice());
            let person = |by, text, is_steering| Item::Person { seq, by, text, is_steering };
            let mut update = |number: u32, change: &dyn Fn(&mut Use<'a>)| {
                if let Some(Item::Use(it)) = places
                    .get((number as usize).wrapping_sub(1))
                    .and_then(|at: &usize| items.get_mut(*at))
                {
                    change(it);
                }
            };
            match event {
                Event::ApprovalRequested(pending) => {
                    asking = pending.call;
                    update(asking, &|it| {
                        (it.subject, it.preview) =
                            (Some(pending.subject.as_str()), Some(pending.preview.as_str()));
                        it.answer = None;
                    });
                }
                Event::ApprovalAnswered { approved, by, .. } => update(asking, &|it| {
                    it.answer =
                        Some(format!("{} by {by}", if *approved { "approved" } else { "denied" }))
                }),
                Event::ToolStarted { call, subject, .. } => update(*call, &|it| {
                    (it.subject, it.times) = (Some(subject.as_str()), [Some(*time), None])
                }),
                Event::ToolFinished { call, result, .. } => update(*call, &|it| {
                    (it.result, it.times) = (Some(result), [it.times[0], Some(*time)])
                }),
                Event::Delegated { call, child, task } => update(*call, &|it| {
                    (it.child, it.subject) = (Some(child.as_str()), Some(task.task.as_str()))
                }),
                Event::RunStarted(task) => {
                    let asker =
                        task.parent.as_ref().and_then(|it| it.agents.last()).map(|it| it.as_str());
                    items.push(person(
                        asker.or(task.caller.as_deref()).unwrap_or("Task"),
                        &task.task,
                        false,
                    ));
                }
                Event::UserMessage { text, by } => items.push(person(by, text, false)),
                Event::Steered { text, by } => items.push(person(by, text, true)),
                Event::QuestionAnswered { answer, by, .. } => items.push(person(by, answer, false)),
                Event::ModelReplied(reply) => {
                    items.extend(
                        (!reply.content.trim().is_empty())
                            .then_some(Item::Reply(seq, &reply.content)),
                    );
                    requests = &reply.calls;
                }
                Event::Called(request) => requests = std::slice::from_ref(request),
                Event::ClientStep { kind, text } if kind == "text" => {
                    items.push(Item::Reply(seq, text))
                }
                Event::RunDone { answer } if !matches!(items.last(), Some(Item::Reply(_, last)) if last == answer) => {
                    items.push(Item::Reply(seq, answer))
                }
                Event::RunFailed { reason } => items.push(Item::Note(seq, "bad", reason.clone())),
                Event::Warning { text } => items.push(Item::Note(seq, "warn", text.clone())),
                Event::RunCancelled => items.push(Item::Note(seq, "", "Stopped.".to_owned())),
                Event::Compacted { .. }
                | Event::BudgetExtended { .. }
                | Event::IntentsFound { .. } => {
                    items.extend(
                        sentinel_harness::describe::event(event).map(|it| Item::Note(seq, "", it)),
                    );
                }
                _ => {}
            }
            for request in requests {
                places.push(items.len());
                let number = places.len() as u32;
                items.push(Item::Use(Use {
                    number,
                    seq,
                    request,
                    subject: None,
                    preview: None,
                    answer: None,
                    child: None,
                    result: None,
                    times: [None; 2],
                }));
            }
        }
        Self { call, history, activity, items }
    }

    pub fn conversation(&self, is_whole: bool) -> Markup {
        let skipped = if is_whole { 0 } else { self.items.len().saturating_sub(SHOWN) };
        let is_routine = |item: &Item<'_>| matches!(item, Item::Use(it) if ROUTINE.contains(&&*it.request.name) && it.answer.is_none() && it.result.is_some_and(|it| it.outcome == Outcome::Ok));
        html! {
            @if skipped > 0 { a.button.more href={ "#/runs/" (self.history.summary.id) "?whole=true" } { "Show " (skipped) " earlier" } }
            @for group in self.items.get(skipped..).unwrap_or_default().chunk_by(|a, b| is_routine(a) && is_routine(b)) {
                @match group {
                    [Item::Use(first), _, ..] => details.folded id={ "reads-" (first.number) } {
                        summary { (group.len()) " routine reads" }
                        @for item in group { (self.item(item)) }
                    },
                    _ => @for item in group { (self.item(item)) },
                }
            }
            @for event in &self.history.queued {
                @if let Event::Steered { text, by } | Event::UserMessage { text, by } = event {
                    div.message.person { div.who { (self.name_of(by)) " " (pill("warn", "Queued")) } div.bubble { (plain(text)) } }
                }
            }
        }
    }

    /// Each call and each child as a bar on the run's own time.
    pub fn timeline(&self) -> Markup {
        let History { summary, children, events, .. } = self.history;
        let ended =
            |run: &RunSummary| if run.status.has_ended() { run.updated } else { Timestamp::now() };
        let (start, end) = (
            summary.created,
            ended(summary).max(events.last().map_or(summary.created, |it| it.time)),
        );
        let share = |time: Timestamp| {
            (time.as_millisecond() - start.as_millisecond()) as f64
                / (end.as_millisecond() - start.as_millisecond()).max(1) as f64
                * 99.0
        };
        let line = |depth: usize, label: Markup, tone: &str, from: Timestamp, to: Timestamp| {
            html! { li.span data-depth=(depth.min(3)) {
                div.label { (label) }
                svg.track viewBox="0 0 100 4" preserveAspectRatio="none" aria-hidden="true" { rect class=(tone) x=(format!("{:.2}", share(from))) width=(format!("{:.2}", (share(to) - share(from)).max(1.0))) height="4" {} }
                span.quiet { (duration(from, to)) }
            } }
        };
        let tone = |status| match status {
            Status::Done => "good",
            Status::Failed | Status::Cancelled => "bad",
            Status::Running => "busy",
            _ => "warn",
        };
        let child = |run: &RunSummary, depth| {
            line(
                depth,
                html! { a href={ "#/runs/" (run.id) "?view=timeline" } { b { (run.agent) } " " (plain(&run.title)) } },
                tone(run.status),
                run.created,
                ended(run),
            )
        };
        let uses = Vec::from_iter(
            self.items.iter().filter_map(|it| if let Item::Use(it) = it { Some(it) } else { None }),
        );
        html! { ul.timeline {
            (line(0, html! { b { (summary.agent) } " " (plain(&summary.title)) }, tone(summary.status), start, end))
            @for it in uses.iter().skip(uses.len().saturating_sub(SHOWN)) {
                @if let Some(run) = children.iter().find(|run| it.child == Some(&run.id)) {
                    @for (depth, run) in subtree(children, run, 1) { (child(run, depth)) }
                } @else if let Some(from) = it.times[0].or(it.times[1]) {
                    @let label = html! { a href={ "#/runs/" (summary.id) "?whole=true&at=call-" (it.number) } { code { (plain(&it.request.name)) } " " (plain(&text::shorten(&it.subject(), 80))) } };
                    (line(1, label, it.result.map_or("busy", |it| if it.outcome == Outcome::Ok { "good" } else { "bad" }), from, it.times[1].unwrap_or(end)))
                }
            }
        } }
    }

    fn name_of<'b>(&self, person: &'b str) -> &'b str {
        if self.call.settings.actor.as_deref() == Some(person) { "You" } else { person }
    }

    fn item(&self, item: &Item<'_>) -> Markup {
        match item {
            Item::Person { seq, by, text, is_steering } => {
                html! { div.message.person id={ "said-" (seq) } {
                    div.who { (self.name_of(by)) @if *is_steering { " " (pill("good", "Delivered")) } }
                    div.bubble { (plain(text)) }
                } }
            }
            Item::Reply(seq, text) => {
                html! { div.message id={ "said-" (seq) } { div.who { (self.history.summary.agent) } (markdown::render(text)) } }
            }
            Item::Note(seq, tone, text) => {
                html! { div class={ "notice " (tone) } id={ "said-" (seq) } { (parts::problem(text)) } }
            }
            Item::Use(it) => self.tool_use(it),
        }
    }

    fn tool_use(&self, it: &Use<'_>) -> Markup {
        let (run, number, subject) = (&self.history.summary, it.number, it.subject());
        let child = self.history.children.iter().find(|run| it.child == Some(&run.id));
        let decision = self.activity.decisions.get(&number.to_string()).map(|it| &it.call);
        let state = match (child, it.result.map(|it| it.outcome)) {
            (Some(child), _) => parts::status(child.status),
            (_, Some(Outcome::Ok)) => html! {},
            (_, Some(Outcome::Denied)) => pill("bad", "Denied"),
            (_, Some(Outcome::Error | Outcome::Invalid)) => pill("bad", "Failed"),
            (_, None) if run.status == Status::Running => pill("busy", "Working"),
            (_, None) if run.status.has_ended() => pill("", "Not finished"),
            (_, None) => pill("warn", "Waiting"),
        };
        let why = decision.map(|decision| html! {
            (text::word(&decision.decision)) " "
            @match (decision.findings.first(), &decision.approval) {
                (_, Some(grant)) if grant.starts_with("grant") => a.rule href="#/guardrails?at=grants" { (grant) },
                (Some(finding), _) => { (parts::rule(finding)) }
                (None, _) if decision.decision == Decision::Allowed => a.rule href="#/guardrails?at=tools" { "tools." (plain(&decision.tool)) },
                _ => {}
            }
        });
        html! { details.use id={ "at-call-" (number) } {
            summary {
                code { (plain(&it.request.name)) }
                span.subject { @if let Some(child) = child { b { (child.agent) } " " } (plain(&text::shorten(&subject, 160))) }
                @if let Some(answer) = &it.answer { span.quiet { (answer) } }
                (state)
            }
            @match it.preview.filter(|it| it.contains("\n@@ ")) {
                Some(diff) => (parts::diff(&text::shorten(diff, 10 * SHOWN_BYTES))),
                None if it.request.name == "run_command" => (parts::command(&subject)),
                None => pre.command { (exact(&text::shorten(&it.request.arguments, SHOWN_BYTES))) },
            }
            @if let Some(result) = it.result {
                pre.result { (plain(&text::shorten(&result.output, SHOWN_BYTES))) }
                @if let Some(refused) = &result.refused { div.notice.warn { (parts::quoted(refused)) " " a href={ "#/runs/" (run.id) "?view=confinement" } { "Review" } } }
            }
            div.actions.quiet {
                @if let Some(why) = why { span { (why) } (Act::new(self.call, format!("GET /api/runs/{}/receipts/{number}", run.id)).download("Receipt", &format!("receipt-{}-{number}.json", run.id))) }
                @if let Some(child) = child { a href={ "#/runs/" (child.id) } { "Open " (child.agent) "'s run" } }
                a href={ "#/runs/" (run.id) "?view=events&at=" (it.seq) } { "Event " (it.seq) }
            }
        } }
    }
}

impl Use<'_> {
    fn subject(&self) -> String {
        let written = || {
            Some(record::subject(&serde_json::from_str(&self.request.arguments).ok()?)?.to_owned())
        };
        self.subject.map(str::to_owned).or_else(written).unwrap_or_default()
    }
}

fn subtree<'a>(
    all: &'a [RunSummary],
    top: &'a RunSummary,
    depth: usize,
) -> Vec<(usize, &'a RunSummary)> {
    let children = all.iter().filter(|it| it.parent.as_ref() == Some(&top.id));
    [(depth, top)].into_iter().chain(children.flat_map(|it| subtree(all, it, depth + 1))).collect()
}

fn duration(from: Timestamp, to: Timestamp) -> String {
    match to.as_millisecond() - from.as_millisecond() {
        short @ ..1000 => format!("{} ms", short.max(0)),
        long => parts::span(long / 1000),
    }
}
