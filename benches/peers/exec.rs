//! From start to exit of a confined `/bin/true`, and of a build.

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

    // A file is read again until it is two seconds old.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let recorded = ["exec", "--undo", "--allow-host", "example.com", "--", "/bin/true"];
    time(&mut large.sentinel(&recorded));
    let [with, without] = race(
        20,
        [&mut || time(&mut large.sentinel(&recorded)), &mut || time(&mut large.sentinel(&exec))],
    );
    row(
        "undo, added on 20,000 unchanged files",
        "ms",
        with - without,
        ("limit", 100.0),
        Target::AtMost(1.0),
    );
}

/// Many short compilations, so that the cost of each process and system call counts.
pub fn build_rows() {
    let machine = machine(0);
    let functions: String = (0..20).map(|n| format!("static int f{n}(int x) {{ for (int i = 0; i < {n}; i++) x += printf(\"%d\", x * i); return x; }}\nstatic int (*volatile p{n})(int) = f{n};\n")).collect();
    (0..100).for_each(|n| {
        drop(machine.write(
            format!("unit{n}.c"),
            format!("#include <stdio.h>\n#include <stdlib.h>\n{functions}"),
        ))
    });
    machine.write(
        "Makefile",
        "CFLAGS = -O2\nall.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^",
    );
    let make = ["-sBj2"];
    let [inside, outside] = race(
        15,
        [&mut || time(machine.sentinel(&["exec", "make"]).args(make)), &mut || {
            time(machine.command("make").args(make))
        }],
    );
    row("a build of 100 C files", "ms", inside, ("unconfined", outside), Target::AtMost(1.03));
}
