//! A run whose loop is an agent CLI's. The client works inside the sandbox, and each of its calls
//! comes here, from its hook or over MCP, and takes the same way to the gate as any other.

mod output;
mod requests;

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;

use sentinel_leash::client::GLANCE;
use sentinel_muzzle::{Reply, ToolCall};
use sentinel_policy::text;
use sentinel_sandbox::{Ending, Job, SandboxError};

use self::output::Report;
use super::drive::Driver;
use super::{briefing, compact};
use crate::HarnessError;
use crate::confined::new_id;
use crate::event::{Event, Outcome, ToolResult};
use crate::exec::{Attached, Preset};
use crate::state::{Stage, Step};

const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_RECAP_BYTES: usize = 100 << 10;
const MAX_STEP_BYTES: usize = 16 << 10;

enum Heard {
    Line(Vec<u8>),
    /// From the hook or the MCP relay, which waits for the reply.
    Request(Vec<u8>, SyncSender<Vec<u8>>),
}

/// One start of the client.
struct Turn {
    job: Job,
    /// How many of the person's messages it was started with.
    told: usize,
    /// It was asked to go on with a session, and has not yet said that it does.
    is_resuming: bool,
    ending: Option<Result<String, String>>,
    said: String,
    /// Its latest line that was no event.
    complaint: String,
}

impl Driver<'_> {
    pub(super) fn drive_client(mut self, preset: &Preset) -> Result<(), HarnessError> {
        self.note(preset.choice(self.session.settings, self.bench.agent)?);
        let (sender, heard) = mpsc::sync_channel(64);
        let requests = sender.clone();
        let attached = preset.attach(
            self.bench.confined,
            self.session.settings,
            self.run.root(),
            move |message| {
                let (reply, replied) = mpsc::sync_channel(1);
                let _ = requests.send(Heard::Request(message.to_vec(), reply));
                replied.recv().unwrap_or_default()
            },
        )?;
        let Some(mut preface) = self.account_for_cut_calls(preset)? else { return Ok(()) };
        while self.goes_on()? {
            match self.run.state.next(u32::MAX) {
                Step::Finish(event) if self.run.state.unheard.is_empty() => self.note(*event),
                _ => {
                    let turn = self.start_client(preset, &attached, &preface, sender.clone())?;
                    self.follow(preset, turn, &heard, &attached)?;
                    preface.truncate(if self.run.state.client_session.is_some() {
                        0
                    } else {
                        usize::MAX
                    });
                }
            }
        }
        Ok(())
    }

    fn goes_on(&mut self) -> Result<bool, HarnessError> {
        self.run.collect_mail(self.session.frontend)?;
        Ok(!self.session.interrupter.has_interrupted() && !self.run.state.status().has_ended())
    }

    /// A client cannot be put back into the middle of a call. If one may have had an effect, a
    /// person says what came of it. Gives what the client must be told, or nothing to park.
    fn account_for_cut_calls(&mut self, preset: &Preset) -> Result<Option<String>, HarnessError> {
        const QUESTION: &str = "cut-off";
        let is_question =
            |open: &crate::state::Open| open.call.id == QUESTION && open.call.name == "ask_user";
        let unfinished: Vec<_> =
            self.run.state.open.iter().filter(|it| !it.is_finished()).cloned().collect();
        let unknown: String = (unfinished
            .iter()
            .filter(|it| it.attempted && !is_question(it) && !requests::only_reads(&it.call)))
        .map(|it| format!("\n- {} {}", it.call.name, text::shorten(&it.call.arguments, 500)))
        .collect();
        let mut answer = String::new();
        if !unknown.is_empty() {
            if !unfinished.iter().any(is_question) {
                self.note(Event::Called(ToolCall {
                    id: QUESTION.to_owned(),
                    name: "ask_user".to_owned(),
                    arguments: "{}".to_owned(),
                }));
            }
            while let Some(open) = self.run.state.open.iter().find(|it| is_question(it)).cloned() {
                match open.stage {
                    Stage::Answered(given) => {
                        answer = format!(
                            "\nThese had started, and their outcome is unknown:{unknown}\nThe user checked, and says: {given}"
                        );
                        break;
                    }
                    Stage::Questioning(id)
                        if self.run.await_person(self.session, &id)? && self.goes_on()? => {}
                    Stage::Questioning(_) => return Ok(None),
                    _ => {
                        let question = format!(
                            "{} was cut off, and the outcome of these calls is unknown:{unknown}\nCheck, and say what it should know before it goes on.",
                            preset.client
                        );
                        self.note(Event::QuestionAsked {
                            id: new_id()?,
                            call: open.number,
                            question,
                        });
                    }
                }
            }
        }
        self.close_open_calls("it was cut off");
        let is_cut = self.run.state.client_session.is_some() && !self.run.state.is_fresh
            || self.run.state.unheard.is_empty();
        Ok(Some(if is_cut {
            format!("[Sentinel: you were interrupted. Go on with the task.{answer}]\n\n")
        } else {
            String::new()
        }))
    }

    fn close_open_calls(&mut self, why: &str) {
        for open in self.run.state.open.clone().iter().filter(|it| !it.is_finished()) {
            let result = match &open.stage {
                Stage::Answered(answer) => ToolResult::new(Outcome::Ok, answer),
                _ => ToolResult::new(Outcome::Error, why),
            };
            self.finish_call(open, result);
        }
    }

    fn start_client(
        &mut self,
        preset: &Preset,
        attached: &Attached,
        preface: &str,
        lines: SyncSender<Heard>,
    ) -> Result<Turn, HarnessError> {
        let system = briefing::compose(&self.bench)?;
        if system != self.run.state.system {
            self.note(Event::Briefed { system });
        }
        self.run.store_events()?;
        let state = &self.run.state;
        let session = state
            .client_session
            .as_ref()
            .filter(|(client, _)| client == preset.client.name())
            .map(|it| it.1.as_str());
        let arguments = preset.headless(
            &self.session.settings.places,
            self.bench.agent,
            &state.system,
            session,
        );
        // Without a session of its own, it learns from our log what has been done.
        let earlier: Vec<_> = state.conversation.transcript().cloned().collect();
        let recap = match session.is_none() && earlier.len() > state.unheard.len() {
            true => format!(
                "[Sentinel: this is the conversation so far.]\n{}\n\n",
                compact::record(&earlier, MAX_RECAP_BYTES)
            ),
            false => String::new(),
        };
        let start = || {
            let (mut input, (reader, writer)) = (tempfile::tempfile()?, io::pipe()?);
            input.write_all((recap + preface + &state.unheard.join("\n\n")).as_bytes())?;
            input.rewind()?;
            let job = self.bench.confined.sandbox.start(
                attached.command(&arguments),
                [input.as_fd(), writer.as_fd(), writer.as_fd()],
            )?;
            thread::Builder::new().spawn(move || {
                let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
                while reader
                    .by_ref()
                    .take(MAX_LINE_BYTES)
                    .read_until(b'\n', &mut line)
                    .is_ok_and(|count| count > 0)
                    && lines.send(Heard::Line(std::mem::take(&mut line))).is_ok()
                {}
            })?;
            Ok::<_, SandboxError>(job)
        };
        Ok(Turn {
            job: start()?,
            told: state.unheard.len(),
            is_resuming: session.is_some(),
            ending: None,
            said: String::new(),
            complaint: String::new(),
        })
    }

    /// Serves the client until it has exited, and notes its answer.
    fn follow(
        &mut self,
        preset: &Preset,
        mut turn: Turn,
        heard: &Receiver<Heard>,
        attached: &Attached,
    ) -> Result<(), HarnessError> {
        let mut exit = None;
        while self.goes_on()? {
            for notice in attached.gateway.notices.try_iter() {
                self.note(Event::Warning { text: notice.to_string() });
            }
            self.run.store_events()?;
            match heard.recv_timeout(GLANCE) {
                Ok(Heard::Line(line)) => self.absorb(preset, &mut turn, &line),
                Ok(Heard::Request(message, reply)) => {
                    _ = reply.send(self.answer(preset, &message)?)
                }
                // It has exited, and nothing more has come since.
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected)
                    if exit.is_some() =>
                {
                    break;
                }
                Err(_) => {}
            }
            exit = if exit.is_some() { exit } else { turn.job.wait(Default::default())? };
        }
        let (Some(exit), client) = (exit, preset.client) else { return Ok(()) };
        let failure = match turn.ending {
            Some(Ok(answer)) => {
                self.close_open_calls("the client reported no result");
                let content = if answer.is_empty() { turn.said } else { answer };
                self.note(Event::ModelReplied(Reply { content, ..Reply::default() }));
                return Ok(());
            }
            // A client that is killed may not have saved its session.
            _ if turn.is_resuming => {
                self.note(Event::ClientHeard {
                    client: client.name().to_owned(),
                    session: String::new(),
                    messages: 0,
                });
                return Ok(());
            }
            Some(Err(cause)) => cause,
            None if matches!(exit, Ending::Killed(_)) => "it was killed".to_owned(),
            None => turn.complaint,
        };
        let help = format!(
            "`sentinel resume` tries again; if it has no key, `sentinel exec -- {}` logs it in",
            preset.login()
        );
        Err(HarnessError::invalid(
            format!("{client} failed: {}", text::shorten(failure.trim(), 1000)),
            help,
        ))
    }

    fn absorb(&mut self, preset: &Preset, turn: &mut Turn, line: &[u8]) {
        let Ok(event) = serde_json::from_slice(line) else {
            turn.complaint += &format!("{}\n", String::from_utf8_lossy(line).trim_end());
            turn.complaint.drain(
                ..turn.complaint.floor_char_boundary(turn.complaint.len().saturating_sub(900)),
            );
            return;
        };
        for report in output::reports(preset.client, &event) {
            let (kind, text) = match report {
                Report::Session(session) => {
                    turn.is_resuming = false;
                    let (client, messages) =
                        (preset.client.name().to_owned(), std::mem::take(&mut turn.told));
                    self.note(Event::ClientHeard { client, session, messages });
                    continue;
                }
                Report::End(ending) => {
                    turn.ending = Some(ending);
                    continue;
                }
                Report::Reasoning(text) => ("reasoning", text),
                Report::Text(text) => {
                    turn.said.clone_from(&text);
                    self.session.frontend.text(self.run, &format!("{}\n", text.trim_end()));
                    ("text", text)
                }
            };
            self.note(Event::ClientStep {
                kind: kind.to_owned(),
                text: text::shorten(&text, MAX_STEP_BYTES).into_owned(),
            });
        }
    }
}
