//! Toolchains that people install outside the system directories, and put on their `PATH`.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Each is shown, read-only, when a directory of `PATH` lies within it. `~/.cargo` is not among
/// them, because it holds credentials and caches: only its programs are.
const ROOTS: &str = ".cargo/bin .nvm .pyenv .rbenv .volta .asdf .bun/bin .deno/bin .sdkman/candidates go/bin .conda/envs \
    anaconda3 mambaforge micromamba miniconda3 miniforge3 .local/share/fnm .local/share/mise \
    /opt/conda /opt/miniconda3 /home/linuxbrew/.linuxbrew";

/// Where their package managers may keep a registry's token. A `*` stands for any one name.
const CREDENTIALS: &str = ".condarc condarc .mambarc .npmrc pip.conf etc/npmrc conda-meta/state \
    envs/*/.condarc envs/*/pip.conf envs/*/conda-meta/state envs/*/etc/npmrc \
    versions/*/pip.conf versions/*/.condarc versions/node/*/etc/npmrc */.condarc */pip.conf */conda-meta/state";

#[derive(Default)]
pub(super) struct Toolchains {
    pub roots: Vec<PathBuf>,
    pub credentials: Vec<PathBuf>,
    /// They would otherwise be looked for beneath the sandbox's own home.
    pub variables: Vec<(&'static str, PathBuf)>,
}

pub(super) fn find(home: &Path) -> Toolchains {
    let search: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let is_used = |root: &PathBuf| {
        search.iter().any(|directory| directory.starts_with(root)) && root.is_dir()
    };
    let mut found = Toolchains {
        roots: ROOTS.split_whitespace().map(|root| home.join(root)).filter(is_used).collect(),
        ..Toolchains::default()
    };
    for (root, pattern) in found
        .roots
        .iter()
        .filter(|root| !root.ends_with("bin"))
        .flat_map(|root| CREDENTIALS.split_whitespace().map(move |it| (root, it)))
    {
        // Environments lie directly in this one root, and looking for them in the others is slow.
        if !pattern.starts_with('*') || root.ends_with("envs") {
            found.credentials.extend(expand(root, pattern));
        }
    }
    let rustup = env::var_os("RUSTUP_HOME").map_or_else(|| home.join(".rustup"), PathBuf::from);
    if rustup.is_absolute() && rustup.join("toolchains").is_dir() {
        found.roots.push(rustup.clone());
        found.variables.push(("RUSTUP_HOME", rustup));
    }
    found.variables.extend(
        found
            .roots
            .iter()
            .filter(|root| root.ends_with(".pyenv"))
            .map(|root| ("PYENV_ROOT", root.clone()))
            .collect::<Vec<_>>(),
    );
    found
}

fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some((above, below)) = pattern.split_once("*/") else {
        return Vec::from_iter(Some(root.join(pattern)).filter(|file| file.is_file()));
    };
    fs::read_dir(root.join(above))
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|entry| expand(&entry.path(), below))
        .collect()
}
