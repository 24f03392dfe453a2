//! Claude Code's own session files. A reply has a row for each of its blocks, all with one id.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::recorder::{Call, MOST_REQUESTS, Recorder, too_large};
use super::rows::{File, Groups, Id, Place, each_json_row, usage_in};
use super::tracelab::GROWTH;
use crate::date;
use crate::usage::{Apart, Count, Usage};

/// Most rows are of tools and of the program's own state.
const MOST_ROWS: usize = 5 * MOST_REQUESTS as usize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    uuid: Option<Id>,
    parent_uuid: Option<Id>,
    session_id: Option<Id>,
    is_sidechain: Option<bool>,
    timestamp: Option<Value>,
    #[serde(default)]
    message: Value,
}

/// What a row passes on to those that name it as their parent.
#[derive(Clone, Copy)]
struct Link {
    at_s: f64,
    /// 0 for the agent itself, and another number for each sub-agent in the files.
    thread: usize,
}

struct Request {
    session: Option<Id>,
    thread: usize,
    start_s: f64,
    end_s: f64,
    usage: Usage,
}

pub(super) fn read(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    let mut links: HashMap<Id, Link> = HashMap::new();
    let mut requests: Vec<(Request, Place)> = Vec::new();
    // A session that was resumed has the earlier replies again, in another file.
    let mut by_id = HashMap::new();
    each_json_row(files, |row: Written, place| {
        recorder.summary.add_entry();
        let (Some(uuid), Some(Value::String(time))) = (row.uuid, row.timestamp) else {
            return Ok(());
        };
        if links.len() >= MOST_ROWS {
            return Err(too_large());
        }
        let at_s = date::parse(&time, || Ok(false))? as f64 / 1e9;
        let parent = row.parent_uuid.and_then(|id| links.get(&id)).copied();
        let thread = match (row.is_sidechain, parent) {
            (
                Some(true),
                Some(Link {
                    thread: thread @ 1..,
                    ..
                }),
            ) => thread,
            (Some(true), _) => links.len() + 1,
            _ => 0,
        };
        if links.insert(uuid.clone(), Link { at_s, thread }).is_some() {
            return Ok(());
        }

        // The program's own remarks have a usage of nothing.
        let usage = usage_in(&row.message["usage"])?;
        if usage.prompt_tokens(Apart::All).unwrap_or(0) == 0 {
            return Ok(());
        }
        let id = row.message["id"].as_str().map_or(uuid.0, Into::into);
        let known = *by_id.entry(id).or_insert(requests.len());
        match requests.get_mut(known) {
            // Only the last row has the whole of the output.
            Some((request, _)) if usage.output_tokens() >= request.usage.output_tokens() => {
                request.usage = usage;
                request.end_s = request.end_s.max(at_s);
            }
            Some(_) => {}
            None => {
                let request = Request {
                    session: row.session_id,
                    thread,
                    start_s: parent.map_or(at_s, |parent| parent.at_s.min(at_s)),
                    end_s: at_s,
                    usage,
                };
                requests.push((request, place.clone()));
            }
        }
        Ok(())
    })?;

    recorder.summary.readings.insert(GROWTH);
    let mut groups = Groups::new();
    for (request, place) in requests {
        groups.add(request.session.clone(), request, &place)?;
    }
    groups
        .sessions
        .into_iter()
        .try_for_each(|requests| session(requests, recorder))
}

/// A thread's latest request.
#[derive(Clone, Copy)]
struct Tail {
    thread: usize,
    step: u32,
    end_s: f64,
    is_joined: bool,
}

fn session(mut requests: Vec<(Request, Place)>, recorder: &mut Recorder) -> Result<(), String> {
    recorder.begin_session();
    requests.sort_by(|(a, _), (b, _)| a.start_s.total_cmp(&b.start_s));
    let mut tails: Vec<Tail> = Vec::new();
    for (request, place) in &requests {
        let usage = request.usage;
        let prompt_tokens = usage.prompt_tokens(Apart::All).unwrap_or(0);
        let cached = usage.get(Count::CacheRead).unwrap_or(0);
        let own = tails.iter().position(|tail| tail.thread == request.thread);

        // A sub-agent begins after the agent's latest request, and the agent waits for those that
        // have ended.
        let mut awaited = Vec::new();
        for tail in &mut tails {
            let joins = request.thread == 0 && !tail.is_joined && tail.end_s <= request.start_s;
            if joins || tail.thread == request.thread || own.is_none() && tail.thread == 0 {
                tail.is_joined |= joins;
                awaited.push(*tail);
            }
        }
        let since = awaited.iter().map(|tail| tail.end_s).reduce(f64::max);
        let shared = own.map(|own| tails[own].step).and_then(|step| {
            let has_grown = prompt_tokens >= recorder.prompt_tokens(step);
            recorder.keep(step, if has_grown { u32::MAX } else { cached })
        });
        let call = Call {
            prompt_tokens,
            output_tokens: usage.output_tokens().unwrap_or(1),
            shared,
            stream: if request.thread == 0 {
                0
            } else {
                own.unwrap_or(tails.len()) as u32 + 1
            },
            waits_for: awaited.iter().map(|tail| tail.step).collect(),
            pause_s: (request.start_s - since.unwrap_or(requests[0].0.start_s)).max(0.0),
            recorded_hits: Some(cached),
        };
        recorder
            .summary
            .add_span(request.end_s - requests[0].0.start_s);
        let tail = Tail {
            thread: request.thread,
            step: recorder.add(call).map_err(|cause| place.fault(cause))?,
            end_s: request.end_s,
            is_joined: false,
        };
        match own {
            Some(own) => tails[own] = tail,
            None => tails.push(tail),
        }
    }
    Ok(())
}
