//! `load_skill`.

use sentinel_guard::Permit;
use serde::{Deserialize, Serialize};

use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::event::Outcome;
use crate::{Settings, Skill};

pub(crate) const LOAD_SKILL: &str = "load_skill";
/// How skills that were written for other hosts name their own folder.
const FOLDER_MARKS: [&str; 2] = ["{baseDir}", "${HERMES_SKILL_DIR}"];

#[derive(Serialize, Deserialize)]
struct LoadSkill {
    name: String,
}

pub(super) fn tools(settings: &Settings, cast: &Cast, warnings: &mut Vec<String>) -> Vec<Tool> {
    let loaded = cast.agent.skills.iter().map(|name| (name, Skill::load(&settings.places, name)));
    let mut has_any = false;
    for (name, skill) in loaded {
        has_any |= skill.is_ok();
        warnings.extend(skill.err().map(|it| format!("the skill `{name}` is left out: {it}")));
    }
    let (about, fields) = ("Get the instructions of one of your skills.", [("name", "string", "")]);
    let tool = || Tool::of::<LoadSkill>(LOAD_SKILL, Nature::Read, about, &fields);
    Vec::from_iter(has_any.then(|| tool().asking(Asks::Never).routed_by("*")))
}

impl Call for LoadSkill {
    fn subject(&self) -> &str {
        &self.name
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let (name, folder) =
            bench.confined.skills.iter().find(|it| *it.0 == *self.name).ok_or_else(|| {
                Failure::told("you have no such skill; your instructions list those that you have")
            })?;
        let (skill, folder) = (
            Skill::load(&bench.settings.places, name).map_err(Failure::told)?,
            folder.display().to_string(),
        );
        let body = FOLDER_MARKS.iter().fold(skill.body, |body, mark| body.replace(mark, &folder));
        let mut result = bench.fitted(Outcome::Ok, body.as_bytes())?;
        result.remark(&format!("the skill's files are in {folder}, read-only"));
        Ok(result.into())
    }
}
