//! Things that people define in a YAML file each, such as agents and teams. Every use reads the
//! file again, so an edit needs no restart and a broken file spoils only itself.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sentinel_guard::{GuardError, Places, read_written, read_yaml};
use sentinel_policy::text::with_line_feeds;
use sentinel_policy::yaml;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::yaml_file::{Step, YamlFile, written};
use crate::{HarnessError, Name, Settings, undo};

pub trait Definition: DeserializeOwned + Serialize + Default {
    const WHAT: &str;
    /// Within the state.
    const FOLDER: &str;
    /// The file's name in a folder of the thing's own. Without one, the file is `NAME.yaml`.
    const FILE: Option<&str> = None;

    fn name_mut(&mut self) -> &mut Name;

    /// What the types of its fields cannot say.
    fn check(&self, _: &Settings) -> Result<(), Flaw> {
        Ok(())
    }

    /// Called once its file has been written.
    fn after_saving(&self, _: &Settings) -> Result<(), HarnessError> {
        Ok(())
    }

    fn file(places: &Places, name: &Name) -> PathBuf {
        let path = places.state.join(Self::FOLDER).join(name);
        Self::FILE.map_or_else(|| path.with_extension("yaml"), |file| path.join(file))
    }

    fn names(places: &Places) -> Vec<Name> {
        let suffix = if Self::FILE.is_some() { "" } else { ".yaml" };
        let mut names = Name::all_in(&places.state.join(Self::FOLDER), suffix);
        names.retain(|name| Self::FILE.is_none() || exists(&Self::file(places, name)));
        names
    }

    fn load(settings: &Settings, name: &Name) -> Result<Self, HarnessError> {
        let file = Self::file(&settings.places, name);
        if !exists(&file) {
            return Err(HarnessError::NotFound { what: Self::WHAT, id: name.to_string() });
        }
        settle(read_yaml(&file)?, settings, name).map_err(|flaw| {
            flaw.within(&file, &read_written(&file).ok().flatten().unwrap_or_default())
        })
    }

    /// The file as it is written, even if it is broken.
    fn text(places: &Places, name: &Name) -> Result<String, HarnessError> {
        let text = read_written(&Self::file(places, name))?.map(|it| with_line_feeds(&it));
        text.ok_or_else(|| HarnessError::NotFound { what: Self::WHAT, id: name.to_string() })
    }

    fn all(settings: &Settings) -> Listing<Self> {
        Listing::of(Self::names(&settings.places), |name| Self::load(settings, name))
            .with_strays(&settings.places)
    }

    /// Removes the file, and leaves any workspace, notes and runs.
    fn remove(settings: &Settings, name: &Name) -> Result<(), HarnessError> {
        let file = Self::file(&settings.places, name);
        if !exists(&file) {
            return Err(HarnessError::NotFound { what: Self::WHAT, id: name.to_string() });
        }
        settings.record_change(format!("remove the {} {name}", Self::WHAT))?;
        fs::remove_file(&file).map_err(HarnessError::at(&file))
    }
}

/// What is wrong with a definition.
pub struct Flaw {
    /// Text on the line that is at fault.
    pub near: String,
    pub problem: String,
    pub help: String,
}

#[derive(Serialize)]
pub struct Listing<T> {
    pub found: Vec<T>,
    pub broken: Vec<Broken>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Broken {
    pub name: String,
    pub error: String,
}

/// A new or changed definition that is valid and not yet saved.
pub struct Draft<T> {
    pub value: T,
    file: YamlFile,
    what: String,
}

/// A field for which `""` means that it is not set.
#[derive(Clone, Debug, PartialEq)]
pub struct Blank<T>(pub Option<T>);

impl Flaw {
    pub fn new(
        near: impl Into<String>,
        problem: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self { near: near.into(), problem: problem.into(), help: help.into() }
    }

    /// From a message that ends in its own remedy.
    pub fn of(near: impl Into<String>, error: impl Display) -> Self {
        let error = error.to_string();
        let (problem, help) = error.split_once("\n help: ").unwrap_or((&error, "correct it"));
        Self::new(near, problem, help)
    }

    pub(crate) fn within(self, file: &Path, text: &str) -> HarnessError {
        let is_at_fault =
            |line: &str| !line.trim_start().starts_with('#') && line.contains(&self.near);
        let is_its_key = |line: &str| {
            line.trim_start().strip_prefix(&self.near).is_some_and(|it| it.starts_with(':'))
        };
        // Of an id that is used twice, the second use is at fault.
        let as_id = format!("id: {}", self.near);
        let line = (text
            .lines()
            .enumerate()
            .filter(|it| it.1.trim_end().ends_with(&as_id))
            .last()
            .map(|it| it.0))
        .or_else(|| text.lines().position(is_its_key))
        .or_else(|| text.lines().position(is_at_fault))
        .unwrap_or(0)
            + 1;
        let file = format!("{}:{line}", file.display()).into();
        HarnessError::Config { file, problem: self.problem, help: self.help }
    }
}

impl<T> Listing<T> {
    pub(crate) fn of(names: Vec<Name>, load: impl Fn(&Name) -> Result<T, HarnessError>) -> Self {
        let mut listing = Self { found: Vec::new(), broken: Vec::new() };
        for name in names {
            match load(&name) {
                Ok(found) => listing.found.push(found),
                Err(error) => {
                    listing.broken.push(Broken { name: name.to_string(), error: error.to_string() })
                }
            }
        }
        listing
    }
}

impl<T: Definition> Listing<T> {
    /// Adds the files that look like definitions and are never read.
    pub(crate) fn with_strays(mut self, places: &Places) -> Self {
        let entries = fs::read_dir(places.state.join(T::FOLDER)).into_iter().flatten().flatten();
        for name in entries
            .map(|it| it.file_name().to_string_lossy().into_owned())
            .filter(|it| !it.starts_with('.'))
        {
            if name.ends_with(".yml")
                || name
                    .strip_suffix(".yaml")
                    .is_some_and(|it| T::FILE.is_some() || it.parse::<Name>().is_err())
            {
                let right = T::FILE.map_or("NAME.yaml".to_owned(), |file| format!("NAME/{file}"));
                self.broken.push(Broken { name, error: format!("it is not read\n help: call it `{right}`, with letters, digits, `-` and `_` in the name") });
            }
        }
        self
    }
}

impl<T: Definition> Draft<T> {
    /// `fields` is an object. Its nulls are passed over.
    pub fn create(settings: &Settings, name: &Name, fields: Value) -> Result<Self, HarnessError> {
        let mut file = YamlFile::open(T::file(&settings.places, name))?;
        if file.original().is_some() {
            return Err(HarnessError::Exists { what: T::WHAT, name: name.to_string() });
        }
        file.set(&[Step::Key("name".to_owned())], &written(&Value::from(&**name)))?;
        Self::edit(settings, name, file, fields, "create")
    }

    /// The whole file, new or in place of the old. Errors name `source`, if the text came from one.
    pub fn of_text(
        settings: &Settings,
        name: &Name,
        text: &str,
        source: Option<&Path>,
    ) -> Result<Self, HarnessError> {
        let mut file = YamlFile::open(T::file(&settings.places, name))?;
        file.replace(text);
        let source = source.unwrap_or(&file.path);
        let parsed = yaml::parse(source, text.as_bytes()).map_err(GuardError::from)?;
        let value = settle(parsed, settings, name).map_err(|flaw| flaw.within(source, text))?;
        Ok(Self { value, file, what: format!("write the {} {name}", T::WHAT) })
    }

    pub fn must_be_new(mut self) -> Result<Self, HarnessError> {
        match self.file.original() {
            Some(_) => {
                Err(HarnessError::Exists { what: T::WHAT, name: self.value.name_mut().to_string() })
            }
            None => Ok(self),
        }
    }

    /// Changes only the fields given.
    pub fn change(settings: &Settings, name: &Name, fields: Value) -> Result<Self, HarnessError> {
        let file = YamlFile::open(T::file(&settings.places, name))?;
        if file.original().is_none() {
            return Err(HarnessError::NotFound { what: T::WHAT, id: name.to_string() });
        }
        Self::edit(settings, name, file, fields, "change")
    }

    fn edit(
        settings: &Settings,
        name: &Name,
        mut file: YamlFile,
        fields: Value,
        verb: &str,
    ) -> Result<Self, HarnessError> {
        let mut fields = if let Value::Object(fields) = fields { fields } else { Map::new() };
        fields.retain(|_, value| !value.is_null());
        for (key, value) in &fields {
            file.set(&[Step::Key(key.clone())], &written(value))?;
        }
        let parsed = yaml::parse(&file.path, file.text().as_bytes()).map_err(GuardError::from)?;
        let value = settle(parsed, settings, name)
            .map_err(|it| HarnessError::invalid(it.problem, it.help))?;
        let keys: Vec<_> = fields.keys().map(String::as_str).collect();
        Ok(Self {
            value,
            file,
            what: format!("{verb} the {} {name}: {}", T::WHAT, keys.join(", ")),
        })
    }

    pub fn diff(&self) -> String {
        let before = self.file.original().unwrap_or_default().replace("\r\n", "\n");
        undo::patch(&self.file.path.display().to_string(), &before, self.file.text())
    }

    pub fn save(self, settings: &Settings) -> Result<T, HarnessError> {
        settings.record_change(self.what)?;
        self.file.save()?;
        self.value.after_saving(settings).map(|()| self.value)
    }
}

fn settle<T: Definition>(mut value: T, settings: &Settings, name: &Name) -> Result<T, Flaw> {
    let written = std::mem::replace(value.name_mut(), name.clone());
    if !written.is_empty() && written != *name {
        let problem = format!("the {} `{name}` calls itself `{written}`", T::WHAT);
        return Err(Flaw::new(
            "name",
            problem,
            format!("write `name: {name}`, or rename the file"),
        ));
    }
    value.check(settings).map(|()| value)
}

/// A file that cannot be inspected counts as present, so that reading it fails loudly.
pub(crate) fn exists(file: &Path) -> bool {
    let is_absent =
        |kind| matches!(kind, std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory);
    !file.symlink_metadata().is_err_and(|cause| is_absent(cause.kind()))
}

impl<T> Default for Blank<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Display> Serialize for Blank<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.as_ref().map(T::to_string).unwrap_or_default())
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Blank<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        /// The parser knows the line only of an error that arises while it reads the value.
        struct Text<T>(std::marker::PhantomData<T>);

        impl<'de, T: FromStr<Err: Display>> de::Visitor<'de> for Text<T> {
            type Value = Blank<T>;

            fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str("text")
            }

            fn visit_none<E>(self) -> Result<Blank<T>, E> {
                Ok(Blank(None))
            }

            fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<Blank<T>, D::Error> {
                source.deserialize_string(self)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Blank<T>, E> {
                let text = Some(text.trim()).filter(|it| !it.is_empty());
                text.map(str::parse).transpose().map(Blank).map_err(E::custom)
            }
        }
        source.deserialize_option(Text(std::marker::PhantomData))
    }
}
