//! A sandbox for one helper program, which gets no grant that was meant for agents.

use std::path::Path;

use sentinel_policy::document::Grants;
use sentinel_sandbox::Launch;

use super::{Confined, Perimeter, Purpose, new_id};
use crate::run::TRAIL;
use crate::store::make_private;
use crate::{HarnessError, Secret, Settings};

impl Confined {
    /// `folder` lies in the state, and is for this program's `workspace` and `cache`.
    /// Every forbid applies.
    pub(crate) fn apart<T>(
        settings: &Settings,
        name: &str,
        folder: &Path,
        grants: Grants,
        work: impl FnOnce(&Self) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        Self::apart_with(settings, name, folder, grants, &[], work)
    }

    /// The same, with credentials that the program uses and never holds.
    pub(crate) fn apart_with<T>(
        settings: &Settings,
        name: &str,
        folder: &Path,
        grants: Grants,
        secrets: &[Secret],
        work: impl FnOnce(&Self) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        let (launch, run) = (Launch::begin()?, new_id()?);
        let workspace = folder.join("workspace");
        make_private(&workspace)?;
        let perimeter = Perimeter { workspace, grants, ..Perimeter::default() };
        let purpose = Purpose {
            agent: name,
            run: &run,
            trail: Some(TRAIL),
            is_apart: true,
            secrets,
            ..Purpose::default()
        };
        let confined = Self::start(launch, settings, &perimeter, &purpose)?;
        let done = work(&confined);
        confined.close(&run);
        done
    }
}
