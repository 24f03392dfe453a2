//! Qwen's Bailian traces. A row is a request with its whole prompt, and names the one that it
//! follows.

use std::collections::HashMap;

use serde::Deserialize;

use super::recorder::{Call, MOST_REQUESTS, Recorder, too_large};
use super::rows::{BlockId, File, Id, Number, Place, Tokens, each_json_row};

const BLOCK_TOKENS: u32 = 16;
const NO_PARENT: &str = "-1";

const GAPS: &str =
    "a pause is the gap between two timestamps, which includes the recorded server's time";

#[derive(Deserialize)]
struct Row {
    chat_id: Id,
    parent_chat_id: Option<Id>,
    timestamp: Number,
    input_length: Tokens,
    output_length: Tokens,
    hash_ids: Option<Vec<BlockId>>,
}

pub(super) fn read(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    let mut rows: Vec<(Row, Place)> = Vec::new();
    let mut by_id = HashMap::new();
    each_json_row(files, |row: Row, place| {
        if by_id.insert(row.chat_id.clone(), rows.len()).is_some() {
            return Err("an earlier row has the same chat_id".into());
        }
        if rows.len() as u64 >= MOST_REQUESTS {
            return Err(too_large());
        }
        rows.push((row, place.clone()));
        Ok(())
    })?;

    let mut roots = Vec::new();
    let mut children = vec![Vec::new(); rows.len()];
    for (index, (row, place)) in rows.iter().enumerate() {
        match row.parent_chat_id.as_ref().filter(|id| id.0 != NO_PARENT) {
            None => roots.push(index),
            Some(id) => {
                let parent = by_id.get(id).ok_or_else(|| {
                    place.fault(format!("its parent, chat {:.40}, isn't in the file", id.0))
                })?;
                children[*parent].push(index);
            }
        }
    }

    recorder.summary.readings.insert(GAPS);
    let mut steps: Vec<Option<u32>> = vec![None; rows.len()];
    for root in roots {
        recorder.begin_session();
        let mut due = std::collections::VecDeque::from([(root, None::<usize>)]);
        while let Some((index, parent)) = due.pop_front() {
            let ids = BlockId::all(rows[index].0.hash_ids.take());
            let (row, place) = &rows[index];
            let call = Call {
                prompt_tokens: row.input_length.0,
                output_tokens: row.output_length.0,
                shared: recorder.share_ids(0, ids, BLOCK_TOKENS, row.input_length.0),
                waits_for: parent
                    .and_then(|parent| steps[parent])
                    .into_iter()
                    .collect(),
                pause_s: parent.map_or(0.0, |parent| row.timestamp.0 - rows[parent].0.timestamp.0),
                ..Call::default()
            };
            steps[index] = Some(recorder.add(call).map_err(|cause| place.fault(cause))?);
            due.extend(children[index].iter().map(|child| (*child, Some(index))));
        }
    }

    match steps.iter().position(Option::is_none) {
        Some(index) => Err(rows[index]
            .1
            .fault("its parents wait for each other in a circle")),
        None => Ok(()),
    }
}
