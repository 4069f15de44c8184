//! Where a file tool's path leads, and whether the sandbox has it.

use std::path::Path;

use sentinel_policy::{Access, Action, Effect, Finding, Reason, Target, path};
use sentinel_sandbox::Reach;

use super::{Bench, Failure};
use crate::confined::Confined;

impl Bench<'_> {
    pub(super) fn target(&self, spelled: &str) -> Result<Target, Failure> {
        if spelled.len() > 4096 || spelled.contains('\0') {
            return Err(Failure::Tool(
                "the path is longer than 4096 bytes or holds a NUL".to_owned(),
            ));
        }
        let Confined { sandbox, gate, .. } = self.confined;
        let absolute = path::absolute(
            Path::new(spelled),
            sandbox.plan().workspace(),
            &gate.policy().locations().home,
        );
        Ok(Target { spelled: path::normalize(&absolute), resolved: sandbox.resolve(&absolute)? })
    }

    /// Names the wall that a file tool would hit, which the kernel would report as a missing file.
    pub(crate) fn out_of_reach(&self, action: &Action) -> Option<Finding> {
        let plan = self.confined.sandbox.plan();
        let (target, access, key) = match action.effects.first()? {
            Effect::Read(target) => (&target.resolved, Access::Read, "sandbox.read"),
            Effect::Write(target) => (&target.resolved, Access::Write, "sandbox.write"),
            _ => return None,
        };
        let grant = format!(
            "a person can grant it with `{key}` or `--{}`",
            key.trim_start_matches("sandbox.")
        );
        let (what, remedy) = match plan.reach(target, access) {
            Reach::Shared => return None,
            // The sandbox's own `/tmp` is for use, but a path there may well mean the host's.
            Reach::Private if self.is_scratch(target, access) => return None,
            Reach::Hidden | Reach::Frozen => (
                "is, or is another name for, a forbidden file",
                "a person can list it under `policy.forbid.except`".to_owned(),
            ),
            Reach::ReadOnly => ("is read-only in the sandbox", grant),
            Reach::Private | Reach::Outside => ("is outside the sandbox", grant),
        };
        Some(Finding::new(
            Reason::OutsideSandbox,
            key,
            format!("`{}` {what}", target.display()),
            remedy,
        ))
    }

    /// True for a private path that the sandbox really has, or a new file directly in its `/tmp`
    /// or in a directory made there. Anything else would vanish or be missing without a word.
    fn is_scratch(&self, path: &Path, access: Access) -> bool {
        let sandbox = &self.confined.sandbox;
        let exists =
            |path: &Path| sandbox.list(path).is_ok() || sandbox.read(path, 0, 0, 0).is_ok();
        let leads_to_workspace = |path: &Path| sandbox.plan().workspace().starts_with(path);
        match (access, path.parent()) {
            (Access::Read, _) => {
                exists(path) && (!leads_to_workspace(path) || path == Path::new("/tmp"))
            }
            (Access::Write, Some(parent)) => {
                let in_tmp = path.starts_with("/tmp") && !path.starts_with(sandbox.plan().home());
                in_tmp
                    && (parent == Path::new("/tmp")
                        || !parent.exists()
                        || exists(parent) && !leads_to_workspace(parent))
            }
            (Access::Write, None) => false,
        }
    }
}

/// The file that was judged. File tools use this, never the path as the model spelled it.
pub(super) fn resolved(action: &Action) -> &Path {
    action.effects.iter().find_map(Effect::target).map_or(Path::new(""), |target| &target.resolved)
}
