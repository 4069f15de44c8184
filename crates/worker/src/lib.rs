//! The work of `sentinel-worker`. It needs regular expressions, TLS and an HTML parser, whose
//! loading would slow the start of every sandbox if the executor had them.

#![forbid(unsafe_code)]

mod html;
mod page;
mod search;

use std::io;

use sentinel_leash::client::{self, Roots};
use sentinel_sandbox::worker::{self, Task};

/// Does one task for the supervisor.
pub fn serve() -> io::Result<()> {
    match worker::receive()? {
        (supervisor, Task::Search(root, search)) => supervisor.reply(search::run(&root, &search)),
        (supervisor, Task::Fetch(url, connection)) => {
            let roots = Roots::needed_for(&url);
            let page = connection.after_lockdown().and_then(|connection| {
                let fetched = client::fetch(&url, connection, roots);
                fetched.map_err(|cause| format!("the request failed: {cause}"))
            });
            supervisor.reply(page.map(|fetched| page::read(&url, fetched)))
        }
    }
}
