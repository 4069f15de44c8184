//! Every message of a run, and the part of them that the model still sees.

use sentinel_muzzle::Message;

/// Prose takes about four bytes for a token.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

#[derive(Default)]
pub struct Conversation {
    /// What compaction has taken out of `window`.
    archive: Vec<Message>,
    /// After a compaction, its first message stands for the archive.
    window: Vec<Message>,
    bytes: usize,
    /// What the provider last counted, and how large the window was then.
    counted: (usize, usize),
}

impl Conversation {
    /// Everything that was said.
    pub fn transcript(&self) -> impl Iterator<Item = &Message> {
        self.archive.iter().chain(self.window.iter().skip(usize::from(!self.archive.is_empty())))
    }

    pub(crate) fn window(&self) -> &[Message] {
        &self.window
    }

    /// The size of the next request, of which `fixed` bytes are not messages.
    pub(crate) fn tokens(&self, fixed: usize) -> usize {
        let (tokens, bytes) = self.counted;
        let counted = tokens + self.bytes.saturating_sub(bytes) / (BYTES_PER_TOKEN - 1);
        counted.max((self.bytes + fixed) / BYTES_PER_TOKEN)
    }

    pub(super) fn push(&mut self, message: Message) {
        self.bytes += size(&message);
        if let Message::Assistant(reply) = &message {
            let tokens = reply.usage.input_tokens.saturating_add(reply.usage.output_tokens);
            self.counted = (tokens.min(u32::MAX.into()) as usize, self.bytes);
        }
        self.window.push(message);
    }

    /// Takes back a last reply that holds no calls.
    pub(super) fn retract(&mut self) {
        let last = self
            .window
            .pop_if(|last| matches!(last, Message::Assistant(it) if it.calls.is_empty()));
        self.bytes -= last.as_ref().map_or(0, size);
    }

    pub(super) fn compact(&mut self, text: &str, kept: usize) {
        let (stand_in, cut) =
            (usize::from(!self.archive.is_empty()), self.window.len().saturating_sub(kept));
        self.archive.extend(
            self.window.splice(..cut, [Message::User { content: text.to_owned() }]).skip(stand_in),
        );
        self.bytes = self.window.iter().map(size).sum();
        self.counted = (0, self.bytes);
    }
}

/// Roughly what a message adds to a request.
pub(crate) fn size(message: &Message) -> usize {
    const FRAME: usize = 40;
    FRAME
        + match message {
            Message::User { content } | Message::Tool { content, .. } => content.len(),
            Message::Assistant(reply) => {
                reply.content.len()
                    + reply.calls.iter().map(|call| FRAME + call.arguments.len()).sum::<usize>()
            }
        }
}
