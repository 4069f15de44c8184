//! Separates options from operands, in the manner of getopt.

use super::has;

/// No real cluster of short options is longer.
const MAX_CLUSTER: usize = 24;

#[derive(Default)]
pub(super) struct Options<'a> {
    /// Each option's name and value. The value is empty if it takes none.
    given: Vec<(String, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Options<'a> {
    /// `valued` lists the options that take a value.
    pub fn parse(arguments: &'a [String], valued: &[&str]) -> Self {
        let mut options = Self::default();
        let mut rest = arguments;
        while let Some((first, after)) = rest.split_first() {
            if first == "--" {
                options.operands.extend(after.iter().map(String::as_str));
                break;
            }
            rest = options.take(first, after, valued).unwrap_or_else(|| {
                options.operands.push(first);
                after
            });
        }
        options
    }

    /// Reads options up to the first operand, and gives the arguments from there on.
    pub fn leading(mut rest: &'a [String], valued: &[&str]) -> (Self, &'a [String]) {
        let mut options = Self::default();
        while let Some((first, after)) = rest.split_first() {
            match options.take(first, after, valued) {
                _ if first == "--" => return (options, after),
                Some(after) => rest = after,
                None => break,
            }
        }
        (options, rest)
    }

    /// None if `argument` is an operand.
    fn take(
        &mut self,
        argument: &'a str,
        mut rest: &'a [String],
        valued: &[&str],
    ) -> Option<&'a [String]> {
        let letters = argument.strip_prefix('-').filter(|it| !it.is_empty())?;
        let takes_value = |name: &str| valued.iter().any(|list| has(list, name));
        let mut next = || rest.split_off_first().map_or("", String::as_str);
        if takes_value(argument) {
            self.given.push((argument.to_owned(), next()));
        } else if letters.starts_with('-') {
            let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
            self.given.push((name.to_owned(), value));
        } else {
            let mut letters = letters.chars();
            for _ in 0..MAX_CLUSTER {
                let Some(name) = letters.next().map(|letter| format!("-{letter}")) else { break };
                if takes_value(&name) {
                    let attached = Some(letters.as_str()).filter(|it| !it.is_empty());
                    self.given.push((name, attached.unwrap_or_else(&mut next)));
                    break;
                }
                self.given.push((name, ""));
            }
        }
        Some(rest)
    }

    /// True when any of these options was given.
    pub fn has(&self, names: &str) -> bool {
        self.given.iter().any(|(name, _)| has(names, name))
    }

    pub fn values<'s>(&'s self, names: &'s str) -> impl Iterator<Item = &'a str> + 's {
        self.given.iter().filter(move |(name, _)| has(names, name)).map(|(_, value)| *value)
    }

    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.values(names).last()
    }
}
