//! MongoDB. The server keeps a source read-only, so each connection first proves that it checks
//! rights at all, and that this user has none but to read.
//!
//! The official driver makes its own connections, which would pass Leash by.

mod scram;

use std::collections::{BTreeMap, BTreeSet};

use bson::{Bson, Document, doc};
use sentinel_datasource::{Aggregation, Database, Query, SourceError};
use serde_json::{Value, json};

use crate::page::Page;
use crate::wire::{Wire, lost};
use crate::{Answer, unsuited};

const OP_MSG: u32 = 2013;
/// A message's header, its flags and the kind of its one section.
const HEAD_BYTES: usize = 21;
const UNAUTHORIZED: i32 = 13;
const SAMPLED_DOCUMENTS: i32 = 20;
/// With those that start with `list`, the actions of the roles `read` and `readAnyDatabase`.
const READING_ACTIONS: &[&str] = &[
    "changeStream",
    "collStats",
    "dbHash",
    "dbStats",
    "find",
    "indexStats",
    "killCursors",
    "performRawDataOperations",
    "planCacheRead",
];

struct Session<'a> {
    wire: Wire,
    database: &'a Database,
    milliseconds: i64,
}

pub(crate) fn answer(database: &Database, query: &Query, page: &mut Page) -> Answer {
    let (wire, seconds) = (Wire::open(database, page, |_| Ok(()))?, page.limits.seconds);
    let mut session = Session { wire, database, milliseconds: seconds as i64 * 1000 };
    session.check_access_control()?;
    scram::log_in(&mut session)?;
    session.check_rights()?;
    match query {
        Query::Schema(collection) => session.schema(collection.as_deref(), page),
        Query::Aggregation(aggregation) => session.aggregate(aggregation, page),
        _ => Err(unsuited()),
    }
}

impl Session<'_> {
    /// Without `--auth` a reader can log in, and can still write.
    fn check_access_control(&mut self) -> Answer {
        let reply = self.exchange(&self.database.name, doc! {"listCollections": 1})?;
        if reply.get_i32("code").is_ok_and(|code| code == UNAUTHORIZED) {
            return Ok(());
        }
        succeeded(reply)?;
        Err(SourceError::new(
            "the server is refused: its access control is off, so every user can write",
            format!("a person can start it with `--auth`, and make a reader: {}", self.reader()),
        ))
    }

    fn check_rights(&mut self) -> Answer {
        let status = self.run("admin", doc! {"connectionStatus": 1, "showPrivileges": true})?;
        let held = status.get_document("authInfo").map_err(lost)?;
        let mut others = BTreeSet::new();
        for privilege in held.get_array("authenticatedUserPrivileges").map_err(lost)? {
            let actions = privilege.as_document().and_then(|it| it.get_array("actions").ok());
            let actions = actions.ok_or_else(|| lost("a privilege lists no actions"))?;
            others.extend(actions.iter().map(|it| it.as_str().unwrap_or("?")));
        }
        others.retain(|it| !it.starts_with("list") && !READING_ACTIONS.contains(it));
        let Some(action) = others.get("insert").or(others.first()) else { return Ok(()) };
        Err(SourceError::new(
            format!(
                "the user `{}` is refused: it can write or administer, as with `{action}`",
                self.database.user
            ),
            format!("a person can make a reader and add the source with that: {}", self.reader()),
        ))
    }

    fn reader(&self) -> String {
        let name = json!(self.database.name);
        format!(
            "db.getSiblingDB({name}).createUser({{user: \"sentinel_reader\", pwd: passwordPrompt(), roles: [\"read\"]}})"
        )
    }

    /// MongoDB keeps no schema, so this gives the fields of each collection's first documents.
    fn schema(&mut self, wanted: Option<&str>, page: &mut Page) -> Answer {
        let mut names = BTreeSet::new();
        let list = doc! {"listCollections": 1, "nameOnly": true, "authorizedCollections": true};
        self.each(list, |it| {
            names.extend(it.get_str("name").ok().map(str::to_owned));
            true
        })?;
        names.retain(|it| wanted.map_or(!it.starts_with("system."), |wanted| wanted == it));
        for name in names {
            let mut fields: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
            self.each(doc! {"find": &name, "limit": SAMPLED_DOCUMENTS}, |document| {
                for (field, value) in document {
                    fields.entry(field).or_default().insert(format!("{:?}", value.element_type()));
                }
                true
            })?;
            let field = |(name, kinds)| format!("{name} {}", Vec::from_iter(kinds).join("|"));
            let fields: Vec<_> = fields.into_iter().map(field).collect();
            if !page.counted(&format!("{name} ({})", fields.join(", ")), "name a `collection`") {
                break;
            }
        }
        page.or_note("this user can read no such collection");
        Ok(())
    }

    fn aggregate(&mut self, asked: &Aggregation, page: &mut Page) -> Answer {
        let limit = asked.limit.map_or(usize::MAX, |it| it as usize).min(page.limits.rows + 1);
        let stages = (asked.filter.iter().map(|it| json!({"$match": it})))
            .chain(asked.pipeline.iter().flatten().map(|it| json!(it)))
            .chain(asked.sort.iter().filter(|it| !it.is_empty()).map(|it| json!({"$sort": it})))
            .chain(
                asked
                    .projection
                    .iter()
                    .filter(|it| !it.is_empty())
                    .map(|it| json!({"$project": it})),
            )
            .chain([json!({"$limit": limit})]);
        let pipeline = Bson::try_from(Value::from_iter(stages)).map_err(|cause| {
            SourceError::new(format!("the query is not Extended JSON: {cause}"), "correct it")
        })?;
        let command = doc! {"aggregate": &asked.collection, "pipeline": pipeline, "cursor": {}};
        self.each(command, |it| page.document(Bson::from(it).into_relaxed_extjson()))?;
        page.or_note("no documents");
        Ok(())
    }

    /// Passes on a cursor's documents while `take` asks for more.
    fn each(&mut self, mut command: Document, mut take: impl FnMut(Document) -> bool) -> Answer {
        let name = &self.database.name;
        command.insert("maxTimeMS", self.milliseconds);
        // Whichever member of a replica set was reached will do.
        command.insert("$readPreference", doc! {"mode": "primaryPreferred"});
        loop {
            let reply = self.run(name, command)?;
            let cursor = reply.get_document("cursor").map_err(lost)?;
            let batch = cursor.get_array("firstBatch").or_else(|_| cursor.get_array("nextBatch"));
            let wants_more =
                batch.map_err(lost)?.iter().flat_map(Bson::as_document).cloned().all(&mut take);
            let (id, space) = (cursor.get_i64("id").map_err(lost)?, cursor.get_str("ns"));
            let collection = space.map_err(lost)?.split_once('.').unwrap_or_default().1;
            command = match (id, wants_more) {
                (0, _) => return Ok(()),
                (_, true) => doc! {"getMore": id, "collection": collection},
                (_, false) => {
                    return self
                        .run(name, doc! {"killCursors": collection, "cursors": [id]})
                        .map(drop);
                }
            };
        }
    }

    fn run(&mut self, database: &str, command: Document) -> Answer<Document> {
        succeeded(self.exchange(database, command)?)
    }

    fn exchange(&mut self, database: &str, mut command: Document) -> Answer<Document> {
        command.insert("$db", database);
        let body = command.to_vec().map_err(|it| SourceError::new(it, "correct the query"))?;
        let head = [(HEAD_BYTES + body.len()) as u32, 1, 0, OP_MSG, 0].map(u32::to_le_bytes);
        self.wire.send(&[head.as_flattened(), &[0], &body].concat())?;
        let length = u32::from_le_bytes(self.wire.array()?) as usize;
        let reply = self.wire.bytes(length.saturating_sub(4))?;
        Document::from_reader(reply.get(HEAD_BYTES - 4..).unwrap_or_default()).map_err(lost)
    }
}

fn succeeded(reply: Document) -> Answer<Document> {
    let Ok(message) = reply.get_str("errmsg") else { return Ok(reply) };
    let help = match reply.get_str("codeName").unwrap_or_default() {
        "AuthenticationFailed" => "check the source's user and password, and its `authSource`",
        "MaxTimeMSExpired" => {
            "that is the time limit: ask for less, or a person can raise `timeout`"
        }
        _ => "the source is read-only; correct the query, for which `schema` lists the collections",
    };
    Err(SourceError::new(format!("MongoDB says: {message}"), help))
}
