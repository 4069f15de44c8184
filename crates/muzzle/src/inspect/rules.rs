//! What to look for, and what to do about it.

use std::ops::Range;

use memchr::memmem;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    Log,
    Redact,
    /// A numbered mask, so that the model can tell values apart. For injection, a warning.
    Transform,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Secrets,
    PersonalData,
    Injection,
    Terms,
    ToolCalls,
    HostedTools,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Request,
    Reply,
}

/// The rules for one upstream.
#[derive(Clone, Debug)]
pub struct Rules {
    /// For each of [`Category::OF_TEXT`], the request's action and the reply's.
    actions: [(Action, Action); 4],
    tool_calls: Action,
    /// In lowercase.
    denylist: Vec<String>,
    pub(crate) hosted_tools: Vec<String>,
}

/// Rules as they are written. Whatever is left out stays as it was.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    secrets: Directions,
    personal_data: Directions,
    injection: Directions,
    terms: Directions,
    denylist: Option<Vec<String>>,
    tool_calls: Option<CallAction>,
    hosted_tools: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Directions {
    request: Option<Action>,
    reply: Option<Action>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CallAction {
    Allow,
    Log,
    Block,
}

impl Category {
    pub(super) const OF_TEXT: [Self; 4] =
        [Self::Secrets, Self::PersonalData, Self::Injection, Self::Terms];
}

impl Default for Rules {
    fn default() -> Self {
        use Action::{Allow, Block, Log, Redact, Transform};
        let actions = [(Redact, Log), (Allow, Allow), (Transform, Allow), (Block, Block)];
        Self { actions, tool_calls: Allow, denylist: Vec::new(), hosted_tools: Vec::new() }
    }
}

impl Rules {
    pub fn with(mut self, overrides: &Overrides) -> Self {
        let Overrides { secrets, personal_data, injection, terms, .. } = overrides;
        for (actions, given) in
            self.actions.iter_mut().zip([secrets, personal_data, injection, terms])
        {
            *actions = (given.request.unwrap_or(actions.0), given.reply.unwrap_or(actions.1));
        }
        self.tool_calls = match overrides.tool_calls {
            Some(CallAction::Allow) => Action::Allow,
            Some(CallAction::Log) => Action::Log,
            Some(CallAction::Block) => Action::Block,
            None => self.tool_calls,
        };
        if let Some(terms) = &overrides.denylist {
            self.denylist =
                terms.iter().map(|it| lowercase(it.trim())).filter(|it| !it.is_empty()).collect();
        }
        self.hosted_tools = overrides.hosted_tools.clone().unwrap_or(self.hosted_tools);
        self
    }

    /// Reads no content. Hosted tools still need a grant, since they are a matter of egress.
    pub fn dangerous_without_inspection(self) -> Self {
        Self { actions: [(Action::Allow, Action::Allow); 4], tool_calls: Action::Allow, ..self }
    }

    /// Whether any content is read at all.
    pub fn inspects(&self) -> bool {
        let is_read = |it| {
            [Direction::Request, Direction::Reply].map(|way| self.action(it, way))
                != [Action::Allow; 2]
        };
        Category::OF_TEXT.into_iter().any(is_read)
    }

    pub fn action(&self, category: Category, direction: Direction) -> Action {
        match (category, self.actions.get(category as usize), direction) {
            (Category::Terms, ..) if self.denylist.is_empty() => Action::Allow,
            (_, Some((action, _)), Direction::Request)
            | (_, Some((_, action)), Direction::Reply) => *action,
            (Category::ToolCalls, ..) => self.tool_calls,
            (_, None, _) => Action::Block,
        }
    }

    pub(super) fn find_terms(&self, text: &str) -> Vec<(Range<usize>, &'static str)> {
        let text = lowercase(text);
        // Scripts without spaces have no word boundaries to look for.
        let joins = |it: Option<char>| it.is_some_and(|it| it.is_alphanumeric() && it < '\u{e00}');
        let stands_alone = |range: &Range<usize>| {
            !joins(text.get(..range.start).and_then(|it| it.chars().next_back()))
                && !joins(text.get(range.end..).and_then(|it| it.chars().next()))
        };
        let ranges = self.denylist.iter().flat_map(|term| {
            memmem::find_iter(text.as_bytes(), term).map(|at| at..at + term.len())
        });
        ranges.filter(stands_alone).map(|range| (range, "term")).collect()
    }
}

/// Lowercase with every character at its old offset.
fn lowercase(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower = |it: char| it.to_lowercase().next().filter(|low| low.len_utf8() == it.len_utf8());
    text.chars().map(|it| lower(it).unwrap_or(it)).collect()
}
