//! BM25+, with the part that depends on the note worked out when it is indexed.
//!
//! FTS5's own `bm25` scores every note that has a word, which for a common one takes three times
//! what a recall may. Here a word is stored under one of a few grades, and a query reads the best
//! grades first and stops at a budget. What it leaves unread would have added the least.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use rusqlite::{Connection, params};

use super::{Note, words};

const GRADES: u8 = 8;
/// What having a word at all is worth, in grades, however long the note.
const FLOOR: f32 = 5.0;
const SATURATION: f32 = 1.2;
const LENGTH_EFFECT: f32 = 0.75;
const USUAL_WORDS: f32 = 100.0;
const TITLE_WEIGHT: f32 = 4.0;
/// How many pairs of word and note one query reads.
const BUDGET: usize = 24_000;
/// Enough of a grade to tell how many notes it has.
const SAMPLE: usize = 32;

/// Each distinct word behind its grade. The grade comes first, since stemming works on the end.
pub(super) fn graded_words(note: &Note) -> String {
    let (mut counts, mut length) = (HashMap::<String, f32>::new(), 0.0);
    let parts = [(&note.title, TITLE_WEIGHT), (&note.keywords, 2.0), (&note.content, 1.0)];
    for (text, weight) in parts {
        words::each(text, |word| {
            *counts.entry(word.to_owned()).or_default() += weight;
            length += 1.0;
        });
    }
    let damping = SATURATION * (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * length / USUAL_WORDS);
    counts.iter().fold(String::new(), |mut graded, (word, count)| {
        let grade = (count / (count + damping) * f32::from(GRADES)) as u8;
        let _ = write!(graded, "{}{word} ", grade.min(GRADES - 1));
        graded
    })
}

/// The ids of the best of `total` notes. Of equals, the one indexed later wins.
pub(super) fn best(
    database: &Connection,
    total: usize,
    query: &str,
    count: usize,
) -> rusqlite::Result<Vec<i64>> {
    let mut words = words::of_query(query);
    // Long words tend to be rare, and so leave their share of the budget to the others.
    words.sort_by_key(|word| Reverse(word.len()));
    let last: i64 =
        database.query_row("SELECT ifnull(max(id), 0) FROM notes", [], |row| row.get(0))?;
    let mut having = database.prepare("SELECT rowid FROM words(?) ORDER BY rowid DESC")?;
    let (mut scores, mut budget) = (HashMap::<i64, f32>::new(), BUDGET);
    for (done, word) in words.iter().enumerate() {
        let share = budget / (words.len() - done);
        let (mut found, mut notes) = (Vec::new(), 0.0);
        for grade in (0..GRADES).rev() {
            let (before, limit) = (found.len(), share.saturating_sub(found.len()).max(SAMPLE));
            let rows = having.query_map(params![format!("\"{grade}{word}\"")], |row| row.get(0))?;
            for id in rows.take(limit) {
                found.push((id?, Reverse(grade)));
            }
            notes += match (found.len() - before, found.last()) {
                (read, Some((id, _))) if read == limit => {
                    read as f32 * last as f32 / (last - id + 1) as f32
                }
                (read, _) => read as f32,
            };
        }
        budget = budget.saturating_sub(found.len());
        // Two forms of a word may have different grades in one note.
        found.sort();
        found.dedup_by_key(|(id, _)| *id);
        let rarity = (1.0 + ((total as f32 - notes).max(0.0) + 0.5) / (notes + 0.5)).ln();
        for (id, Reverse(grade)) in found {
            *scores.entry(id).or_default() += rarity * (FLOOR + f32::from(grade));
        }
    }
    // No score is negative, so their bits are in the same order as they are.
    let mut ranked: Vec<_> =
        scores.into_iter().map(|(id, score)| Reverse((score.to_bits(), id))).collect();
    ranked.sort_unstable();
    Ok(ranked.into_iter().take(count).map(|Reverse((_, id))| id).collect())
}
