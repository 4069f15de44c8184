//! Installs a tool's Python packages, in a sandbox that reaches only the package index.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sentinel_guard::Places;
use sentinel_policy::document::Grants;
use sentinel_policy::{Digest, Endpoint, text};
use sentinel_sandbox::{Ending, Limits};

use super::{Authored, shelf};
use crate::confined::Confined;
use crate::store::make_private;
use crate::{HarnessError, Settings, bundle, hints};

const INDEX: &str = "PIP_INDEX_URL";
const USUAL_INDEX: [&str; 2] = ["https://pypi.org", "https://files.pythonhosted.org"];
const LIMITS: Limits = Limits { time: Duration::from_secs(900), output_bytes: 16 << 20 };
const INSTALL: &str = "python=python3
    $python -m pip --version >/dev/null 2>&1 || { $python -m venv pip && python=pip/bin/python; }
    exec $python -m pip install --quiet --no-input --disable-pip-version-check --no-cache-dir --retries 1 --target packages -- \"$@\"";

impl Authored {
    /// Tools with the same list share one installation, which this replaces.
    pub fn install_requirements(&self, settings: &Settings) -> Result<(), HarnessError> {
        if settings.phone_home() == crate::PhoneHome::Disabled
            && !self.manifest.requirements.is_empty()
        {
            return Err(HarnessError::invalid(
                "nothing is downloaded under the airgapped profile, or while `phone_home` is `disabled`",
                "put the packages into the tool's own folder",
            ));
        }
        let (wanted, places) = (&self.manifest.requirements, &settings.places);
        if wanted.is_empty() {
            return Ok(());
        }
        let index = env::var(INDEX).ok().filter(|it| !it.is_empty());
        let urls = index.as_deref().map_or(USUAL_INDEX.to_vec(), |it| vec![it]);
        let hosts = urls.iter().map(|it| Endpoint::of_url(it).map(|it| it.0.rule()));
        let hosts = hosts.collect::<Result<_, _>>().map_err(|_| {
            let help = "write it like `https://pypi.example.org/simple`";
            HarnessError::invalid(format!("`{INDEX}` is not a web address"), help)
        })?;
        let env = [INDEX, "PIP_TRUSTED_HOST"].map(str::to_owned).into();
        let grants = Grants { hosts, env, ..Grants::default() };
        settings.record_change(format!(
            "install for the tool {}: {}",
            self.id,
            wanted.join(" ")
        ))?;

        let folder = bundle::scratch_in(&places.state.join("caches"))?;
        let words =
            ["/bin/sh", "-c", INSTALL, "pip"].into_iter().chain(wanted.iter().map(|it| &**it));
        let command = words.map(OsString::from).collect();
        let failure = Confined::apart(settings, "pip", folder.path(), grants, |confined| {
            let ran = confined.sandbox.capture(command, &[], LIMITS)?;
            let (said, refused) =
                (String::from_utf8_lossy(&ran.output), hints::line(&confined.hints(None)));
            let said = confined.gate.recorder().masker().text(said.trim());
            let refused = refused.map(|it| format!("\nrefused: {it}")).unwrap_or_default();
            Ok((ran.ending != Ending::Exited(0))
                .then(|| format!("{}{refused}", text::shorten(&said, 4096))))
        })?;
        // A package's own code has run, and may have left a symlink that the host would follow.
        let installed = folder.path().join("workspace/packages");
        if failure.is_some() || !installed.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return Err(HarnessError::invalid(
                format!("pip failed for `{}`: {}", self.id, failure.unwrap_or_default()),
                format!(
                    "check `requirements`, and that `{INDEX}` names an index that serves its own files"
                ),
            ));
        }
        make_private(&packages(places))?;
        bundle::swap(&installed, &packages(places).join(key(wanted)))
    }
}

/// Holds a folder for each list of requirements.
pub(crate) fn packages(places: &Places) -> PathBuf {
    shelf(places, false).join(".packages")
}

/// Where the sandbox finds the tool's packages. It is empty if the tool needs none.
pub(super) fn installed(
    tool: &Authored,
    places: &Places,
    confined: &Confined,
) -> Result<PathBuf, HarnessError> {
    let wanted = &tool.manifest.requirements;
    match &confined.packages {
        _ if wanted.is_empty() => Ok(PathBuf::new()),
        Some(inside) if packages(places).join(key(wanted)).is_dir() => Ok(inside.join(key(wanted))),
        _ => Err(HarnessError::invalid(
            format!("the requirements of `{}` are not installed", tool.id),
            format!(
                "a person can run `sentinel tools install-reqs {}`, and then try again",
                tool.id
            ),
        )),
    }
}

fn key(requirements: &[String]) -> String {
    Digest::of(requirements.join("\n")).to_string()
}
