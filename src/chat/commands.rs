//! The lines of a chat that start with `/`.

use anyhow::bail;
use sentinel_harness::{Agent, Answer, Definition, Reach, Settings, Team, control, models};
use sentinel_policy::text;

use super::{Chat, Partner};
use crate::output;

const HELP: &str = "\
@NAME TEXT       send one message to an agent or a team
@NAME            turn to them
/agents          list the agents and teams
/new             begin a new chat
/chats           list the chats
/restore ID      go on with one
/model [NAME]    show or change the model
/status          show the chat's id, state and size
/resume          carry on a turn that failed, parked or was cancelled
/approve, /deny  answer a parked turn; /deny takes a note
/answer TEXT     answer a parked question
/cancel          cancel the turn, as Ctrl-C does
/exit            leave, as Ctrl-D does
A line typed while the agent works reaches it at its next step.";

impl Chat {
    /// False ends the chat.
    pub(super) fn obey(&mut self, command: &str, rest: &str) -> anyhow::Result<bool> {
        let settings = &Settings::load()?;
        match (command, rest) {
            ("exit" | "quit" | "q", _) => return Ok(false),
            ("help" | "?", _) => output::line(HELP)?,
            ("new" | "clear", _) => {
                self.current.run = None;
                self.greet()?;
            }
            ("chats", _) => _ = super::list(&self.store, 20, false)?,
            ("restore", id) => {
                self.current = Partner::of(&self.store, id)?;
                self.greet()?;
            }
            ("agents" | "teams", _) => {
                let agents = Agent::roster(settings)
                    .found
                    .into_iter()
                    .map(|it| [format!("@{}", it.name), it.description]);
                let teams = Team::all(settings)
                    .found
                    .into_iter()
                    .map(|it| [format!("@{}", it.name), format!("a team led by {}", it.leader)]);
                output::table(["NAME", "ABOUT"], agents.chain(teams))?;
            }
            ("model", "") | ("status" | "usage", _) => self.status()?,
            ("model", name) => {
                output::line(format_args!(
                    "using {}",
                    models::choose(settings, Some(name))?.model.name
                ))?;
                self.model = Some(name.to_owned());
            }
            ("resume" | "retry", _) => self.turn(None)?,
            ("approve", _) => self.turn_with(None, Some(Answer::Approve(Reach::Once)))?,
            ("deny", note) => self.turn_with(
                None,
                Some(Answer::Deny(Some(note.to_owned()).filter(|it| !it.is_empty()))),
            )?,
            ("answer", text) => self.turn_with(None, Some(Answer::Reply(text.to_owned())))?,
            ("cancel" | "stop", _) => _ = control::cancel(&self.store, self.run()?)?,
            _ => bail!("there is no command `/{command}`\n help: /help lists them"),
        }
        Ok(true)
    }

    fn run(&self) -> anyhow::Result<&str> {
        let Some(run) = &self.current.run else {
            bail!("nothing has been said yet\n help: type a message")
        };
        Ok(run)
    }

    fn status(&self) -> anyhow::Result<()> {
        let (run, state) = (self.run()?, self.store.state(self.run()?)?);
        let model = self.model.as_deref().or(state.model.as_deref()).unwrap_or("none");
        let (status, messages) =
            (text::word(&state.status()), state.conversation.transcript().count());
        Ok(output::line(format_args!("chat {run}: {status}, model {model}, {messages} messages"))?)
    }
}
