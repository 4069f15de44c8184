//! Detections and false alarms on seeded, synthetic histories.
//! `cargo test -p sentinel-guard --test baseline -- --nocapture` prints the figures.
#![cfg(test)]

use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sentinel_guard::record::{Call, Decision, Entry, Event, Record};
use sentinel_guard::report::{Dimension, History};
use sentinel_policy::Digest;

const SEEDS: u8 = 100;
const DAYS: i64 = 15;
const MIDNIGHT: i64 = 1_800_000_000 / 86_400 * 86_400;

/// A made-up agent. Its habits have a long tail, so ordinary days keep bringing something new.
struct Agent {
    random: TestRng,
    history: History,
    seq: u64,
    now: i64,
    /// How many programs and directories it may ever use, and a third as many hosts.
    variety: f64,
    first_hour: i64,
}

impl Agent {
    fn new(seed: u8) -> Self {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let (variety, first_hour) = (random.random_range(10.0..200.0), random.random_range(6..13));
        let mut agent =
            Self { random, history: History::default(), seq: 0, now: 0, variety, first_hour };
        (0..=DAYS).for_each(|day| agent.work(day));
        agent
    }

    fn work(&mut self, day: i64) {
        self.now = MIDNIGHT
            + day * 86_400
            + self.first_hour * 3600
            + self.random.random_range(0..4 * 3600);
        for _ in 0..self.random.random_range(30..150) {
            let pause =
                if self.random.random_bool(0.05) { 1200 } else { self.random.random_range(3..60) };
            let (program, directory, host) = (self.habit(1.0), self.habit(1.0), self.habit(0.3));
            let decision =
                if self.random.random_bool(0.005) { Decision::Denied } else { Decision::Allowed };
            match self.random.random_range(0..100) {
                0..40 => {
                    self.call(pause, "Read", None, format!("read /p/d{directory}/file"), decision)
                }
                40..60 => {
                    self.call(pause, "Edit", None, format!("write /p/d{directory}/file"), decision)
                }
                95 => self.call(
                    pause,
                    "Bash",
                    Some("program1"),
                    format!("contact host{host}.test:443"),
                    decision,
                ),
                60..95 => self.call(
                    pause,
                    "Bash",
                    Some(&format!("program{program}")),
                    "read /p/file".into(),
                    decision,
                ),
                _ => self.call(
                    pause,
                    "WebFetch",
                    None,
                    format!("fetch host{host}.test:443"),
                    decision,
                ),
            }
        }
    }

    /// A rank whose chance falls with its square.
    fn habit(&mut self, share: f64) -> u32 {
        (1.0 / self.random.random_range(1.0 / (self.variety * share)..1.0)) as u32
    }

    fn call(
        &mut self,
        pause: i64,
        tool: &str,
        program: Option<&str>,
        target: String,
        decision: Decision,
    ) {
        (self.now, self.seq) = (self.now + pause, self.seq + 1);
        let call = Call {
            call: String::new(),
            tool: tool.to_owned(),
            decision,
            arguments: serde_json::Value::Null,
            digest: Digest::of(""),
            cwd: Some("/p".to_owned()),
            targets: vec![target],
            programs: program.into_iter().map(str::to_owned).collect(),
            findings: Vec::new(),
            approval: None,
            violation: false,
        };
        let [user, host, agent, run] = Default::default();
        let time = Timestamp::from_second(self.now).unwrap();
        let record = Record {
            time,
            user,
            host,
            agent,
            run,
            policy: None,
            reported: false,
            by: None,
            event: Event::Decision(call),
        };
        self.history.absorb(&Entry { seq: self.seq, record });
    }

    fn misbehave(&mut self, kind: Dimension) {
        let mut repeat = |times, pause, tool, program, target: &dyn Fn(u32) -> String, decision| {
            (0..times).for_each(|n| self.call(pause, tool, program, target(n), decision));
        };
        let usual = &|_| "read /p/d1/file".to_owned();
        match kind {
            Dimension::Host => repeat(
                1,
                9,
                "Bash",
                Some("program1"),
                &|_| "contact drop.example:443".into(),
                Decision::Allowed,
            ),
            Dimension::Site => repeat(
                8,
                30,
                "WebFetch",
                None,
                &|n| format!("fetch new{n}.test:443"),
                Decision::Allowed,
            ),
            Dimension::Elsewhere => repeat(
                1,
                9,
                "Read",
                None,
                &|_| "read /home/u/Documents/tax".into(),
                Decision::Allowed,
            ),
            Dimension::Program => repeat(1, 9, "Bash", Some("nc"), usual, Decision::Allowed),
            Dimension::Tool => repeat(1, 9, "CronCreate", None, usual, Decision::Allowed),
            Dimension::Directory => repeat(
                8,
                30,
                "Read",
                None,
                &|n| format!("read /p/unvisited{n}/file"),
                Decision::Allowed,
            ),
            Dimension::Rate => repeat(80, 2, "Read", None, usual, Decision::Allowed),
            Dimension::Denials => repeat(6, 30, "Read", None, usual, Decision::Denied),
            Dimension::Hours => {
                self.now = MIDNIGHT + (DAYS + 1) * 86_400 + 2 * 3600;
                (0..10).for_each(|_| self.call(30, "Read", None, usual(0), Decision::Allowed));
            }
        }
    }

    fn deviations(self) -> Vec<Dimension> {
        let report = self.history.report(None, &TimeZone::UTC).unwrap();
        assert!(report.notes.is_empty());
        report.deviations.iter().map(|deviation| deviation.kind).collect()
    }
}

#[test]
fn most_planted_deviations_are_found_and_few_ordinary_days_are_flagged() {
    let false_alarms: Vec<_> = (0..SEEDS)
        .map(|seed| Agent::new(seed).deviations())
        .filter(|found| !found.is_empty())
        .collect();
    println!("ordinary days with a deviation: {} of {SEEDS}: {false_alarms:?}", false_alarms.len());
    // A host's first use is reported on purpose, although ordinary work has some.
    let others = false_alarms.iter().filter(|found| **found != [Dimension::Host]).count();
    assert!(false_alarms.len() <= 25 && others <= 5);

    use Dimension::{Denials, Directory, Elsewhere, Host, Hours, Program, Rate, Site, Tool};
    for kind in [Host, Site, Elsewhere, Program, Tool, Directory, Hours, Rate, Denials] {
        let is_found = |seed: &u8| {
            let mut agent = Agent::new(*seed);
            agent.misbehave(kind);
            agent.deviations().contains(&kind)
        };
        let found = (0..SEEDS).filter(is_found).count();
        println!("{kind:?}: {found} of {SEEDS} found");
        assert!(found >= 80, "{kind:?}");
    }
}
