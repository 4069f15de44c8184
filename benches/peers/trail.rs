//! Appending to and verifying a trail of a million entries.

use sentinel_guard::Standing;
use sentinel_guard::record::Record;
use sentinel_testkit::Run;
use sentinel_trail::{Keystore, Trail};

use crate::machine;
use crate::measure::{Target, peak_memory, race, row, time};

const ENTRIES: usize = 1_000_000;
const BATCH: usize = 10_000;

pub fn rows() {
    let machine = machine(0);
    machine.sentinel(&["exec", "true", "test --workspace --locked"]).run().succeeds();
    let record: Record = serde_json::from_value(machine.entries("decision").remove(0)).unwrap();
    let keys = Keystore::new(&machine.state().join("keys"));
    let writer =
        |name| Trail::new(&machine.state().join("trails"), name).writer::<Standing>(&keys).unwrap();

    let batch = vec![&record; BATCH];
    writer("short").append(&batch[..10]).unwrap();
    (0..ENTRIES / BATCH).for_each(|_| writer("long").append(&batch).unwrap());
    let append = |name| crate::measure::milliseconds(|| writer(name).append(&[&record]).unwrap());
    let [long, short] = race(300, [&mut || append("long"), &mut || append("short")]);
    row(
        "trail, open and append at 1,000,000 entries",
        "ms",
        long,
        ("at 10", short),
        Target::AtMost(1.2),
    );

    let verify = || machine.sentinel(&["audit", "verify"]);
    row(
        "trail, verify 1,000,000 entries",
        "s",
        time(&mut verify()) / 1000.0,
        ("limit", 15.0),
        Target::AtMost(1.0),
    );
    row(
        "trail, memory to verify them",
        "MiB",
        peak_memory(&verify()),
        ("limit", 64.0),
        Target::AtMost(1.0),
    );
}
