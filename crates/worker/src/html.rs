//! The readable part of a page, as Markdown. It is written token by token with no tree, so that
//! time and memory grow only with the page's length.

use std::borrow::Cow;

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use url::Url;

use crate::page::MAX_TEXT_BYTES;

/// Deeper elements still give their text.
const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 8;
const MAX_LINK_BYTES: usize = 2048;

#[derive(Default)]
struct Writer {
    base: Option<Url>,
    title: Option<String>,
    text: String,
    /// The parts that the page itself marks as its main content.
    main: String,
    open: Vec<Element>,
    /// What comes before the next text, if there is any more: line feeds, a space, then marks.
    breaks: usize,
    space: bool,
    marks: String,
}

#[derive(Default)]
struct Element {
    name: String,
    within: Within,
    /// The length of the text at its start, and of the marks that were waiting.
    start: (usize, usize),
    /// Ends what its marks began.
    closing: String,
    /// The number of an ordered list's next item.
    next: Option<u64>,
    is_main: bool,
}

/// What an element hands down to those in it.
#[derive(Clone, Copy, Default)]
struct Within {
    skipped: bool,
    main: bool,
    article: bool,
    /// A heading, a link or a cell, which must stay on one line.
    line: bool,
    code: bool,
    preformatted: bool,
    lists: usize,
}

pub(crate) fn to_text(html: &str, url: &str) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut writer = Writer { base: Url::parse(url).ok(), ..Writer::default() };
    for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
        match token {
            Token::StartTag(tag) => writer.start(&tag),
            Token::EndTag(tag) => writer.end(&[&String::from_utf8_lossy(&tag.name)], &[]),
            Token::String(text) => writer.write(&String::from_utf8_lossy(&text)),
            _ => {}
        }
        if writer.text.len() > MAX_TEXT_BYTES {
            return writer.text;
        }
    }
    writer.close_from(0);
    let text = match (writer.main.trim(), writer.text.trim()) {
        ("", "") => "[the page has no text; it may need JavaScript]",
        ("", text) | (text, _) => text,
    };
    match writer.title.filter(|title| !title.is_empty()) {
        Some(title) => format!("Title: {title}\n\n{text}"),
        None => text.to_owned(),
    }
}

impl Writer {
    fn start(&mut self, tag: &StartTag<()>) {
        let name = &*String::from_utf8_lossy(&tag.name);
        match name {
            "li" => self.end(&["li"], &["ul", "ol", "menu"]),
            "dt" | "dd" => self.end(&["dt", "dd"], &["dl"]),
            "td" | "th" => self.end(&["td", "th"], &["table"]),
            "tr" => self.end(&["tr"], &["table"]),
            "a" => self.end(&["a"], &[]),
            _ if breaks(name) > 0 => self.end(&["p"], &[]),
            _ => {}
        }
        let outer = self.within();
        let role = attribute(tag, "role").unwrap_or_default();
        let mut element = Element { name: name.to_owned(), within: outer, ..Element::default() };
        element.is_main = !outer.main && (name == "main" || role == "main");
        element.within.main |= element.is_main;
        element.within.article |= element.is_main || name == "article";
        element.within.skipped |= is_clutter(name, tag, outer);
        if !element.within.skipped {
            self.separate(name, outer);
        }
        element.start = (self.text.len(), self.marks.len());
        if !element.within.skipped {
            self.mark(tag, &mut element);
        }
        let is_void = matches!(name, "area" | "base" | "br" | "col" | "embed" | "hr" | "img")
            || matches!(name, "input" | "link" | "meta" | "param" | "source" | "track" | "wbr");
        // A script's code must stay out however deep it is, and nothing opens within one.
        let is_raw = html5gum::naive_next_state(&tag.name).is_some();
        if is_raw || !is_void && !tag.self_closing && self.open.len() < MAX_DEPTH {
            self.open.push(element);
        } else {
            self.marks.truncate(element.start.1);
        }
    }

    /// Prepares what stands before and after an element's text.
    fn mark(&mut self, tag: &StartTag<()>, element: &mut Element) {
        let outer = element.within;
        let within = &mut element.within;
        let link = |name| {
            let target = attribute(tag, name).filter(|it| !it.starts_with('#'))?;
            let url = self.base.as_ref()?.join(&target).ok();
            url.filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"))
                .filter(|url| url.as_str().len() <= MAX_LINK_BYTES)
        };
        let (opening, closing) = match element.name.as_str() {
            "base" => return self.base = link("href").or(self.base.clone()),
            "br" if outer.preformatted => return self.write("\n"),
            _ if outer.preformatted => return,
            "br" if outer.line => return self.space = true,
            "br" => return self.breaks = (self.breaks + 1).min(2),
            "img" => {
                let description = attribute(tag, "alt").filter(|it| !it.trim().is_empty());
                return description
                    .into_iter()
                    .for_each(|it| self.write(&format!("[image: {it}]")));
            }
            "pre" => {
                (within.preformatted, within.code) = (true, true);
                self.breaks = self.breaks.max(1);
                ("```\n".to_owned(), "\n```".to_owned())
            }
            "code" | "kbd" | "samp" if !outer.code => {
                within.code = true;
                ("`".to_owned(), "`".to_owned())
            }
            "a" if !outer.code => {
                let Some(url) = link("href") else { return };
                within.line = true;
                ("[".to_owned(), format!("]({url})"))
            }
            "ul" | "menu" => return within.lists += 1,
            "ol" => {
                element.next = attribute(tag, "start").and_then(|it| it.parse().ok()).or(Some(1));
                return within.lists += 1;
            }
            "li" if !outer.line => {
                let list = self.open.last_mut().and_then(|list| list.next.as_mut());
                let number = list.map(|next| std::mem::replace(next, next.saturating_add(1)));
                let indent = "  ".repeat(outer.lists.saturating_sub(1).min(MAX_INDENT));
                (indent + &number.map_or("- ".to_owned(), |it| format!("{it}. ")), String::new())
            }
            "blockquote" if !outer.line => ("> ".to_owned(), String::new()),
            "sup" => ("^".to_owned(), String::new()),
            "del" | "s" => ("~~".to_owned(), "~~".to_owned()),
            // The mark of an empty cell stays, so that the columns after it keep their places.
            "td" | "th" => {
                self.marks.push_str("| ");
                (within.line, self.space, element.start.1) = (true, true, self.marks.len());
                return;
            }
            "table" => return within.line = false,
            name => {
                let Some(level) = heading(name).filter(|_| !outer.line) else { return };
                within.line = true;
                ("#".repeat(level) + " ", String::new())
            }
        };
        self.marks += &opening;
        element.closing = closing;
    }

    /// Closes the innermost open element with one of `names`, unless one of `walls` is within it.
    fn end(&mut self, names: &[&str], walls: &[&str]) {
        let is = |list: &[&str], element: &Element| list.contains(&element.name.as_str());
        let found = self.open.iter().enumerate().rfind(|(_, it)| is(names, it) || is(walls, it));
        if let Some((depth, _)) = found.filter(|(_, element)| is(names, element)) {
            self.close_from(depth);
        }
    }

    fn close_from(&mut self, depth: usize) {
        while let Some(element) = (self.open.len() > depth).then(|| self.open.pop()).flatten() {
            if element.within.skipped {
                continue;
            }
            if self.text.len() == element.start.0 {
                self.marks.truncate(element.start.1);
            } else {
                self.marks.clear();
                if element.name == "pre" && self.text.ends_with('\n') {
                    self.text.pop();
                }
                self.text += &element.closing;
            }
            if element.is_main {
                self.main += self.text.get(element.start.0..).unwrap_or_default();
            }
            if element.name == "pre" {
                self.breaks = 1;
            }
            self.separate(&element.name, self.within());
        }
    }

    fn separate(&mut self, name: &str, outer: Within) {
        match breaks(name) {
            0 => {}
            _ if outer.preformatted => self.breaks = usize::from(!self.text.ends_with('\n')),
            _ if outer.line && name != "table" => self.space = true,
            _ if outer.lists > 0 => self.breaks = self.breaks.max(1),
            breaks => self.breaks = self.breaks.max(breaks),
        }
    }

    fn write(&mut self, text: &str) {
        if let [.., last] = self.open.as_slice()
            && last.name == "title"
            && !self.open.iter().any(|element| element.name == "svg")
        {
            self.title.get_or_insert_with(|| Vec::from_iter(text.split_whitespace()).join(" "));
        }
        let within = self.within();
        if within.skipped {
            return;
        }
        if within.preformatted {
            let is_first = self.marks.ends_with('\n');
            return self.put(if is_first { text.trim_start_matches('\n') } else { text });
        }
        for (place, word) in text.split(char::is_whitespace).enumerate() {
            self.space |= place > 0;
            self.put(word);
        }
    }

    fn put(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        match (std::mem::take(&mut self.breaks), std::mem::take(&mut self.space)) {
            (0, true) => self.text.push(' '),
            (breaks, _) => self.text.extend(std::iter::repeat_n('\n', breaks)),
        }
        self.text.extend([std::mem::take(&mut self.marks).as_str(), text]);
    }

    fn within(&self) -> Within {
        self.open.last().map(|element| element.within).unwrap_or_default()
    }
}

/// What a reader would not see, or would pass over.
fn is_clutter(name: &str, tag: &StartTag<()>, outer: Within) -> bool {
    let has = |name, values: &[&str]| attribute(tag, name).is_some_and(|it| values.contains(&&*it));
    let style = attribute(tag, "style").unwrap_or_default().replace(' ', "");
    match name {
        "script" | "style" | "noscript" | "template" | "title" | "svg" | "canvas" | "iframe"
        | "noembed" | "noframes" | "nav" | "dialog" | "select" | "textarea" => true,
        "aside" | "footer" if !outer.article => true,
        "button" if !outer.line => true,
        // Pages hide these until their scripts have run.
        "html" | "body" => false,
        _ => {
            attribute(tag, "hidden").is_some_and(|it| it != "until-found")
                || has("aria-hidden", &["true"])
                || has("role", &["navigation", "banner", "contentinfo", "search", "menu"])
                || style.contains("display:none")
        }
    }
}

/// The line feeds around an element.
fn breaks(name: &str) -> usize {
    match name {
        "p" | "pre" | "blockquote" | "table" | "dl" | "hr" | "figure" | "section" | "article"
        | "main" | "header" | "footer" | "aside" | "nav" | "details" | "form" => 2,
        "div" | "li" | "tr" | "dt" | "dd" | "caption" | "figcaption" | "summary" | "address" => 1,
        "ul" | "ol" | "menu" => 2,
        _ if heading(name).is_some() => 2,
        _ => 0,
    }
}

fn heading(name: &str) -> Option<usize> {
    name.strip_prefix('h')?.parse().ok().filter(|level| (1..=6).contains(level))
}

fn attribute<'a>(tag: &'a StartTag<()>, name: &str) -> Option<Cow<'a, str>> {
    tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_markdown() {
        let cases = [
            ("<h2>A <i>b</i></h2>c &amp;\n d<p>e<br>f<p>g", "## A b\n\nc & d\n\ne\nf\n\ng"),
            ("<ol start=3><li><p>a<ul><li>b<li></ul><li>c</ol>d", "3. a\n  - b\n4. c\n\nd"),
            (
                "x<pre>\n<code>if a &lt; b:\n    <b>c</b>\n</code></pre>y",
                "x\n\n```\nif a < b:\n    c\n```\n\ny",
            ),
            ("see <a href=../b> <code>c</code></a>.", "see [`c`](https://a.test/b)."),
            (
                "<base href=//b.test/><a href=c><div>d</div><div>e</div></a>",
                "[d e](https://b.test/c)",
            ),
            ("<a href=#top>a</a> <a href='javascript:b()'>b</a><a href=c></a>", "a b"),
            (
                "<table><tr><th>a<th><th>c<tr><td><p>1<td>2<td><tr><td>3</table>",
                "| a | | c\n| 1 | 2\n| 3",
            ),
            ("a<script>'</p>'</script><svg><title>t</title><path/></svg><!-- c -->b", "ab"),
            ("<nav>a</nav><p hidden>b<p>c<i style='display: none'>d</i><footer>e", "c"),
            ("<title> T </title>menu<main>a<aside>b</aside></main>more", "Title: T\n\na\n\nb"),
            ("<img alt='A cat' src=x><img src=y> 10<sup>3</sup>", "[image: A cat] 10^3"),
            ("<pre><ul><li>a</ul></pre></ul></b>", "```\na\n```"),
            ("<div id=app></div>", "[the page has no text; it may need JavaScript]"),
        ];
        for (html, text) in cases {
            assert_eq!(to_text(html, "https://a.test/x/y"), text, "{html}");
        }
    }

    #[test]
    fn deep_nesting_keeps_the_text_and_drops_the_scripts() {
        let html = "<span>".repeat(5000) + "<script>code</script>text";
        assert_eq!(to_text(&html, "https://a.test"), "text");
    }
}
