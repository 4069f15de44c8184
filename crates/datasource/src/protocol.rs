//! What the supervisor tells `sentinel-reader`. The reply is a `Result<String, SourceError>`.

use std::path::PathBuf;
use std::str::FromStr;

use sentinel_policy::document::Forbid;
use sentinel_policy::yaml;
use serde::{Deserialize, Serialize};
use serde_json::{Map as Object, Value};

use crate::Database;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Files,
    Sqlite,
    Postgres,
    Mongo,
    Git,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub source: Source,
    pub query: Query,
    pub limits: Limits,
}

#[derive(Serialize, Deserialize)]
pub enum Source {
    Folder(Folder),
    Sqlite(PathBuf),
    Postgres(Database),
    Mongo(Database),
}

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub root: PathBuf,
    /// Lists the files of a tree that never changes, each ended by a NUL. It saves a search the walk.
    pub names: Option<PathBuf>,
    /// What [`Log::FORMAT`] has made of its history.
    pub log: Option<PathBuf>,
    /// The policy takes `root` to be here.
    pub judged_as: PathBuf,
    pub home: PathBuf,
    /// For each policy file: its path, where its patterns start, and what it forbids.
    pub forbids: Vec<(PathBuf, PathBuf, Forbid)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub rows: usize,
    pub bytes: usize,
    pub seconds: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Query {
    /// Of the whole source, or of one table or collection.
    Schema(Option<String>),
    Sql(String),
    Aggregation(Aggregation),
    Search(Search),
    Read(Read),
    Tree(Tree),
    Map(Map),
    Log(Log),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Aggregation {
    pub collection: String,
    pub filter: Option<Object<String, Value>>,
    pub pipeline: Option<Vec<Object<String, Value>>>,
    pub sort: Option<Object<String, Value>>,
    pub projection: Option<Object<String, Value>>,
    pub limit: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    #[serde(alias = "pattern")]
    pub query: String,
    pub regex: Option<bool>,
    pub glob: Option<String>,
    pub path: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Read {
    #[serde(alias = "path")]
    pub file: String,
    pub start: Option<usize>,
    pub end: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tree {
    pub path: Option<String>,
    pub depth: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Map {
    pub path: Option<String>,
    /// In bytes.
    pub budget: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Log {
    pub path: Option<String>,
    pub query: Option<String>,
    pub limit: Option<usize>,
}

impl Log {
    /// For `git log -z --name-only`. Among the pieces that NULs part, a commit's alone starts with
    /// a slash, which no path can.
    pub const FORMAT: &str = "--format=tformat:/%h %as %an: %s";
    pub const MAX_COMMITS: usize = 10_000;
}

impl Kind {
    const WORDS: [&str; 5] = ["files", "sqlite", "postgres", "mongo", "git"];

    pub fn is_database(self) -> bool {
        matches!(self, Self::Sqlite | Self::Postgres | Self::Mongo)
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        serde_json::from_value(word.into()).map_err(|_| yaml::unknown("kind", word, &Self::WORDS))
    }
}
