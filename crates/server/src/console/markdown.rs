//! A model's Markdown. It loads nothing, holds no HTML of its own, and shows where each link leads.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use url::Url;

use super::parts::plain;

pub fn render(text: &str) -> Markup {
    // What closes each link or image that is open.
    let mut closers = Vec::new();
    let ours = |markup: Markup| Event::InlineHtml(markup.into_string().into());
    let events = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).map(
        |event| match event {
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => ours(plain(&text)),
            Event::Code(text) => ours(html! { code { (plain(&text)) } }),
            Event::SoftBreak => Event::HardBreak,
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            Event::Start(Tag::CodeBlock(_)) => {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
            }
            // Alignment would be an inline style, which the page's policy forbids.
            Event::Start(Tag::Table(columns)) => {
                Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
            }
            Event::Start(Tag::Heading { level, .. }) => Event::Start(Tag::Heading {
                level: lower(level),
                id: None,
                classes: Vec::new(),
                attrs: Vec::new(),
            }),
            Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(lower(level))),
            Event::Start(Tag::Image { dest_url, .. }) => {
                closers.push(
                    html! { span.quiet { " (an image, not loaded: " (plain(&dest_url)) ")" } },
                );
                ours(html! {})
            }
            Event::Start(Tag::Link { dest_url, .. }) => {
                closers.push(link(&dest_url));
                ours(html! {})
            }
            Event::End(TagEnd::Image | TagEnd::Link) => ours(closers.pop().unwrap_or_default()),
            event => event,
        },
    );
    let mut page = String::new();
    pulldown_cmark::html::push_html(&mut page, events);
    html! { div.prose { (PreEscaped(page)) } }
}

/// The address itself is what can be clicked, since following it may carry data out.
fn link(address: &str) -> Markup {
    match Url::parse(address).ok().filter(|it| ["http", "https"].contains(&it.scheme())) {
        Some(url) => {
            html! { " (" a href=(url) target="_blank" rel="noopener noreferrer" { (url) } ")" }
        }
        None => html! { span.quiet { " (" (plain(address)) ")" } },
    }
}

fn lower(level: HeadingLevel) -> HeadingLevel {
    if level <= HeadingLevel::H2 { HeadingLevel::H2 } else { HeadingLevel::H3 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_can_neither_load_nor_run_anything() {
        let hostile = "<script>x</script>\n\n![a](http://e.test/p.png) <img src=x> [b](javascript:x) [c](#/inbox)\n\n```\" onclick=x\n<b>\n```\n|a|\n|:-:|\n|b|";
        let page = render(hostile).into_string();
        for forbidden in ["<script", "<img", "href", "<b>", "onclick", "style="] {
            assert!(!page.contains(forbidden), "{forbidden} is in {page}");
        }
    }

    #[test]
    fn ordinary_markdown_is_kept_and_a_link_shows_its_address() {
        let page = render("**a** [b](https://e.test/?q=1)").into_string();
        assert!(page.contains("<strong>a</strong> b (<a href=\"https://e.test/?q=1\""), "{page}");
        assert!(page.contains(">https://e.test/?q=1</a>"), "{page}");
    }
}
