//! What `sentinel web` and `sentinel api` become.

#![forbid(unsafe_code)]

use std::os::unix::fs::FileTypeExt;
use std::process::ExitCode;

use clap::Parser;
use sentinel_harness::{Face, Journal, Settings};
use sentinel_host::release::Checked;
use sentinel_policy::text;
use sentinel_server::{Listen, Server, link};

#[derive(Parser)]
#[command(bin_name = "sentinel")]
enum Command {
    Web(Listen),
    Api(Listen),
}

fn main() -> ExitCode {
    let (face, listen) = match Command::parse() {
        Command::Web(listen) => (Face::Web, listen),
        Command::Api(listen) => (Face::Api, listen),
    };
    let Err(error) = serve(face, &listen);
    eprintln!("error: {}", text::printable(&error.to_string()));
    ExitCode::FAILURE
}

fn serve(face: Face, listen: &Listen) -> anyhow::Result<std::convert::Infallible> {
    sentinel_host::system::shield()?;
    let server = Server::bind(face, listen, Journal)?;
    let url = &server.listening.url;
    // A service's output goes through a socket into a log, which others may read.
    let is_logged = std::env::var_os("JOURNAL_STREAM").is_some()
        && std::fs::metadata("/proc/self/fd/1").is_ok_and(|it| it.file_type().is_socket());
    match face {
        Face::Api => println!("Endpoints are served at {url}"),
        Face::Web if is_logged => {
            println!("The console is at {url}; `sentinel web login` prints a link to log in with")
        }
        Face::Web => {
            let link = link::login(&Settings::load()?, Some(url))?;
            println!("The console is at {url}\nLog in with this link, which works once: {link}");
        }
    }
    if face == Face::Web {
        std::thread::Builder::new().spawn::<_, ()>(|| Checked::watch())?;
    }
    Ok(server.serve()?)
}
