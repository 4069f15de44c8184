//! Why a request failed, as a status with a cause and a remedy.

use std::fmt::Display;
use std::io::ErrorKind;

use hyper::StatusCode;
use hyper::header::HeaderName;
use schemars::JsonSchema;
use sentinel_guard::GuardError;
use sentinel_harness::HarnessError;
use sentinel_host::HostError;
use sentinel_policy::Digest;
use sentinel_trail::TrailError;
use serde::Serialize;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Fault {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
    pub remedy: String,
    #[serde(skip)]
    pub header: Option<Box<(HeaderName, String)>>,
}

pub type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    pub fn new(status: StatusCode, error: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status, error: error.into(), remedy: remedy.into(), header: None }
    }

    pub fn invalid(error: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error, remedy)
    }

    pub fn missing(what: &'static str, id: &str) -> Self {
        HarnessError::NotFound { what, id: id.to_owned() }.into()
    }

    /// From a message that ends in its own remedy.
    pub fn of(status: StatusCode, error: impl Display) -> Self {
        let text = error.to_string();
        let (error, remedy) =
            text.split_once("\n help: ").unwrap_or((&text, "`sentinel doctor` checks the machine"));
        Self::new(status, error, remedy)
    }

    pub fn with(self, name: HeaderName, value: impl Display) -> Self {
        Self { header: Some(Box::new((name, value.to_string()))), ..self }
    }
}

impl From<HarnessError> for Fault {
    fn from(error: HarnessError) -> Self {
        use HarnessError::*;
        let status = match error {
            Guard(error) => return error.into(),
            Trail(error) => return error.into(),
            NotFound { .. } | NoAlias(_) | NoChanges(_) | NotRunning { .. } => {
                StatusCode::NOT_FOUND
            }
            Exists { .. } | Answered { .. } | Busy(_) => StatusCode::CONFLICT,
            Config { .. }
            | Invalid { .. }
            | BadName(_)
            | Ambiguous(_)
            | NoClient
            | Publish { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Refused(_) => StatusCode::FORBIDDEN,
            Muzzle(_) | NoModel(_) | NoKey { .. } | Sandbox(_) => StatusCode::FAILED_DEPENDENCY,
            Full(_) | Thread(_) => StatusCode::SERVICE_UNAVAILABLE,
            File { ref cause, .. } => of_file(cause),
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::of(status, error)
    }
}

impl From<HostError> for Fault {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Guard(error) => error.into(),
            HostError::Harness(error) => error.into(),
            HostError::Trail(error) => error.into(),
            HostError::Muzzle(error) => HarnessError::from(error).into(),
            HostError::Invalid { problem, help } => Self::invalid(problem, help),
        }
    }
}

impl From<GuardError> for Fault {
    fn from(error: GuardError) -> Self {
        match error {
            GuardError::Trail(error) => error.into(),
            GuardError::NoSuchTrail(_) => Self::of(StatusCode::NOT_FOUND, error),
            GuardError::Unwritable { ref cause, .. } => Self::of(of_file(cause), error),
            _ => Self::of(StatusCode::UNPROCESSABLE_ENTITY, error),
        }
    }
}

impl From<TrailError> for Fault {
    fn from(error: TrailError) -> Self {
        let status = match error {
            TrailError::NoSuchEntry { .. } | TrailError::NoKey(_) => StatusCode::NOT_FOUND,
            TrailError::Unsound { .. } | TrailError::Damaged { .. } => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::of(status, error)
    }
}

/// Refuses to save over what the sender has not seen. Without a digest, anything is replaced.
pub fn unedited(what: &str, loaded: Option<Digest>, now: &str) -> Result<()> {
    match loaded.is_none_or(|it| it == Digest::of(now)) {
        true => Ok(()),
        false => Err(Fault::new(
            StatusCode::CONFLICT,
            format!("{what} has changed since it was loaded, so nothing was saved"),
            "copy your text, reload, and make your change again",
        )),
    }
}

/// A wrong path is the caller's to correct. A full or failing disk is not.
pub fn of_file(cause: &std::io::Error) -> StatusCode {
    use ErrorKind::*;
    match cause.kind() {
        NotFound | InvalidInput | InvalidFilename | NotADirectory | IsADirectory
        | PermissionDenied | ReadOnlyFilesystem => StatusCode::UNPROCESSABLE_ENTITY,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
