//! The branch that a run makes in a codebase, and a person's verdict on it.
//!
//! Branches live in the datasource's mirror, which no agent can write. What is shown and what is
//! pushed both come from there, by the commit's id.

pub(crate) mod checkout;

use jiff::Timestamp;
use rusqlite::{Row, params};
use sentinel_policy::text;
use serde::{Deserialize, Serialize};

use crate::datasource::{Datasource, Git, Mirror, Origin};
use crate::store::{time, word};
use crate::{Definition, HarnessError, Name, Settings, Store, control, task};

const COLUMNS: &str =
    "run, agent, codebase, status, base, tip, uncommitted, reviewed, summary, updated, decided_by";
/// No setting and no attribute has a say in what a diff holds.
const DIFF: [&str; 5] =
    ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=none"];
const MAX_DIFF_BYTES: usize = 8 << 20;

#[derive(Clone, Serialize, schemars::JsonSchema)]
pub struct Review {
    /// Also the review's id.
    pub run_id: String,
    pub agent: Name,
    pub codebase: Name,
    pub branch: String,
    pub status: ReviewStatus,
    /// The commit that the run started from.
    pub base: String,
    /// Where the branch stood when it was last saved.
    pub tip: String,
    /// A commit of the files that the run left uncommitted.
    pub uncommitted: Option<String>,
    /// The commit that was put up for review.
    pub commit: Option<String>,
    /// The agent's own words.
    pub summary: String,
    #[schemars(with = "String")]
    pub updated: Timestamp,
    pub decided_by: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReviewStatus {
    Unrequested,
    Pending,
    Commented,
    Pushed,
    Rejected,
}

/// From the base to the commit that was put up for review.
#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Changes {
    /// Each with the files that it touches.
    pub commits: String,
    pub diffstat: String,
    pub diff: String,
}

impl Review {
    /// The branches that hold work, newest first, after saving what stopped runs have left.
    pub fn list(settings: &Settings, store: &Store) -> Result<Vec<Self>, HarnessError> {
        checkout::sweep(settings, store);
        let has_work = "tip != base OR uncommitted IS NOT NULL OR reviewed IS NOT NULL";
        Self::select(store, &format!("{has_work} ORDER BY updated DESC"), [])
    }

    /// Oldest first.
    pub fn pending(store: &Store) -> Result<Vec<Self>, HarnessError> {
        Self::select(store, "status = 'pending' ORDER BY updated", [])
    }

    /// By its run's id, or the start of that.
    pub fn find(store: &Store, id: &str) -> Result<Self, HarnessError> {
        let found = match store.find_run(id) {
            Err(HarnessError::NotFound { .. }) => None,
            run => Self::of(store, &run?)?,
        };
        found.ok_or_else(|| HarnessError::NotFound { what: "review", id: id.to_owned() })
    }

    /// Empty unless a review of [`Self::commit`] is the latest that was asked for.
    pub fn changes(&self, store: &Store) -> Result<Changes, HarnessError> {
        let sql = "SELECT commits, diffstat, diff FROM reviews WHERE run = ? AND reviewed = ?";
        let read = |row: &Row<'_>| {
            Ok(Changes { commits: row.get(0)?, diffstat: row.get(1)?, diff: row.get(2)? })
        };
        Ok(store.rows(sql, params![self.run_id, self.commit], read)?.pop().unwrap_or_default())
    }

    /// Delivers `commit` to the run's branch at the origin, and changes nothing else there.
    pub fn push(
        &self,
        settings: &Settings,
        store: &Store,
        commit: &str,
    ) -> Result<Self, HarnessError> {
        self.with_git(settings, Origin::Writable, |git| {
            // Whatever moves or closes a branch holds the mirror's lock, as this does.
            let now = Self::find(store, &self.run_id)?;
            let (id, branch) = (&now.run_id, &now.branch);
            if !matches!(now.status, ReviewStatus::Pending | ReviewStatus::Commented) {
                return Err(now.not_open());
            } else if now.commit.as_deref() != Some(commit) {
                return Err(HarnessError::invalid(
                    format!("`{}` is not the commit under review", text::shorten(commit, 80)),
                    format!("`sentinel review show {id}` shows that one, with its whole id"),
                ));
            } else if now.tip != commit {
                return Err(HarnessError::invalid(
                    format!("`{branch}` has moved on since the review was requested"),
                    format!("ask for a new request, with `sentinel review comment {id} TEXT`"),
                ));
            }
            settings.record_change(format!("push {commit} to {branch} of {}", now.codebase))?;
            git.push(commit, &now.reference())?;
            now.decide(settings, store, ReviewStatus::Pushed)
        })
    }

    /// The branch is kept, and cannot be pushed unless the run asks again.
    pub fn reject(&self, settings: &Settings, store: &Store) -> Result<Self, HarnessError> {
        let _lock = Datasource::lock(&settings.places, &self.codebase)?;
        let now = Self::find(store, &self.run_id)?;
        if matches!(now.status, ReviewStatus::Pushed | ReviewStatus::Rejected)
            && !now.has_unsettled_work()
        {
            return Err(now.not_open());
        }
        settings.record_change(format!("reject {} of {}", now.branch, now.codebase))?;
        now.decide(settings, store, ReviewStatus::Rejected)
    }

    /// The run goes on with them, on its branch, when it is next driven.
    pub fn comment(
        &self,
        settings: &Settings,
        store: &Store,
        comments: &str,
    ) -> Result<Self, HarnessError> {
        task::check_message(comments)?;
        // Held so that the run's next request cannot come before the mark.
        let _lock = Datasource::lock(&settings.places, &self.codebase)?;
        let message = format!(
            "Comments on your branch. Deal with them, commit, and call `request_review` again.\n\n{comments}"
        );
        control::say(settings, store, &self.run_id, &message)?;
        match Self::find(store, &self.run_id)? {
            now if now.status == ReviewStatus::Pending => {
                now.decide(settings, store, ReviewStatus::Commented)
            }
            now => Ok(now),
        }
    }

    /// All of the run's work, committed or not, as a patch for `git apply` on the base.
    pub fn recover(&self, settings: &Settings, store: &Store) -> Result<Vec<u8>, HarnessError> {
        checkout::sweep(settings, store);
        let now = Self::find(store, &self.run_id)?;
        let range = ["--binary", &now.base, now.uncommitted.as_ref().unwrap_or(&now.tip)];
        now.with_git(settings, Origin::Absent, |git| git.output(&[&DIFF[..], &range].concat()))
    }

    /// Refuses while a branch has work that was neither pushed nor rejected.
    pub(crate) fn forget_all(store: &Store, codebase: &Name) -> Result<(), HarnessError> {
        let is_open = |it: &Self| {
            checkout::folder(&store.state, &it.run_id).exists() || it.has_unsettled_work()
        };
        let all = Self::select(store, "codebase = ?", [codebase.as_str()])?;
        if let Some(Self { branch, run_id, .. }) = all.into_iter().find(is_open) {
            return Err(HarnessError::invalid(
                format!("the work on `{branch}` would be lost"),
                format!("let its run end, and push it or run `sentinel review reject {run_id}`"),
            ));
        }
        store.connection.execute("DELETE FROM reviews WHERE codebase = ?", [codebase.as_str()])?;
        Ok(())
    }

    /// Work that was neither pushed nor rejected.
    fn has_unsettled_work(&self) -> bool {
        match self.status {
            ReviewStatus::Rejected => false,
            ReviewStatus::Pushed => self.uncommitted.is_some(),
            _ => self.tip != self.base || self.uncommitted.is_some(),
        }
    }

    /// Puts the branch's tip, which is in the mirror, up for review. Gives the diffstat.
    fn open(&self, store: &Store, git: &Git<'_>, summary: &str) -> Result<String, HarnessError> {
        let Self { base, tip, .. } = self;
        let refuse = |problem: &str, help: &str| Err(HarnessError::invalid(problem, help));
        if !git.run(&["rev-list", "--max-count=1", base, "--not", tip])?.is_empty() {
            let help = format!("rebase your commits onto {base}");
            return refuse("the branch has lost the commit that it started from", &help);
        }
        let diff = git.run(&[&DIFF[..], &[base, tip]].concat())?;
        if diff.is_empty() {
            return refuse("the branch changes nothing", "commit your work first");
        } else if diff.len() > MAX_DIFF_BYTES {
            return refuse("the diff is larger than 8 MiB", "leave generated files out");
        }
        let diffstat = git.run(&[&DIFF[..], &["--stat=120", "--summary", base, tip]].concat())?;
        let commits =
            git.run(&["log", "-m", "--format=%h %s", "--name-status", tip, "--not", base])?;
        store.connection.execute(
            "UPDATE reviews SET status = 'pending', decided_by = NULL, reviewed = ?, summary = ?, \
             commits = ?, diffstat = ?, diff = ?, updated = ? WHERE run = ?",
            params![tip, summary, commits, diffstat, diff, now(), self.run_id],
        )?;
        Ok(diffstat)
    }

    fn decide(
        &self,
        settings: &Settings,
        store: &Store,
        status: ReviewStatus,
    ) -> Result<Self, HarnessError> {
        store.connection.execute(
            "UPDATE reviews SET status = ?, decided_by = ?, updated = ? WHERE run = ?",
            params![text::word(&status), settings.person(), now(), self.run_id],
        )?;
        Self::find(store, &self.run_id)
    }

    fn not_open(&self) -> HarnessError {
        HarnessError::invalid(
            format!("the review of `{}` is {}", self.branch, text::word(&self.status)),
            format!("`sentinel review comment {} TEXT` can ask for a new one", self.run_id),
        )
    }

    fn with_git<T>(
        &self,
        settings: &Settings,
        origin: Origin,
        work: impl FnOnce(&Git<'_>) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        Mirror::of(settings, &Datasource::load(settings, &self.codebase)?)?.with_git(origin, work)
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    fn of(store: &Store, run: &str) -> Result<Option<Self>, HarnessError> {
        Ok(Self::select(store, "run = ?", [run])?.pop())
    }

    fn select(
        store: &Store,
        condition: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<Self>, HarnessError> {
        store.rows(&format!("SELECT {COLUMNS} FROM reviews WHERE {condition}"), values, |row| {
            let (run_id, agent): (String, Name) = (row.get(0)?, word(row, 1)?);
            Ok(Self {
                branch: branch(&agent, &run_id),
                run_id,
                agent,
                codebase: word(row, 2)?,
                status: word(row, 3)?,
                base: row.get(4)?,
                tip: row.get(5)?,
                uncommitted: row.get(6)?,
                commit: row.get(7)?,
                summary: row.get(8)?,
                updated: time(row, 9)?,
                decided_by: row.get(10)?,
            })
        })
    }
}

pub(crate) fn branch(agent: &Name, run: &str) -> String {
    format!("sentinel/{agent}/{run}")
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
