//! SQLite. The kernel lets this process write no file, and open none but the database's own.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use sentinel_datasource::{Query, SourceError};
use serde_json::Value;

use crate::page::Page;
use crate::{Answer, confine, unsuited};

const MAX_VALUE_BYTES: i32 = 64 << 20;
/// The last is how full-text tables notice changes.
const READING_PRAGMAS: &[&str] = &[
    "foreign_key_list",
    "index_info",
    "index_list",
    "table_info",
    "table_list",
    "table_xinfo",
    "data_version",
];
const SCHEMA: &str = r"SELECT sql FROM sqlite_schema
    WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\' AND (?1 IS NULL OR tbl_name = ?1)
    ORDER BY type NOT IN ('table', 'view'), tbl_name";

pub(crate) fn answer(file: &Path, query: &Query, page: &mut Page) -> Answer {
    let beside = |suffix| PathBuf::from_iter([[file.as_os_str(), suffix].join("".as_ref())]);
    let [log, index, journal] = ["-wal", "-shm", "-journal"].map(|it| beside(it.as_ref()));
    let is_plain = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_file());
    let own = [file, &log, &index, &journal].into_iter().filter(|it| is_plain(it));
    confine(&own.map(Path::to_owned).collect::<Vec<_>>())?;

    // SQLite reads a database in WAL mode by making two files, and it cannot here. Where they are
    // missing nobody has it open, so it is read without locks and checked for changes afterwards.
    let mut header = [0; 19];
    let is_logged = File::open(file).and_then(|mut it| it.read_exact(&mut header)).is_ok()
        && header.ends_with(&[2]);
    let unlocked = match (is_plain(&log), is_plain(&index)) {
        (false, _) if is_logged => Some("immutable=1"),
        (true, false) => Some("vfs=unix-none"),
        _ => None,
    };
    let changed = || [file, &log].map(|it| fs::metadata(it).and_then(|it| it.modified()).ok());
    let before = changed();
    let database = open(file, unlocked).map_err(explain)?;
    let answered = match query {
        Query::Schema(table) => schema(&database, table.as_deref(), page),
        Query::Sql(sql) => rows(&database, sql, page),
        _ => return Err(unsuited()),
    };
    if unlocked.is_some() && changed() != before {
        return Err(SourceError::new("the database changed while it was read", "try again"));
    }
    answered.map_err(explain)
}

fn open(file: &Path, unlocked: Option<&str>) -> rusqlite::Result<Connection> {
    let path = percent_encode(file.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let uri = format!("file:{path}?{}", unlocked.unwrap_or_default());
    let mut database = Connection::open_with_flags(uri, flags)?;
    database.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if unlocked.is_some() {
        // This keeps the log's index in memory.
        database.pragma_update(None, "locking_mode", "exclusive")?;
    }
    database.execute_batch("PRAGMA temp_store = memory; PRAGMA query_only = on")?;
    database.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, .. }
            if !READING_PRAGMAS.contains(&pragma_name.to_lowercase().as_str()) =>
        {
            Authorization::Deny
        }
        // Virtual tables prepare writes as they open. `query_only` stops any from running.
        _ => Authorization::Allow,
    }))?;
    Ok(database)
}

fn schema(database: &Connection, table: Option<&str>, page: &mut Page) -> rusqlite::Result<()> {
    for sql in database.prepare(SCHEMA)?.query_map([table], |row| row.get::<_, String>(0))? {
        if !page.counted(&format!("{};", page.masked(&sql?)), "name a `table`") {
            break;
        }
    }
    page.or_note(if table.is_some() { "no such table" } else { "the database has no tables" });
    Ok(())
}

fn rows(database: &Connection, sql: &str, page: &mut Page) -> rusqlite::Result<()> {
    let mut statement = database.prepare(sql)?;
    let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
    if names.is_empty() {
        return Err(rusqlite::Error::InvalidQuery);
    }
    let (mut rows, mut has_room) = (statement.query([])?, page.columns(&names));
    while has_room && let Some(row) = rows.next()? {
        let cells = (0..names.len()).map(|index| row.get_ref(index).map(cell));
        has_room = page.row(&names, cells.collect::<Result<_, _>>()?);
    }
    if has_room {
        page.or_note("no rows");
    }
    Ok(())
}

fn cell(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => format!("[binary, {} bytes]", bytes.len()).into(),
    }
}

fn explain(error: rusqlite::Error) -> SourceError {
    let read_only = "the source is read-only, and takes one statement that returns rows";
    let (problem, code) = match error {
        rusqlite::Error::InvalidQuery | rusqlite::Error::MultipleStatement => {
            return SourceError::new(read_only, "send one `SELECT`");
        }
        rusqlite::Error::SqlInputError { error, msg, .. } => (msg, Some(error.code)),
        other => (other.to_string(), other.sqlite_error_code()),
    };
    let help = match code {
        Some(ErrorCode::ReadOnly | ErrorCode::AuthorizationForStatementDenied) => read_only,
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::CannotOpen) => {
            "a person must check that the file is a whole, readable SQLite database"
        }
        Some(ErrorCode::DatabaseBusy) => "try again when its writer is done",
        _ => "correct the query; `schema` lists the tables",
    };
    SourceError::new(format!("SQLite says: {problem}"), help)
}
