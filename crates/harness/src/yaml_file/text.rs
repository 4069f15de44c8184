//! Changes one value of a YAML text and leaves every other byte, comments included, as it was.
//!
//! The parser says where each node is. New values are written on one line, which fits anywhere.

use std::ops::Range;

use serde_json::Value;
use yaml_edit::{AsYaml, YamlFile, YamlNode};

/// A key, or a place in a list.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    Item(usize),
}

/// The text of the value at `path`. A scalar comes without its quotes.
pub fn get(text: &str, path: &[Step]) -> Option<String> {
    match path.iter().try_fold(root(text)?, |node, step| child(&node, step))? {
        YamlNode::Scalar(scalar) => Some(scalar.as_string()),
        node => {
            let span = span(text, &node)?;
            Some(
                " ".repeat(column(text, span.start)?.min(indent(text, span.start)?))
                    + text.get(span)?,
            )
        }
    }
}

/// Sets `path` to `value`, which is YAML on one line. An item past a list's end is appended.
pub(crate) fn set(text: &str, path: &[Step], value: &str) -> Option<String> {
    let Some(mut node) = root(text) else {
        return Some(with_line_end(text) + block(path, value, 0).trim_start() + "\n");
    };
    let mut rest = path;
    while let Some((next, after)) =
        rest.split_first().and_then(|(it, after)| Some((child(&node, it)?, after)))
    {
        (node, rest) = (next, after);
    }
    let span = span(text, &node)?;
    let is_flow = text.get(span.clone())?.starts_with(['[', '{']);
    let is_empty = match (&node, rest.first()) {
        (YamlNode::Mapping(mapping), Some(Step::Key(_))) => mapping.is_empty(),
        (YamlNode::Sequence(sequence), Some(Step::Item(_))) => sequence.is_empty(),
        _ => return replace(text, span, rest, value),
    };
    if is_flow {
        let entry = flow(rest, value);
        let end = text.get(..span.end - 1)?.trim_end().trim_end_matches(',').len();
        let comma = if is_empty { "" } else { ", " };
        return splice(text, end..end, &[comma, entry.get(1..entry.len() - 1)?].concat());
    }
    let end = line_end(text, span.end)?;
    splice(text, end..end, &block(rest, value, column(text, span.start)?))
}

/// Removes an item from the list at `path`.
pub(crate) fn remove_item(text: &str, path: &[Step], index: usize) -> Option<String> {
    let list = path.iter().try_fold(root(text)?, |node, step| child(&node, step))?;
    let item = span(text, &child(&list, &Step::Item(index))?)?;
    if text.get(span(text, &list)?)?.starts_with('[') {
        let after = text.get(item.end..)?;
        let rest = after.trim_start().strip_prefix(',').map_or(after, str::trim_start);
        return splice(text, item.start..text.len() - rest.len(), "");
    }
    let dash = text.get(..item.start)?.rfind('-')?;
    splice(text, dash - column(text, dash)?..(line_end(text, item.end)? + 1).min(text.len()), "")
}

/// A value as YAML on one line.
pub fn written(value: &Value) -> String {
    let is_plain = |text: &str| {
        text.starts_with(|it: char| it.is_ascii_alphabetic())
            && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
            && !["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf"]
                .contains(&&*text.to_lowercase())
    };
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(written).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let field = |(key, value): (&String, _)| {
                format!("{}: {}", written(&key.as_str().into()), written(value))
            };
            format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        other => sentinel_policy::text::inert_json(&other.to_string()),
    }
}

fn replace(text: &str, span: Range<usize>, rest: &[Step], value: &str) -> Option<String> {
    let before = text.get(..span.start)?;
    let is_own_line = before.trim_end_matches(' ').ends_with('\n');
    if !span.is_empty() && !is_own_line {
        return splice(text, span, &flow(rest, value));
    }
    // The key has nothing or a block after it, and perhaps a comment on its own line.
    let uncommented = |line: &str| line.split('#').next().unwrap_or_default().trim_end().len();
    let mut start = before.len();
    let colon = before.split_inclusive('\n').rev().find_map(|line| {
        start -= line.len();
        (uncommented(line) > 0).then(|| start + uncommented(line))
    })?;
    let end = line_end(text, colon)?;
    let text = if span.is_empty() { text.to_owned() } else { splice(text, end..span.end, "")? };
    match rest {
        [] => splice(&text, colon..colon, &format!(" {value}")),
        _ => splice(&text, end..end, &block(rest, value, indent(&text, colon)? + 2)),
    }
}

/// New lines that lead along `path` to `value`, each after a line feed.
fn block(path: &[Step], value: &str, indent: usize) -> String {
    match path {
        [] => format!(" {value}"),
        [Step::Key(key), rest @ ..] => format!(
            "\n{:indent$}{}:{}",
            "",
            written(&key.as_str().into()),
            block(rest, value, indent + 2)
        ),
        [Step::Item(_), rest @ ..] => format!("\n{:indent$}- {}", "", flow(rest, value)),
    }
}

fn flow(path: &[Step], value: &str) -> String {
    path.iter().rev().fold(value.to_owned(), |inner, step| match step {
        Step::Key(key) => format!("{{{}: {inner}}}", written(&key.as_str().into())),
        Step::Item(_) => format!("[{inner}]"),
    })
}

fn root(text: &str) -> Option<YamlNode> {
    text.parse::<YamlFile>().ok()?.document()?.as_mapping().map(YamlNode::Mapping)
}

fn child(node: &YamlNode, step: &Step) -> Option<YamlNode> {
    match step {
        Step::Key(key) => node.as_mapping()?.get(key.as_str()),
        Step::Item(index) => node.as_sequence()?.get(*index),
    }
}

/// From a node's first character to its last, without the comments and blank lines around it.
fn span(text: &str, node: &YamlNode) -> Option<Range<usize>> {
    let syntax = node.as_node()?;
    let tokens = syntax.descendants_with_tokens().filter_map(|it| it.into_token());
    let mut solid = tokens
        .filter(|it| !it.text().trim().is_empty() && !it.text().starts_with('#'))
        .map(|it| Range::<usize>::from(it.text_range()));
    let start = usize::from(syntax.text_range().start());
    let first = solid.next().unwrap_or(start..start);
    Some(first.start..solid.last().map_or(first.end, |last| last.end))
        .filter(|it| text.get(it.clone()).is_some())
}

fn column(text: &str, at: usize) -> Option<usize> {
    text.get(..at)?.rsplit('\n').next().map(str::len)
}

fn indent(text: &str, at: usize) -> Option<usize> {
    text.get(at - column(text, at)?..)?.find(|it| it != ' ' && it != '-')
}

fn line_end(text: &str, at: usize) -> Option<usize> {
    Some(text.get(at..)?.find('\n').map_or(text.len(), |it| at + it))
}

fn with_line_end(text: &str) -> String {
    if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") }
}

fn splice(text: &str, range: Range<usize>, new: &str) -> Option<String> {
    Some([text.get(..range.start)?, new, text.get(range.end..)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(dotted: &str) -> Vec<Step> {
        dotted.split('.').map(|it| it.parse().map_or(Step::Key(it.into()), Step::Item)).collect()
    }

    #[test]
    fn only_the_value_changes() {
        for (before, dotted, after) in [
            ("", "a.b", "a:\n  b: X\n"),
            ("# top", "a", "# top\na: X\n"),
            ("# top\na: 1   # why\nb: 2\n", "a", "# top\na: X   # why\nb: 2\n"),
            ("a: 1 # why\n# end\n", "b", "a: 1 # why\nb: X\n# end\n"),
            (
                "a:\n    b: 1 # why\n\n# next\nc: 2",
                "a.d",
                "a:\n    b: 1 # why\n    d: X\n\n# next\nc: 2",
            ),
            ("a: {b: 1} # why\n", "a.c.d", "a: {b: 1, c: {d: X}} # why\n"),
            ("a: []\n", "a.0", "a: [X]\n"),
            ("a: # why\nb: 1\n", "a.0", "a: # why\n  - X\nb: 1\n"),
            ("a: # why\nb: 1\n", "a", "a: X # why\nb: 1\n"),
            ("a: null\n", "a.b", "a: {b: X}\n"),
            ("a: # why\n- 1\n- 2\nb: 1\n", "a", "a: X # why\nb: 1\n"),
            ("a:\n- n: 1\n  m: 2 # why\nb: 1\n", "a.1", "a:\n- n: 1\n  m: 2 # why\n- X\nb: 1\n"),
            ("a:\n  - n: 1\n  - n: 2\n", "a.0.m", "a:\n  - n: 1\n    m: X\n  - n: 2\n"),
            ("a:\n  - n: 1\n    m: 2\n  - n: 2\n", "a.0", "a:\n  - X\n  - n: 2\n"),
        ] {
            assert_eq!(set(before, &path(dotted), "X").as_deref(), Some(after), "{before:?}");
        }
    }

    #[test]
    fn an_item_goes_and_its_neighbours_stay() {
        let removed = |text, index| remove_item(text, &path("a"), index).unwrap();
        assert_eq!(
            removed("a:\n  - n: 1\n    m: 1\n  # two\n  - n: 2\n", 0),
            "a:\n  # two\n  - n: 2\n"
        );
        assert_eq!(removed("a: [{n: 1}, {n: 2}] # why", 0), "a: [{n: 2}] # why");
    }
}
