//! Reports as one page that needs nothing else. Every value is escaped, and it runs no script.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sentinel_policy::text;

use super::{Period, Report};
use crate::Level;

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 110.0;
const BAR: f64 = 12.0;
/// Room above the bars for the marks of deviations.
const TOP: f64 = 16.0;

pub fn html(reports: &[Report], zone: &TimeZone) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Sentinel report" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body { main {
                h1 { "Sentinel report" }
                p.quiet { "Each agent is compared with its own past. A deviation is a reason to look, not a verdict." }
                @if reports.is_empty() { p { "No agent has made a call yet." } }
                @for report in reports { (section(report, zone)) }
            } }
        }
    };
    page.into_string()
}

/// One report, for a page that has styles for its classes.
pub fn section(report: &Report, zone: &TimeZone) -> Markup {
    let Period { allowed, asked, denied, from, to } = &report.total;
    html! {
        section {
            h2 {
                (text::one_line(&report.agent))
                @if report.level != Level::Normal { " " span.tag.denied { (text::word(&report.level)) } }
            }
            p.quiet { (text::one_line(report.directory.as_ref().unwrap_or(&report.trail))) }
            @if let Some(flaw) = &report.flaw { p.alarm { "The trail does not verify: " (flaw) ". Only the entries before that are shown." } }
            p.headline { (report.headline()) }
            @if !report.deviations.is_empty() {
                ul.deviations { @for deviation in &report.deviations {
                    li { (with_code(&deviation.message)) " " span.quiet { (local(deviation.time, zone)) ", entry " (deviation.seq) } }
                } }
            }
            @for note in &report.notes { p.quiet { (note) } }
            (timeline(report, zone))
            p.axis { span { (local(*from, zone)) } span { (local(*to, zone)) } }
            p.legend {
                span.tag.allowed { (allowed) " allowed" } span.tag.asked { (asked) " asked" } span.tag.denied { (denied) " denied" }
                @if report.recent.is_some() { span.quiet { "Shaded: the recent calls. ▼ marks a deviation." } }
            }
            @if !report.incidents.is_empty() {
                table {
                    caption { "Latest objections" }
                    thead { tr { th { "Time" } th { "Entry" } th { "Result" } th { "What" } } }
                    tbody { @for incident in report.incidents.iter().rev() { tr {
                        td { (local(incident.time, zone)) }
                        td { (incident.seq) }
                        td { span class={ "tag " (incident.kind) } { (incident.kind) } }
                        td { (with_code(&incident.what)) }
                    } } }
                }
            }
        }
    }
}

fn timeline(report: &Report, zone: &TimeZone) -> Markup {
    let (start, end) = (report.total.from.as_second(), report.total.to.as_second());
    let x = |time: Timestamp| {
        (time.as_second() - start) as f64 / (end - start).max(1) as f64 * (WIDTH - BAR)
    };
    let tallest = report.timeline.iter().map(Period::calls).max().unwrap_or(1) as f64;
    // A single denial among many calls must still be visible.
    let height = |calls: usize| {
        if calls == 0 { 0.0 } else { (calls as f64 / tallest * (HEIGHT - TOP - 6.0)).max(3.0) }
    };
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="Calls over time" {
            @if let Some(recent) = &report.recent {
                rect.recent x=(x(recent.from)) y="0" width=(WIDTH - x(recent.from)) height=(HEIGHT) {}
            }
            @for step in &report.timeline {
                @let [allowed, asked, denied] = [step.allowed, step.asked, step.denied].map(height);
                g {
                    title { (local(step.from, zone)) ": " (step.allowed) " allowed, " (step.asked) " asked, " (step.denied) " denied" }
                    @for (class, below, own) in [("allowed", 0.0, allowed), ("asked", allowed, asked), ("denied", allowed + asked, denied)] {
                        rect class=(class) x=(x(step.from)) y=(HEIGHT - below - own) width=(BAR) height=(own) {}
                    }
                }
            }
            @for deviation in &report.deviations {
                path.denied d={ "M" (x(deviation.time)) " 2h12l-6 10z" } { title { (text::one_line(&deviation.message)) } }
            }
        }
    }
}

/// Messages quote names in backticks.
fn with_code(message: &str) -> Markup {
    html! {
        @for (index, part) in text::one_line(message).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn local(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%F %H:%M").to_string()
}
