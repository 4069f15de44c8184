//! Taking medians and printing rows.

use std::process::{Command, Stdio};
use std::time::Instant;

/// What a row's ratio to its peer must be.
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub fn heading() {
    println!("| Row | Sentinel | Beside | Ratio | Target | Holds |\n|---|---|---|---|---|---|");
}

pub fn row(name: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), target: Target) {
    let ratio = ours / theirs;
    let (sign, bound, holds) = match target {
        Target::AtMost(bound) => ("≤", bound, ratio <= bound),
        Target::AtLeast(bound) => ("≥", bound, ratio >= bound),
    };
    let holds = if holds { "yes" } else { "**no**" };
    println!(
        "| {name} | {ours:.2} {unit} | {peer} {theirs:.2} {unit} | {ratio:.2} | {sign} {bound} | {holds} |"
    );
}

/// The median of each contender's figures. They take turns, so that drift hits all alike.
pub fn race<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..=rounds {
        contenders
            .iter_mut()
            .zip(&mut samples)
            .for_each(|(contender, samples)| samples.push(contender()));
    }
    // The first round only warms the caches.
    samples.map(|mut samples| median(samples.split_off(1)))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// From a process's start to its exit, in milliseconds.
pub fn time(command: &mut Command) -> f64 {
    command.stdout(Stdio::null()).stderr(Stdio::null());
    milliseconds(|| assert!(command.status().unwrap().success(), "{command:?} failed"))
}

/// The peak resident memory of the largest process that `command` runs, in MiB.
pub fn peak_memory(command: &Command) -> f64 {
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["--format", "%M"]).arg(command.get_program()).args(command.get_args());
    timed.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = timed.current_dir(command.get_current_dir().unwrap()).output().unwrap();
    assert!(output.status.success(), "{timed:?} failed");
    String::from_utf8_lossy(&output.stderr).lines().last().unwrap().parse::<f64>().unwrap() / 1024.0
}
