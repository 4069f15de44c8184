//! Inspects a streamed reply: events go in, and come out once what they carry has been judged.

use std::mem;

use serde_json::Value;

use super::window::Window;
use super::{Origin, Pass};
use crate::MuzzleError;
use crate::api::{Api, CallPiece, Shape, TextPiece};

/// Bounds the memory that held tool calls take, with the events that carry them.
const MAX_HELD_BYTES: usize = 2 << 20;
const MAX_HELD_EVENTS: usize = 100_000;

pub(crate) struct Filter<'a> {
    pub pass: Pass<'a>,
    api: Api,
    channels: Vec<Channel>,
    calls: Vec<HeldCall>,
    /// Events in order. They wait while any call is incomplete.
    queue: Vec<Value>,
}

/// One running text, such as the answer or the reasoning.
struct Channel {
    name: &'static str,
    origin: Origin,
    window: Window,
    /// An event, and the place in it, to carry text that is still held when the channel ends.
    /// Absent when the rules only watch, so that text passes at once.
    carrier: Option<(Value, String)>,
}

/// Places are an index into the queue and a JSON pointer.
#[derive(Default)]
struct HeldCall {
    index: u64,
    id: String,
    name: String,
    arguments: String,
    name_places: Vec<(usize, String)>,
    argument_places: Vec<(usize, String)>,
}

impl<'a> Filter<'a> {
    pub(crate) fn new(api: Api, pass: Pass<'a>) -> Self {
        Self { pass, api, channels: Vec::new(), calls: Vec::new(), queue: Vec::new() }
    }

    /// Gives the events that may now be passed on.
    pub(crate) fn push(
        &mut self,
        mut event: Value,
        shape: &Shape,
    ) -> Result<Vec<Value>, MuzzleError> {
        // Pieces are judged together with their neighbours, and the rest of the event by itself.
        let texts = shape.texts.iter().map(|it| &it.pointer);
        let pointers = texts.chain(shape.calls.iter().flat_map(|it| [&it.name, &it.arguments]));
        let pieces: Vec<_> =
            pointers.filter_map(|it| Some((it, event.pointer_mut(it)?.take()))).collect();
        let size = self.pass.size;
        self.pass.value(&mut event)?;
        self.pass.size = size;
        pieces.into_iter().for_each(|(pointer, piece)| put(&mut event, pointer, piece));

        shape.texts.iter().try_for_each(|piece| self.text(&mut event, piece))?;
        if shape.closes || !shape.calls.is_empty() {
            self.close_channels(&mut event, &shape.texts)?;
        }
        shape.calls.iter().for_each(|piece| self.hold(&event, piece));
        self.queue.push(event);
        if shape.closes {
            mem::take(&mut self.calls).into_iter().try_for_each(|call| self.judge(call))?;
        }
        let held: usize = self.calls.iter().map(|call| call.arguments.len() + 256).sum();
        if held > MAX_HELD_BYTES || self.queue.len() > MAX_HELD_EVENTS {
            return Err(MuzzleError::Endless("2 MiB of tool calls"));
        }
        Ok(if self.calls.is_empty() { mem::take(&mut self.queue) } else { Vec::new() })
    }

    /// Whether a call or a text has begun and not ended.
    pub(crate) fn is_holding(&self) -> bool {
        !self.calls.is_empty() || !self.channels.is_empty()
    }

    fn text(&mut self, event: &mut Value, piece: &TextPiece) -> Result<(), MuzzleError> {
        let TextPiece { channel: name, pointer, origin } = piece;
        if self.channels.iter().all(|it| it.name != *name) {
            let carrier = self.pass.may_alter(*origin).then(|| self.api.carrier(event, piece));
            self.channels.push(Channel {
                name,
                origin: *origin,
                window: Window::default(),
                carrier,
            });
        }
        let channel = self.channels.iter_mut().find(|it| it.name == *name);
        if let (Some(channel), Some(Value::String(text))) = (channel, event.pointer_mut(pointer)) {
            let released = channel.window.push(text, &mut self.pass, channel.origin)?;
            if channel.carrier.is_some() {
                *text = released;
            }
        }
        Ok(())
    }

    fn close_channels(
        &mut self,
        event: &mut Value,
        pieces: &[TextPiece],
    ) -> Result<(), MuzzleError> {
        for mut channel in mem::take(&mut self.channels) {
            let rest = channel.window.finish(&mut self.pass, channel.origin)?;
            let Some((mut carrier, pointer)) = channel.carrier.filter(|_| !rest.is_empty()) else {
                continue;
            };
            let own = pieces.iter().rfind(|piece| piece.channel == channel.name);
            if let Some(Value::String(text)) = own.and_then(|it| event.pointer_mut(&it.pointer)) {
                text.push_str(&rest);
            } else {
                put(&mut carrier, &pointer, rest.into());
                self.queue.push(carrier);
            }
        }
        Ok(())
    }

    fn hold(&mut self, event: &Value, piece: &CallPiece) {
        // Some servers give every call the index 0, and only its id tells them apart.
        let open = self.calls.iter().rfind(|call| call.index == piece.index);
        if open.is_none_or(|call| !piece.id.is_empty() && call.id != piece.id) {
            self.calls.push(HeldCall {
                index: piece.index,
                id: piece.id.clone(),
                ..HeldCall::default()
            });
        }
        let Some(call) = self.calls.iter_mut().rfind(|call| call.index == piece.index) else {
            return;
        };
        for (pointer, whole, places) in [
            (&piece.name, &mut call.name, &mut call.name_places),
            (&piece.arguments, &mut call.arguments, &mut call.argument_places),
        ] {
            match event.pointer(pointer) {
                None | Some(Value::Null) => continue,
                Some(Value::String(text)) => whole.push_str(text),
                Some(value) => whole.push_str(&value.to_string()),
            }
            places.push((self.queue.len(), pointer.clone()));
        }
    }

    /// Whatever changes goes whole into its first place, and the others are emptied.
    fn judge(&mut self, call: HeldCall) -> Result<(), MuzzleError> {
        let (mut name, mut arguments) = (call.name.as_str().into(), call.arguments.as_str().into());
        self.pass.call(&mut name, &mut arguments, Origin::Ordinary)?;
        for (mut now, before, places) in
            [(name, call.name, call.name_places), (arguments, call.arguments, call.argument_places)]
        {
            if now != before {
                for (index, pointer) in places {
                    let piece = mem::replace(&mut now, "".into());
                    self.queue
                        .get_mut(index)
                        .into_iter()
                        .for_each(|it| put(it, &pointer, piece.clone()));
                }
            }
        }
        Ok(())
    }
}

fn put(event: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = event.pointer_mut(pointer) {
        *place = value;
    }
}
