//! A package's container: a gzipped tar of plain files. It is unpacked in memory, never on a disk.

use std::collections::BTreeMap;
use std::io::{self, Read};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use sentinel_policy::text;
use tar::{Archive, Builder, EntryType, Header};

use crate::HostError;

pub(super) type Files = BTreeMap<String, Vec<u8>>;

const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 10_000;
const END: [u8; 1024] = [0; 1024];

/// The same files give the same bytes.
pub(super) fn pack(files: &Files) -> Result<Vec<u8>, HostError> {
    let pack = || {
        let mut builder = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, content) in files {
            let mut header = Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            builder.append_data(&mut header, name, &**content)?;
        }
        builder.into_inner()?.finish()
    };
    let packed = pack().map_err(|cause: io::Error| {
        HostError::invalid(format!("cannot pack it: {cause}"), "rename the file")
    })?;
    // What could not be imported is not exported.
    unpack(&*packed).map(|_| packed)
}

pub(super) fn unpack(packed: impl Read) -> Result<Files, HostError> {
    let damaged = |cause: io::Error| {
        HostError::invalid(
            format!("the package is damaged or cut short, or is no package: {cause}"),
            "export or download it again",
        )
    };
    let too_large = || {
        let problem = "the package expands to more than 64 MiB or 10,000 files";
        HostError::invalid(problem, "leave large files out of its skills and tools")
    };
    // Reading to the end verifies the checksum before any entry is looked at.
    let mut bytes = Vec::new();
    let decoder = MultiGzDecoder::new(packed.take(2 * MAX_BYTES));
    if decoder.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(damaged)? as u64 > MAX_BYTES {
        return Err(too_large());
    } else if !bytes.ends_with(&END) {
        return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
    }
    let mut files = Files::new();
    for entry in Archive::new(&*bytes).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = path.strip_prefix("./").unwrap_or(&path);
        let problem = match entry.header().entry_type() {
            _ if name.starts_with('/') || name.split('/').any(|it| it == "..") => {
                "leads out of the package"
            }
            EntryType::Directory => continue,
            EntryType::Symlink | EntryType::Link => "is a link",
            EntryType::Regular if files.contains_key(name) => "is in it twice",
            EntryType::Regular if files.len() == MAX_FILES => return Err(too_large()),
            EntryType::Regular => {
                entry.read_to_end(files.entry(name.to_owned()).or_default()).map_err(damaged)?;
                continue;
            }
            _ => "is not a plain file",
        };
        return Err(refusal(name, problem));
    }
    Ok(files)
}

pub(super) fn refusal(name: &str, problem: &str) -> HostError {
    HostError::invalid(
        format!("the package is refused: `{}` {problem}", text::shorten(name, 200).escape_debug()),
        "have it made again with `sentinel package export`",
    )
}
