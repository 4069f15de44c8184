//! Reads one word of a bash script: its quotes, escapes and expansions.

use super::parse::{Parsed, Parser, ends_word};
use super::syntax::{Part, Word};

impl Parser<'_> {
    /// None at an operator or at the end.
    pub fn word(&mut self) -> Parsed<Option<Word>> {
        let mut word = Vec::new();
        loop {
            if self.eat("<(") || self.eat(">(") {
                word.push(Part::Process(self.parenthesised()?));
            } else if let Some(Part::Bare(text)) = word.last_mut()
                && self.rest.starts_with('(')
            {
                if text.ends_with('=') {
                    word.push(Part::Array(self.nested(Self::array)?));
                } else if text.ends_with(['?', '*', '+', '@', '!']) {
                    // An extended glob matches no more than a star does.
                    text.pop();
                    text.push('*');
                    let group = self.take_until(|byte| byte == b')');
                    if group.contains(['$', '`']) || !self.eat(")") {
                        return Err("a pattern holds more than names");
                    }
                } else {
                    break;
                }
            } else if self.rest.bytes().next().is_none_or(ends_word) {
                break;
            } else {
                self.part(&mut word, ends_word)?;
            }
        }
        Ok((!word.is_empty()).then_some(word))
    }

    fn array(&mut self) -> Parsed<Vec<Word>> {
        self.eat("(");
        let mut items = Vec::new();
        loop {
            self.lines()?;
            if self.eat(")") {
                return Ok(items);
            }
            items.push(self.word()?.ok_or("an array is not closed")?);
        }
    }

    /// Reads one unquoted piece, which must not start at a byte that `stops`.
    fn part(&mut self, word: &mut Word, stops: fn(u8) -> bool) -> Parsed<()> {
        self.count()?;
        if self.eat("\\\n") {
            return Ok(());
        }
        if self.eat("\\") {
            word.push(Part::Quoted(self.character().to_owned()));
        } else if self.eat("'") {
            word.push(Part::Quoted(self.take_until(|byte| byte == b'\'').to_owned()));
            self.eat("'").then_some(()).ok_or("a quote is not closed")?;
        } else if self.eat("$'") {
            word.push(Part::Quoted(unescape(self.escaped_until(b'\'')?)));
        } else if self.eat("\"") || self.eat("$\"") {
            word.extend(self.interpolated(Some(b'"'))?);
        } else if self.rest.starts_with(['$', '`']) {
            word.push(self.nested(|parser| parser.expansion(false))?);
        } else {
            let is_special = |byte| matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'`');
            let text = self.take_until(|byte| stops(byte) || is_special(byte));
            match word.last_mut() {
                Some(Part::Bare(before)) => before.push_str(text),
                _ => word.push(Part::Bare(text.to_owned())),
            }
        }
        Ok(())
    }

    fn character(&mut self) -> &str {
        self.take(self.rest.chars().next().map_or(0, char::len_utf8))
    }

    /// The text before the first `closer` that has no backslash.
    fn escaped_until(&mut self, closer: u8) -> Parsed<&str> {
        let mut escaped = false;
        let length = self.rest.bytes().position(|byte| {
            let closes = !escaped && byte == closer;
            escaped = !escaped && byte == b'\\';
            closes
        });
        let text = self.take(length.ok_or("a quote is not closed")?);
        self.take(1);
        Ok(text)
    }

    /// The inside of double quotes or, with no `closer`, of a here-document.
    pub fn interpolated(&mut self, closer: Option<u8>) -> Parsed<Word> {
        let mut word = Vec::new();
        let mut text = String::new();
        loop {
            text.push_str(
                self.take_until(|it| matches!(it, b'\\' | b'$' | b'`') || Some(it) == closer),
            );
            match self.rest.bytes().next() {
                Some(b'\\') => {
                    self.take(1);
                    match self.character() {
                        "\n" => {}
                        escaped @ ("$" | "`" | "\\") => text.push_str(escaped),
                        "\"" if closer.is_some() => text.push('"'),
                        other => text.extend(["\\", other]),
                    }
                }
                Some(b'$' | b'`') => {
                    self.count()?;
                    word.extend(
                        (!text.is_empty()).then(|| Part::Quoted(std::mem::take(&mut text))),
                    );
                    word.push(self.nested(|parser| parser.expansion(true))?);
                }
                next if next == closer => {
                    self.take(1);
                    word.extend(
                        (word.is_empty() || !text.is_empty()).then_some(Part::Quoted(text)),
                    );
                    return Ok(word);
                }
                _ => return Err("a quote is not closed"),
            }
        }
    }

    fn expansion(&mut self, quoted: bool) -> Parsed<Part> {
        if self.eat("`") {
            let text = self.escaped_until(b'`')?;
            let text = text.replace("\\`", "`").replace("\\$", "$").replace("\\\\", "\\");
            let script = self.within(&text, |parser| parser.whole())?;
            return Ok(Part::Substitution { script, quoted });
        }
        self.eat("$");
        if let Some(expression) = self.arithmetic()? {
            return Ok(Part::Arithmetic(expression));
        }
        if self.eat("(") {
            return Ok(Part::Substitution { script: self.parenthesised()?, quoted });
        }
        let braced = self.eat("{");
        if braced && self.rest.starts_with([' ', '\t', '\n', '|']) {
            return Err("it runs a command inside `${…}`");
        }
        let is_special = |it: char| "@*#?$!-".contains(it) || !braced && it.is_ascii_digit();
        let name = match self.rest.starts_with(is_special) {
            true => self.take(1),
            false => self.take_until(|byte| !byte.is_ascii_alphanumeric() && byte != b'_'),
        };
        let mut operation = Vec::new();
        while braced && !self.eat("}") {
            if self.rest.is_empty() {
                return Err("a `${` is not closed");
            }
            self.part(&mut operation, |byte| byte == b'}')?;
        }
        Ok(match name {
            "" if !braced => Part::Quoted("$".to_owned()),
            _ => Part::Parameter { name: name.to_owned(), operation, quoted },
        })
    }

    /// Reads `((…))`. Two parentheses that do not close together are subshells, as in bash.
    pub fn arithmetic(&mut self) -> Parsed<Option<Word>> {
        let Some(inside) = self.rest.strip_prefix("((") else { return Ok(None) };
        let mut open = 1_usize;
        let length = inside.bytes().position(|byte| {
            open = open + usize::from(byte == b'(') - usize::from(byte == b')');
            open == 0
        });
        let halves = length.and_then(|length| inside.split_at_checked(length));
        let (expression, after) = halves.ok_or("a parenthesis is not closed")?;
        let Some(after) = after.strip_prefix("))") else {
            // The same text is about to be read again, and that must not be free.
            self.tokens = self.tokens.saturating_sub(expression.len() / 64);
            return Ok(None);
        };
        self.rest = after;
        self.within(expression, |parser| parser.interpolated(None)).map(Some)
    }
}

/// Applies the backslash escapes of `$'…'`, `printf` and most languages' strings.
pub(in crate::inspect) fn unescape(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once('\\') {
        plain.push_str(before);
        let mut characters = after.chars();
        let escape = characters.next().unwrap_or('\\');
        text = characters.as_str();
        let (digits, radix, most) = match escape {
            'x' => (text, 16, 2),
            'u' => (text, 16, 4),
            'U' => (text, 16, 8),
            '0'..='7' => (after, 8, 3),
            _ => (text, 10, 0),
        };
        let length = digits.chars().take(most).take_while(|it| it.is_digit(radix)).count();
        let (digits, rest) = digits.split_at(length);
        if let Ok(code) = u32::from_str_radix(digits, radix) {
            // The lowest codes are markers here, and as text they only ever separate names.
            plain.push(char::from_u32(code).filter(|it| *it > '\u{8}').unwrap_or('\n'));
            text = rest;
            continue;
        }
        match escape {
            'n' => plain.push('\n'),
            't' => plain.push('\t'),
            'r' => plain.push('\r'),
            '\\' | '\'' | '"' | '/' => plain.push(escape),
            _ => plain.extend(['\\', escape]),
        }
    }
    plain + text
}
