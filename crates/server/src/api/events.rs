//! Events as they are stored, resumable by their ids, and replies as they arrive.

use schemars::JsonSchema;
use sentinel_harness::Store;
use sentinel_host::tokens::Role::Viewer;
use serde::Deserialize;
use serde_json::json;

use crate::call::Call;
use crate::fault::Result;
use crate::routes::Routes;
use crate::stream::{Events, Follower, KEEP_ALIVE, Sign, frame};

const BATCH: u32 = 100;

#[derive(Deserialize, JsonSchema)]
struct Resume {
    /// The id of the last event that was seen. `Last-Event-ID` says the same.
    after: Option<u32>,
    /// Send only each event's id and run, and a `change` for whatever else has changed.
    #[serde(default)]
    brief: bool,
}

/// Some frames, the id of the last, and whether any can follow.
struct Batch {
    frames: Vec<String>,
    last: i64,
    is_over: bool,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/events",
        Viewer,
        "Follow all runs, from now or from an event on",
        |call: &Call, resume: Resume| {
            let (after, is_brief) =
                (resume.after(call).map_or_else(|| call.store.latest_news(), Ok)?, resume.brief);
            Ok(follow(call, None, after, is_brief, move |store, after| {
                let news = store.news_after(after, BATCH)?;
                let frames = news.iter().map(|it| match is_brief {
                    true => frame(
                        None,
                        Some(it.number),
                        &json!({"run_id": it.run_id, "seq": it.logged.seq}),
                    ),
                    false => frame(None, Some(it.number), it),
                });
                Ok(Batch {
                    frames: frames.collect(),
                    last: news.last().map_or(after, |it| it.number),
                    is_over: false,
                })
            }))
        },
    );
    routes.add(
        "GET /api/runs/{id}/events",
        Viewer,
        "Follow one run from its start, or from an event on, until it ends",
        |call: &Call, resume: Resume| {
            let run = call.run()?;
            Ok(follow(
                call,
                Some(run.clone()),
                resume.after(call).unwrap_or(0),
                false,
                move |store, after| {
                    // In this order, a run that is over has all of its events in the batch.
                    let is_over =
                        store.mail(&run, 0)?.is_empty() && store.run(&run)?.status.has_ended();
                    let events = store.events_after(&run, after as u32, BATCH)?;
                    let frames =
                        events.iter().map(|it| frame(None, Some(it.seq.into()), it)).collect();
                    Ok(Batch {
                        frames,
                        last: events.last().map_or(after, |it| it.seq.into()),
                        is_over,
                    })
                },
            ))
        },
    );
}

impl Resume {
    fn after(&self, call: &Call) -> Option<i64> {
        let header =
            call.headers.get("last-event-id").and_then(|it| it.to_str().ok()?.parse().ok());
        header.or(self.after).map(i64::from)
    }
}

fn follow(
    call: &Call,
    run: Option<String>,
    mut after: i64,
    is_brief: bool,
    read: impl Fn(&Store, i64) -> Result<Batch> + Clone + Send + Sync + 'static,
) -> Events {
    let mut follower = Follower::of(call);
    Events::of(async move |reader| {
        reader.send(frame(Some("ready"), Some(after), &json!({}))).await?;
        loop {
            let is_change = match follower.next().await {
                Sign::Piece(piece) if run.as_ref().is_none_or(|it| *it == piece.run_id) => {
                    reader.send(frame(Some("text"), None, &*piece)).await?;
                    continue;
                }
                Sign::Piece(_) => continue,
                sign => matches!(sign, Sign::Change),
            };
            let read = read.clone();
            let Batch { mut frames, last, is_over } =
                follower.read(move |store| read(store, after)).await.ok()?;
            let is_full = frames.len() == BATCH as usize;
            match frames.is_empty() {
                _ if is_full => follower.repeat(),
                _ if is_over => frames.push(frame(Some("end"), None, &json!({}))),
                true if is_change && is_brief => {
                    frames.push(frame(Some("change"), None, &json!({})))
                }
                true if is_change => continue,
                true => frames.push(KEEP_ALIVE.to_owned()),
                false => {}
            }
            after = last;
            reader.send(frames.concat()).await.filter(|()| is_full || !is_over)?;
        }
    })
}
