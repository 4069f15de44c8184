//! Inspects text that arrives in pieces, holding back only enough to see across their joints.

use super::{Origin, Pass};
use crate::MuzzleError;

/// Held back, and also remembered of what has gone: a value is judged by the name before it.
const HELD: usize = 256;
/// Text is searched once this much more has come, and not for every token.
const STEP: usize = 32;
/// A match, such as a private key, is held until it ends or grows beyond this.
const MAX_HELD: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Window {
    text: String,
    /// How much of `text` has been released.
    released: usize,
}

impl Window {
    /// Takes a piece, and gives the inspected text that is now safe to pass on.
    pub(super) fn push(
        &mut self,
        piece: &str,
        pass: &mut Pass<'_>,
        origin: Origin,
    ) -> Result<String, MuzzleError> {
        self.text.push_str(piece);
        if self.text.len() - self.released < HELD + STEP {
            return Ok(String::new());
        }
        self.release(self.text.floor_char_boundary(self.text.len() - HELD), pass, origin)
    }

    pub(super) fn finish(
        &mut self,
        pass: &mut Pass<'_>,
        origin: Origin,
    ) -> Result<String, MuzzleError> {
        self.release(self.text.len(), pass, origin)
    }

    fn release(
        &mut self,
        mut end: usize,
        pass: &mut Pass<'_>,
        origin: Origin,
    ) -> Result<String, MuzzleError> {
        let matches = pass.matches(&self.text, origin);
        if end < self.text.len() {
            // A long token may show what it is only near its end, so the cut goes between words.
            let pending = self.text.get(self.released..end).unwrap_or_default();
            match pending.rfind(|it: char| !it.is_ascii_graphic()) {
                Some(gap) => end = self.released + gap,
                None if pending.len() < MAX_HELD / 4 => return Ok(String::new()),
                None => {}
            }
            for found in matches.iter().rev() {
                if found.range.start < end && found.range.end >= end {
                    end = found.range.start.max(self.released);
                }
            }
        }
        if self.text.len() - end > MAX_HELD {
            return Err(MuzzleError::Endless("the 16 KiB that inspection holds back"));
        }
        let inspected = pass.apply(&self.text, self.released..end, &matches)?.into_owned();
        let forgotten = self.text.floor_char_boundary(end.saturating_sub(HELD));
        self.text.drain(..forgotten);
        self.released = end - forgotten;
        Ok(inspected)
    }
}

#[cfg(test)]
mod tests {
    use sentinel_policy::mask::Masker;
    use serde_json::json;

    use super::*;
    use crate::{Direction, Rules};

    #[test]
    fn the_size_of_the_pieces_makes_no_difference() {
        let rules =
            json!({"secrets": {"reply": "redact"}, "personal_data": {"reply": "transform"}});
        let (rules, masker) =
            (Rules::default().with(&serde_json::from_value(rules).unwrap()), Masker::default());
        let (prose, key) =
            ("Wörds go by. ".repeat(31), format!("{}\n", "Ab3+".repeat(16)).repeat(25));
        let token = format!("eyJ{}.{}.{}", "a1B".repeat(20), "c2D".repeat(200), "e3F".repeat(20));
        let text = format!(
            "{prose}password = 'hunter2abc' {prose}{token} {prose}4111 1111 1111 1111 {prose}\
             -----BEGIN PRIVATE KEY-----\n{key}-----END PRIVATE KEY-----{prose}ann@mail.test"
        );
        let pass = || Pass::new(&rules, &masker, Direction::Reply);
        let whole = pass().text(&text, Origin::Ordinary).unwrap();
        assert_eq!(whole.matches("«redacted").count(), 5);
        let characters: Vec<_> = text.chars().collect();
        for size in (1..40).chain([100, 300, 1000]) {
            let (mut window, mut pass, mut passed) = (Window::default(), pass(), String::new());
            for piece in characters.chunks(size) {
                passed +=
                    &window.push(&String::from_iter(piece), &mut pass, Origin::Ordinary).unwrap();
            }
            assert!(whole.len() - passed.len() < 2 * HELD + size);
            assert_eq!(
                passed + &window.finish(&mut pass, Origin::Ordinary).unwrap(),
                whole,
                "{size}"
            );
        }
    }
}
