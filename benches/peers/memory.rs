//! A bank of 50,000 notes whose words are as unevenly common as a language's.

use sentinel_guard::Places;
use sentinel_harness::memory::{self, Author, Bank};

use crate::machine;
use crate::measure::{Target, milliseconds, race, row};

const NOTES: usize = 50_000;
const WORDS_IN_A_NOTE: usize = 80;
const VOCABULARY: f64 = 30_000.0;

pub fn rows() {
    let machine = machine(0);
    let mut state = 1u64;
    let mut words = |count| {
        let word = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            format!("w{} ", VOCABULARY.powf((state >> 11) as f64 / (1u64 << 53) as f64) as u32)
        };
        (0..count).map(word).collect::<String>()
    };
    for note in 0..NOTES {
        let text = format!("---\ntitle: {}\n---\n{}\n", words(4), words(WORDS_IN_A_NOTE));
        machine.write(format!("../.sentinel/memory/main/vault/{note}.md"), text);
    }
    let places = Places { home: machine.home.clone(), state: machine.state(), config: None };
    let name = "main".parse().unwrap();
    let bank = Bank::open(&places, &name).unwrap();
    let limit = |name: &str, limit, work: &mut dyn FnMut()| {
        let [time] = race(51, [&mut || milliseconds(&mut *work)]);
        row(&format!("memory, {name}"), "ms", time, ("limit", limit), Target::AtMost(1.0));
    };
    let first = milliseconds(|| bank.refresh().unwrap()) / 1000.0;
    row("memory, index 50,000 new notes", "s", first, ("limit", 15.0), Target::AtMost(1.0));
    for (name, query) in [
        ("two rare words", "w9001 w20002"),
        ("the commonest word", "w1"),
        ("the eight commonest words", "w1 w2 w3 w4 w5 w6 w7 w8"),
        ("a sentence of twelve words", "w1 w2 w5 w9 w20 w45 w130 w400 w900 w2500 w7000 w21000"),
    ] {
        let mut recall = || assert_eq!(bank.recall(query, 10).unwrap().len(), 10);
        limit(&format!("recall {name} in 50,000 notes"), 10.0, &mut recall);
    }
    limit("the latest 5 of them", 1.0, &mut || {
        assert_eq!(memory::latest(&places, &name, 5).unwrap().len(), 5);
    });
    limit("remember one more", 10.0, &mut || {
        bank.remember(&words(4), &words(WORDS_IN_A_NOTE), &Author::default()).unwrap();
    });
    limit("look at every file", 250.0, &mut || bank.refresh().unwrap());
}
