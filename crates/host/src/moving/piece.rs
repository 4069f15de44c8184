//! One thing that an import brings, and how each kind is checked, read, written and removed.

use std::collections::BTreeMap;
use std::fs;

use schemars::JsonSchema;
use sentinel_guard::read_text;
use sentinel_harness::authored::{Authored, ToolId};
use sentinel_harness::mcp::Server;
use sentinel_harness::memory::{Author, Bank, Note};
use sentinel_harness::yaml_file::written;
use sentinel_harness::{
    Agent, Bundle, Definition, Draft, HarnessError, Job, Name, Settings, Skill, Store, Team,
    models, soul,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{ConfigFile, HostError, keys};

const MAX_NOTES: usize = 1_000_000;

/// In the order of writing: each comes after those that it may name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ImportKind")]
pub enum Kind {
    Model,
    Skill,
    Tool,
    Agent,
    Team,
    Guidelines,
    Server,
    Job,
    Operator,
    Note,
    /// Something of the source's for which Sentinel has no place.
    Other,
}

pub(super) struct Piece {
    pub kind: Kind,
    /// A note's is its bank, a slash and its title.
    pub name: String,
    pub body: Body,
}

#[derive(Clone, PartialEq)]
pub(super) enum Body {
    Text(String),
    Files(Bundle),
    /// A model's entry in `sentinel.yaml`.
    Fields(Value),
}

/// This machine's state.
pub(super) struct Shelves<'a> {
    pub settings: &'a Settings,
    banks: BTreeMap<Name, Vec<Note>>,
}

impl Piece {
    pub(super) fn new(kind: Kind, name: impl ToString, body: Body) -> Self {
        Self { kind, name: name.to_string(), body }
    }

    /// A YAML file of these fields, less the nulls.
    pub(super) fn definition(kind: Kind, name: impl ToString, fields: &Value) -> Self {
        let fields = fields.as_object().into_iter().flatten().filter(|it| !it.1.is_null());
        let lines = fields.map(|(key, value)| format!("{key}: {}\n", written(value)));
        Self::new(kind, name, Body::Text(lines.collect()))
    }

    pub(super) fn belongs_to(&self, agent: &str) -> bool {
        match (self.kind, &self.body) {
            (Kind::Note, _) => self.name().is_ok_and(|it| it.as_str() == agent),
            (Kind::Job, Body::Text(text)) => {
                text.lines().any(|it| it == format!("agent: {}", written(&json!(agent))))
            }
            _ => false,
        }
    }

    fn name(&self) -> Result<Name, HarnessError> {
        Ok(self.name.split('/').next().unwrap_or_default().parse()?)
    }

    fn tool(&self) -> Result<ToolId, HarnessError> {
        Ok(self.name.parse()?)
    }

    fn title(&self) -> &str {
        self.name.split_once('/').unwrap_or_default().1
    }

    fn is(&self, note: &Note) -> bool {
        note.title == self.title() && matches!(&self.body, Body::Text(it) if *it == note.content)
    }
}

impl<'a> Shelves<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self { settings, banks: BTreeMap::new() }
    }

    pub(super) fn check(&self, piece: &Piece) -> Result<(), HostError> {
        let (settings, places) = (self.settings, &self.settings.places);
        match (piece.kind, &piece.body) {
            (Kind::Model, Body::Fields(fields)) => {
                let mut file = ConfigFile::open()?;
                file.put_model(&piece.name, fields)?;
                file.settings()?;
            }
            (Kind::Skill, Body::Files(files)) => _ = Skill::check(&piece.name()?, files)?,
            (Kind::Tool, Body::Files(files)) => {
                Authored::check_files(places, &piece.tool()?, files)?
            }
            (Kind::Agent, Body::Text(text)) => _ = draft::<Agent>(settings, piece, text)?,
            (Kind::Server, Body::Text(text)) => _ = draft::<Server>(settings, piece, text)?,
            (Kind::Job, Body::Text(text)) => _ = draft::<Job>(settings, piece, text)?,
            // A team is checked as it is written, when its members exist.
            _ => {}
        }
        Ok(())
    }

    /// What is in the piece's place now.
    pub(super) fn read(&mut self, piece: &Piece) -> Result<Option<Body>, HostError> {
        let places = &self.settings.places;
        let path = match piece.kind {
            Kind::Model => {
                let file = ConfigFile::open()?;
                let index = file.model_names()?.iter().position(|it| *it == piece.name);
                let fields = index.map(|it| file.get_json(&format!("models.{it}")));
                return Ok(fields.transpose()?.map(Body::Fields));
            }
            Kind::Note => {
                let name = piece.name()?;
                if !self.banks.contains_key(&name) {
                    self.banks.insert(name.clone(), notes(&Bank::open(places, &name)?)?);
                }
                let is_there = self.banks.get(&name).into_iter().flatten().any(|it| piece.is(it));
                return Ok(is_there.then(|| piece.body.clone()));
            }
            Kind::Other => return Ok(None),
            Kind::Skill => Skill::folder(places, &piece.name()?),
            Kind::Tool => piece.tool()?.folder(places),
            Kind::Agent => Agent::file(places, &piece.name()?),
            Kind::Team => Team::file(places, &piece.name()?),
            Kind::Guidelines => team(piece)?.guidelines_file(places),
            Kind::Server => Server::file(places, &piece.name()?),
            Kind::Job => Job::file(places, &piece.name()?),
            Kind::Operator => soul::operator_file(places),
        };
        Ok(match path.is_dir() {
            true => Some(Body::Files(Bundle::read(&path)?)),
            false => read_text(&path)?.map(Body::Text),
        })
    }

    pub(super) fn write(&self, piece: &Piece, body: &Body) -> Result<(), HostError> {
        let (settings, places) = (self.settings, &self.settings.places);
        match (piece.kind, body) {
            (Kind::Model, Body::Fields(fields)) => add_model(&piece.name, fields)?,
            (Kind::Skill, Body::Files(files)) => {
                Skill::add(settings, Some(&piece.name()?), files.clone(), true)?;
            }
            (Kind::Tool, Body::Files(files)) => {
                Authored::add(settings, &piece.tool()?, files.clone(), &Value::Null, true)?;
            }
            (Kind::Agent, Body::Text(text)) => {
                // What a person allowed another agent of this name is not allowed to this one.
                Store::open(&places.state)?.revoke_all(&piece.name()?)?;
                draft::<Agent>(settings, piece, text)?.save(settings)?;
            }
            (Kind::Team, Body::Text(text)) => {
                draft::<Team>(settings, piece, text)?.save(settings)?;
            }
            (Kind::Guidelines, Body::Text(text)) => team(piece)?.set_guidelines(settings, text)?,
            (Kind::Server, Body::Text(text)) => {
                Server::save(settings, draft(settings, piece, text)?)?;
            }
            (Kind::Job, Body::Text(text)) => {
                draft::<Job>(settings, piece, text)?.save(settings)?;
            }
            (Kind::Operator, Body::Text(text)) => {
                settings.record_change("change what agents know of the operator".to_owned())?;
                sentinel_guard::replace(&soul::operator_file(places), text)?;
            }
            (Kind::Note, Body::Text(text)) => {
                let bank = Bank::open(places, &piece.name()?)?;
                bank.remember(piece.title(), text, &Author::default())?;
            }
            _ => {
                let problem = format!("`{}` is neither a file nor a folder that fits", piece.name);
                return Err(HostError::invalid(problem, "move it away"));
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, piece: &Piece) -> Result<(), HostError> {
        let (settings, places) = (self.settings, &self.settings.places);
        match piece.kind {
            Kind::Model => crate::aliases::remove(&piece.name)?,
            Kind::Skill => Skill::remove(settings, &piece.name()?)?,
            Kind::Tool => piece.tool()?.remove(settings)?,
            Kind::Agent => Agent::remove(settings, &piece.name()?)?,
            Kind::Team => Team::remove(settings, &piece.name()?)?,
            Kind::Guidelines => _ = fs::remove_file(team(piece)?.guidelines_file(places)),
            Kind::Server => Server::remove(settings, &piece.name()?)?,
            Kind::Job => Job::remove(settings, &piece.name()?)?,
            Kind::Operator => _ = fs::remove_file(soul::operator_file(places)),
            Kind::Note => {
                let bank = Bank::open(places, &piece.name()?)?;
                for note in notes(&bank)?.iter().filter(|it| piece.is(it)) {
                    bank.forget(&note.path)?;
                }
            }
            Kind::Other => {}
        }
        Ok(())
    }
}

fn add_model(name: &str, fields: &Value) -> Result<(), HostError> {
    let mut file = ConfigFile::open()?;
    let settings = file.settings()?;
    // The first alias would become the default, and take other agents' calls to its server.
    if file.model_names()?.is_empty()
        && let Ok(found) = models::choose(&settings, None)
    {
        file.set_json("default_leader_model", &json!(found.model.name))?;
    }
    file.put_model(name, fields)?;
    settings.record_change(format!("add the model {name}"))?;
    keys::forget(&settings, name)?;
    file.save()
}

fn draft<T: Definition>(
    settings: &Settings,
    piece: &Piece,
    text: &str,
) -> Result<Draft<T>, HarnessError> {
    Draft::of_text(settings, &piece.name()?, text, Some(piece.name.as_ref()))
}

fn team(piece: &Piece) -> Result<Team, HarnessError> {
    Ok(Team { name: piece.name()?, ..Team::default() })
}

fn notes(bank: &Bank) -> Result<Vec<Note>, HarnessError> {
    if bank.exists() { Ok(bank.list(0, MAX_NOTES)?.notes) } else { Ok(Vec::new()) }
}
