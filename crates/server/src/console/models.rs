//! The first start, the models, and what they have used.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use sentinel_guard::Status;
use sentinel_harness::models::{self, PREFERRED_LOCAL_MODEL};
use sentinel_harness::{Grouping, UsageSummary};
use sentinel_host::doctor::{self, ModelChecks};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_policy::text;

use super::act::{self, Act, field};
use super::page::{Fragment, Page};
use super::parts::{self, amount, encode, pill, plain};
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

const DAYS: u16 = 30;

pub fn register(routes: &mut Routes) {
    routes.page("setup", Viewer, welcome);
    routes.page("models", Viewer, overview);
    routes.add("POST /ui/doctor", Admin, "", |call: &Call, Nothing| {
        Ok(Fragment(html! { ul.rows { @for it in doctor::machine(&call.settings, ModelChecks { probes: true, is_required: true }) {
            (parts::row(None, plain(&it.name), parts::problem(&it.detail), match it.status {
                Status::Ok => pill("good", "Fine"),
                Status::Note => pill("warn", "Note"),
                Status::Fail => pill("bad", "Failing"),
            }))
        } } }))
    });
}

pub fn welcome(call: &Call, _: Nothing) -> Result<Page> {
    let providers = [
        ("ollama", "Ollama"),
        ("anthropic", "Anthropic"),
        ("openai", "OpenAI or compatible"),
        ("gemini", "Gemini"),
    ];
    let form = Act::new(call, "POST /api/setup").then("#/chat").done("The model answers").form("Check it and go on", html! {
        div.segments role="radiogroup" aria-label="Provider" { @for (value, name) in providers {
            label { input type="radio" name="provider" value=(value) checked[value == "ollama"]; span { (name) } }
        } }
        (field("Model", &format!("The provider's name for it. With Ollama, `{PREFERRED_LOCAL_MODEL}` is a good start."), html! { input name="model" required autocomplete="off"; }))
        div.hosted { (field("Key", "It is kept where no sandbox can read it.", html! { input name="api_key" type="password" autocomplete="off"; })) }
        (act::optional("Address", "endpoint", "Only for a server other than the provider's usual one."))
        div.local { (act::switch("Download the model if it is missing", "pull", true)) }
        @if !models::list(&call.settings).is_empty() { (act::switch("Make it the default", "default", false)) }
        p.quiet data-progress data-keep role="status" {}
    });
    let body = html! {
        p.lede { "Agents work in a sandbox with the network closed, ask before they change anything, and leave a signed record. All that they need is a model." }
        @if let Ok(found) = models::choose(&call.settings, None) {
            div.notice.good { b { (plain(&found.model.name)) " is ready" } ", " (parts::quoted(&found.source)) ". " a href="#/chat" { "Start a chat" } ", or choose another below." }
        }
        @if form.0.is_empty() { (parts::empty("Choosing a model is for an admin", parts::quoted("Ask one to log in here, or to run `sentinel setup`."))) } @else { div.card.setup { (form) } }
        p.quiet { "Only guarding Claude Code or Codex? That takes no model: see " a href="#/projects" { "guarded projects" } "." }
    };
    Ok(Page::new("models", "Choose a model", body))
}

fn overview(call: &Call, _: Nothing) -> Result<Page> {
    let (aliases, days) = (models::list(&call.settings), call.store.usage(Grouping::Day, DAYS)?);
    let total = |part: fn(&UsageSummary) -> u64| days.iter().map(part).sum::<u64>();
    let figures = [
        ("Calls", amount(total(|it| it.calls))),
        ("Tokens in", amount(total(|it| it.usage.input_tokens))),
        ("Tokens out", amount(total(|it| it.usage.output_tokens))),
        ("Cost of priced models", format!("{:.2}", days.iter().fold(0.0, |sum, it| sum + it.cost))),
    ];
    let body = html! {
        (parts::section("usage", "The last 30 days", html! {
            @if days.is_empty() { (parts::empty("No model has been called", html! { a href="#/chat" { "Start a chat" } ", and its tokens appear here." })) }
            @else {
                dl.figures { @for (name, value) in figures { div.card { dt { (name) } dd { (value) } } } }
                (chart(&days))
                div.pair { (shares("By model", &call.store.usage(Grouping::Model, DAYS)?)) (shares("By agent", &call.store.usage(Grouping::Agent, DAYS)?)) }
            }
        }))
        (parts::section("models", "Models", html! {
            @if aliases.is_empty() { (parts::empty("No model is configured", html! { "Add one below." })) }
            @else { ul.rows { @for it in &aliases { (parts::row(
                None,
                html! { (plain(&it.name)) @if it.is_default { " " (pill("busy", "Default")) } },
                html! { (plain(&it.model)) " · " (text::word(&it.provider)) " · " (plain(&it.endpoint)) },
                html! {
                    @if !it.is_default { (Act::new(call, "PUT /api/config/default_leader_model").with("value", &it.name).button("Make default")) }
                    (Act::removal(call, format!("/api/models/{}", encode(&it.name)), format!("{}, with its stored key", it.name)).button("Remove"))
                },
            )) } } }
            @if call.may(Admin) { div.actions { a.button href="#/setup" { "Add a model" } } }
        }))
        @if call.may(Admin) { (parts::section("health", "Health", Act::new(call, "POST /ui/doctor").around("stack", html! { div.actions { button { "Check the sandbox and the model" } } }))) }
    };
    Ok(Page::new("models", "Models and usage", body))
}

fn tokens(it: &UsageSummary) -> u64 {
    it.usage.input_tokens + it.usage.output_tokens
}

fn chart(days: &[UsageSummary]) -> Markup {
    let most = days.iter().map(tokens).max().unwrap_or_default().max(1);
    let date = |back: u16| {
        Offset::UTC
            .to_datetime(
                Timestamp::now()
                    .checked_sub(SignedDuration::from_hours(24 * i64::from(back)))
                    .unwrap_or_default(),
            )
            .date()
            .to_string()
    };
    html! { figure.card.chart {
        figcaption { b { "Tokens a day" } span.key.input { "in" } span.key.output { "out" } span.end.quiet { "peak " (amount(most)) } }
        svg viewBox={ "0 0 " (DAYS * 10) " 100" } preserveAspectRatio="none" role="img" aria-label="Tokens a day" {
            @for place in 0..DAYS { @if let Some(day) = days.iter().find(|it| it.name == date(DAYS - 1 - place)) {
                @let [input, output] = [day.usage.input_tokens, day.usage.output_tokens].map(|it| it as f64 / most as f64 * 100.0);
                g {
                    title { (day.name) ": " (day.usage.input_tokens) " in, " (day.usage.output_tokens) " out" }
                    rect.input x=(place * 10 + 1) y=(100.0 - input) width="8" height=(input) {}
                    rect.output x=(place * 10 + 1) y=(100.0 - input - output) width="8" height=(output) {}
                }
            } }
        }
        p.axis { span { (date(DAYS - 1)) } span { "Today" } }
    } }
}

fn shares(title: &str, rows: &[UsageSummary]) -> Markup {
    let most = rows.iter().map(tokens).max().unwrap_or_default();
    html! { div.card { h3 { (title) } ul.shares { @for it in rows.iter().take(8) {
        li { span { (plain(&it.name)) } span.quiet { (amount(tokens(it))) } meter value=(tokens(it)) max=(most) aria-label="Share of tokens" {} }
    } } } }
}
