//! Tools that people write: a folder with a script and its manifest, trusted by their digest.

mod execute;
mod requirements;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sentinel_guard::{GuardError, Places};
use sentinel_policy::yaml::{self, or_default};
use sentinel_policy::{Digest, HostRule};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

pub use self::execute::Ran;
pub(crate) use self::execute::Setting;
pub(crate) use self::requirements::packages;
use crate::bundle::{self, Bundle};
use crate::definition::exists;
use crate::yaml_file::written;
use crate::{BadName, Broken, Flaw, HarnessError, Listing, Name, Secret, Settings, kept};

pub const MANIFEST: &str = "tool.yaml";
const UPLOADS: &str = "uploads";
pub(crate) const OWN_PREFIX: &str = "tool__";
const UPLOAD_PREFIX: &str = "mcp__sentinel-uploads__";
/// Providers take no longer name.
pub(crate) const MAX_NAME_BYTES: usize = 64;
const DEFAULT_SECONDS: u64 = 60;
pub(crate) const MAX_SECONDS: u64 = 3600;

/// Shown and parsed as the model knows it: `tool__NAME` or `mcp__sentinel-uploads__NAME`.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolId {
    pub name: Name,
    pub is_upload: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub description: String,
    pub script: String,
    /// A JSON Schema for the object that the script reads from its input.
    #[serde(deserialize_with = "or_default")]
    pub parameters: Map<String, Value>,
    pub repeatable: bool,
    /// In seconds.
    pub timeout: Option<u64>,
    /// Python packages, as pip names them.
    #[serde(deserialize_with = "or_default")]
    pub requirements: Vec<String>,
}

/// One reading of a tool's folder. Its digest, its manifest and its runs all come from that.
#[derive(Serialize)]
pub struct Authored {
    #[serde(rename = "name")]
    pub id: ToolId,
    #[serde(flatten)]
    pub manifest: Manifest,
    pub digest: Digest,
    pub trusted: bool,
    /// Each variable, with the host that gets its value.
    pub credentials: Vec<(String, HostRule)>,
    #[serde(skip)]
    pub files: Bundle,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    trusted: Option<Digest>,
    secrets: Vec<Secret>,
}

impl ToolId {
    /// A bare name means one's own tool, or else an upload.
    pub fn settled(self, places: &Places) -> Self {
        let upload = Self { is_upload: true, ..self.clone() };
        if !self.exists(places) && upload.exists(places) { upload } else { self }
    }

    pub fn all(places: &Places) -> Vec<Self> {
        let on_shelf = |is_upload| {
            let names = Name::all_in(&shelf(places, is_upload), "").into_iter();
            names.map(move |name| Self { name, is_upload }).filter(|it| it.exists(places))
        };
        on_shelf(false).chain(on_shelf(true)).collect()
    }

    pub fn folder(&self, places: &Places) -> PathBuf {
        shelf(places, self.is_upload).join(&self.name)
    }

    fn exists(&self, places: &Places) -> bool {
        (self.is_upload || &*self.name != UPLOADS) && exists(&self.folder(places))
    }

    fn present(&self, places: &Places) -> Result<PathBuf, HarnessError> {
        let missing = || HarnessError::NotFound { what: "tool", id: self.name.to_string() };
        self.exists(places).then(|| self.folder(places)).ok_or_else(missing)
    }

    /// Apart from the tool's folder, so that no upload can bring its own trust.
    fn record(&self, places: &Places) -> PathBuf {
        shelf(places, false).join(".trust").join(format!("{self}.json"))
    }

    /// Trusts the code with this digest, and no earlier one.
    pub fn trust(&self, settings: &Settings, digest: Digest) -> Result<(), HarnessError> {
        self.change(settings, format!("trust the tool {self}: {digest}"), |it| {
            it.trusted = Some(digest);
        })
    }

    /// Binds a credential to this tool alone, or without `secret` takes it away.
    pub fn bind(
        &self,
        settings: &Settings,
        variable: &str,
        secret: Option<Secret>,
    ) -> Result<(), HarnessError> {
        let known = kept::read::<Record>(&self.record(&settings.places))?.secrets;
        let what = match &secret {
            Some(it) => format!("set secret {variable} of the tool {self} for {}", it.host),
            None if known.iter().any(|it| it.name == variable) => {
                format!("remove secret {variable} of the tool {self}")
            }
            None => {
                let problem = format!("`{self}` has no secret `{variable}`");
                return Err(HarnessError::invalid(problem, "`sentinel tool show` lists them"));
            }
        };
        self.change(settings, what, |record| {
            record.secrets.retain(|it| it.name != variable);
            record.secrets.extend(secret);
        })
    }

    /// Its trust and its credentials go too.
    pub fn remove(&self, settings: &Settings) -> Result<(), HarnessError> {
        let folder = self.present(&settings.places)?;
        settings.record_change(format!("remove the tool {self}"))?;
        kept::discard(&self.record(&settings.places))?;
        kept::discard(&folder)
    }

    fn change(
        &self,
        settings: &Settings,
        what: String,
        edit: impl FnOnce(&mut Record),
    ) -> Result<(), HarnessError> {
        self.present(&settings.places)?;
        kept::change(settings, &self.record(&settings.places), what, edit)
    }
}

impl Authored {
    pub fn load(places: &Places, id: &ToolId) -> Result<Self, HarnessError> {
        let folder = id.present(places)?;
        Self::of(places, id, &folder, Bundle::read(&folder)?)
    }

    pub fn all(places: &Places) -> Listing<Self> {
        let mut listing = Listing { found: Vec::new(), broken: Vec::new() };
        for id in ToolId::all(places) {
            match Self::load(places, &id) {
                Ok(tool) => listing.found.push(tool),
                Err(it) => {
                    listing.broken.push(Broken { name: id.to_string(), error: it.to_string() })
                }
            }
        }
        listing
    }

    /// The object `fields` becomes the manifest of files that have none. Adding trusts nothing.
    pub fn add(
        settings: &Settings,
        id: &ToolId,
        mut files: Bundle,
        fields: &Value,
        replace: bool,
    ) -> Result<Self, HarnessError> {
        let places = &settings.places;
        let given = fields.as_object().into_iter().flatten().filter(|it| !it.1.is_null());
        let given: String = given.map(|(key, it)| format!("{key}: {}\n", written(it))).collect();
        if !files.files().contains_key(MANIFEST) {
            let only = files.files().keys().next().filter(|_| files.files().len() == 1);
            let script = only.map(|it| format!("script: {}\n", written(&json!(it))));
            files.insert(MANIFEST, (given + &script.unwrap_or_default()).into())?;
        } else if !given.is_empty() {
            let problem = format!("the tool has a `{MANIFEST}` of its own");
            return Err(HarnessError::invalid(problem, "put the settings in that file"));
        }
        let tool = Self::of(places, id, Path::new(""), files)?;
        if !replace && id.exists(places) {
            return Err(HarnessError::Exists { what: "tool", name: id.to_string() });
        }
        settings.record_change(format!("add the tool {id}: {}", tool.digest))?;
        if !id.exists(places) {
            // What an earlier tool of this name was given is not this one's.
            kept::discard(&id.record(places))?;
        }
        tool.files.install(&id.folder(places))?;
        Self::load(places, id)
    }

    /// Whether these files would make a tool. Nothing is saved.
    pub fn check_files(places: &Places, id: &ToolId, files: &Bundle) -> Result<(), HarnessError> {
        Self::of(places, id, id.name.as_ref(), files.clone()).map(drop)
    }

    /// All that a person who trusts the tool agrees to.
    pub fn review(&self) -> String {
        let line = |(name, host): &(_, _)| format!("It can use the secret {name} at {host}.\n");
        let credentials: String = self.credentials.iter().map(line).collect();
        format!("{}, digest {}\n{credentials}{}", self.id, self.digest, self.files.shown())
    }

    /// The schema as providers want it.
    pub fn parameters(&self) -> Value {
        let mut schema = self.manifest.parameters.clone();
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        schema.into()
    }

    fn of(
        places: &Places,
        id: &ToolId,
        folder: &Path,
        files: Bundle,
    ) -> Result<Self, HarnessError> {
        if id.to_string().len() > MAX_NAME_BYTES || !id.is_upload && &*id.name == UPLOADS {
            let help = "choose one other than `uploads`, which makes at most 64 characters";
            return Err(HarnessError::invalid(format!("`{id}` cannot be a tool's name"), help));
        }
        let file = folder.join(MANIFEST);
        let bytes = files.files().get(MANIFEST).map_or(&[][..], Vec::as_slice);
        let mut manifest: Manifest = yaml::parse(&file, bytes).map_err(GuardError::from)?;
        manifest.settle(&files).map_err(|flaw| flaw.within(&file, &bundle::decode(bytes)))?;
        let (Record { trusted, secrets }, digest) =
            (kept::read(&id.record(places))?, files.digest());
        let credentials = secrets.into_iter().map(|it| (it.name, it.host)).collect();
        let trusted = trusted == Some(digest);
        Ok(Self { id: id.clone(), manifest, digest, trusted, credentials, files })
    }
}

impl Manifest {
    /// Checks it, and names the script where there is only one.
    fn settle(&mut self, files: &Bundle) -> Result<(), Flaw> {
        let mut others = files.files().keys().filter(|it| *it != MANIFEST);
        if let ("", Some(only), None) = (&*self.script, others.next(), others.next()) {
            self.script.clone_from(only);
        }
        let script = files.files().get(&self.script);
        let is_package = |it: &String| it.starts_with(|it: char| it.is_ascii_alphanumeric());
        let is_shaped = |key, fits: fn(&Value) -> bool| self.parameters.get(key).is_none_or(fits);
        let rules = [
            (
                "description",
                (1..=4096).contains(&self.description.trim().len()),
                "say what the tool does, in up to 4,096 bytes; `tool add` takes `--description`",
            ),
            (
                "script",
                script.is_some_and(|it| execute::interpreter(&self.script, it).is_some()),
                "name one of the tool's files that starts with `#!` or ends in `.py`, `.sh` or `.js`",
            ),
            (
                "parameters",
                is_shaped("type", |it| it == "object")
                    && is_shaped("properties", Value::is_object)
                    && is_shaped("required", Value::is_array)
                    && (self.parameters.is_empty()
                        || ["type", "properties"]
                            .iter()
                            .any(|it| self.parameters.contains_key(*it))),
                "write a JSON Schema like `{type: object, properties: {path: {type: string}}}`",
            ),
            (
                "timeout",
                self.timeout.is_none_or(|it| (1..=MAX_SECONDS).contains(&it)),
                "write 1 to 3600 seconds",
            ),
            (
                "requirements",
                self.requirements.iter().all(is_package),
                "list packages like `requests==2.32.3`, and no option of pip",
            ),
        ];
        rules.iter().find(|rule| !rule.1).map_or(Ok(()), |(key, _, help)| {
            Err(Flaw::new(*key, format!("`{key}` is missing or unusable"), *help))
        })
    }
}

fn shelf(places: &Places, is_upload: bool) -> PathBuf {
    let tools = places.state.join("tools");
    if is_upload { tools.join(UPLOADS) } else { tools }
}

impl fmt::Display for ToolId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.is_upload { UPLOAD_PREFIX } else { OWN_PREFIX };
        write!(formatter, "{prefix}{}", self.name)
    }
}

impl FromStr for ToolId {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let upload = text.strip_prefix(UPLOAD_PREFIX);
        let name = upload.or(text.strip_prefix(OWN_PREFIX)).unwrap_or(text).parse()?;
        Ok(Self { name, is_upload: upload.is_some() })
    }
}

impl Serialize for ToolId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
