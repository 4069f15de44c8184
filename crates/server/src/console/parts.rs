//! Pieces that many pages share. maud escapes every value; these also show what would be invisible.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sentinel_harness::{Broken, RunSummary, Status};
use sentinel_policy::{Finding, text};

const MAX_GAP_COLUMNS: usize = 32;
const MAX_BLANK_LINES: usize = 2;

/// Text with each control, invisible or reordering character written out. Lines and tabs stay.
pub fn plain(text: &str) -> Markup {
    let is_hidden = |it: char| !matches!(it, '\n' | '\t') && text::is_unsafe(it);
    revealed(text, is_hidden)
}

/// Like [`plain`], for what will be run or written, where even an odd space may matter.
pub fn exact(text: &str) -> Markup {
    let is_joiner = |it| matches!(it, '\u{200c}' | '\u{200d}' | '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    revealed(text, |it| {
        !matches!(it, '\n' | '\t' | ' ')
            && (text::is_unsafe(it) || it.is_whitespace() || is_joiner(it))
    })
}

/// A command, with any padding that could push a part of it out of sight counted instead.
pub fn command(text: &str) -> Markup {
    let is_space = |it: char| matches!(it, ' ' | '\t');
    let count = |amount, noun| html! { mark.hidden { (counted(amount, noun)) } };
    let line = |mut rest: &str| {
        let mut shown = String::new();
        while !rest.is_empty() {
            let (word, after) = rest.split_at(rest.find(is_space).unwrap_or(rest.len()));
            let (gap, after) =
                after.split_at(after.find(|it| !is_space(it)).unwrap_or(after.len()));
            let is_padding = gap.len() + 3 * gap.matches('\t').count() > MAX_GAP_COLUMNS;
            shown += &html! { (exact(word)) @if is_padding { " " (count(gap.len(), "blank")) " " } @else { (gap) } }.0;
            rest = after;
        }
        PreEscaped(shown)
    };
    let lines = Vec::from_iter(text.split('\n'));
    let groups = lines.chunk_by(|a, b| a.chars().chain(b.chars()).all(is_space));
    html! { pre.command { @for group in groups {
        @if group.len() > MAX_BLANK_LINES { (count(group.len(), "blank line")) "\n" }
        @else { @for it in group { (line(it)) "\n" } }
    } } }
}

fn revealed(text: &str, is_hidden: impl Fn(char) -> bool + Copy) -> Markup {
    html! { @for piece in text.split_inclusive(is_hidden) {
        @match piece.chars().next_back().filter(|it| is_hidden(*it)) {
            Some(hidden) => { (piece.trim_end_matches(hidden)) mark.hidden { (format!("U+{:04X}", u32::from(hidden))) } }
            None => (piece),
        }
    } }
}

/// Our own messages quote names in backticks.
pub fn quoted(message: &str) -> Markup {
    html! { @for (index, part) in message.split('`').enumerate() {
        @if index % 2 == 1 { code { (plain(part)) } } @else { (plain(part)) }
    } }
}

/// An error and its remedy.
pub fn problem(message: &str) -> Markup {
    let (cause, remedy) = message.split_once("\n help: ").unwrap_or((message, ""));
    html! { div.problem { p { (quoted(cause)) } @if !remedy.is_empty() { p.remedy { (quoted(remedy)) } } } }
}

pub fn broken(files: &[Broken], folder: Option<&str>) -> Markup {
    html! { @for Broken { name, error } in files {
        div.notice.bad {
            b { (plain(name)) " is broken. " }
            @if let Some(folder) = folder { a href={ "#/edit/" (folder) "/" (encode(name)) } { "Edit the file" } }
            (problem(error))
        }
    } }
}

pub fn diff(patch: &str) -> Markup {
    let head = patch.split_terminator('\n').take_while(|it| !it.starts_with("@@")).count();
    let class = |line: &str, is_in_hunk: bool| match line.as_bytes().first() {
        Some(b'+') if is_in_hunk => "added",
        Some(b'-') if is_in_hunk => "removed",
        Some(b' ') if is_in_hunk => "",
        _ => "place",
    };
    html! { pre.diff { @for (index, line) in patch.split_terminator('\n').enumerate() {
        span class=(class(line, index > head)) { (exact(line)) "\n" }
    } } }
}

/// A link to where the rule is explained.
pub fn rule(Finding { rule, .. }: &Finding) -> Markup {
    let places = [
        ("tools.", "tools"),
        ("built-in floor", "floor"),
        ("sandbox.", "hosts"),
        ("policy.", "policy"),
        ("enforcement.", "policy"),
    ];
    let place = places.iter().find(|it| rule.starts_with(it.0)).map_or("asking", |it| it.1);
    html! { a.rule href={ "#/guardrails?at=" (place) } { (plain(&rule.replace('`', ""))) } }
}

pub fn pill(tone: &str, label: impl Display) -> Markup {
    html! { span class={ "pill " (tone) } { (label) } }
}

pub fn status(status: Status) -> Markup {
    match status {
        Status::Running => pill("busy", "Running"),
        Status::WaitingApproval => pill("warn", "Needs approval"),
        Status::WaitingInput => pill("warn", "Needs an answer"),
        Status::Done => pill("good", "Done"),
        Status::Failed => pill("bad", "Failed"),
        Status::Cancelled => pill("", "Cancelled"),
    }
}

/// One line of a list.
pub fn row(link: Option<String>, title: Markup, detail: Markup, aside: Markup) -> Markup {
    html! { li.row {
        div.lead {
            @if let Some(link) = link { a.title href=(link) { (title) } } @else { span.title { (title) } }
            div.quiet { (detail) }
        }
        div.aside { (aside) }
    } }
}

pub fn runs(runs: &[RunSummary]) -> Markup {
    html! { ul.rows { @for run in runs {
        @let origin = run.cron_job.as_ref().map_or_else(|| text::word(&run.kind), |job| format!("job {job}"));
        (row(
            Some(format!("#/runs/{}", run.id)),
            plain(&run.task),
            html! { (run.agent) " · " (origin) " · " (ago(run.created)) },
            status(run.status),
        ))
    } } }
}

/// What an empty list says instead: what it is for, and what to do next.
pub fn empty(title: &str, next: Markup) -> Markup {
    html! { div.empty { p { b { (title) } } p { (next) } } }
}

pub fn section(id: &str, title: &str, body: Markup) -> Markup {
    html! { section id={ "at-" (id) } { h2 { (title) } (body) } }
}

/// A form that opens on demand. Nothing, if the token may not send it.
pub fn drawer(label: &str, form: Markup) -> Markup {
    html! { @if !form.0.is_empty() { details.drawer { summary { (label) } (form) } } }
}

/// Each tab is a link and a name.
pub fn tabs<'a>(current: &str, tabs: impl IntoIterator<Item = (String, &'a str)>) -> Markup {
    html! { ul.tabs { @for (link, name) in tabs {
        li { a href=(link) aria-current=[(name == current).then_some("page")] { (name) } }
    } } }
}

pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts.into_iter().filter(|it| !it.1.0.is_empty()) { dt { (name) } dd { (value) } } } }
}

pub fn codes<T: Display>(items: impl IntoIterator<Item = T>) -> Markup {
    html! { @for item in items { code { (exact(&item.to_string())) } " " } }
}

pub fn or_none(markup: Markup) -> Markup {
    if markup.0.is_empty() {
        html! { span.quiet { "None" } }
    } else {
        markup
    }
}

pub fn ago(time: Timestamp) -> Markup {
    let words = match Timestamp::now().as_second() - time.as_second() {
        -1..10 => "just now".to_owned(),
        past @ 0.. => format!("{} ago", span(past)),
        future => format!("in {}", span(-future)),
    };
    html! { time datetime=(time) { (words) } }
}

/// The browser puts it into its own zone.
pub fn clock(time: Timestamp) -> Markup {
    html! { time data-clock datetime=(time) { (time.strftime("%T")) } }
}

pub fn span(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        3600..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

pub fn amount(number: u64) -> String {
    let (scale, unit) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|it| number as f64 >= it.0)
        .unwrap_or((1.0, ""));
    format!("{}{unit}", (number as f64 / scale * 10.0).round() / 10.0)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// For a path's part or a query's value.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
