//! Statements that empty or drop what a database holds.

use super::{Call, has};
use crate::inspect::marks;
use crate::inspect::survey::Survey;

const SQL_CLIENTS: &str = "psql pgcli mysql mariadb mycli sqlite3 sqlite litecli duckdb sqlcmd \
    clickhouse clickhouse-client cockroach cqlsh sqlplus snowsql usql bq turso wrangler prisma \
    supabase influx trino";
const MONGO_LOSSES: [&str; 6] = [
    ".dropdatabase(",
    ".drop(",
    ".deletemany({})",
    ".deletemany()",
    ".remove({})",
    ".dropallusers(",
];

pub(super) fn check(survey: &mut Survey<'_>, call: &Call<'_>) {
    let texts = call.arguments.iter().map(String::as_str).chain(call.input);
    if has(SQL_CLIENTS, call.name) && !call.arguments.iter().any(|it| it == ":memory:") {
        for text in texts {
            let attached = match text.strip_prefix("--") {
                Some(option) => {
                    option.split_once('=').filter(|it| !it.0.contains(' ')).map(|it| it.1)
                }
                None => text.strip_prefix("-e").or(text.strip_prefix("-c")),
            };
            statements(survey, attached.unwrap_or(text));
        }
    } else if has("mongo mongosh", call.name) {
        for text in texts.map(|text| text.replace(' ', "").to_ascii_lowercase()) {
            if MONGO_LOSSES.iter().any(|loss| text.contains(loss)) {
                survey.destructive("this drops or empties a collection or a database");
            }
        }
    } else if has("redis-cli valkey-cli keydb-cli", call.name) {
        let words: Vec<_> = texts.flat_map(str::lines).map(str::to_ascii_lowercase).collect();
        let mut commands = words.iter().filter_map(|line| line.split_whitespace().next());
        let command = commands.find(|it| has("flushall flushdb del unlink get set keys help", it));
        let is_computed = !words.last().is_none_or(|it| marks::is_known(it));
        if command.is_some_and(|it| it.starts_with("flush") || is_computed && has("del unlink", it))
        {
            survey.destructive("this empties a key-value store");
        }
    }
}

/// Judges SQL, leaving out its strings and comments.
pub(in crate::inspect) fn statements(survey: &mut Survey<'_>, sql: &str) {
    for statement in without_text(sql).split(';') {
        let words = statement.split(|it: char| it.is_whitespace() || it == '(' || it == ')');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let condition =
            words.iter().position(|word| *word == "where").and_then(|at| words.get(at + 1..));
        let takes_all =
            condition.is_none_or(|it| matches!(it, ["1=1" | "true" | "1"] | ["1", "=", "1"]));
        let loss = match words.as_slice() {
            ["drop", kind, ..] if has("table database schema keyspace owned user role", kind) => {
                "drops a table or a database"
            }
            ["truncate", _, ..] => "empties a table",
            ["delete", "from", ..] if takes_all => "deletes every row of a table",
            ["update", rest @ ..] if takes_all && rest.contains(&"set") => {
                "overwrites every row of a table"
            }
            ["alter", "table", rest @ ..] if drops_column(rest) => "drops a column",
            _ => continue,
        };
        survey.destructive(&format!("this SQL {loss}"));
    }
}

fn drops_column(words: &[&str]) -> bool {
    let keeps_data = |what| has("constraint default not index key primary foreign", what);
    words.windows(2).any(|pair| matches!(pair, ["drop", what] if !keeps_data(what)))
}

fn without_text(mut sql: &str) -> String {
    let mut code = String::new();
    while let Some(at) = sql.find(['\'', '-', '/', '\\']) {
        let (before, rest) = sql.split_at(at);
        code.extend([before, " "]);
        let (skip, closer) = match rest.as_bytes() {
            [b'\'', ..] => (1, "'"),
            [b'-', b'-', ..] | [b'\\', ..] => (1, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            _ => (1, ""),
        };
        sql = rest.get(skip..).and_then(|it| it.split_once(closer)).map_or("", |(_, after)| after);
    }
    (code + sql).to_ascii_lowercase()
}
