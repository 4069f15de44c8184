//! `read_file`, `write_file`, `edit_file`, `list_dir` and `search_files`.

use std::fmt::Write;
use std::path::Path;

use sentinel_guard::Permit;
use sentinel_policy::{Access, Action, Effect, Node};
use sentinel_sandbox::{Excerpt, SandboxError, Search};
use serde::{Deserialize, Serialize};

use super::output::MAX_SHOWN_BYTES;
use super::reach::resolved;
use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::event::Outcome;

/// The largest file that can be edited, before and after.
const MAX_EDITED_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
struct ReadFile {
    path: String,
    offset: Option<u64>,
    limit: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct WriteFile {
    path: String,
    content: String,
}

/// The other spellings are those that models know from other harnesses.
#[derive(Serialize, Deserialize)]
struct Edit {
    path: String,
    #[serde(alias = "old_string", alias = "old")]
    old_text: String,
    #[serde(alias = "new_string", alias = "new")]
    new_text: String,
    replace_all: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct ListDir {
    #[serde(default = "here")]
    path: String,
}

#[derive(Serialize, Deserialize)]
struct SearchFiles {
    #[serde(alias = "query")]
    pattern: String,
    #[serde(default = "here")]
    path: String,
    regex: Option<bool>,
    glob: Option<String>,
}

fn here() -> String {
    ".".to_owned()
}

pub(super) fn tools() -> Vec<Tool> {
    let (path, directory) = (("path", "string", ""), ("path?", "string", "Default: the workspace"));
    let lines =
        [path, ("offset?", "integer", "First line, from 1"), ("limit?", "integer", "Lines")];
    let edit = [
        path,
        ("old_text", "string", "Text that occurs once"),
        ("new_text", "string", ""),
        ("replace_all?", "boolean", ""),
    ];
    let search = [
        ("pattern", "string", ""),
        directory,
        ("regex?", "boolean", ""),
        ("glob?", "string", "Only files like *.rs"),
    ];
    vec![
        Tool::of::<ReadFile>("read_file", Nature::Read, "Read a text file.", &lines).routed_by("*"),
        Tool::of::<WriteFile>(
            "write_file",
            Nature::Effect,
            "Create or overwrite a file.",
            &[path, ("content", "string", "")],
        )
        .routed_by("*"),
        Tool::of::<Edit>("edit_file", Nature::Effect, "Replace exact text in a file.", &edit)
            .routed_by("change fix replace modify update rename refactor add"),
        Tool::of::<ListDir>("list_dir", Nature::Read, "List a directory.", &[directory])
            .routed_by("*"),
        Tool::of::<SearchFiles>(
            "search_files",
            Nature::Read,
            "Find the lines that hold a text.",
            &search,
        )
        .routed_by("find grep where look code"),
    ]
}

impl Call for ReadFile {
    fn subject(&self) -> &str {
        &self.path
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(vec![Effect::Read(bench.target(&self.path)?)])
    }

    fn run(&self, bench: &Bench<'_>, permit: Permit) -> Result<Done, Failure> {
        bench.read_file(resolved(permit.action()), self.offset, self.limit).map(Done::from)
    }
}

impl Call for WriteFile {
    fn subject(&self) -> &str {
        &self.path
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        if self.path.ends_with('/') {
            return Err(Failure::Tool(
                "a path that ends in `/` is a directory, not a file".to_owned(),
            ));
        }
        Ok(vec![Effect::Write(bench.target(&self.path)?)])
    }

    fn preview(&self, bench: &Bench<'_>, action: &Action) -> Result<String, Failure> {
        bench.preview_write(resolved(action), &self.content)
    }

    fn run(&self, bench: &Bench<'_>, permit: Permit) -> Result<Done, Failure> {
        bench.write_file(resolved(permit.action()), self.content.clone()).map(Done::from)
    }
}

impl Call for Edit {
    fn subject(&self) -> &str {
        &self.path
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        let target = bench.target(&self.path)?;
        Ok(vec![Effect::Write(target.clone()), Effect::Read(target)])
    }

    fn preview(&self, bench: &Bench<'_>, action: &Action) -> Result<String, Failure> {
        bench.preview_edit(resolved(action), self)
    }

    fn run(&self, bench: &Bench<'_>, permit: Permit) -> Result<Done, Failure> {
        bench.edit_file(resolved(permit.action()), self).map(Done::from)
    }
}

impl Call for ListDir {
    fn subject(&self) -> &str {
        &self.path
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(vec![Effect::Read(bench.target(&self.path)?)])
    }

    fn run(&self, bench: &Bench<'_>, permit: Permit) -> Result<Done, Failure> {
        Ok(bench.fitted(Outcome::Ok, bench.list_dir(resolved(permit.action()))?.as_bytes())?.into())
    }
}

impl Call for SearchFiles {
    fn subject(&self) -> &str {
        &self.pattern
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(vec![Effect::Read(bench.target(&self.path)?)])
    }

    fn run(&self, bench: &Bench<'_>, permit: Permit) -> Result<Done, Failure> {
        let search = Search {
            pattern: self.pattern.clone(),
            regex: self.regex.unwrap_or(false),
            glob: self.glob.clone(),
        };
        Ok(bench
            .fitted(Outcome::Ok, bench.search_files(resolved(permit.action()), search)?.as_bytes())?
            .into())
    }
}

impl Bench<'_> {
    fn read_file(
        &self,
        path: &Path,
        offset: Option<u64>,
        limit: Option<u64>,
    ) -> Result<String, Failure> {
        let skipped = offset.unwrap_or(1).saturating_sub(1);
        let lines = limit.filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let read = self.confined.sandbox.read(path, skipped, lines, MAX_SHOWN_BYTES as u64);
        let Excerpt { mut bytes, more } = read.map_err(naming("read", path))?;
        if bytes.contains(&0) {
            return Err(Failure::Tool(format!("`{}` is not a UTF-8 text file", path.display())));
        }
        let last_line_feed = bytes.iter().rposition(|byte| *byte == b'\n');
        let note = match (more, last_line_feed) {
            (false, _) if bytes.is_empty() && skipped > 0 => {
                "[the file ends before that line]".to_owned()
            }
            (false, _) if bytes.is_empty() => "[the file is empty]".to_owned(),
            (false, _) => String::new(),
            (true, None) => {
                "\n[truncated: this line is too long; use run_command for the rest]".to_owned()
            }
            (true, Some(end)) => {
                bytes.truncate(end + 1);
                let shown = bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
                format!(
                    "[truncated: the file goes on; continue with offset {}]",
                    skipped + shown + 1
                )
            }
        };
        Ok(String::from_utf8_lossy(&bytes).into_owned() + &note)
    }

    fn write_file(&self, path: &Path, content: String) -> Result<String, Failure> {
        let length = content.len();
        self.confined.sandbox.write(path, content).map_err(naming("write", path))?;
        Ok(format!("wrote {length} bytes to {}", self.shown(path)))
    }

    fn edit_file(&self, path: &Path, edit: &Edit) -> Result<String, Failure> {
        let edited = apply(edit, &self.whole(path)?).map_err(Failure::Tool)?;
        self.confined.sandbox.write(path, edited).map_err(naming("write", path))?;
        Ok(format!("edited {}", self.shown(path)))
    }

    pub(super) fn preview_write(&self, path: &Path, content: &str) -> Result<String, Failure> {
        match self.whole(path) {
            Ok(old) => Ok(self.diff(path, &old, content)),
            Err(Failure::Tool(_)) if self.confined.sandbox.read(path, 0, 0, 0).is_ok() => Ok(
                format!("This replaces a large or binary file.\n{}", self.diff(path, "", content)),
            ),
            Err(Failure::Tool(_)) => Ok(self.diff(path, "", content)),
            Err(failure) => Err(failure),
        }
    }

    fn preview_edit(&self, path: &Path, edit: &Edit) -> Result<String, Failure> {
        let old = self.whole(path)?;
        Ok(self.diff(path, &old, &apply(edit, &old).map_err(Failure::Tool)?))
    }

    fn list_dir(&self, path: &Path) -> Result<String, Failure> {
        let listing = self.confined.sandbox.list(path).map_err(naming("list", path))?;
        Ok(match (listing.names.join("\n"), listing.more) {
            (names, _) if names.is_empty() => "[the directory is empty]".to_owned(),
            (names, true) => names + "\n[there are more entries]",
            (names, false) => names,
        })
    }

    fn search_files(&self, root: &Path, search: Search) -> Result<String, Failure> {
        let matches = self.confined.sandbox.search(root, search).map_err(naming("search", root))?;
        let mut text = String::new();
        for file in matches.found.chunk_by(|left, right| left.path == right.path) {
            let Some(path) = file.first().map(|found| Path::new(&found.path)) else { continue };
            // A forbidden file is readable inside if it was exposed to programs or appeared late.
            if self.confined.gate.policy().forbids(path, Node::File, Access::Read).is_none() {
                let shown = self.shown(path);
                file.iter()
                    .for_each(|found| _ = writeln!(text, "{shown}:{}:{}", found.line, found.text));
            }
        }
        if text.is_empty() {
            text.push_str(
                "[no matches; forbidden, binary and git-ignored files are not searched]\n",
            );
        }
        if matches.unreadable > 0 {
            let _ =
                writeln!(text, "[{} hidden or unreadable paths were skipped]", matches.unreadable);
        }
        if matches.more {
            text.push_str("[the search stopped at its limit; narrow it]\n");
        }
        Ok(text)
    }

    /// A file's whole text. One that is not UTF-8 is never rewritten, because that would damage it.
    fn whole(&self, path: &Path) -> Result<String, Failure> {
        let excerpt = self
            .confined
            .sandbox
            .read(path, 0, u64::MAX, MAX_EDITED_BYTES as u64)
            .map_err(naming("read", path))?;
        let text = String::from_utf8(excerpt.bytes).ok().filter(|_| !excerpt.more);
        text.ok_or_else(|| {
            Failure::Tool(format!(
                "`{}` is larger than 8 MiB or is not UTF-8; use run_command",
                path.display()
            ))
        })
    }

    fn diff(&self, path: &Path, old: &str, new: &str) -> String {
        crate::undo::patch(&self.shown(path), old, new)
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.confined.sandbox.plan().workspace())
            .unwrap_or(path)
            .display()
            .to_string()
    }
}

fn naming(verb: &str, path: &Path) -> impl FnOnce(SandboxError) -> Failure {
    move |error| match error.into() {
        Failure::Tool(cause) => {
            Failure::Tool(format!("cannot {verb} `{}`: {cause}", path.display()))
        }
        failure => failure,
    }
}

fn apply(edit: &Edit, text: &str) -> Result<String, String> {
    // Models write line feeds whatever the file has.
    let is_verbatim = edit.old_text.contains('\n') && text.contains(&edit.old_text);
    let is_crlf = !is_verbatim && text.contains("\r\n");
    let native = |piece: &str| {
        if is_crlf { piece.replace("\r\n", "\n").replace('\n', "\r\n") } else { piece.to_owned() }
    };
    let (old, new) = (native(&edit.old_text), native(&edit.new_text));
    match text.matches(&old).count() {
        _ if old.is_empty() => {
            Err("`old_text` is empty; use write_file for a whole file".to_owned())
        }
        0 => {
            Err("`old_text` does not occur in the file; read it and copy the text exactly"
                .to_owned())
        }
        count @ 2.. if edit.replace_all != Some(true) => Err(format!(
            "`old_text` occurs {count} times; include more of its surroundings, or set `replace_all`"
        )),
        count
            if text.len() + count.saturating_mul(new.len())
                > MAX_EDITED_BYTES + count * old.len() =>
        {
            Err("the file would be larger than 8 MiB".to_owned())
        }
        _ => Ok(text.replace(&old, &new)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, old: &str, new: &str) -> Result<String, String> {
        apply(
            &Edit {
                path: String::new(),
                old_text: old.into(),
                new_text: new.into(),
                replace_all: None,
            },
            text,
        )
    }

    #[test]
    fn an_edit_keeps_the_files_line_ends() {
        assert_eq!(
            edited("\u{feff}a\r\nb\r\nc\r\n", "a\nb", "x\ny").unwrap(),
            "\u{feff}x\r\ny\r\nc\r\n"
        );
    }

    #[test]
    fn mixed_line_ends_are_matched_as_they_stand() {
        assert_eq!(edited("a\r\nb\nc\n", "b\nc", "x\ny").unwrap(), "a\r\nx\ny\n");
    }

    #[test]
    fn an_unclear_edit_is_refused() {
        assert!(edited("a a", "a", "b").unwrap_err().contains("2 times"));
        assert!(edited("a", "z", "b").unwrap_err().contains("does not occur"));
        assert!(edited("a", "", "b").unwrap_err().contains("empty"));
    }
}
