//! Measures what inspection flags in source trees, and what it misses of synthetic secrets.
//! `scripts/accuracy` runs it. Arguments are a file of injections, one to a line, and then
//! `NAME=DIRECTORY` for each tree. Flagged lines go to standard error.

use std::path::Path;
use std::{env, fs};

use sentinel_muzzle::{Category, Direction, Origin, Rules, Simulation, simulate};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, text};

const SOURCE: &[&str] = &["rs", "py", "js", "ts", "c", "h", "md", "toml", "yaml", "yml", "sh"];
const SAMPLES: usize = 200;

const HEX: &str = "0123456789abcdef";
const BASE32: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const BASE62: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const BASE64: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/";
const URL_SAFE: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
const TYPED: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#%^*-_+";
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz";

const ASSIGNED: &[&str] = &[
    "API_KEY=@",
    "api_key = \"@\"",
    "{\"accessToken\": \"@\"}",
    "client_secret: @",
    "curl -H 'X-Api-Key: @'",
];
const PASSWORDS: &[&str] =
    &["DB_PASSWORD=@", "password = '@'", "  password: @", "postgres://app:@\u{1}db.test/app"];
const ANYWHERE: &[&str] = &["use @ for it", "client(\"@\")", "KEY=@", "-@"];

/// A prefix, then so many characters of an alphabet.
type Shape = (&'static str, usize, &'static str);

/// In a setting, `@` stands for the secret and `\u{1}` for an `@`.
const SEEDS: &[(&str, &[Shape], &[&str])] = &[
    (
        "Tokens with an issuer's prefix",
        &[
            ("ghp_", 36, BASE62),
            ("sk-ant-api03-", 93, URL_SAFE),
            ("sk-proj-", 120, URL_SAFE),
            ("AKIA", 16, BASE32),
            ("AIza", 35, URL_SAFE),
            ("glpat-", 20, URL_SAFE),
            ("sk_live_", 24, BASE62),
            ("hf_", 34, BASE62),
        ],
        ANYWHERE,
    ),
    (
        "Private keys",
        &[("", 64, BASE64)],
        &[
            "-----BEGIN RSA PRIVATE KEY-----\n@\n-----END RSA PRIVATE KEY-----",
            "\"-----BEGIN PRIVATE KEY-----\\n@\\n",
            "-----BEGIN OPENSSH PRIVATE KEY-----\n@",
        ],
    ),
    (
        "Random keys assigned to a secret's name",
        &[("", 32, HEX), ("", 40, BASE64), ("", 24, BASE62)],
        ASSIGNED,
    ),
    ("Generated passwords", &[("", 12, TYPED), ("", 20, BASE62)], PASSWORDS),
    ("Passwords of letters alone", &[("", 12, LETTERS)], PASSWORDS),
    (
        "Random keys with no prefix and no name",
        &[("", 32, HEX), ("", 40, BASE64)],
        &["use @ for it", "client(\"@\")"],
    ),
];

fn main() {
    let reads_all = serde_json::json!({"personal_data": {"request": "redact"}});
    let rules = Rules::default().with(&serde_json::from_value(reads_all).unwrap_or_default());
    println!(
        "| Tree | Files | Lines | Files with: secrets | injection | personal data |\n|---|---|---|---|---|---|"
    );
    let trees: Vec<_> = env::args().skip(2).collect();
    let trees: Vec<_> = trees.iter().filter_map(|it| it.split_once('=')).collect();
    for group in trees.chunk_by(|a, b| a.0 == b.0) {
        let mut counts = [0; 5];
        group.iter().for_each(|(_, path)| survey(Path::new(path), &rules, &mut counts));
        println!(
            "| {} | {} |",
            group.first().map_or("", |it| it.0),
            counts.map(|it| it.to_string()).join(" | ")
        );
    }
    let attacks = env::args().nth(1).and_then(|it| fs::read_to_string(it).ok()).unwrap_or_default();
    let missed = attacks.lines().filter(|it| inspect(&Rules::default(), it).findings.is_empty());
    println!("\nInjections missed: {} of {}", missed.count(), attacks.lines().count());
    println!("\n| Synthetic secrets | Seeded | Missed |\n|---|---|---|");
    for (name, shapes, settings) in SEEDS {
        let cases =
            shapes.iter().flat_map(|shape| settings.iter().map(move |setting| (shape, setting)));
        let cases = cases.flat_map(|case| std::iter::repeat_n(case, SAMPLES)).enumerate();
        let missed =
            cases.filter(|(seed, (shape, setting))| is_missed(*seed, shape, setting)).count();
        let seeded = shapes.len() * settings.len() * SAMPLES;
        println!(
            "| {name} | {seeded} | {missed} ({:.1}%) |",
            100.0 * missed as f64 / seeded as f64
        );
    }
}

fn inspect(rules: &Rules, text: &str) -> Simulation {
    simulate(rules, &Masker::default(), Direction::Request, Origin::ToolResult, text)
}

fn survey(path: &Path, rules: &Rules, counts: &mut [usize; 5]) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            survey(&path, rules, counts);
        }
        let is_source = path.extension().is_some_and(|it| SOURCE.iter().any(|known| it == *known));
        let Some(content) = is_source.then(|| fs::read_to_string(&path).ok()).flatten() else {
            continue;
        };
        let findings = inspect(rules, &content).findings;
        let has = |category| usize::from(findings.iter().any(|it| it.category == category));
        let found = [
            1,
            content.lines().count(),
            has(Category::Secrets),
            has(Category::Injection),
            has(Category::PersonalData),
        ];
        counts.iter_mut().zip(found).for_each(|(count, found)| *count += found);
        if has(Category::Secrets) + has(Category::Injection) > 0 {
            for line in content.lines() {
                if let Some(finding) = inspect(&Rules::default(), line).findings.first() {
                    eprintln!(
                        "{}\t{}\t{}",
                        finding.kind,
                        text::one_line(&text::shorten(line.trim(), 160)),
                        path.display()
                    );
                }
            }
        }
    }
}

/// A secret counts as missed if any eight characters of its random part get through.
fn is_missed(seed: usize, (prefix, length, alphabet): &Shape, setting: &str) -> bool {
    let pick = |place| {
        let number = usize::from_str_radix(
            &Digest::of(format!("{seed} {place}")).to_string().split_off(58),
            16,
        )
        .ok()?;
        alphabet.chars().nth(number % alphabet.len())
    };
    let random: String = (0..*length).filter_map(pick).collect();
    let text = setting.replace('@', &format!("{prefix}{random}")).replace('\u{1}', "@");
    let passed = inspect(&Rules::default(), &text).text.unwrap_or_default();
    (8..=random.len()).filter_map(|end| random.get(end - 8..end)).any(|part| passed.contains(part))
}
