//! Moves bytes between two sockets, inside the kernel once there are many.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use rustix::io::retry_on_intr;
use rustix::pipe::{self, SpliceFlags};

const BUFFER_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 256 << 10;

pub(crate) fn both_ways(one: TcpStream, other: TcpStream) -> io::Result<()> {
    let carry = |from: TcpStream, to: TcpStream| {
        let _ = to.shutdown(if pump(&from, &to, u64::MAX).is_ok() {
            Shutdown::Write
        } else {
            Shutdown::Both
        });
    };
    let (from, to) = (other.try_clone()?, one.try_clone()?);
    crate::workers::spawn(move || carry(from, to))?;
    carry(one, other);
    Ok(())
}

/// Copies until `from` ends or `limit` bytes have passed.
pub(crate) fn pump(mut from: &TcpStream, mut to: &TcpStream, mut limit: u64) -> io::Result<()> {
    let mut buffer = [0; BUFFER_BYTES];
    while limit > 0 {
        let count = match Read::by_ref(&mut from).take(limit).read(&mut buffer) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            count => count?,
        };
        to.write_all(buffer.split_at(count).0)?;
        limit -= count as u64;
        // A pipe costs more to make than a short exchange costs to copy.
        if count == BUFFER_BYTES {
            return splice(from, to, limit);
        }
    }
    Ok(())
}

fn splice(from: &TcpStream, to: &TcpStream, mut limit: u64) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    // Over the user's quota of pipe memory this fails, and the default size still works.
    let _ = pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
    while limit > 0 {
        let wanted = limit.min(PIPE_BYTES as u64) as usize;
        let mut held =
            retry_on_intr(|| pipe::splice(from, None, &writer, None, wanted, SpliceFlags::MOVE))?;
        if held == 0 {
            break;
        }
        limit -= held as u64;
        while held > 0 {
            held -=
                retry_on_intr(|| pipe::splice(&reader, None, to, None, held, SpliceFlags::MOVE))?;
        }
    }
    Ok(())
}
