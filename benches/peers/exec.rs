//! From start to exit of a confined `/bin/true`.

use crate::machine;
use crate::measure::{Target, race, row, time};

pub fn rows() {
    let (small, large) = (machine(100), machine(20_000));
    let exec = ["exec", "--allow-host", "example.com", "--", "/bin/true"];
    let mut bubblewrap = small.command("/usr/bin/bwrap");
    bubblewrap.args("--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --bind".split(' '));
    bubblewrap.args([&small.workspace, &small.workspace]).args(["--", "/bin/true"]);

    let [ours, theirs] =
        race(300, [&mut || time(&mut small.sentinel(&exec)), &mut || time(&mut bubblewrap)]);
    row("`exec`, 100 files", "ms", ours, ("bubblewrap", theirs), Target::AtMost(1.5));

    let list = &mut || time(large.command("/usr/bin/rg").arg("--files"));
    let [scanned, listed] = race(50, [&mut || time(&mut large.sentinel(&exec)), list]);
    row(
        "`exec`, added by 20,000 files",
        "ms",
        scanned - ours,
        ("`rg --files`", listed),
        Target::AtMost(1.5),
    );
}
