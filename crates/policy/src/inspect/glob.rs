//! The shell's wildcards and braces. A backslash makes the next character literal.

/// Matching takes the product of the lengths, so longer patterns are taken to match anything.
const MAX_PATTERN: usize = 256;
const MAX_ALTERNATIVES: usize = 1024;
const MAX_BRACED: usize = 1024;
const MAX_GROUPS: usize = 16;

pub(super) fn is_pattern(text: &str) -> bool {
    let mut in_class = false;
    unescaped(text).any(|(_, byte)| {
        in_class |= byte == b'[';
        matches!(byte, b'*' | b'?') || in_class && byte == b']'
    })
}

/// The bytes that no backslash protects, with their offsets.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut escaped = false;
    text.bytes().enumerate().filter(move |(_, byte)| {
        let counts = !escaped && *byte != b'\\';
        escaped = !escaped && *byte == b'\\';
        counts
    })
}

/// Drops the backslashes of a pattern.
pub(super) fn literal(mut pattern: &str) -> String {
    let mut text = String::with_capacity(pattern.len());
    while let Some((before, after)) = pattern.split_once('\\') {
        let mut characters = after.chars();
        text.push_str(before);
        text.extend(characters.next());
        pattern = characters.as_str();
    }
    text + pattern
}

/// Wildcard matching with one point to return to.
pub(super) fn matches(mut pattern: &str, mut name: &str) -> bool {
    if pattern.len() > MAX_PATTERN {
        return true;
    }
    let mut retry: Option<(&str, &str)> = None;
    loop {
        let mut rest = name.chars();
        if let Some(after) = pattern.strip_prefix('*') {
            pattern = after;
            retry = Some((pattern, name));
        } else if name.is_empty() {
            return pattern.is_empty();
        } else if let Some(after) = rest.next().and_then(|next| step(pattern, next)) {
            (pattern, name) = (after, rest.as_str());
        } else {
            let Some((after, from)) = retry else { return false };
            let mut from = from.chars();
            from.next();
            (pattern, name) = (after, from.as_str());
            retry = Some((pattern, name));
        }
    }
}

/// The rest of the pattern, if its first element matches `next`.
fn step(pattern: &str, next: char) -> Option<&str> {
    let mut rest = pattern.chars();
    let matched = match rest.next()? {
        '?' => true,
        '\\' => rest.next() == Some(next),
        '[' if let Some((class, after)) = class(rest.as_str()) => {
            rest = after.chars();
            in_class(class, next)
        }
        character => character == next,
    };
    matched.then_some(rest.as_str())
}

fn class(text: &str) -> Option<(&str, &str)> {
    if text.starts_with("[:") { text.split_once("]]") } else { text.split_once(']') }
}

fn in_class(class: &str, character: char) -> bool {
    let members = class.strip_prefix(['!', '^']);
    let mut rest = members.unwrap_or(class).chars();
    let mut found = false;
    while let Some(low) = rest.next() {
        let high = rest.as_str().starts_with('-').then(|| rest.nth(1)).flatten();
        found |= (low..=high.unwrap_or(low)).contains(&character);
    }
    // Named classes are taken to match anything.
    class.starts_with("[:") || found != members.is_some()
}

/// Expands `a{b,c}`. None if that would give too much.
pub(super) fn braces(word: String) -> Option<Vec<String>> {
    let groups = unescaped(&word).filter(|(_, byte)| *byte == b'{').count();
    if groups > MAX_GROUPS {
        return None;
    }
    let (mut done, mut waiting) = (Vec::new(), vec![word]);
    while let Some(word) = waiting.pop() {
        let Some((before, choices, after)) = first_group(&word) else {
            done.push(word);
            continue;
        };
        if word.len() > MAX_BRACED || done.len() + waiting.len() + choices.len() > MAX_ALTERNATIVES
        {
            return None;
        }
        waiting.extend(choices.iter().rev().map(|choice| format!("{before}{choice}{after}")));
    }
    Some(done)
}

/// The first group to close that has several choices, and the text around it.
fn first_group(word: &str) -> Option<(&str, Vec<String>, &str)> {
    let mut open = Vec::new();
    for (at, byte) in unescaped(word) {
        if byte == b'{' {
            open.push(at);
        } else if byte == b'}'
            && let Some(start) = open.pop()
        {
            let inside = word.get(start + 1..at)?;
            let choices = range(inside).unwrap_or_else(|| split_at_commas(inside));
            if choices.len() > 1 || word.len() > MAX_BRACED {
                return Some((word.get(..start)?, choices, word.get(at + 1..)?));
            }
        }
    }
    None
}

fn split_at_commas(text: &str) -> Vec<String> {
    let commas = unescaped(text).filter(|(_, byte)| *byte == b',').map(|(at, _)| at);
    let mut start = 0;
    let piece = |end| text.get(std::mem::replace(&mut start, end + 1)..end).map(str::to_owned);
    commas.chain([text.len()]).filter_map(piece).collect()
}

/// Every letter of `a..e`, but only the ends of `1..1000`.
fn range(text: &str) -> Option<Vec<String>> {
    let (low, high) = text.split_once("..")?;
    if low.parse::<i64>().is_ok() && high.parse::<i64>().is_ok() {
        return Some(vec![low.to_owned(), high.to_owned()]);
    }
    let letter = |text: &str| text.parse().ok().filter(char::is_ascii_alphabetic);
    let (low, high): (char, char) = (letter(low)?, letter(high)?);
    Some((low.min(high)..=low.max(high)).chain([low]).map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn model(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([], _) => name.is_empty(),
            ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| model(rest, &name[skip..])),
            ([first, rest @ ..], [next, after @ ..]) => {
                (*first == b'?' || first == next) && model(rest, after)
            }
            (_, []) => false,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn wildcards_agree_with_a_naive_matcher(pattern in "[ab.*?]{0,7}", name in "[ab.]{0,7}") {
            prop_assert_eq!(matches(&pattern, &name), model(pattern.as_bytes(), name.as_bytes()));
        }
    }

    #[test]
    fn classes_and_escapes_match_one_character() {
        assert!(matches(".[d-f]n[!a]", ".env") && !matches(".[!e]nv", ".env"));
        assert!(matches(r"a\*", "a*") && !matches(r"a\*", "ab"));
    }

    #[test]
    fn braces_multiply_up_to_a_limit() {
        assert_eq!(braces("a{b,c}{}".into()).unwrap(), ["ab{}", "ac{}"]);
        assert_eq!(braces(r"{a\,b}".into()).unwrap(), [r"{a\,b}"]);
        assert_eq!(braces("{a,b}".repeat(11)), None);
    }
}
