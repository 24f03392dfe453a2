//! Whether a gateway answers a repeated request with the reply that it has stored.

use std::time::Duration;

use tokenswarm_common::protocol::Replays;

use super::pilot::{self, Exchange, MIDDLE_REPLY, PROMPT_WORDS};
use crate::client::Probe;

/// A short reply that comes again in this share of the time calls for a second look. A prefix cache
/// or a server's first request can do that too.
const HINTING_SHARE: f64 = 0.8;
/// Neither halves the time of a longer reply to a few words.
const PROVING_SHARE: f64 = 0.5;
/// The hosts' scheduling can add less than this.
const MIN_SAVING: Duration = Duration::from_millis(100);

/// A gateway may store a reply only after it has sent it.
const STORING_TIME: Duration = Duration::from_secs(1);

async fn repeat(probe: &Probe, earlier: &Exchange) -> Option<Exchange> {
    tokio::time::sleep_until((earlier.ended + STORING_TIME).into()).await;
    pilot::send(probe, earlier.request.clone()).await.ok()
}

/// `first` is a request that has been answered.
pub(super) async fn find(probe: &Probe, first: &Exchange) -> Option<Replays> {
    let again = repeat(probe, first).await?;
    if again.output.is_replayed {
        return Some(Replays::Marked);
    }
    if again.took > first.took.mul_f64(HINTING_SHARE) {
        return None;
    }

    let new = pilot::generate(probe, PROMPT_WORDS, MIDDLE_REPLY)
        .await
        .ok()?;
    let again = repeat(probe, &new).await?;
    let is_as_long = new.output.is_complete()
        && again.output.is_complete()
        && again.output.text_bytes.abs_diff(new.output.text_bytes) <= new.output.text_bytes / 10;
    let is_quicker =
        again.took < new.took.mul_f64(PROVING_SHARE) && again.took + MIN_SAVING < new.took;
    (is_as_long && is_quicker).then_some(Replays::Unmarked)
}
