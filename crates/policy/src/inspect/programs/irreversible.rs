//! Matches a command against the table of what cannot be undone.

use super::rules::RULES;
use super::{Call, Examples, has};
use crate::inspect::glob;
use crate::inspect::survey::Survey;

#[derive(Clone, Copy)]
pub(super) struct Rule {
    programs: &'static str,
    /// Its subcommand, as [`follows`] reads it.
    words: &'static str,
    /// Completes a sentence that starts with the program's name.
    damage: &'static str,
    /// Groups of options, with `+` between. One from each group must be given.
    with: &'static str,
    unless: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests read examples"))]
    examples: Examples,
}

pub(super) const fn rule(
    programs: &'static str,
    words: &'static str,
    damage: &'static str,
) -> Rule {
    Rule { programs, words, damage, with: "", unless: "", examples: Examples::new("", "") }
}

impl Rule {
    pub const fn with(self, with: &'static str) -> Self {
        Self { with, ..self }
    }

    pub const fn unless(self, unless: &'static str) -> Self {
        Self { unless, ..self }
    }

    pub const fn examples(self, stopped: &'static str, passed: &'static str) -> Self {
        Self { examples: Examples::new(stopped, passed), ..self }
    }
}

pub(super) fn check(survey: &mut Survey<'_>, call: &Call<'_>) {
    let name = if call.name.starts_with("mkfs.") { "mkfs" } else { call.name };
    let given = |options: &str| options.split_whitespace().any(|it| is_given(call.arguments, it));
    let applies = |rule: &&Rule| {
        has(rule.programs, name)
            && follows(call.arguments, rule.words)
            && (rule.with.is_empty() || rule.with.split('+').all(given))
            && !given(rule.unless)
    };
    if let Some(rule) = RULES.iter().find(applies).filter(|_| !is_rehearsal(call.arguments)) {
        survey.destructive(&format!("this `{name}` command {}", rule.damage));
    }
}

/// True when the operands start with `words`. A word may have `|` between alternatives and `*`
/// within, and `...` stands for any number of operands. Which options take a value is not known,
/// so an operand straight after an option may be passed over.
pub(super) fn follows(arguments: &[String], words: &str) -> bool {
    let words: Vec<_> = words.split_whitespace().collect();
    // Bit `n` says that the first `n` words can have been matched.
    let mut states = 1_u32;
    let mut may_be_value = false;
    for argument in arguments {
        if states >> words.len() != 0 || states == 0 {
            break;
        }
        if argument.starts_with('-') {
            may_be_value = !argument.contains('=') && argument != "--";
            continue;
        }
        let mut next = if may_be_value { states } else { 0 };
        let mut after_gap = false;
        for (at, word) in words.iter().enumerate() {
            let is_reached = states >> at & 1 == 1 || after_gap;
            after_gap = is_reached && *word == "...";
            if after_gap {
                next |= 1 << at;
            } else if is_reached && word.split('|').any(|it| glob::matches(it, argument)) {
                next |= 2 << at;
            }
        }
        (states, may_be_value) = (next, false);
    }
    states >> words.len() != 0
}

fn is_given(arguments: &[String], option: &str) -> bool {
    let letter = option.strip_prefix('-').filter(|letter| letter.len() == 1);
    arguments.iter().any(|argument| {
        let cluster =
            argument.strip_prefix('-').filter(|it| it.bytes().all(|it| it.is_ascii_alphabetic()));
        let value = argument.strip_prefix(option);
        value.is_some_and(|it| it.is_empty() || it.starts_with('=') && it != "=false")
            || letter.zip(cluster).is_some_and(|(letter, cluster)| cluster.contains(letter))
    })
}

pub(super) fn is_help(arguments: &[String]) -> bool {
    let mut options = arguments.iter().take_while(|it| *it != "--");
    options.any(|it| has("--help -help", it)) || arguments.last().is_some_and(|it| it == "-h")
}

/// True for a dry run or a request for help.
pub(super) fn is_rehearsal(arguments: &[String]) -> bool {
    let dry =
        "--dry-run --dryrun --dry-run=client --dry-run=server --dry-run=true --what-if --pretend";
    is_help(arguments) || arguments.iter().take_while(|it| *it != "--").any(|it| has(dry, it))
}

#[test]
fn every_rule_tells_its_examples_apart() {
    super::check_examples(RULES.iter().map(|rule| rule.examples));
}
