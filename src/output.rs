//! The portable output, and that of definitions.

use std::process::ExitCode;

pub use sentinel::output::*;
use sentinel_harness::{Definition, Listing, Name, Settings};
use serde::Serialize;
use serde_json::Value;

/// Like [`listing`], with a warning for each broken file.
pub fn definitions<T: Serialize, const COLUMNS: usize>(
    as_json: bool,
    all: &Listing<T>,
    empty: &str,
    heading: [&str; COLUMNS],
    row: impl Fn(&T) -> [String; COLUMNS],
) -> anyhow::Result<ExitCode> {
    let listed = listing(as_json, &all.found, empty, heading, row);
    all.broken
        .iter()
        .for_each(|it| note(format_args!("warning: `{}` is broken: {}", it.name, it.error)));
    listed
}

/// The fields of some objects, as one JSON object or else a line each, without those that are empty.
pub fn fields<const COUNT: usize>(
    as_json: bool,
    objects: [Value; COUNT],
) -> anyhow::Result<ExitCode> {
    let all: serde_json::Map<_, _> = objects
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    if as_json {
        json(&all)?;
        return Ok(ExitCode::SUCCESS);
    }
    for (name, value) in all.iter().filter_map(|(name, value)| Some((name, pruned(value)?))) {
        let value = value.as_str().map_or_else(
            || sentinel_harness::yaml_file::written(&value),
            |it| it.trim_end().replace('\n', "\n  "),
        );
        line(format_args!("{name}: {value}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn pruned(value: &Value) -> Option<Value> {
    let value = match value.as_object() {
        Some(fields) => {
            fields.iter().filter_map(|(name, value)| Some((name.clone(), pruned(value)?))).collect()
        }
        None => value.clone(),
    };
    let empties = [
        Value::Null,
        "".into(),
        false.into(),
        Value::Array(Vec::new()),
        Value::Object(Default::default()),
    ];
    (!empties.contains(&value)).then_some(value)
}

pub fn saved<T: Definition>(
    settings: &Settings,
    as_json: bool,
    name: &Name,
    value: &T,
) -> anyhow::Result<ExitCode> {
    if as_json {
        json(value)?;
        return Ok(ExitCode::SUCCESS);
    }
    done(format_args!(
        "saved the {} `{name}` in {}",
        T::WHAT,
        T::file(&settings.places, name).display()
    ))
}
