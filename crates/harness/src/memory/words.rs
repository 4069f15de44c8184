//! Turns text into the words by which it is found. Notes and queries go the same way.

use std::collections::HashSet;

use icu_normalizer::properties::CanonicalCombiningClassMapBorrowed as Classes;
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

const MAX_WORD_BYTES: usize = 80;
const MAX_QUERY_BYTES: usize = 4096;
const MAX_QUERY_WORDS: usize = 64;

/// Scripts without spaces give each pair of neighbours, and each character that can be a word.
pub(super) fn each(text: &str, mut visit: impl FnMut(&str)) {
    let folded = fold(text);
    for mut rest in folded.split(|it| !is_letter(it)) {
        while let Some(unspaced) = rest.chars().next().map(is_unspaced) {
            let run;
            (run, rest) =
                rest.split_at(rest.find(|it| is_unspaced(it) != unspaced).unwrap_or(rest.len()));
            if !unspaced || run.chars().nth(1).is_none() {
                // Arabic joins its article to the word.
                let word = run.strip_prefix("ال").filter(|it| it.len() > 2).unwrap_or(run);
                visit(word.split_at(word.floor_char_boundary(MAX_WORD_BYTES)).0);
                continue;
            }
            let mut previous = None;
            for (start, character) in run.char_indices() {
                let end = start + character.len_utf8();
                let alone = (character >= '\u{3400}').then_some(start);
                let starts = previous.replace(start).into_iter().chain(alone);
                starts.filter_map(|start| run.get(start..end)).for_each(&mut visit);
            }
        }
    }
}

/// The first distinct words.
pub(super) fn of_query(query: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    each(query.split_at(query.floor_char_boundary(MAX_QUERY_BYTES)).0, |word| {
        if words.len() < MAX_QUERY_WORDS && !words.iter().any(|known| known == word) {
            words.push(word.to_owned());
        }
    });
    words
}

/// Where the first stretch of about `length` bytes starts that has the most of the query's words.
pub(super) fn best_passage(text: &str, query: &str, length: usize) -> usize {
    let (wanted, mut rest, mut best) = (of_query(query), text, (0, 0));
    while !rest.is_empty() {
        let most = rest.split_at(rest.ceil_char_boundary(length.max(1))).0;
        let end = most.rfind('\n').or(most.rfind(' ')).filter(|_| most.len() < rest.len());
        let (passage, after) = rest.split_at(end.map_or(most.len(), |end| end + 1));
        let mut found = HashSet::new();
        each(passage, |word| found.extend(wanted.iter().find(|it| *it == word)));
        // Long words say more than short ones.
        let score: usize = found.iter().map(|word| word.len()).sum();
        if score > best.0 {
            best = (score, text.len() - rest.len());
        }
        rest = after;
    }
    best.1
}

/// Marks that belong to a letter count, such as Thai's tones.
pub(super) fn is_letter(character: char) -> bool {
    character.is_alphanumeric() || !character.is_ascii() && Classes::new().get_u8(character) != 0
}

/// One spelling for every case, accent, width and normal form.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let letters = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(text.chars());
    let mut folded = String::with_capacity(text.len());
    for letter in letters.flat_map(char::to_lowercase) {
        match letter {
            // Accents, Hebrew's points and Arabic's vowels and stretching.
            '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{5c1}' | '\u{5c2}' => {}
            '\u{64b}'..='\u{65f}' | '\u{670}' | '\u{640}' => {}
            // The soft hyphen, joiners and variation selectors.
            '\u{ad}' | '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' => {}
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            'ى' | 'ی' => folded.push('ي'),
            'ک' => folded.push('ك'),
            'ة' => folded.push('ه'),
            letter => folded.push(letter),
        }
    }
    // Korean's syllables and Japanese voiced sounds were taken apart too.
    ComposingNormalizerBorrowed::new_nfc().normalize(&folded).into_owned()
}

/// Thai, Lao, Burmese, Khmer, kana, Chinese characters, and Korean, which joins its particles on.
fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        | '\u{3005}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}'
        | '\u{20000}'..='\u{323af}')
}
