//! `ask_user`.

use sentinel_guard::Permit;
use serde::{Deserialize, Serialize};

use super::{Bench, Call, Done, Failure, Nature, Tool};

#[derive(Serialize, Deserialize)]
struct AskUser {
    question: String,
}

pub(super) fn tools() -> Vec<Tool> {
    let about = "Ask the user a question.";
    vec![
        Tool::of::<AskUser>("ask_user", Nature::Question, about, &[("question", "string", "")])
            .routed_by("*"),
    ]
}

impl Call for AskUser {
    fn subject(&self) -> &str {
        &self.question
    }

    fn run(&self, _: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        Ok(Done::Question(self.question.clone()))
    }
}
