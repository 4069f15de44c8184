//! Tampering must show, and crashes must not.
#![cfg(test)]

use std::fs;

use sentinel_trail::{
    Flaw, Keyring, Keystore, Proof, Summary, Trail, TrailError, Verification, Writer, bundle,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Default, Serialize, Deserialize)]
struct Count(u64);

impl Summary for Count {
    fn absorb(&mut self, _: &[u8]) {
        self.0 += 1;
    }
}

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

    fn keys(&self) -> Keystore {
        Keystore::new(&self.directory.path().join("keys"))
    }

    fn writer(&self) -> Result<Writer<Count>, TrailError> {
        self.trail.writer(&self.keys())
    }

    /// Returns the trail's new size, as its summary has it.
    fn append(&self) -> Result<u64, TrailError> {
        self.writer()?.transact(|before| (vec![json!({ "n": "more" })], before.0 + 1))
    }

    fn verify(&self) -> Verification {
        self.trail.verify(&self.keys().keyring().unwrap(), &[], |_| {}).unwrap()
    }

    /// Exports the entries whose positions pass `keep`.
    fn export(&self, keep: impl Fn(u64) -> bool) -> std::path::PathBuf {
        let (path, mut positions) = (self.directory.path().join("bundle"), 0..);
        let (trails, file) = (std::slice::from_ref(&self.trail), fs::File::create(&path).unwrap());
        bundle::export(trails, &self.keys(), json!({}), |_| keep(positions.next().unwrap()), file)
            .unwrap();
        path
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

#[test]
fn a_kept_checkpoint_shows_a_rollback_and_a_fork() {
    let fixture = Fixture::with(2);
    let keyring = fixture.keys().keyring().unwrap();
    let earlier =
        [fixture.trail.path(), fixture.head()].map(|path| (fs::read(&path).unwrap(), path));
    fixture.append().unwrap();
    let kept = [fixture.trail.checkpoint(&keyring).unwrap().unwrap()];
    let flaw = || fixture.trail.verify(&keyring, &kept, |_| {}).unwrap().flaw;
    fixture.append().unwrap();
    assert_eq!(flaw(), None);

    earlier.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(
        (fixture.verify().flaw, flaw()),
        (None, Some(Flaw::Truncated { found: 2, signed: 3 }))
    );
    fixture.writer().unwrap().append(&[json!({ "n": "another" })]).unwrap();
    assert_eq!(flaw(), Some(Flaw::WrongRoot(3)));
}

#[test]
fn every_proof_holds_and_none_survives_a_change() {
    let fixture = Fixture::with(0);
    let keyring = fixture.keys().keyring().unwrap();
    for size in 1..=9 {
        fixture.append().unwrap();
        for index in 0..size {
            let (proof, entry) = fixture.trail.prove(index, &keyring).unwrap();
            let lines: Vec<_> =
                proof.to_string().split_inclusive('\n').map(str::to_owned).collect();
            let holds = |lines: &[String]| {
                Proof::open(&lines.concat(), &keyring).is_some_and(|it| it.includes(&entry))
            };
            assert!(holds(&lines) && !proof.includes(b"{}"));
            for at in 0..lines.len() {
                let (mut changed, mut short, mut long) =
                    (lines.clone(), lines.clone(), lines.clone());
                changed[at] = changed[at].replacen(
                    |_| true,
                    if changed[at].starts_with('A') { "B" } else { "A" },
                    1,
                );
                short.remove(at);
                long.insert(2, lines[lines.len() - 3].clone());
                assert!(!holds(&changed) && !holds(&short) && !holds(&long), "{size} {index} {at}");
            }
        }
    }
    assert!(matches!(fixture.trail.prove(9, &keyring), Err(TrailError::NoSuchEntry { .. })));
}

#[test]
fn a_trail_and_an_open_writer_carry_on_across_handovers() {
    let fixture = Fixture::with(2);
    let mut open = fixture.writer().unwrap();
    fixture.keys().rotate().unwrap();
    fixture.keys().rotate().unwrap();
    assert_eq!(fixture.append().unwrap(), 3);
    open.append(&[json!({})]).unwrap();
    let verification = fixture.verify();
    assert_eq!((verification.entries, verification.flaw), (4, None));
    assert_eq!(verification.checkpoint.unwrap().signer, fixture.keys().current().unwrap());
}

#[test]
fn a_replaced_key_can_no_longer_extend_the_trail() {
    let fixture = Fixture::with(2);
    let secret = fixture.directory.path().join("keys/signing.key");
    let old = fs::read(&secret).unwrap();
    fixture.keys().rotate().unwrap();
    fixture.append().unwrap();
    fs::write(&secret, old).unwrap();
    assert!(matches!(fixture.append(), Err(TrailError::Damaged { .. })));
}

#[test]
fn after_a_lost_key_the_old_trail_is_kept_and_a_labelled_one_starts() {
    let fixture = Fixture::with(3);
    let lost = fixture.keys().current().unwrap();
    fs::remove_file(fixture.directory.path().join("keys/signing.key")).unwrap();
    assert_eq!(fixture.append().unwrap(), 1);
    assert_eq!(fixture.verify().checkpoint.unwrap().lost_key(), Some(lost.id()));

    let keyring = fixture.keys().keyring().unwrap();
    let verify = |trail: &Trail| {
        trail.verify(&keyring, &[], |_| {}).map(|it| (it.entries, it.flaw)).unwrap()
    };
    assert_eq!(
        Trail::all(fixture.directory.path()).unwrap().iter().map(verify).collect::<Vec<_>>(),
        [(1, None), (3, None)]
    );
}

#[test]
fn any_choice_of_entries_makes_a_bundle_that_verifies() {
    let fixture = Fixture::with(7);
    for choice in 0..1u64 << 7 {
        let path = fixture.export(|position| choice >> position & 1 == 1);
        let contents =
            bundle::verify(&path, fixture.keys().keyring().unwrap(), &[], |_, _| {}).unwrap();
        let verification = &contents.trails[0].1;
        assert_eq!((verification.entries, &verification.flaw), (choice.count_ones().into(), &None));
    }
}

#[test]
fn a_bundle_needs_one_related_key_and_bears_no_change() {
    let fixture = Fixture::with(3);
    let (first, second) = fixture.keys().rotate().unwrap();
    fixture.append().unwrap();
    let path = fixture.export(|position| position != 1);
    let verifies = |key: &sentinel_trail::PublicKey| {
        bundle::verify(&path, Keyring(vec![key.clone()]), &[], |_, _| {}).is_ok()
    };
    assert!(
        verifies(&first)
            && verifies(&second)
            && !verifies(&Fixture::with(0).keys().current().unwrap())
    );

    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.trim_end().replace('\n', "\r\n")).unwrap();
    assert!(verifies(&second));
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    for at in 0..lines.len() {
        for changed in [String::new(), lines[at].repeat(2), lines[at].replacen("\":", "x\":", 1)] {
            fs::write(
                &path,
                [&lines[..at].concat(), changed.as_str(), &lines[at + 1..].concat()].concat(),
            )
            .unwrap();
            assert!(!verifies(&second), "line {at}: {changed}");
        }
    }
}
