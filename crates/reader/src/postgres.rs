//! PostgreSQL. A query is one prepared statement in a read-only transaction that is never
//! committed, by a role that has been found to hold no right which reaches past that.

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use sentinel_datasource::{Database, Query, SourceError};
use serde_json::Value;

use crate::page::Page;
use crate::wire::{Wire, lost, untrusted};
use crate::{Answer, unsuited};

const READ_ONLY: &str = "the source is read-only, and takes one statement that returns rows";

struct Session(Wire);

pub(crate) fn answer(database: &Database, query: &Query, page: &mut Page) -> Answer {
    let mut session = Session(Wire::open(database, page, ask_for_tls)?);
    session.log_in(database)?;
    session.check_rights(database, page.limits.seconds)?;
    match query {
        Query::Schema(table) => {
            session.prepare(include_str!("postgres/schema.sql"))?;
            session.execute(&[table.as_deref()], 0, |row| {
                page.counted(&words(&row), "name a `table`")
            })?;
            page.or_note("this role can read no such table");
        }
        Query::Sql(sql) => {
            let names = session.prepare(sql)?;
            if page.columns(&names) {
                session.execute(&[], page.limits.rows + 1, |row| page.row(&names, row))?;
                page.or_note("no rows");
            }
        }
        _ => return Err(unsuited()),
    }
    Ok(())
}

fn ask_for_tls(wire: &mut Wire) -> Answer {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    wire.send(&request)?;
    if wire.array()? == *b"S" { Ok(()) } else { Err(untrusted("the server offers none")) }
}

impl Session {
    fn log_in(&mut self, Database { user, password, name, .. }: &Database) -> Answer {
        let parameters = [
            ("user", user.as_str()),
            ("database", name),
            ("application_name", "sentinel"),
            ("client_encoding", "UTF8"),
        ];
        self.send(|out| frontend::startup_message(parameters, out))?;
        let password = password.as_bytes();
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            match self.receive()? {
                Message::AuthenticationCleartextPassword => {
                    self.send(|out| frontend::password_message(password, out))?;
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                Message::AuthenticationSasl(_) => self.send(|out| {
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)
                })?,
                Message::AuthenticationSaslContinue(body) => self.send(|out| {
                    scram.update(body.data())?;
                    frontend::sasl_response(scram.message(), out)
                })?,
                Message::AuthenticationSaslFinal(body) => {
                    scram.finish(body.data()).map_err(lost)?
                }
                Message::AuthenticationOk | Message::BackendKeyData(_) => {}
                Message::ReadyForQuery(_) => return Ok(()),
                _ => {
                    let problem = "the server asks for a kind of login that is not supported";
                    return Err(SourceError::new(problem, "give the role a password"));
                }
            }
        }
    }

    /// Begins the transaction. Its first query takes a snapshot, which fixes it as read-only.
    fn check_rights(&mut self, database: &Database, seconds: u64) -> Answer {
        self.send(|out| {
            frontend::query(&format!("BEGIN READ ONLY; SET statement_timeout = '{seconds}s'"), out)
        })?;
        while !matches!(self.receive()?, Message::ReadyForQuery(_)) {}
        let mut rights = Vec::new();
        self.prepare(include_str!("postgres/rights.sql"))?;
        self.execute(&[], 5, |row| {
            rights.push(words(&row));
            true
        })?;
        if rights.is_empty() {
            return Ok(());
        }
        Err(SourceError::new(
            format!("the role `{}` is refused: it {}", database.user, rights.join(", and ")),
            format!(
                "a person can make a reader and add the source with that: CREATE ROLE sentinel_reader LOGIN PASSWORD '…'; GRANT CONNECT ON DATABASE \"{}\" TO sentinel_reader; GRANT USAGE ON SCHEMA public TO sentinel_reader; GRANT SELECT ON ALL TABLES IN SCHEMA public TO sentinel_reader;",
                database.name.replace('"', "\"\"")
            ),
        ))
    }

    /// Gives the names of its columns. The server refuses more than one statement, and one that
    /// it describes as giving no rows, such as `COMMIT`, `DO` or `COPY`, is never run.
    fn prepare(&mut self, sql: &str) -> Answer<Vec<String>> {
        if sql.contains('\0') {
            return Err(SourceError::new("the query holds a NUL", "take it out"));
        }
        self.send(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::describe(b'S', "", out).map(|()| frontend::flush(out))
        })?;
        loop {
            match self.receive()? {
                Message::RowDescription(body) => {
                    return body
                        .fields()
                        .map(|it| Ok(it.name().to_owned()))
                        .collect()
                        .map_err(lost);
                }
                Message::NoData => return Err(SourceError::new(READ_ONLY, "send one `SELECT`")),
                _ => {}
            }
        }
    }

    /// Runs what was prepared, for at most `limit` rows unless that is 0, and while `take` asks
    /// for more. Values come as text.
    fn execute(
        &mut self,
        values: &[Option<&str>],
        limit: usize,
        mut take: impl FnMut(Vec<Value>) -> bool,
    ) -> Answer {
        self.send(|out| {
            let write = |value: &Option<&str>, out: &mut BytesMut| {
                out.extend(value.unwrap_or_default().bytes());
                Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
            };
            frontend::bind("", "", [], values, write, [], out)
                .map_err(|_| std::io::ErrorKind::InvalidInput)?;
            frontend::execute("", limit as i32, out).map(|()| frontend::flush(out))
        })?;
        loop {
            match self.receive()? {
                Message::DataRow(row) => {
                    let cell = |range| row.buffer().get::<std::ops::Range<usize>>(range);
                    let cells = row
                        .ranges()
                        .map(|it| Ok(it.and_then(cell).map(String::from_utf8_lossy).into()));
                    if !take(cells.collect().map_err(lost)?) {
                        return Ok(());
                    }
                }
                Message::CommandComplete(_) | Message::PortalSuspended => return Ok(()),
                _ => {}
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Answer {
        let mut out = BytesMut::new();
        write(&mut out).map_err(lost)?;
        self.0.send(&out)
    }

    fn receive(&mut self) -> Answer<Message> {
        loop {
            let head @ [_, length @ ..] = self.0.array::<5>()?;
            let mut bytes = BytesMut::from(head.as_slice());
            bytes.extend_from_slice(
                &self.0.bytes((u32::from_be_bytes(length) as usize).saturating_sub(4))?,
            );
            match Message::parse(&mut bytes).map_err(lost)? {
                Some(Message::ErrorResponse(body)) => return Err(explain(&body)),
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) | None => {}
                Some(message) => return Ok(message),
            }
        }
    }
}

/// Without a farewell the server would log every query as a broken connection.
impl Drop for Session {
    fn drop(&mut self) {
        let mut farewell = BytesMut::new();
        frontend::terminate(&mut farewell);
        let _ = self.0.send(&farewell);
    }
}

fn words(row: &[Value]) -> String {
    row.iter().flat_map(Value::as_str).collect()
}

fn explain(body: &ErrorResponseBody) -> SourceError {
    let field = |kind| {
        let found = body.fields().find(|it| Ok(it.type_() == kind)).ok().flatten();
        found.map(|it| String::from_utf8_lossy(it.value_bytes()).into_owned())
    };
    let help = match field(b'C').unwrap_or_default().as_str() {
        "25006" => READ_ONLY.to_owned(),
        "57014" => "that is the time limit: ask for less, or a person can raise `timeout`".into(),
        "28000" | "28P01" | "3D000" => "check the source's user, password and database".into(),
        _ => field(b'H').unwrap_or("correct the query; `schema` lists the tables".into()),
    };
    SourceError::new(format!("PostgreSQL says: {}", field(b'M').unwrap_or_default()), help)
}
