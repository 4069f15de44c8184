//! Searches the text files beneath a path, passing over what git ignores.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use ignore::WalkBuilder;
use sentinel_policy::text;
use sentinel_sandbox::{Match, Matches, Search, worker};

const MAX_MATCHES: usize = 1000;
const MAX_LINE_BYTES: usize = 300;
const MAX_TIME: Duration = Duration::from_secs(30);
/// Holding one line may take this much memory.
const MAX_HEAP_BYTES: usize = 64 << 20;

pub(crate) fn run(root: &Path, search: &Search) -> Result<Matches, Box<dyn Error>> {
    std::fs::metadata(root)?;
    let matcher = RegexMatcherBuilder::new()
        .fixed_strings(!search.regex)
        .line_terminator(Some(b'\n'))
        .build(&search.pattern)?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_HEAP_BYTES))
        .build();
    let mut wanted = ignore::overrides::OverrideBuilder::new(root);
    if let Some(glob) = &search.glob {
        wanted.add(glob)?;
    }
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).overrides(wanted.add("!.git")?.build()?).sort_by_file_name(Ord::cmp);

    let deadline = Instant::now() + MAX_TIME;
    let mut matches = Matches::default();
    for entry in walk.build() {
        let Ok(entry) = entry else {
            matches.unreadable += 1;
            continue;
        };
        if !entry.file_type().is_some_and(|kind| kind.is_file()) {
            continue;
        }
        let collect = Lossy(|line, text| {
            let text = text::shorten(text.trim_end(), MAX_LINE_BYTES).into_owned();
            matches.found.push(Match { path: entry.path().into(), line, text });
            Ok(matches.found.len() < MAX_MATCHES)
        });
        let searched = worker::open(entry.path())
            .and_then(|file| searcher.search_file(&matcher, &file, collect));
        matches.unreadable += u64::from(searched.is_err());
        if matches.found.len() >= MAX_MATCHES || Instant::now() > deadline {
            matches.more = true;
            break;
        }
    }
    Ok(matches)
}
