//! The parts of the host that every sandbox sees, read-only. Missing ones are skipped.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) const DIRECTORIES: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// What ordinary programs expect in `/etc`. None of it is secret. A final `*` matches any ending.
pub(crate) const ETC: &[&str] = &[
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "inputrc",
    "java*",
    "ld.so.cache",
    "localtime",
    "lsb-release",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
];

/// The files of `/etc` that the sandbox writes for itself.
pub(crate) const OWN_ETC: [&str; 5] = ["passwd", "group", "hosts", "resolv.conf", "nsswitch.conf"];

pub(crate) const DEVICES: &[&str] = &["full", "null", "random", "tty", "urandom", "zero"];

/// Empty, writable and gone with the sandbox, like its home directory.
pub(crate) const SCRATCH: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// Built by the sandbox itself. The host's are never granted, as a whole or in part.
pub(crate) const KERNEL: &[&str] = &["/proc", "/dev"];

/// [`ETC`] as paths.
pub(crate) fn etc_paths() -> impl Iterator<Item = PathBuf> {
    ETC.iter().flat_map(|entry| {
        let Some(prefix) = entry.strip_suffix('*') else {
            return vec![Path::new("/etc").join(entry)];
        };
        let found = fs::read_dir("/etc").into_iter().flatten().flatten();
        found
            .filter(|it| it.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
            .map(|it| it.path())
            .collect()
    })
}
