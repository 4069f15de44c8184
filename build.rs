//! Links the small binaries statically where the C library allows it. They start on every tool
//! call or sandbox, and loading shared libraries would be a third of their time. `sentinel` stays
//! dynamic, because it looks names up and static glibc cannot do that reliably.
//!
//! Cargo can only link a whole build statically, so these binaries get a search directory in which
//! each shared library that Rust asks for is a linker script that names its static twin.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const STATIC_BINARIES: &[&str] = &["sentinel-executor", "sentinel-hook", "sentinel-worker"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let target = env::var("TARGET")?;
    if !target.ends_with("linux-gnu") || target != env::var("HOST")? {
        return Ok(());
    }
    // Before 2.34 glibc was several libraries, of which `libpthread.so` gives it away.
    let ([Some(libc), Some(libm), Some(unwind), Some(libgcc)], None) =
        (["libc.a", "libm.a", "libgcc_eh.a", "libgcc.a"].map(library), library("libpthread.so"))
    else {
        return Ok(());
    };
    let directory = env::var("OUT_DIR")?;
    let runtime = format!("GROUP(\"{libc}\" \"{unwind}\" \"{libgcc}\")");
    for (name, script) in
        [("c", &runtime), ("gcc_s", &runtime), ("m", &format!("GROUP(\"{libm}\")"))]
    {
        fs::write(Path::new(&directory).join(format!("lib{name}.so")), script)?;
    }
    // `sentinel` can still do without the shared unwinder.
    let own = Path::new(&directory).join("unwinder");
    fs::create_dir_all(&own)?;
    fs::write(own.join("libgcc_s.so"), format!("GROUP(\"{unwind}\" \"{libgcc}\")"))?;
    println!("cargo::rustc-link-arg-bin=sentinel=-L{}", own.display());
    for binary in STATIC_BINARIES {
        println!("cargo::rustc-link-arg-bin={binary}=-L{directory}");
        println!("cargo::rustc-link-arg-bin={binary}=-static-pie");
    }
    Ok(())
}

fn library(name: &str) -> Option<String> {
    let found = Command::new("cc").arg(format!("-print-file-name={name}")).output().ok()?;
    Some(String::from_utf8(found.stdout).ok()?.trim().to_owned())
        .filter(|path| path.starts_with('/'))
}
