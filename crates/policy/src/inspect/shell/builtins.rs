//! The commands that change the shell itself.

use super::Shell;
use crate::inspect::marks;
use crate::inspect::programs;
use crate::inspect::survey::Limit;
use crate::{Access, FileKind};

pub(super) fn declares(name: &str) -> bool {
    matches!(name, "declare" | "export" | "local" | "readonly" | "typeset")
}

impl Shell<'_> {
    /// What the builtin would print, or None if `name` is not one.
    pub(super) fn builtin(
        &mut self,
        name: &str,
        arguments: &[String],
        input: Option<&str>,
    ) -> Option<String> {
        let mut operands = arguments.iter().filter(|it| *it == "-" || !it.starts_with('-'));
        match name {
            "cd" => self.change_directory(operands.next().map(String::as_str)),
            // Unlike a wrapper, these leave the effects in this shell.
            "builtin" | "command" if !arguments.first()?.starts_with('-') => {
                return Some(self.run(arguments, input));
            }
            "pushd" => {
                self.pushed.push(self.survey.directory.clone());
                self.change_directory(operands.next().map(String::as_str));
            }
            "popd" => self.survey.directory = self.pushed.pop()?,
            "eval" => return Some(self.source(&arguments.join(" "), input)),
            "source" | "." => {
                let file = operands.next()?;
                self.survey.ran("source", false);
                self.survey.file(file, Access::Read);
                let piped = input.filter(|_| file == "/dev/stdin").map(str::to_owned);
                let text = piped.or_else(|| self.content(file));
                return Some(text.map_or_else(marks::unknown, |text| self.source(&text, None)));
            }
            "trap" => _ = self.spawn(operands.next().filter(|it| *it != "-")?, &[], None),
            "shopt" => self.survey.dot_glob |= operands.any(|option| option == "dotglob"),
            "alias" => {
                let definitions = operands.filter_map(|it| it.split_once('='));
                for (name, text) in definitions {
                    self.tainted = true;
                    self.aliases.insert(name.to_owned(), text.to_owned());
                }
            }
            "read" | "mapfile" | "readarray" => self.read(operands.collect(), input),
            "set"
                if arguments
                    .first()
                    .is_some_and(|it| it == "--" || !it.starts_with(['-', '+'])) =>
            {
                self.arguments = operands.cloned().collect();
            }
            "shift" if self.arguments.len() > 1 => {
                self.survey.spend(Limit::Bytes, super::size(&self.arguments));
                self.arguments = self.arguments.iter().skip(1).cloned().collect();
            }
            "printf"
                if let [option, variable, format @ ..] = arguments
                    && option == "-v" =>
            {
                self.set(variable, vec![programs::printf(format)]);
            }
            _ if declares(name) => {
                for (name, value) in operands.filter_map(|it| it.split_once('=')) {
                    self.set(name, vec![value.to_owned()]);
                }
            }
            _ => return None,
        }
        Some(String::new())
    }

    fn change_directory(&mut self, operand: Option<&str>) {
        let destination = match operand {
            None => self.with_home("~"),
            Some("-") => self.with_home("~-"),
            Some(path) => path.to_owned(),
        };
        let directory = self.survey.spelled(&destination);
        let exists = self.survey.kind(&destination).is_some_and(|kind| kind != FileKind::File);
        // After a `cd` that fails, the next command runs where the last one did.
        if exists
            || self.relied_on
            || !marks::is_known(&destination)
            || self.survey.made(&directory)
        {
            let left = self.survey.directory.clone();
            self.survey.enter(&destination);
            let tainted = self.tainted;
            self.set("OLDPWD", vec![left.to_string_lossy().into_owned()]);
            self.tainted = tainted;
        }
    }

    fn read(&mut self, names: Vec<&String>, input: Option<&str>) {
        let input = input.map_or_else(marks::unknown, str::to_owned);
        for name in names {
            if self.survey.spend(Limit::Bytes, input.len())
                && self.survey.spend(Limit::Steps, input.lines().count())
            {
                self.set(name, input.lines().map(str::to_owned).collect());
            }
        }
    }
}
