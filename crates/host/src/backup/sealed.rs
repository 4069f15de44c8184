//! Encryption with a passphrase, in the STREAM construction.
//!
//! After the first line and a salt come chunks of AES-256-GCM. Each one's nonce is its number and
//! whether it is the last, so none can be moved, dropped or added unnoticed.

use std::io::{self, BufRead, Read, Write};
use std::num::NonZeroU32;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::{pbkdf2, rand};

pub(super) const FIRST_LINE: &[u8] = b"sentinel-encrypted-backup-v1\n";
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(999_999);
const CHUNK: usize = 64 << 10;
const TAG: usize = 16;

pub(super) struct Sealed<Inner> {
    inner: Inner,
    key: LessSafeKey,
    chunks: u64,
    held: Vec<u8>,
    /// While reading, how much of `held` has been given out.
    given: usize,
}

impl<Inner> Sealed<Inner> {
    fn new(inner: Inner, passphrase: &str, salt: &[u8; 32]) -> io::Result<Self> {
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, passphrase.as_bytes(), &mut key);
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).map_err(io::Error::other)?);
        Ok(Self { inner, key, chunks: 0, held: Vec::new(), given: 0 })
    }

    /// The salt makes each file's key its own, so counting never repeats a nonce.
    fn nonce(&mut self, is_last: bool) -> Nonce {
        self.chunks += 1;
        let [_, _, _, _, nonce @ ..] =
            (u128::from(self.chunks) << 8 | u128::from(is_last)).to_be_bytes();
        Nonce::assume_unique_for_key(nonce)
    }
}

impl<W: Write> Sealed<W> {
    pub(super) fn create(mut output: W, passphrase: &str) -> io::Result<Self> {
        let mut salt = [0; 32];
        rand::fill(&mut salt).map_err(io::Error::other)?;
        output.write_all(&[FIRST_LINE, &salt].concat())?;
        Self::new(output, passphrase, &salt)
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.seal(true)
    }

    fn seal(&mut self, is_last: bool) -> io::Result<()> {
        let nonce = self.nonce(is_last);
        self.key
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut self.held)
            .map_err(io::Error::other)?;
        self.inner.write_all(&self.held).map(|()| self.held.clear())
    }
}

impl<W: Write> Write for Sealed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() == CHUNK && !bytes.is_empty() {
            self.seal(false)?;
        }
        bytes.take((CHUNK - self.held.len()) as u64).read_to_end(&mut self.held)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: BufRead> Sealed<R> {
    pub(super) fn open(mut input: R, passphrase: &str) -> io::Result<Self> {
        let mut salt = [0; 32];
        input.skip_until(b'\n').and_then(|_| input.read_exact(&mut salt))?;
        Self::new(input, passphrase, &salt)
    }
}

impl<R: BufRead> Read for Sealed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.held.len() && (self.chunks == 0 || !self.inner.fill_buf()?.is_empty())
        {
            let mut chunk = Vec::new();
            self.inner.by_ref().take((CHUNK + TAG) as u64).read_to_end(&mut chunk)?;
            let is_last = self.inner.fill_buf()?.is_empty();
            let nonce = self.nonce(is_last);
            let opened = self.key.open_in_place(nonce, Aad::empty(), &mut chunk);
            (self.held, self.given) = (
                opened
                    .map_err(|_| {
                        io::Error::other("the passphrase is wrong, or the file is damaged")
                    })?
                    .to_vec(),
                0,
            );
        }
        let count = self.held.get(self.given..).unwrap_or_default().read(buffer)?;
        self.given += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_whole_and_not_when_cut_at_a_chunks_end() {
        let (plain, mut file) = (vec![7; 2 * CHUNK], Vec::new());
        let mut sealed = Sealed::create(&mut file, "a passphrase").unwrap();
        sealed.write_all(&plain).and_then(|()| sealed.finish()).unwrap();
        let open = |file: &[u8]| {
            let mut opened = Vec::new();
            Sealed::open(file, "a passphrase")?.read_to_end(&mut opened).map(|_| opened)
        };
        assert_eq!(open(&file).unwrap(), plain);
        assert!(open(&file[..file.len() - CHUNK - TAG]).is_err());
    }
}
