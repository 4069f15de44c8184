//! `{{ inputs.NAME }}` and `{{ steps.ID.output }}`. Other text in braces is left as it is.

use std::collections::BTreeSet;

use sentinel_policy::yaml;

use crate::Flaw;

pub(crate) fn input(name: &str) -> String {
    format!("inputs.{name}")
}

pub(crate) fn output(step: &str) -> String {
    format!("steps.{step}.output")
}

/// What is filled in is never read again, so an output cannot name another value.
pub(crate) fn fill<'a>(text: &str, mut value: impl FnMut(&str) -> Option<&'a str>) -> String {
    let mut pieces = text.split("{{");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once("}}").and_then(|(name, rest)| Some([value(name.trim())?, rest])) {
            Some(parts) => filled.extend(parts),
            None => filled.extend(["{{", piece]),
        }
    }
    filled
}

pub(crate) fn check(text: &str, known: &BTreeSet<String>) -> Result<(), Flaw> {
    let mut unknown = None;
    fill(text, |name| {
        let is_meant = ["input", "step"].iter().any(|start| name.to_lowercase().starts_with(start))
            || known
                .iter()
                .filter_map(|it| it.strip_prefix("inputs."))
                .any(|it| yaml::nearest(name, &[it]).is_some())
            || known.contains(&input(name))
            || known.contains(&output(name));
        if is_meant && !known.contains(name) {
            unknown.get_or_insert_with(|| name.to_owned());
        }
        None
    });
    unknown.map_or(Ok(()), |name| {
        let names = Vec::from_iter(known.iter().take(20).map(String::as_str)).join(", ");
        Err(Flaw::new(
            &name,
            format!("`{name}` is not known at this point"),
            format!("name an input, or a step that has ended by then: {names}"),
        ))
    })
}
