//! The work of `sentinel-reader`. Its drivers and grammars would slow every start of `sentinel`,
//! and they parse what strangers wrote, so they run in a process that can read one source and do
//! nothing else.

#![forbid(unsafe_code)]

mod folder;
mod mongo;
mod page;
mod postgres;
mod sqlite;
mod wire;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use sentinel_datasource::{Request, Source, SourceError};
use sentinel_sandbox::worker;

use crate::page::Page;

type Answer<T = ()> = Result<T, SourceError>;

pub fn serve() -> io::Result<()> {
    worker::check_release()?;
    let mut supervisor = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Request { source, query, limits } = serde_json::from_reader(io::stdin().lock())?;
    let mut page = Page::new(limits);
    let answered = match &source {
        Source::Folder(folder) => folder::answer(folder, &query, &mut page),
        Source::Sqlite(file) => sqlite::answer(file, &query, &mut page),
        Source::Postgres(database) => postgres::answer(database, &query, &mut page),
        Source::Mongo(database) => mongo::answer(database, &query, &mut page),
    };
    supervisor.write_all(&serde_json::to_vec(&page.finish(answered))?)
}

/// Each driver calls this before it reads a byte of its source.
fn confine(readable: &[PathBuf]) -> Answer {
    worker::confine_to(readable).map_err(|cause| {
        SourceError::new(format!("cannot confine the reader: {cause}"), "run `sentinel doctor`")
    })
}

fn unsuited() -> SourceError {
    SourceError::new("this kind of source has no such tool", "use one of its own")
}
