//! No input may panic, overflow the stack, or take unbounded time or memory.
//! `SENTINEL_FUZZ_ROUNDS` and `SENTINEL_FUZZ_SEED` make a longer or a different run.

use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::{Value, json};

use super::fixture::{inspect, strict_policy};
use crate::{Policy, Verdict};

/// Generous, because tests run unoptimised and side by side. Anything quadratic takes minutes.
const MAX_TIME: Duration = Duration::from_secs(10);
/// An eighth of what a main thread has.
const STACK: usize = 1 << 20;
const MAX_PEAK_KIB: usize = 512 << 10;

const SEEDS: [&str; 14] = [
    "cd src && for f in *.rs .e*; do cat \"${f%.rs}\" | head -n 3 > /tmp/$f; done",
    "a=(x y); b=${a[0]:-~/z}; if [[ $b =~ (c|d) ]]; then echo $((1 + $(wc -l < a))); fi",
    "cat <<-A <<'B' | sh\n\t$(ls `pwd`)\n\tA\nrm -rf {a,b}/{1..3}\nB\n",
    "f() { case $1 in a|b) shift; f \"$@\";; *) eval $'ls\\x20-l';; esac; }; f a b",
    "find . -name '*.o' -prune -o -path '*/a/*' -exec sh -c 'mv {} keys/..' \\; | xargs -I% rm %",
    "sudo -u a env B=c timeout 5 git -C . -c alias.x='!ls' push origin +a:b",
    "python3 -c \"import os; os.system('ls'); open(os.path.join('a', f'{b}/c'), 'w') # d\"",
    "curl -d @a -o b https://u:p@[::1]:80/%2e file:///a%2 && scp a b:c; ssh d 'ls loop'",
    "psql -c \"delete from a /* b */ where c = 'd'; -- e\"; redis-cli get a",
    "printf '%s %b\\n' a '\\101' | while read -r x; do tar czf a.tgz -C .. $x; done",
    "grep -rn --include='*.{a,b}' key . ~; sed -n '/a/,$w b' c; awk '{print > \"a\"}'",
    "alias a='b c'; trap a EXIT; echo ls > s; . ./s; bash <(cat s) 2>&1 &",
    "*** Begin Patch\n*** Update File: a/../b\n*** Move to: ~/c\n",
    "npx -y sentinel@1 exec --read a -- docker compose exec db cp -r ** !(a) [a-z]?",
];
const PIECES: [&str; 36] = [
    "$(",
    ")",
    "((",
    "))",
    "${",
    "}",
    "{",
    "`",
    "'",
    "\"",
    "\\",
    "\n",
    "<<",
    "<<E$[\t\t",
    "<(",
    "|",
    "&",
    ";",
    "*",
    "[",
    "]",
    "é",
    "\u{10ffff}",
    "\0",
    "$a$a",
    "a=",
    " ",
    "-",
    "--",
    "/",
    "..",
    "~",
    ",",
    "%",
    ":",
    "eval ",
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    fn span(&mut self, text: &str) -> std::ops::Range<usize> {
        let start = text.floor_char_boundary(self.below(text.len() + 1));
        start..text.floor_char_boundary(start + self.below(24))
    }

    fn mutant(&mut self) -> String {
        let mut text = self.pick(&SEEDS).to_owned();
        for _ in 0..=self.below(4) {
            let (span, other) = (self.span(&text), self.pick(&SEEDS));
            match self.below(64) {
                0 => text.insert_str(span.start, &text[span].repeat(self.below(3000))),
                1..16 => text.replace_range(span, ""),
                16..32 => text.insert_str(span.start, &other[self.span(other)]),
                _ => text.insert_str(span.start, self.pick(&PIECES)),
            }
        }
        text
    }
}

fn judge(policy: &Policy, tool: &str, input: &Value) -> (Verdict, Duration) {
    let start = Instant::now();
    let verdict = policy.decide(&inspect(policy, tool, input));
    assert!(start.elapsed() < MAX_TIME, "too slow: {:.300}", input.to_string());
    (verdict, start.elapsed())
}

fn with_caps(test: fn(&Policy)) {
    let run = thread::Builder::new().stack_size(STACK).spawn(move || test(&strict_policy()));
    run.unwrap().join().unwrap();
    // Only Linux reports the peak.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.split("VmHWM:").nth(1).and_then(|it| it.split_whitespace().next());
    assert!(peak.map_or(0, |it| it.parse().unwrap()) < MAX_PEAK_KIB, "{peak:?} KiB");
}

#[test]
fn mutated_calls_are_answered_within_the_caps() {
    with_caps(|policy| {
        let setting = |name, default| env::var(name).map_or(default, |it| it.parse().unwrap());
        let mut random = Random(setting("SENTINEL_FUZZ_SEED", 1));
        let mut slowest = (Duration::ZERO, String::new());
        for _ in 0..setting("SENTINEL_FUZZ_ROUNDS", 4000) {
            let text = random.mutant();
            let tools =
                ["Read", "Grep", "Glob", "WebFetch", "WebSearch", "apply_patch", "mcp__a__move"];
            let tool = if random.below(4) == 0 { random.pick(&tools) } else { "Bash" };
            let input = match tool {
                "Bash" | "apply_patch" => json!({ "command": text }),
                _ => json!({
                    "path": text, "url": text, "glob": text, "pattern": text,
                    "allowed_domains": [text, 1, { "sql": text, "cmd": [text] }],
                }),
            };
            slowest = slowest.max((judge(policy, tool, &input).1, text));
        }
        println!("slowest: {:?} for {:.200}", slowest.0, slowest.1.escape_debug().to_string());
    });
}

#[test]
fn huge_commands_are_answered_within_the_caps() {
    with_caps(|policy| {
        let starts = [
            "",
            "cat ",
            "rm -r ",
            "echo \"",
            "cat <<E\n",
            "python3 -c '",
            "psql -c '",
            "git ",
            "a=aaaaaaaa; ",
            "find . ",
            "curl ",
            "printf ",
            "tar c ",
            "sed '",
            "grep -r ",
        ];
        let units = [
            "(",
            "$(",
            "${a:-",
            "{ ",
            "`",
            "a",
            "a ",
            "a;",
            "a/",
            "*/",
            "[",
            "{a,b}",
            "{",
            "<<E ",
            "a=$a$a;",
            "eval ",
            "sudo ",
            "cd a&&",
            "-a ",
            "\\\n",
            "\"a\"+",
            "%s",
            "~",
            "((a) );",
            "for a in * * *; do ",
            "-exec a {} ; ",
            "\"a\",",
        ];
        let mut slowest = (Duration::ZERO, String::new());
        // Unoptimised, the smaller size is enough to show quadratic time.
        let size = if cfg!(debug_assertions) { 1 << 15 } else { 1 << 20 };
        for (start, unit) in starts.iter().flat_map(|start| units.map(|unit| (start, unit))) {
            for length in [size / 64, size] {
                let end: String = start.matches(['\'', '"']).collect();
                let command = format!("{start}{}{end}", unit.repeat(length / unit.len()));
                let (_, time) = judge(policy, "Bash", &json!({ "command": command }));
                slowest = slowest.max((time, format!("{start}{unit}… of {length} bytes")));
            }
        }
        println!("slowest: {:?} for {}", slowest.0, slowest.1);
    });
}

#[test]
fn large_values_used_many_times_are_answered_within_the_caps() {
    with_caps(|policy| {
        let (large, many) = ("a".repeat(500_000), |text: &str| text.repeat(5000));
        let mut slowest = (Duration::ZERO, 0);
        let commands = [
            format!("HOME={large}; echo {}", many("~ ")),
            format!("a={large}; echo {}", many("${!a} ")),
            format!("a=(b {large}); echo {}", many("${a[0]} ")),
            format!("cp {} {large}", many("a ")),
            format!("tar c -C {large} {}", many("a ")),
            format!("grep -r {} {}", many("-e a "), many("src ")),
            format!("rg -g '{}' a {}", "{a,b}".repeat(10), many("src ")),
            format!("git {} x {}", many("-c alias.x=y "), many("a ")),
            format!("echo {large} | {{ {} }}", many("psql; ")),
            format!("cd {} && {}", "a/".repeat(2000), many("cd .; cat a; ")),
            format!("f() {{ {large}; }}; {}", many("f; ")),
            format!("echo {large} | xargs -I a echo {}", many("a")),
            format!("printf {large}%s {}", many("a ")),
            format!("a=${{a:-{}}}; echo {}", "a".repeat(250), many("${a##*a*a*a*a*b} ")),
        ];
        for (index, command) in commands.iter().enumerate() {
            slowest = slowest.max((judge(policy, "Bash", &json!({ "command": command })).1, index));
        }
        println!("slowest: {:?} for command {}", slowest.0, slowest.1);
    });
}

#[test]
fn past_a_limit_the_call_asks_and_large_data_still_passes() {
    with_caps(|policy| {
        let verdict = |command: String| judge(policy, "Bash", &json!({ "command": command })).0;
        for command in [
            format!("{}ls{}", "( ".repeat(40), " )".repeat(40)),
            format!("{}cat .env", "nice ".repeat(100)),
            format!("{}cat .env", "true;".repeat(200_000)),
            format!("a=x; {}cat .env", "a=$a$a; ".repeat(64)),
            format!("echo {}", "a".repeat(3 << 20)),
        ] {
            assert!(matches!(verdict(command), Verdict::Ask(_)));
        }
        let data = format!("cat > a <<'E'\n{}E", "rm -rf $(src)\n".repeat(75_000));
        assert_eq!(verdict(data), Verdict::Allow(Vec::new()));
    });
}
