use sentinel_guard::GuardError;
use sentinel_harness::HarnessError;
use sentinel_muzzle::MuzzleError;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error(transparent)]
    Harness(#[from] HarnessError),
    #[error(transparent)]
    Muzzle(#[from] MuzzleError),
    #[error(transparent)]
    Trail(#[from] sentinel_trail::TrailError),
    #[error("{problem}\n help: {help}")]
    Invalid { problem: String, help: String },
}

impl HostError {
    pub fn invalid(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Invalid { problem: problem.into(), help: help.into() }
    }
}
