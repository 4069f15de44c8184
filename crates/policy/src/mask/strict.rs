//! Finds credentials in source code and prose, where a false alarm does harm.
//!
//! Every request to a model passes through here whole, so each search skips to a rare byte or
//! strides over short words, and none needs a table built first.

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
        let token = word.get(usize::from(is_escape)..).unwrap_or_default();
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
