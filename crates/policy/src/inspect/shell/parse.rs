//! Reads the commands of a bash script in one pass, with limits on nesting and size.

use std::cell::OnceCell;
use std::mem;
use std::rc::Rc;

use super::syntax::{Body, Command, Direction, Part, Pipeline, Redirect, Script, Word, bare};

const MAX_DEPTH: usize = 32;

/// Why a script cannot be read, worded to follow "because".
pub(super) type Parsed<T> = Result<T, &'static str>;

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    depth: usize,
    /// How many more words, and parts of words, may be read.
    pub tokens: usize,
    pending: Vec<HereDocument>,
}

struct HereDocument {
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
    text: Rc<OnceCell<Word>>,
}

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

/// Longer operators come before their prefixes.
const REDIRECTIONS: [(&str, Direction); 12] = [
    ("<<<", Direction::Text),
    ("<<-", Direction::Text),
    ("<<", Direction::Text),
    ("<>", Direction::Append),
    ("<&", Direction::Duplicate),
    ("<", Direction::Read),
    ("&>>", Direction::Append),
    ("&>", Direction::Overwrite),
    (">>", Direction::Append),
    (">&", Direction::Duplicate),
    (">|", Direction::Overwrite),
    (">", Direction::Overwrite),
];

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, tokens: usize) -> Self {
        Self { rest: text, depth: 0, tokens, pending: Vec::new() }
    }

    pub fn whole(&mut self) -> Parsed<Script> {
        let script = self.script()?;
        if self.rest.is_empty() { Ok(script) } else { Err("it closes something that is not open") }
    }

    /// Reads other text, such as the inside of backticks, under this parser's limits.
    pub fn within<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&mut Parser<'_>) -> Parsed<T>,
    ) -> Parsed<T> {
        let mut inner = Parser { depth: self.depth, ..Parser::new(text, self.tokens) };
        let result = inner.nested(read);
        self.tokens = inner.tokens;
        result
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err("it is nested too deeply");
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn count(&mut self) -> Parsed<()> {
        self.tokens = self.tokens.checked_sub(1).ok_or("it has too many words")?;
        Ok(())
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    /// Takes bytes up to the first that `stops`, which must be ASCII or start a character.
    pub fn take_until(&mut self, stops: impl Fn(u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().position(stops).unwrap_or(self.rest.len()))
    }

    fn at_keyword(&self, keyword: &str) -> bool {
        let after = self.rest.strip_prefix(keyword);
        after.is_some_and(|after| after.bytes().next().is_none_or(ends_word))
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.at_keyword(keyword) && self.eat(keyword)
    }

    fn expect(&mut self, keyword: &str) -> Parsed<()> {
        self.keyword(keyword).then_some(()).ok_or("a block is not closed")
    }

    fn blanks(&mut self) {
        loop {
            self.take_until(|byte| byte != b' ' && byte != b'\t');
            if !self.eat("\\\n") {
                break;
            }
        }
        if self.rest.starts_with('#') {
            self.take_until(|byte| byte == b'\n');
        }
    }

    /// Skips blanks, comments and line ends, and reads the here-documents that those start.
    pub fn lines(&mut self) -> Parsed<()> {
        self.blanks();
        while self.eat("\n") {
            for document in mem::take(&mut self.pending) {
                self.here_document(&document)?;
            }
            self.blanks();
        }
        Ok(())
    }

    fn here_document(&mut self, document: &HereDocument) -> Parsed<()> {
        let mut text = String::new();
        while !self.rest.is_empty() {
            let line = self.take_until(|byte| byte == b'\n');
            self.eat("\n");
            let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == document.delimiter {
                break;
            }
            text.push_str(line);
            text.push('\n');
        }
        let word = match document.expands {
            true => self.within(&text, |parser| parser.interpolated(None))?,
            false => vec![Part::Quoted(text)],
        };
        _ = document.text.set(word);
        Ok(())
    }

    fn script(&mut self) -> Parsed<Script> {
        let mut script = Vec::new();
        let mut conditional = false;
        loop {
            self.lines()?;
            if self.rest.is_empty()
                || [")", ";;", ";&"].iter().any(|end| self.rest.starts_with(end))
                || CLOSERS.iter().any(|closer| self.at_keyword(closer))
            {
                return Ok(script);
            }
            let commands = self.pipeline()?;
            let relied_on = self.eat("&&");
            let chained = relied_on || self.eat("||");
            let background = !chained && self.eat("&");
            if !self.rest.starts_with(";;") && !self.rest.starts_with(";&") {
                self.eat(";");
            }
            script.push(Pipeline { commands, conditional, relied_on, background });
            conditional = chained;
        }
    }

    /// A script and the parenthesis that closes it.
    pub fn parenthesised(&mut self) -> Parsed<Script> {
        let script = self.script()?;
        self.eat(")").then_some(script).ok_or("a parenthesis is not closed")
    }

    fn pipeline(&mut self) -> Parsed<Vec<Command>> {
        while self.keyword("!") || self.eat("time -p ") || self.keyword("time") {
            self.blanks();
        }
        let mut commands = vec![self.nested(Self::command)?];
        while !self.rest.starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.lines()?;
            commands.push(self.nested(Self::command)?);
        }
        Ok(commands)
    }

    fn command(&mut self) -> Parsed<Command> {
        self.count()?;
        let Some(body) = self.compound()? else { return self.simple() };
        let mut redirects = Vec::new();
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        Ok(Command { body, redirects })
    }

    fn compound(&mut self) -> Parsed<Option<Body>> {
        Ok(Some(if let Some(expression) = self.arithmetic()? {
            Body::Test(vec![expression])
        } else if self.eat("(") {
            Body::Subshell(self.parenthesised()?)
        } else if self.keyword("{") {
            Body::Group(self.block(&[], "}")?)
        } else if self.keyword("if") {
            Body::Branches(self.block(&["then", "elif", "else"], "fi")?)
        } else if self.keyword("while") || self.keyword("until") {
            Body::Branches(self.block(&["do"], "done")?)
        } else if self.keyword("for") || self.keyword("select") {
            self.for_loop()?
        } else if self.keyword("case") {
            self.case()?
        } else if self.keyword("[[") {
            self.test()?
        } else if self.keyword("function") {
            self.blanks();
            let name = self.take_until(ends_word);
            self.blanks();
            self.eat("()");
            self.function(name)?
        } else {
            return Ok(None);
        }))
    }

    fn block(&mut self, dividers: &[&str], closer: &str) -> Parsed<Script> {
        let mut script = self.script()?;
        while dividers.iter().any(|divider| self.keyword(divider)) {
            script.extend(self.script()?);
        }
        self.expect(closer).map(|()| script)
    }

    fn function(&mut self, name: &str) -> Parsed<Body> {
        self.lines()?;
        Ok(Body::Function(name.to_owned(), Rc::new(self.nested(Self::command)?)))
    }

    fn for_loop(&mut self) -> Parsed<Body> {
        self.blanks();
        let mut items = Vec::from_iter(self.arithmetic()?);
        let name = self.take_until(ends_word).to_owned();
        self.lines()?;
        if self.keyword("in") {
            while let Some(item) = self.next_word()? {
                items.push(item);
            }
        } else if items.is_empty() {
            items.push(vec![Part::Parameter { name: "@".into(), operation: vec![], quoted: true }]);
        }
        self.eat(";");
        self.lines()?;
        self.expect("do")?;
        Ok(Body::For { name, items, body: self.block(&[], "done")? })
    }

    fn case(&mut self) -> Parsed<Body> {
        let mut words = Vec::from_iter(self.next_word()?);
        let mut script = Vec::new();
        self.lines()?;
        self.expect("in")?;
        loop {
            self.lines()?;
            if self.keyword("esac") {
                break;
            }
            self.eat("(");
            while !self.eat(")") {
                words.push(self.next_word()?.ok_or("a `case` is not closed")?);
                self.blanks();
                self.eat("|");
            }
            script.extend(self.script()?);
            _ = self.eat(";;&") || self.eat(";;") || self.eat(";&");
        }
        let commands = vec![Command { body: Body::Test(words), redirects: Vec::new() }];
        script.push(Pipeline { commands, conditional: false, relied_on: false, background: false });
        Ok(Body::Branches(script))
    }

    fn test(&mut self) -> Parsed<Body> {
        let mut words = Vec::new();
        loop {
            self.lines()?;
            if self.keyword("]]") {
                return Ok(Body::Test(words));
            }
            match self.word()? {
                Some(word) => words.push(word),
                None if self.take(1).is_empty() => return Err("a `[[` is not closed"),
                None => self.count()?,
            }
        }
    }

    fn next_word(&mut self) -> Parsed<Option<Word>> {
        self.blanks();
        self.word()
    }

    fn simple(&mut self) -> Parsed<Command> {
        let (mut words, mut redirects) = (Vec::new(), Vec::new());
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if let Some(word) = self.word()? {
                words.push(word);
            } else {
                break;
            }
        }
        if self.eat("(") {
            self.blanks();
            return match words.as_slice() {
                [name] if self.eat(")") => {
                    Ok(Command { body: self.function(bare(name).unwrap_or_default())?, redirects })
                }
                _ => Err("a parenthesis is out of place"),
            };
        }
        if words.is_empty() && redirects.is_empty() {
            return Err("an operator has no command before it");
        }
        Ok(Command { body: Body::Simple(words), redirects })
    }

    fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        self.blanks();
        let after = self.rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let found = REDIRECTIONS.iter().find(|(operator, _)| after.starts_with(operator));
        let is_process = after.starts_with("<(") || after.starts_with(">(");
        let Some(&(operator, direction)) = found.filter(|_| !is_process) else { return Ok(None) };
        let descriptor = self.take(self.rest.len() - after.len()).parse().ok();
        self.eat(operator);
        self.blanks();
        let before = self.rest;
        let target = self.word()?.ok_or("a redirection has no target")?;
        let word = Rc::new(OnceCell::new());
        if matches!(operator, "<<" | "<<-") {
            let spelled = before.get(..before.len() - self.rest.len()).unwrap_or_default();
            let delimiter = spelled.replace(['\'', '"', '\\'], "");
            self.pending.push(HereDocument {
                strips_tabs: operator == "<<-",
                expands: delimiter == spelled,
                delimiter: literal(&target).unwrap_or(delimiter),
                text: Rc::clone(&word),
            });
        } else {
            _ = word.set(target);
        }
        Ok(Some(Redirect { direction, descriptor, word }))
    }
}

/// The text of a word that has no expansions.
fn literal(word: &[Part]) -> Option<String> {
    let texts = word.iter().map(|part| match part {
        Part::Bare(text) | Part::Quoted(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

pub(super) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}
