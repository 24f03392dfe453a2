//! Starts all agents at one instant, though their clocks differ.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokenswarm_common::units::nanos;
use tokio::time::Instant;

use crate::error::Error;
use crate::fleet::Member;

/// Of this many round trips to an agent's clock, the fastest counts.
const CLOCK_READINGS: usize = 5;
/// The start lies this far ahead, besides two round trips, so that every agent has heard of it by
/// then.
const NOTICE: Duration = Duration::from_millis(50);
const NOTICE_AN_AGENT: Duration = Duration::from_micros(500);

pub(super) struct Start {
    pub(super) at: Instant,
    /// No agent's start is further off than this.
    pub(super) alignment: Duration,
}

/// Tells each agent the common instant on its own clock.
pub(super) async fn start_together(attempt: u64, members: &[Arc<Member>]) -> Result<Start, Error> {
    let clocks = try_join_all(members.iter().map(|member| best_clock_reading(member))).await?;
    let slowest = clocks
        .iter()
        .map(|clock| clock.round_trip)
        .max()
        .unwrap_or_default();
    let at = Instant::now() + NOTICE + slowest * 2 + NOTICE_AN_AGENT * members.len() as u32;
    for (member, clock) in members.iter().zip(clocks) {
        member.start(
            attempt,
            clock.theirs_ns.saturating_add(nanos(at - clock.ours)),
        );
    }
    Ok(Start {
        at,
        alignment: slowest / 2,
    })
}

struct ClockReading {
    round_trip: Duration,
    ours: Instant,
    theirs_ns: u64,
}

async fn best_clock_reading(member: &Member) -> Result<ClockReading, Error> {
    let mut best = read_clock(member).await?;
    for _ in 1..CLOCK_READINGS {
        let reading = read_clock(member).await?;
        if reading.round_trip < best.round_trip {
            best = reading;
        }
    }
    Ok(best)
}

/// The agent read its clock at some time during the round trip, whose middle is the best guess.
async fn read_clock(member: &Member) -> Result<ClockReading, Error> {
    let asked = Instant::now();
    let theirs_ns = member.read_clock().await?;
    let round_trip = asked.elapsed();
    Ok(ClockReading {
        round_trip,
        ours: asked + round_trip / 2,
        theirs_ns,
    })
}
