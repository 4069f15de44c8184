//! Finds credentials by their shape and by the words before them, in one pass with no set-up.

use std::ops::Range;

/// Prefixes that issuers give their tokens, each with the shortest token's length.
const ISSUED: &[(&str, usize)] = &[
    ("sk-", 20),
    ("sk_live_", 20),
    ("sk_test_", 20),
    ("rk_live_", 20),
    ("whsec_", 20),
    ("ghp_", 24),
    ("gho_", 24),
    ("ghu_", 24),
    ("ghs_", 24),
    ("ghr_", 24),
    ("github_pat_", 30),
    ("glpat-", 24),
    ("AKIA", 20),
    ("ASIA", 20),
    ("AIza", 35),
    ("ya29.", 24),
    ("GOCSPX-", 24),
    ("xoxb-", 20),
    ("xoxp-", 20),
    ("xoxa-", 20),
    ("xapp-", 20),
    ("npm_", 40),
    ("pypi-", 40),
    ("hf_", 34),
    ("gsk_", 30),
    ("xai-", 40),
    ("dop_v1_", 40),
    ("hvs.", 24),
    ("SG.", 40),
    ("shpat_", 32),
    ("AGE-SECRET-KEY-", 40),
    ("eyJ", 36),
];

/// Endings of names whose values are secret, without separators.
const SECRET_NAMES: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "signature",
];

/// The same, for endings so short that they must be a word of their own.
const SECRET_WORDS: &[&str] = &["_key", "_pass", "_pwd", "_auth", "_pat", "_dsn"];

/// A word of a command, and the options that take a credential after it.
const SECRET_OPTIONS: &[(&str, &[&str])] = &[
    ("mysql", &["-p"]),
    ("mysqldump", &["-p"]),
    ("mariadb", &["-p"]),
    ("mongosh", &["-p"]),
    ("sshpass", &["-p"]),
    ("login", &["-p"]),
    ("redis-cli", &["-a"]),
    ("secret", &["--body", "-b"]),
];

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut at = 0;
    let (mut options, mut sets): (&[&str], _) = (&[], false);
    while let Some(start) = text.get(at..).and_then(|rest| rest.find(is_word)).map(|it| at + it) {
        let (word, after) = split_while(text.get(start..).unwrap_or_default(), is_word);
        if text.get(at..start).is_some_and(|gap| gap.contains([';', '|', '&', '\n'])) {
            (options, sets) = (&[], false);
        }
        options = SECRET_OPTIONS.iter().find(|it| it.0 == word).map_or(options, |it| it.1);
        // As in `npm config set NAME VALUE`.
        let is_announced = options.contains(&word) || sets && is_secret_name(word);
        sets |= word == "set";
        at = start + word.len();
        if is_issued(word) {
            found.push(start..at);
        } else if options.contains(&"-p") && word.len() > 2 && word.starts_with("-p") {
            at += value_length("", after);
            found.push(start + 2..at);
        } else if let Some(secret) = secret_after(word, after, is_announced) {
            found.push(at + secret.start..at + secret.end);
            at += secret.end;
        }
    }
    found
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let ends_with = |name: &[u8], ending: &&str| {
        let tail = name.len().checked_sub(ending.len()).and_then(|start| name.get(start..));
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(ending.as_bytes()))
    };
    let joined: Vec<u8> = name.bytes().filter(u8::is_ascii_alphanumeric).collect();
    SECRET_NAMES.iter().any(|ending| ends_with(&joined, ending))
        || SECRET_WORDS.iter().any(|ending| ends_with(name.as_bytes(), ending))
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

pub(super) fn is_issued(word: &str) -> bool {
    ISSUED.iter().any(|&(prefix, length)| word.len() >= length && word.starts_with(prefix))
}

/// Where in `after` the secret is that `word` introduces.
fn secret_after(word: &str, after: &str, is_announced: bool) -> Option<Range<usize>> {
    if word == "-----BEGIN" {
        let header = after.get(..40).unwrap_or(after).find("PRIVATE KEY")?;
        let body = header + after.get(header..)?.find("-----")? + 5;
        return Some(
            body..after.find("-----END").filter(|end| *end >= body).unwrap_or(after.len()),
        );
    }
    if let Some(rest) = after.strip_prefix("://") {
        let (authority, _) = split_while(rest, |it| !it.is_whitespace() && !"/'\"".contains(it));
        let (userinfo, _) = authority.rsplit_once('@')?;
        // A long user with no password is a token, as git hosts accept it.
        let start = userinfo.find(':').map(|it| it + 1).or((userinfo.len() >= 20).then_some(0))?;
        return Some(3 + start..3 + userinfo.len());
    }
    let (separator, rest) = split_while(after, |it| " \t=:'\"\\".contains(it));
    let value = separator.len()..separator.len() + value_length(separator, rest);
    let content = after.get(value.clone()).filter(|it| !it.is_empty() && !it.starts_with('$'))?;
    if matches!(word, "-u" | "--user") {
        return content.find(':').map(|colon| value.start + colon + 1..value.end);
    }
    let assigned = separator.contains(['=', ':']);
    let introduces = match word {
        _ if is_announced && !content.starts_with('-') => true,
        "Bearer" | "bearer" | "Basic" => separator == " " && content.len() >= 12,
        "key" | "sig" | "pass" | "pwd" | "auth" => separator == "=" && content.len() >= 8,
        _ => {
            (assigned || word.starts_with("--") && !content.starts_with('-'))
                && is_secret_name(word)
        }
    };
    if introduces && matches!(content, "Bearer" | "bearer" | "Basic" | "Token" | "token") {
        let credential = after.get(value.end..)?.strip_prefix(' ')?;
        let length = value_length("", credential);
        return (!credential.starts_with('$')).then_some(value.end + 1..value.end + 1 + length);
    }
    introduces.then_some(value)
}

/// A value runs to its closing quote or, unquoted, to whatever ends a word in a shell or URL.
fn value_length(separator: &str, rest: &str) -> usize {
    let quote = separator.chars().next_back().filter(|it| matches!(it, '\'' | '"'));
    let continues = |it: char| match quote {
        Some(quote) => it != quote && it != '\n',
        None => !it.is_whitespace() && !"'\"&;|,)`".contains(it),
    };
    split_while(rest, continues).0.len()
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|it| !keep(it)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use crate::mask::Masker;

    #[test]
    fn credentials_are_masked() {
        let issued = format!("echo {}{}", "ghp_", "a1".repeat(18));
        for (text, masked) in [
            (issued.as_str(), "echo #"),
            ("PGPASSWORD=hunter2 psql", "PGPASSWORD=# psql"),
            ("export API_KEY='two words'; ls", "export API_KEY='#'; ls"),
            ("mysql --password hunter2 db", "mysql --password # db"),
            ("mysql -phunter2! db; mkdir -p a", "mysql -p# db; mkdir -p a"),
            (
                "sshpass -p 'a b' ssh h | redis-cli -a hunter2",
                "sshpass -p '#' ssh h | redis-cli -a #",
            ),
            ("gh secret set A_TOKEN --body hunter2", "gh secret set A_TOKEN --body #"),
            (
                "aws configure set aws_secret_access_key abc",
                "aws configure set aws_secret_access_key #",
            ),
            ("npm config set //a.test/:_authToken abc", "npm config set //a.test/:_authToken #"),
            ("curl -u ann:hunter2 a.test", "curl -u ann:# a.test"),
            ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: Bearer #' x"),
            ("curl -H \"x-api-key: abc\" x", "curl -H \"x-api-key: #\" x"),
            ("psql postgres://ann:p@ss@db.test/x", "psql postgres://ann:#@db.test/x"),
            ("https://a.test/?access_token=abc&page=2", "https://a.test/?access_token=#&page=2"),
            (r#"{"clientSecret": "é b", "n": 1}"#, r##"{"clientSecret": "#", "n": 1}"##),
            (
                "-----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY-----",
                "-----BEGIN EC PRIVATE KEY-----#-----END EC PRIVATE KEY-----",
            ),
        ] {
            assert_eq!(Masker::default().text(text), masked.replace('#', "«redacted»"));
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in [
            "git commit -m 'Rotate the token and password docs'",
            "git push -u origin main",
            "TOKEN=$(cat file) make task-runner-with-a-long-name",
            "git clone ssh://git@a.test/x && echo max_tokens=5",
        ] {
            assert_eq!(Masker::default().text(text), text);
        }
    }
}
