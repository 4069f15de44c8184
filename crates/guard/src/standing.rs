//! Where each agent stands in one trail. It is a fold over the entries and nothing more.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sentinel_policy::Digest;
use sentinel_trail::Summary;
use serde::{Deserialize, Serialize};

/// A violation counts for this long.
const WINDOW_SECONDS: i64 = 24 * 3600;
/// The summary must stay small. Past this many, the two closest violations share one time.
const MAX_TIMES: usize = 48;
const MAX_POLICIES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Normal,
    /// Reads pass, and everything else asks.
    Restricted,
    /// Everything is denied.
    Quarantined,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    agents: BTreeMap<String, Conduct>,
    /// A mark for each agent's policy as last recorded: its name's digest, then the policy's.
    policies: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Conduct {
    level: Level,
    /// When, in seconds, and how many.
    violations: Vec<(i64, u32)>,
}

/// The few fields that the fold needs. It runs on every append.
#[derive(Deserialize)]
struct Fields {
    time: Timestamp,
    agent: String,
    event: String,
    policy: Option<Digest>,
    level: Option<Level>,
    #[serde(default)]
    violation: bool,
}

impl Standing {
    pub fn level(&self, agent: &str) -> Level {
        self.agents.get(agent).map(|conduct| conduct.level).unwrap_or_default()
    }

    /// The violations of the last 24 hours and since the last release.
    pub fn violations(&self, agent: &str, now: Timestamp) -> u32 {
        let times = self.agents.get(agent).into_iter().flat_map(|conduct| &conduct.violations);
        times.filter(|(time, _)| now.as_second() - time < WINDOW_SECONDS).map(|it| it.1).sum()
    }

    /// True when the trail already says that `agent` is under this policy.
    pub(crate) fn knows(&self, agent: &str, policy: Digest) -> bool {
        self.policies.contains(&(Digest::of(agent).short(), policy.short()))
    }
}

impl Summary for Standing {
    fn absorb(&mut self, entry: &[u8]) {
        let Ok(Fields { time, agent, event, policy, level, violation }) =
            serde_json::from_slice(entry)
        else {
            return;
        };
        match (event.as_str(), policy, level) {
            ("decision", ..) if violation => {
                self.agents.entry(agent).or_default().count(time.as_second())
            }
            ("escalation", _, Some(level)) => self.agents.entry(agent).or_default().level = level,
            ("release", ..) => _ = self.agents.remove(&agent),
            ("policy", Some(policy), _) => {
                let agent = Digest::of(agent).short();
                self.policies.retain(|(other, _)| *other != agent);
                self.policies.insert(0, (agent, policy.short()));
                self.policies.truncate(MAX_POLICIES);
            }
            _ => {}
        }
    }
}

impl Conduct {
    fn count(&mut self, now: i64) {
        let times = &mut self.violations;
        times.retain(|(time, _)| now - time < WINDOW_SECONDS);
        times.push((now, 1));
        let gaps =
            times.iter().zip(times.iter().skip(1)).map(|(earlier, later)| later.0 - earlier.0);
        if let Some((closest, _)) =
            gaps.enumerate().min_by_key(|it| it.1).filter(|_| times.len() > MAX_TIMES)
        {
            let (_, later) = times.remove(closest + 1);
            times.get_mut(closest).into_iter().for_each(|(_, count)| *count += later);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(hour: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + hour * 3600).unwrap()
    }

    fn absorb(standing: &mut Standing, time: Timestamp, mut fields: Value) {
        (fields["time"], fields["agent"]) = (json!(time), json!("a"));
        standing.absorb(fields.to_string().as_bytes());
    }

    #[test]
    fn violations_lapse_after_a_day_and_a_level_lasts_until_release() {
        let mut standing = Standing::default();
        for hour in [0, 10] {
            absorb(&mut standing, at(hour), json!({"event": "decision", "violation": true}));
            absorb(&mut standing, at(hour), json!({"event": "decision"}));
        }
        absorb(&mut standing, at(10), json!({"event": "escalation", "level": "restricted"}));
        assert_eq!([23, 24, 34].map(|hour| standing.violations("a", at(hour))), [2, 1, 0]);
        assert_eq!((standing.level("a"), standing.level("b")), (Level::Restricted, Level::Normal));
        absorb(&mut standing, at(11), json!({"event": "release"}));
        assert_eq!((standing.level("a"), standing.violations("a", at(11))), (Level::Normal, 0));
    }

    #[test]
    fn many_violations_are_all_counted_in_a_small_summary() {
        let mut standing = Standing::default();
        for second in 0..5000 {
            let time = Timestamp::from_second(at(0).as_second() + second * 7).unwrap();
            absorb(&mut standing, time, json!({"event": "decision", "violation": true}));
        }
        assert_eq!(standing.violations("a", at(10)), 5000);
        assert!(json!(standing).to_string().len() < 1200);
    }
}
