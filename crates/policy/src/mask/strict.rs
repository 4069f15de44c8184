//! Finds credentials in source code and prose, where a false alarm does harm.
//!
//! Every request to a model passes through here whole, so each search skips to a rare byte or
//! strides over short words, and none needs a table built first.

use std::cell::LazyCell;
use std::ops::Range;

use memchr::{memchr2_iter, memmem};

use super::secrets::{is_issued, is_secret_name};

/// No issued token is shorter.
const MIN_TOKEN: usize = 20;
const MIN_VALUE: usize = 8;
/// Bounds the work for each `=` and `:`.
const MAX_VALUE: usize = 512;
const MAX_NAME: usize = 64;

/// Parts of values that stand in for a secret.
const PLACEHOLDERS: &[&str] = &[
    "example",
    "xxxx",
    "your",
    "changeme",
    "placeholder",
    "dummy",
    "redacted",
    "***",
    "...",
    "${",
    "{{",
    "%s",
    "%(",
];

/// Names that end like a secret's and hold a position, a checksum or a public value.
const HARMLESS_NAMES: &[&str] =
    &["signature", "public", "pub_key", "cache", "page", "next", "idempotency", "cookie"];

type Found = Vec<(Range<usize>, &'static str)>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Written {
    Quoted,
    /// `NAME=value`, as in an environment file.
    Variable,
    /// In code, this is an expression or a type.
    Bare,
}

pub(super) fn find(text: &str) -> Found {
    if memchr::memchr(0x1b, text.as_bytes()).is_none() {
        return find_plain(text);
    }
    // Colour codes may stand anywhere in a name or a value. Each piece notes where it starts in both.
    let (mut plain, mut starts, mut at) = (String::new(), Vec::new(), 0);
    for piece in text.split('\x1b') {
        let code = piece
            .strip_prefix('[')
            .filter(|_| at > 0)
            .map(|rest| rest.trim_start_matches(|it: char| it.is_ascii_digit() || it == ';'));
        let kept = code.and_then(|rest| rest.strip_prefix(['m', 'K'])).unwrap_or(piece);
        starts.push((plain.len(), at + piece.len() - kept.len()));
        plain += kept;
        at += piece.len() + 1;
    }
    let place = |at: usize| {
        starts.get(starts.partition_point(|it| it.0 <= at) - 1).map_or(at, |it| at - it.0 + it.1)
    };
    let found = find_plain(&plain).into_iter().filter(|(range, _)| !range.is_empty());
    found.map(|(range, kind)| (place(range.start)..place(range.end - 1) + 1, kind)).collect()
}

fn find_plain(text: &str) -> Found {
    let mut found = Vec::new();
    if text.len() < MIN_VALUE {
        return found;
    }
    issued_tokens(text, &mut found);
    for at in memchr2_iter(b'=', b':', text.as_bytes()) {
        found.extend(url_password(text, at).or_else(|| assigned(text, at)));
    }
    if text.len() > MIN_TOKEN {
        private_keys(text, &mut found);
        key_lines(text, &mut found);
        for at in memmem::find_iter(text.as_bytes(), "Bearer ").map(|at| at + 7) {
            let token = run(text, at, |it| is_word(it) || b"+/=~".contains(&it));
            if token.len() >= 16 && looks_random(token) && !is_placeholder(token) {
                found.push((at..at + token.len(), "bearer token"));
            }
        }
    }
    found
}

/// Looks at the far end of each possible token first, so most bytes are never read.
fn issued_tokens(text: &str, found: &mut Found) {
    let mut start = 0;
    while let Some(window) = text.as_bytes().get(start..start + MIN_TOKEN) {
        if let Some(gap) = window.iter().rposition(|it| !is_word(*it)) {
            start += gap + 1;
            continue;
        }
        let word = run(text, start, is_word);
        let end = start + word.len();
        // In JSON text a line feed is `\n`, whose letter joins the word after it. In a diff, so
        // does the sign of a removed line.
        let is_escape = start.checked_sub(1).and_then(|it| text.as_bytes().get(it)) == Some(&b'\\');
        let is_encoded = start.checked_sub(1).and_then(|it| text.as_bytes().get(it)) == Some(&b'%');
        let token = word
            .get(
                usize::from(is_escape)
                    + 2 * usize::from(
                        is_encoded && word.starts_with(|it: char| it.is_ascii_digit()),
                    )..,
            )
            .unwrap_or_default();
        let token = token.trim_start_matches(['-', '.']);
        let at = end - token.len();
        let token = token.trim_end_matches('.');
        let is_whole = !token.starts_with("eyJ") || token.matches('.').count() >= 2;
        if is_issued(token) && is_whole && is_token_body(token) && !is_placeholder(token) {
            found.push((at..at + token.len(), "issued token"));
        }
        start = end;
    }
}

/// Tells `sk-` and a key from `sk-` and the rest of a name.
fn is_token_body(token: &str) -> bool {
    if token.starts_with("AKIA") || token.starts_with("ASIA") {
        return token.len() == 20 && token.bytes().all(|it| it.is_ascii_alphanumeric());
    }
    let is_mixed = |part: &str| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_uppercase, u8::is_ascii_lowercase];
        kinds.iter().filter(|kind| part.bytes().any(|it| kind(&it))).count() >= 2
    };
    token.split(['-', '_', '.']).any(|part| part.len() >= 16 || part.len() >= 10 && is_mixed(part))
        || is_mixed(token) && looks_random(token)
}

fn private_keys(text: &str, found: &mut Found) {
    let mut done = 0;
    for at in memmem::find_iter(text.as_bytes(), "-----BEGIN ").map(|at| at + 11) {
        let label = run(text, at, |it| it.is_ascii_alphanumeric() || it == b' ');
        let start = at + label.len() + 5;
        if at < done || !label.contains("PRIVATE KEY") {
            continue;
        }
        let rest = text.get(start..).unwrap_or_default();
        // Quotes and line numbers may surround each line. A key that was cut off has no last line.
        let nearby = rest.get(..rest.floor_char_boundary(16 << 10)).unwrap_or_default();
        let body = nearby.split_once("-----END").map_or_else(
            || {
                run(text, start, |it| {
                    it.is_ascii_alphanumeric() || b"+/=\\\r\n\t -:,".contains(&it)
                })
            },
            |(body, _)| body,
        );
        let body = body.trim_end_matches('\\');
        done = start + body.len();
        if body
            .split(|it: char| !it.is_ascii_alphanumeric() && !"+/".contains(it))
            .any(|it| it.len() >= 40)
        {
            found.push((start..done, "private key"));
        }
    }
}

/// A search or a partial read shows a key's lines without its first. They have one of two widths,
/// and so have a certificate's, which are spared when its first or last line is in sight.
fn key_lines(text: &str, found: &mut Found) {
    let is_base64 = |it: u8| it.is_ascii_alphanumeric() || it == b'+' || it == b'/';
    let markers = LazyCell::new(|| {
        let label =
            |at: usize| (at, run(text, at + 5, |it| it.is_ascii_alphanumeric() || it == b' '));
        let all = memmem::find_iter(text.as_bytes(), "-----").map(label);
        Vec::from_iter(all.filter(|it| it.1.starts_with("BEGIN ") || it.1.starts_with("END ")))
    });
    let (mut start, mut whole) = (
        0,
        found
            .iter()
            .filter(|it| it.1 == "private key")
            .map(|it| it.0.clone())
            .collect::<Vec<_>>()
            .into_iter()
            .peekable(),
    );
    while let Some(window) = text.as_bytes().get(start..start + 64) {
        if let Some(gap) = window.iter().rposition(|it| !is_base64(*it)) {
            start += gap + 1;
            continue;
        }
        let (line, before) = (run(text, start, is_base64), text.get(..start).unwrap_or_default());
        // The letter of an escaped line feed, or a diff's sign, is not part of it.
        let extra =
            usize::from(line.len() % 2 == 1 && (before.ends_with('\\') || line.starts_with('+')));
        let range = start + extra..start + line.len();
        start = range.end;
        while whole.next_if(|it| it.end < range.end).is_some() {}
        let ends_line = text.get(start..).is_some_and(|it| {
            it.is_empty() || it.starts_with(['\r', '\n']) || it.starts_with("\\n")
        });
        let is_mixed = line.bytes().any(|it| it.is_ascii_uppercase())
            && line.bytes().any(|it| it.is_ascii_lowercase());
        if matches!(range.len(), 64 | 70)
            && ends_line
            && is_mixed
            && looks_random(line)
            && !before.ends_with("sha384-")
            && whole.peek().is_none_or(|it| it.start > range.start)
        {
            let next = markers.partition_point(|it| it.0 < start);
            let is_public = |at: Option<usize>, word| {
                at.and_then(|at| markers.get(at))
                    .is_some_and(|it| it.1.starts_with(word) && !it.1.contains("PRIVATE KEY"))
            };
            found.extend(
                (!is_public(next.checked_sub(1), "BEGIN") && !is_public(Some(next), "END"))
                    .then_some((range, "line of a private key")),
            );
        }
    }
}

fn url_password(text: &str, colon: usize) -> Option<(Range<usize>, &'static str)> {
    text.as_bytes().get(colon..)?.starts_with(b"://").then_some(())?;
    let authority = run(text, colon + 3, |it| it.is_ascii_graphic() && !b"/'\"\\<>".contains(&it));
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    let start = colon + 3 + user.len() + 1;
    let is_word_for_it = ["pass", "secret", "pwd", "token"]
        .iter()
        .any(|word| password.to_ascii_lowercase().contains(word))
        && !password.contains(|it: char| it.is_ascii_digit());
    (password.len() >= 6
        && !is_word_for_it
        && !password.contains(['[', ']'])
        && !is_placeholder(password))
    .then_some((start..start + password.len(), "password in a URL"))
}

/// The value after the `=` or `:` at `sign`, if the name before it is a secret's.
fn assigned(text: &str, sign: usize) -> Option<(Range<usize>, &'static str)> {
    let bytes = text.as_bytes();
    let is_padding = |it: &&u8| matches!(it, b' ' | b'\t' | b'"' | b'\'' | b'\\' | b']');
    let padding = bytes.get(..sign)?.iter().rev().take(16).take_while(is_padding).count();
    let before = bytes.get(..sign - padding)?;
    // The last two letters of every ending that a secret's name can have.
    let [first, second] = before.last_chunk::<2>()?.map(|it| it.to_ascii_lowercase());
    if !matches!(
        &[first, second],
        b"rd"
            | b"wd"
            | b"se"
            | b"et"
            | b"en"
            | b"ey"
            | b"on"
            | b"al"
            | b"ls"
            | b"ss"
            | b"th"
            | b"at"
    ) {
        return None;
    }
    let length = before.iter().rev().take(MAX_NAME).take_while(|it| is_word(**it)).count();
    let name = text.get(before.len() - length..before.len())?;

    let is_lead = |it: &&u8| matches!(it, b' ' | b'\t' | b'"' | b'\'' | b'\\' | b'=' | b'>');
    let mut start = sign + 1 + bytes.get(sign + 1..)?.iter().take(16).take_while(is_lead).count();
    let is_variable = start == sign + 1 && padding == 0 && bytes.get(sign) == Some(&b'=');
    let written = match bytes.get(start - 1) {
        Some(b'"' | b'\'') => Written::Quoted,
        _ if is_variable && name.bytes().skip(1).all(|it| !it.is_ascii_lowercase()) => {
            Written::Variable
        }
        _ => Written::Bare,
    };
    if text.get(start..)?.starts_with("Basic ") {
        start += 6;
    }
    let ends = if written == Written::Bare { &b"\"'\\`&,;"[..] } else { b"\"'\\`" };
    let rest = bytes.get(start..)?.iter().take(MAX_VALUE);
    let length = rest.take_while(|it| it.is_ascii_graphic() && !ends.contains(it)).count();
    let value = text.get(start..start + length)?;
    is_assigned_secret(name, value, written).then_some((start..start + length, "assigned secret"))
}

pub(super) fn is_assigned_secret(name: &str, value: &str, written: Written) -> bool {
    if !(MIN_VALUE..=MAX_VALUE).contains(&value.len())
        || value.starts_with(['/', '.', '~']) && !looks_random(value)
    {
        return false;
    }
    let is_unlike_a_name = value.bytes().any(|it| it.is_ascii_digit() || b"!#%^+".contains(&it))
        || looks_random(value);
    if !is_unlike_a_name && written != Written::Variable || !is_secret_name(name) {
        return false;
    }
    let is_constant = value.contains('_')
        && value.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let is_code = value.contains(['(', '[', '<', '{', ' '])
        || ["::", "://", ".#"].iter().any(|it| value.contains(it));
    let name = name.to_ascii_lowercase();
    let repeats_name = value.to_ascii_lowercase().ends_with(&name);
    if is_code
        || is_constant
        || repeats_name
        || is_placeholder(value)
        || HARMLESS_NAMES.iter().any(|it| name.contains(it))
    {
        return false;
    }
    // People choose passwords, so those need not look random.
    let is_chosen = name.contains("pass") || name.ends_with("pwd") || name.ends_with("secret");
    let has_letter = value.bytes().any(|it| it.is_ascii_alphabetic());
    let may_be_type_or_field =
        value.contains(['.', '_', ')']) || value.starts_with(char::is_uppercase);
    match written {
        Written::Variable if is_chosen => true,
        Written::Quoted if is_chosen => has_letter,
        Written::Bare if is_chosen => {
            has_letter && (!may_be_type_or_field || value.contains(['!', '#', '%', '^']))
                || looks_random(value)
        }
        _ => value.len() >= 16 && looks_random(value),
    }
}

/// Names hold a number or two. Generated values go back and forth between digits and letters,
/// or between the cases faster than words do.
fn looks_random(value: &str) -> bool {
    let pairs = || value.bytes().zip(value.bytes().skip(1));
    let digits = pairs().filter(|(a, b)| {
        a.is_ascii_alphanumeric()
            && b.is_ascii_alphanumeric()
            && a.is_ascii_digit() != b.is_ascii_digit()
    });
    let cases = pairs().filter(|(a, b)| a.is_ascii_lowercase() && b.is_ascii_uppercase());
    let capitals = pairs().filter(|(a, b)| a.is_ascii_uppercase() && b.is_ascii_uppercase());
    digits.count() >= 4
        || value.len() >= 16 && cases.count() * 7 > value.len() && capitals.count() >= 3
}

fn is_placeholder(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    value.starts_with(['$', '<', '{', '%', '[']) || PLACEHOLDERS.iter().any(|it| value.contains(it))
}

fn is_word(byte: u8) -> bool {
    const WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            #[expect(clippy::indexing_slicing, reason = "checked while compiling")]
            let entry = &mut table[byte as usize];
            *entry = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
            byte += 1;
        }
        table
    };
    WORD.get(usize::from(byte)) == Some(&true)
}

/// The bytes from `start` that `keep` accepts, which must all be ASCII.
fn run(text: &str, start: usize, keep: impl Fn(u8) -> bool) -> &str {
    let rest = text.get(start..).unwrap_or_default();
    rest.split_at(rest.bytes().position(|it| !keep(it)).unwrap_or(rest.len())).0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mask::{REDACTED, redact};

    #[test]
    fn parts_of_keys_and_coloured_secrets_are_found() {
        let (line, token) = ("aB3dE9gH".repeat(8), format!("ghp_{}", "a1B2".repeat(9)));
        for (text, masked) in [
            (
                format!("{line}\n{line}\n-----END PRIVATE KEY-----"),
                "#\n#\n-----END PRIVATE KEY-----",
            ),
            (format!("conf.txt:3: {line}\nconf.txt-4-{line}"), "conf.txt:3: #\nconf.txt-4-#"),
            (format!("é\x1b[32m{token}\x1b[0m a%3D{token}"), "é\x1b[32m#\x1b[0m a%3D#"),
            (
                "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=hunter2hunter2".to_owned(),
                "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=#",
            ),
        ] {
            assert_eq!(
                redact(&text, find(&text).into_iter().map(|it| it.0).collect()),
                masked.replace('#', REDACTED)
            );
        }
        for text in [
            format!("-----BEGIN CERTIFICATE-----\n{line}\n"),
            format!("{line}\n-----END PUBLIC KEY-----"),
            "0a1b".repeat(16),
        ] {
            assert_eq!(find(&text), []);
        }
    }

    fn masked(text: &str) -> String {
        redact(text, find(text).into_iter().map(|it| it.0).collect()).replace(REDACTED, "#")
    }

    #[test]
    fn credentials_are_found_and_their_surroundings_kept() {
        let (token, line) = (format!("ghp_{}", "a1B".repeat(12)), "Ab3+".repeat(16));
        for (text, expected) in [
            (format!("use {token}."), "use #."),
            (format!("-{token}"), "-#"),
            (format!(r#"{{"a": "x\n{token}\n"}}"#), r#"{"a": "x\n#\n"}"#),
            ("DB_PASSWORD=correcthorse\nPORT=1".into(), "DB_PASSWORD=#\nPORT=1"),
            ("  password: hunter2abc\n".into(), "  password: #\n"),
            (r#"{\"apiKey\": \"9f8a7b6c5d4e3f2a1b\"}"#.into(), r##"{\"apiKey\": \"#\"}"##),
            ("postgres://ann:t0psy-turvy@db.test/x".into(), "postgres://ann:#@db.test/x"),
            ("Authorization: Bearer 9f8a7b6c5d4e3f2a1b".into(), "Authorization: Bearer #"),
            (
                format!("-----BEGIN PRIVATE KEY-----\n{line}\n-----END"),
                "-----BEGIN PRIVATE KEY-----#-----END",
            ),
        ] {
            assert_eq!(masked(&text), expected);
        }
    }

    #[test]
    fn source_code_is_left_alone() {
        for text in [
            "struct Login { password: String, token: Option<Token2>, secret: Sha256Digest }",
            "let token = lexer.next_token(); api_key = os.environ['API_KEY']",
            "password = form.password1; API_KEY=your-key-here TOKEN=${TOKEN}",
            "class='sk-fading-circle-container' npm_config_user_agent_with_a_very_long_name",
            "{ apiKey: isApiKeyProvider, client_secret: this.#auth.value1 }",
            "postgres://user:password@localhost/db",
            "if line == '-----BEGIN PRIVATE KEY-----' or line == '-----END PRIVATE KEY-----':",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_range_lies_on_characters(
            text in "(é|«|password|_key|=|: |\"|\\\\|://|@|sk-|Bearer |-----BEGIN PRIVATE KEY|-----|a1B2c3D4e5){0,30}"
        ) {
            prop_assert!(find(&text).into_iter().all(|(range, _)| text.get(range).is_some()));
        }
    }
}
