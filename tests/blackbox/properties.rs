//! Ties the tests of confinement to the table of 30 properties in `docs/security-model.md`.
//!
//! A test runs wherever the table makes its claim: in each mode, as each user and, when
//! `SENTINEL_TEST_FULL` is set, with the Landlock ABI capped at 2, 4 and 6 too.

use std::env;

use sentinel_testkit::{Kernel, Machine};

use crate::machine_of;

const TABLE: &str = include_str!("../../docs/security-model.md");
const TESTS: [&str; 6] = [
    include_str!("credentials.rs"),
    include_str!("files.rs"),
    include_str!("leash.rs"),
    include_str!("network.rs"),
    include_str!("processes.rs"),
    include_str!("work.rs"),
];

/// Runs `test` wherever all of `properties` are said to hold.
pub fn holds(properties: &[u8], test: impl Fn(&Machine)) {
    on(|kernel| properties.iter().all(|it| is_claimed(*it, kernel)), test);
}

/// Runs `test` wherever the property is not said to hold, to show what is left of it there.
pub fn falls_short(property: u8, test: impl Fn(&Machine)) {
    on(|kernel| !is_claimed(property, kernel), test);
}

pub fn everywhere(test: impl Fn(&Machine)) {
    on(|_| true, test);
}

pub fn on(applies: impl Fn(Kernel) -> bool, test: impl Fn(&Machine)) {
    let caps = if env::var_os("SENTINEL_TEST_FULL").is_some() {
        &[None, Some(2), Some(4), Some(6)][..]
    } else {
        &[None]
    };
    let kernels = caps
        .iter()
        .flat_map(|abi| [false, true].map(|is_reduced| Kernel { is_reduced, abi: *abi }));
    let kernels: Vec<_> = kernels.filter(|kernel| applies(*kernel)).collect();
    assert!(!kernels.is_empty(), "the table leaves this test nothing to show");
    for (kernel, user) in kernels
        .into_iter()
        .flat_map(|kernel| Machine::users().into_iter().map(move |user| (kernel, user)))
    {
        println!("{kernel:?} as {user:?}");
        let mut machine = machine_of(user);
        machine.kernel = kernel;
        test(&machine);
    }
}

fn is_claimed(property: u8, kernel: Kernel) -> bool {
    let row = TABLE.lines().find(|line| line.starts_with(&format!("| {property} |"))).unwrap();
    let cell = row.split('|').nth(3 + usize::from(kernel.is_reduced)).unwrap().trim();
    assert!(
        ["holds", "detected afterwards", "not provided"].iter().any(|it| cell.starts_with(it)),
        "{row}"
    );
    match cell.strip_prefix("holds from ABI ") {
        Some(rest) => kernel.abi.unwrap_or(u8::MAX) >= rest[..1].parse().unwrap(),
        None => cell.starts_with("holds"),
    }
}

#[test]
fn each_property_holds_in_the_full_mode_and_has_a_test() {
    let lists = TESTS.iter().flat_map(|source| source.split("holds(&[").skip(1));
    let tested: Vec<u8> = lists
        .flat_map(|rest| rest.split(']').next().unwrap().split(", "))
        .map(|it| it.parse().unwrap())
        .collect();
    for property in 1..=30 {
        assert!(
            is_claimed(property, Kernel::default()) && tested.contains(&property),
            "{property}"
        );
    }
}
