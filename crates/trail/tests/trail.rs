//! Tampering must show, and crashes must not.
#![cfg(test)]

use std::fs;

use sentinel_trail::{Flaw, Keyring, Signer, Trail, TrailError, Verification, Writer};
use serde_json::json;

struct Fixture {
    directory: tempfile::TempDir,
    trail: Trail,
}

impl Fixture {
    fn with(entries: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let fixture = Self { trail: Trail::new(directory.path(), "t"), directory };
        let mut writer = fixture.writer().unwrap();
        for n in 0..entries {
            writer.append(&[json!({ "n": n })]).unwrap();
        }
        fixture
    }

    fn writer(&self) -> Result<Writer, TrailError> {
        self.trail.writer(Signer::open(&self.directory.path().join("keys"))?)
    }

    fn append(&self) -> Result<u64, TrailError> {
        self.writer()?.append(&[json!({ "n": "more" })])
    }

    fn verify(&self) -> Verification {
        self.trail.verify(&Keyring::open(&self.directory.path().join("keys")).unwrap()).unwrap()
    }

    fn head(&self) -> std::path::PathBuf {
        self.trail.path().with_extension("head")
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<String>)) {
        let text = fs::read_to_string(self.trail.path()).unwrap();
        let mut lines = text.split_inclusive('\n').map(str::to_owned).collect();
        change(&mut lines);
        fs::write(self.trail.path(), lines.concat()).unwrap();
    }
}

fn flaw_after(change: impl FnOnce(&mut Vec<String>)) -> Option<Flaw> {
    let fixture = Fixture::with(5);
    fixture.edit(change);
    fixture.verify().flaw
}

#[test]
fn each_kind_of_tampering_names_the_first_bad_entry() {
    assert_eq!(flaw_after(|_| {}), None);
    assert_eq!(
        flaw_after(|it| it[2] = it[2].replace("\"n\":2", "\"n\":7")),
        Some(Flaw::BadSignature(2))
    );
    assert_eq!(flaw_after(|it| drop(it.remove(1))), Some(Flaw::Misplaced { index: 1, found: 2 }));
    assert_eq!(flaw_after(|it| it.swap(3, 4)), Some(Flaw::Misplaced { index: 3, found: 4 }));
    assert_eq!(flaw_after(|it| it.truncate(4)), Some(Flaw::Truncated { found: 4, signed: 5 }));
    assert_eq!(flaw_after(|it| it.push("{}\n".into())), Some(Flaw::Malformed(5)));
    let stranger = fs::read_to_string(Fixture::with(1).trail.path()).unwrap();
    assert_eq!(flaw_after(|it| it[0] = stranger), Some(Flaw::UnknownKey(0)));
}

#[test]
fn no_changed_byte_goes_unnoticed() {
    let fixture = Fixture::with(2);
    let original = fs::read(fixture.trail.path()).unwrap();
    for at in 0..original.len() {
        let mut bytes = original.clone();
        bytes[at] ^= 1;
        fs::write(fixture.trail.path(), bytes).unwrap();
        assert!(fixture.verify().flaw.is_some(), "byte {at}");
    }
}

#[test]
fn a_bad_signature_is_found_deep_in_a_batch() {
    let fixture = Fixture::with(0);
    let bodies: Vec<_> = (0..3000).map(|n| json!({ "n": n })).collect();
    fixture.writer().unwrap().append(&bodies).unwrap();
    assert_eq!(fixture.verify().entries, 3000);
    fixture.edit(|lines| lines[2777] = lines[2777].replace("\"n\":2777", "\"n\":2778"));
    assert_eq!(fixture.verify().flaw, Some(Flaw::BadSignature(2777)));
}

#[test]
fn appending_never_launders_tampering() {
    let cut = Fixture::with(3);
    cut.edit(|lines| lines.truncate(2));
    let headless = Fixture::with(3);
    fs::remove_file(headless.head()).unwrap();
    let deleted = Fixture::with(3);
    fs::remove_file(deleted.trail.path()).unwrap();
    let lengthened = Fixture::with(3);
    lengthened.edit(|lines| lines[0] = lines[0].replace("\"n\":0", "\"n\":1000"));
    for fixture in [cut, headless, deleted, lengthened] {
        assert!(fixture.verify().flaw.is_some());
        let before = fs::read(fixture.trail.path()).unwrap_or_default();
        assert!(matches!(fixture.append(), Err(TrailError::Damaged { .. })));
        assert_eq!(fs::read(fixture.trail.path()).unwrap(), before);
        assert!(fixture.verify().flaw.is_some());
    }
}

#[test]
fn a_crash_at_any_byte_of_an_append_keeps_every_acknowledged_entry() {
    let fixture = Fixture::with(3);
    let (before, head) =
        (fs::read(fixture.trail.path()).unwrap(), fs::read(fixture.head()).unwrap());
    fixture.writer().unwrap().append(&[json!({ "n": 3 }), json!({ "n": 4 })]).unwrap();
    let after = fs::read(fixture.trail.path()).unwrap();
    for at in (before.len()..=after.len()).step_by(7).chain([after.len()]) {
        let mut holed = after.clone();
        holed[before.len()..at].fill(0);
        for bytes in [&after[..at], &holed] {
            fs::write(fixture.trail.path(), bytes).unwrap();
            fs::write(fixture.head(), &head).unwrap();
            let crashed = fixture.verify();
            assert!(crashed.flaw.is_none() && crashed.entries >= 3, "{at}: {crashed:?}");
            assert_eq!(fixture.append().unwrap(), crashed.entries + 1);
            let healed = fixture.verify();
            assert_eq!((healed.flaw, healed.torn_bytes), (None, 0));
            assert!(fs::read(fixture.trail.path()).unwrap().starts_with(&before));
        }
    }
}

#[test]
fn either_slot_may_be_garbled() {
    for half in 0..2 {
        let fixture = Fixture::with(4);
        let mut head = fs::read(fixture.head()).unwrap();
        let start = half * head.len() / 2;
        head[start + 20..start + 60].fill(b'?');
        fs::write(fixture.head(), head).unwrap();
        assert_eq!(fixture.verify().flaw, None);
        assert_eq!(fixture.append().unwrap(), 5);
        assert_eq!(fixture.verify().checkpoint.unwrap().size, 5);
    }
}

#[test]
fn parallel_writers_make_one_chain_and_one_key() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = Fixture { trail: Trail::new(directory.path(), "t"), directory };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..10).for_each(|_| _ = fixture.append().unwrap()));
        }
    });
    let verification = fixture.verify();
    assert_eq!((verification.entries, verification.flaw), (80, None));
}
