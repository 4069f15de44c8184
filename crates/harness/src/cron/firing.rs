//! Turns due times into runs, each exactly once, and keeps a record of every one.

use std::collections::VecDeque;
use std::fs::{self, File};

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};
use sentinel_policy::text;
use serde::{Deserialize, Serialize};

use super::{Job, Missed, Overlap};
use crate::notify::{self, Notice};
use crate::store::{RunFilter, time, word};
use crate::{Definition, HarnessError, Name, Run, Settings, Status, Store, control};

/// A due time that is older than this was missed.
const GRACE: SignedDuration = SignedDuration::from_mins(1);
const SAVING_TIME: std::time::Duration = std::time::Duration::from_secs(2);
/// Of a longer series of missed times, the earlier ones share one record.
const MAX_MISSED: usize = 1000;
/// How many due times one look goes through, so that a long absence holds nothing else up.
const MAX_CONSIDERED: usize = 100_000;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Firing {
    #[schemars(with = "String")]
    pub due: Timestamp,
    pub fate: Fate,
    pub run: Option<String>,
    /// That run's status now.
    pub status: Option<Status>,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Started,
    Skipped,
    Missed,
    /// No run could be made.
    Failed,
}

impl Store {
    /// The jobs whose last due time has failed, unless a person has dismissed that.
    pub fn failed_jobs(&self, settings: &Settings) -> Result<Vec<(Name, Firing)>, HarnessError> {
        let (sql, mut failed) = ("SELECT due FROM dismissals WHERE job = ?", Vec::new());
        for job in Job::names(&settings.places) {
            let dismissed = self.rows(sql, [job.as_str()], |row| time(row, 0))?.pop();
            let has_failed =
                |it: &Firing| it.fate == Fate::Failed || it.status == Some(Status::Failed);
            let last = self.firings(&job, 1)?.pop();
            failed.extend(
                last.filter(|it| has_failed(it) && dismissed != Some(it.due)).map(|it| (job, it)),
            );
        }
        Ok(failed)
    }

    pub fn dismiss_failure(&self, job: &Name) -> Result<(), HarnessError> {
        let sql = "REPLACE INTO dismissals SELECT job, due FROM firings WHERE job = ? ORDER BY due DESC LIMIT 1";
        Ok(self.connection.execute(sql, [job.as_str()]).map(drop)?)
    }

    /// Newest first.
    pub fn firings(&self, job: &Name, limit: u32) -> Result<Vec<Firing>, HarnessError> {
        let sql = "SELECT due, fate, run, status, note FROM firings LEFT JOIN runs ON id = run WHERE job = ? ORDER BY due DESC LIMIT ?";
        self.rows(sql, params![job.as_str(), limit], |row| {
            let status = row.get::<_, Option<String>>(3)?.map(|_| word(row, 3)).transpose()?;
            Ok(Firing {
                due: time(row, 0)?,
                fate: word(row, 1)?,
                run: row.get(2)?,
                status,
                note: row.get(4)?,
            })
        })
    }
}

/// Deals with every due time up to now, and hands each new run, already stored, to `start`.
/// Gives what is wrong with any job.
pub(crate) fn fire_due(
    settings: &Settings,
    store: &Store,
    mut start: impl FnMut(Run),
) -> Vec<String> {
    // Services take turns. The records' key is what makes a second firing impossible.
    let turn =
        File::open(settings.places.state.join(Job::FOLDER)).ok().filter(|it| it.try_lock().is_ok());
    let names = Job::names(&settings.places);
    let fire = |name: &Name| match Job::load(settings, name) {
        Ok(job) if turn.is_some() => {
            job.catch_up(settings, store).map(|run| run.into_iter().for_each(&mut start)).err()
        }
        Ok(_) => None,
        Err(error) => {
            turn.as_ref().and_then(|_| report_broken(settings, store, name).err()).or(Some(error))
        }
    };
    names.iter().filter_map(fire).map(|it| it.to_string()).collect()
}

/// A job that cannot be read has no due times, so it gets one record and one notice.
fn report_broken(settings: &Settings, store: &Store, name: &Name) -> Result<(), HarnessError> {
    const NOTE: &str = "its file is broken, so it does not fire; `sentinel cron list` says why";
    let age = fs::metadata(Job::file(&settings.places, name))
        .and_then(|it| it.modified())
        .map(|it| it.elapsed());
    let is_being_saved = matches!(age, Ok(Ok(age)) if age < SAVING_TIME);
    if is_being_saved || store.firings(name, 1)?.first().is_some_and(|it| it.note == NOTE) {
        return Ok(());
    }
    store.transact(|transaction| {
        Job { name: name.clone(), ..Job::default() }.record(
            transaction,
            Timestamp::now(),
            Fate::Failed,
            None,
            NOTE,
        )?;
        notify::queue(transaction, settings, &Notice::of_job(name, None, NOTE))
    })
}

impl Job {
    fn catch_up(&self, settings: &Settings, store: &Store) -> Result<Option<Run>, HarnessError> {
        let (now, Some(since)) = (Timestamp::now(), self.cursor(settings, store)?) else {
            return Ok(None);
        };
        let (mut due, mut dropped) = (VecDeque::new(), 0);
        for time in self
            .due_after(since)
            .into_iter()
            .flatten()
            .take_while(|it| *it <= now)
            .take(MAX_CONSIDERED)
        {
            due.push_back(time);
            dropped += due.drain(..due.len().saturating_sub(MAX_MISSED)).len();
        }
        let Some(last) = due.pop_back() else { return Ok(None) };
        let is_late = now.duration_since(last) > GRACE;
        let is_missed =
            is_late && self.missed == Missed::Skip || dropped + MAX_MISSED >= MAX_CONSIDERED;
        due.extend(is_missed.then_some(last));
        store.transact(|transaction| {
            due.iter().try_for_each(|time| {
                let earlier = Some(std::mem::take(&mut dropped))
                    .filter(|it| *it > 0)
                    .map(|count| format!(", nor at {count} earlier times"));
                self.record(
                    transaction,
                    *time,
                    Fate::Missed,
                    None,
                    &format!("nothing was serving{}", earlier.unwrap_or_default()),
                )
            })
        })?;
        if is_missed { Ok(None) } else { self.fire(settings, store, last, is_late) }
    }

    /// The time up to which it has been dealt with. A new or rescheduled job starts when its file was written.
    pub(super) fn cursor(
        &self,
        settings: &Settings,
        store: &Store,
    ) -> Result<Option<Timestamp>, HarnessError> {
        let file = Self::file(&settings.places, &self.name);
        let written =
            fs::metadata(&file).and_then(|it| it.modified()).map_err(HarnessError::at(&file))?;
        let written = Timestamp::try_from(written).unwrap_or(Timestamp::MAX).min(Timestamp::now());
        let timing = format!("{} {:?} {}", self.schedule, self.timezone.0, self.enabled);
        let sql = "SELECT max(since, ifnull((SELECT max(due) FROM firings WHERE job = name), 0)) FROM jobs WHERE name = ? AND timing = ?";
        let read = || {
            store
                .connection
                .prepare_cached(sql)?
                .query_row([self.name.as_str(), &timing], |row| row.get(0))
                .optional()
        };
        if read()?.is_none() {
            store.connection.execute(
                "REPLACE INTO jobs VALUES (?, ?, ?)",
                params![self.name.as_str(), timing, written.as_millisecond()],
            )?;
        }
        Ok(read()?.and_then(|it| Timestamp::from_millisecond(it).ok()).filter(|_| self.enabled))
    }

    fn fire(
        &self,
        settings: &Settings,
        store: &Store,
        due: Timestamp,
        is_late: bool,
    ) -> Result<Option<Run>, HarnessError> {
        let mut notes =
            Vec::from_iter(is_late.then(|| "late, because nothing was serving".to_owned()));
        let earlier = store.runs(
            &RunFilter { cron_job: Some(self.name.to_string()), ..RunFilter::default() },
            1,
        )?;
        let forgo = |fate, run: Option<&str>, note: &str| {
            let is_news = store.firings(&self.name, 1)?.first().is_none_or(|it| it.note != note);
            store.transact(|transaction| {
                self.record(transaction, due, fate, None, note)?;
                let notice = is_news.then(|| Notice::of_job(&self.name, run, note));
                notice.iter().try_for_each(|it| notify::queue(transaction, settings, it))
            })
        };
        if let Some(run) =
            earlier.first().filter(|it| !it.status.has_ended() && self.overlap != Overlap::Allow)
        {
            let is_working = run.status == Status::Running || run.awaits_resume;
            if is_working && self.overlap == Overlap::Skip {
                return forgo(
                    Fate::Skipped,
                    Some(&run.id),
                    &format!("run {} was still working", run.id),
                )
                .map(|()| None);
            }
            control::cancel(store, &run.id)?;
            notes.push(format!(
                "it cancelled run {}, which was still {}",
                run.id,
                if is_working { "working" } else { "waiting for a person" }
            ));
        }
        let mut run = match self.task(settings).and_then(|task| Run::new(settings, task)) {
            Ok(run) => run,
            Err(error) => return forgo(Fate::Failed, None, &error.to_string()).map(|()| None),
        };
        let id = run.id.clone();
        run.store_events_and(|transaction| {
            self.record(transaction, due, Fate::Started, Some(&id), &notes.join("; "))
        })?;
        Ok(Some(run))
    }

    fn record(
        &self,
        connection: &Connection,
        due: Timestamp,
        fate: Fate,
        run: Option<&str>,
        note: &str,
    ) -> Result<(), HarnessError> {
        let values =
            params![self.name.as_str(), due.as_millisecond(), text::word(&fate), run, note];
        Ok(connection
            .prepare_cached("INSERT INTO firings VALUES (?, ?, ?, ?, ?)")?
            .execute(values)
            .map(drop)?)
    }
}
