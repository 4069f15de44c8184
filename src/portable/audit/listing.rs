//! Prints entries as they are verified, in words or as JSON.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};

use sentinel_guard::Client;
use sentinel_guard::record::{Decision, Entry, Event};
use sentinel_policy::text;

use crate::output;

pub struct Listing {
    output: BufWriter<StdoutLock<'static>>,
    result: io::Result<()>,
    json: bool,
    printed: u64,
    trail: String,
    /// A hook client's calls that were asked about and have not run, with their entries.
    asked: BTreeMap<(String, String), u64>,
}

impl Listing {
    pub fn new(json: bool) -> Self {
        Self {
            output: BufWriter::new(io::stdout().lock()),
            result: Ok(()),
            json,
            printed: 0,
            trail: String::new(),
            asked: BTreeMap::new(),
        }
    }

    pub fn entry(&mut self, trail: &str, entry: &Entry, line: &[u8]) {
        if !self.json && self.trail != trail {
            self.end_trail();
            self.trail = trail.to_owned();
            self.write(&format!("# {}\n", text::one_line(trail)));
        }
        let text = if self.json {
            format!(
                "{}\n{}",
                if self.printed == 0 { "[" } else { "," },
                text::inert_json(&String::from_utf8_lossy(line))
            )
        } else {
            let words = self.describe(entry);
            let Entry { seq, record } = entry;
            let words: Vec<_> = words.iter().map(|line| text::one_line(line)).collect();
            format!(
                "{seq:>5}  {}  {}  {}\n",
                output::local_time(record.time),
                text::one_line(&record.agent),
                words.join("\n         ")
            )
        };
        self.printed += 1;
        self.write(&text);
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_trail();
        if self.json {
            self.write(if self.printed == 0 { "[]\n" } else { "\n]\n" });
        }
        match self.result.and(self.output.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    /// A client tells of a call that ran, and of none that a person declined.
    fn end_trail(&mut self) {
        let mut entries: Vec<_> = std::mem::take(&mut self.asked).into_values().collect();
        entries.sort_unstable();
        if !entries.is_empty() {
            let entries = entries.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
            self.write(&format!(
                "asked and not run within this listing, so declined or still open: entries {entries}\n"
            ));
        }
    }

    fn write(&mut self, text: &str) {
        if self.result.is_ok() {
            self.result = self.output.write_all(text.as_bytes());
        }
    }

    /// One or more lines.
    fn describe(&mut self, Entry { seq, record }: &Entry) -> Vec<String> {
        let key = |call: &String| (record.run.clone(), call.clone());
        let asked = match &record.event {
            Event::Decision(call)
                if call.decision == Decision::Asked && Client::named(&record.agent).is_some() =>
            {
                self.asked.insert(key(&call.call), *seq).and(None)
            }
            Event::Outcome { call, ran: Some(_), .. } => self.asked.remove(&key(call)),
            _ => None,
        };
        record.words(asked)
    }
}
