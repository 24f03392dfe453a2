//! An attempt's decisions, on a fake clock.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokenswarm_common::cause::{Cause, Failure};
use tokenswarm_common::protocol::AgentInfo;
use tokenswarm_common::tally::{Counts, Interval, Second, Series};
use tokenswarm_common::units::SECOND;

use super::attempt::{Attempt, Ending, Order, Terms};
use super::probe_end::ProbeEnd;
use super::warmup::{SteadyState, WarmStreams, WindowRule};
use crate::fleet::Event;
use crate::fleet::placement::{Address, place_streams};
use crate::plan::{Load, Means, Sizing};

const LENGTH: Duration = Duration::from_secs(30);
const STEADY: WindowRule = WindowRule::WarmStreams(WarmStreams {
    length: LENGTH,

    patience_s: 20,
});

fn closed_loop(streams: u32, rule: WindowRule) -> Terms {
    Terms {
        rule,
        streams: Some(streams),
        probe_end: None,
        precision: None,
        run_on: None,
        stage_starts_s: Vec::new(),
    }
}

fn interval(attempt: u64, index: u32, tokens: u64, slots_served: u32) -> Interval {
    let series = Series {
        seconds: [(
            index,
            Second {
                tokens,
                ..Second::default()
            },
        )]
        .into(),
        ..Series::default()
    };
    Interval {
        attempt,
        index,
        series: [(0, series)].into(),
        slots_served,
        ..Interval::default()
    }
}

/// The first order to one agent of 4 slots, with the second after which it came. Seconds are
/// (tokens, served, failures).
fn first_order(seconds: impl IntoIterator<Item = (u64, u32, u64)>) -> Option<(u32, Order)> {
    let mut attempt = Attempt::new(1, 1, closed_loop(4, STEADY));
    (0..40)
        .zip(seconds)
        .find_map(|(index, (tokens, served, all_failed))| {
            let mut interval = interval(1, index, tokens, served);
            let series = interval.series.get_mut(&0).unwrap();
            series.counts = Some(Counts {
                all_failed,
                ..Counts::default()
            });
            series.last_failure = Some((&Failure::new(Cause::Refused, "")).into());
            Some((
                index + 1,
                attempt.on_event(0, Event::Interval(interval), u64::from(index + 1) * SECOND)?,
            ))
        })
}

fn window_start(seconds: impl IntoIterator<Item = (u64, u32)>) -> Option<u32> {
    match first_order(
        seconds
            .into_iter()
            .map(|(tokens, served)| (tokens, served, 0)),
    )? {
        (_, Order::Window(window)) => Some(window.start_s),
        (_, Order::Cancel) => None,
    }
}

#[test]
fn the_window_opens_once_every_stream_flows_at_a_level_speed() {
    assert_eq!(window_start([(400, 4); 9]), Some(3));
    assert_eq!(
        window_start([(100, 1), (100, 2), (200, 4), (300, 4), (400, 4), (410, 4)]),
        Some(7)
    );
}

#[test]
fn no_wait_for_a_steady_state_is_endless() {
    assert_eq!(
        window_start([(200, 2); 9]),
        Some(6),
        "two streams are queued"
    );
    assert_eq!(
        window_start([(100, 4), (900, 4)].repeat(20)),
        Some(11),
        "the speed swings"
    );
    assert_eq!(
        first_order([(0, 0, 0); 40]),
        Some((20, Order::Cancel)),
        "no token ever comes"
    );
}

#[test]
fn only_failures_end_an_attempt_early_but_refusals_beside_a_long_prefill_do_not() {
    assert_eq!(first_order([(0, 0, 8); 9]), Some((3, Order::Cancel)));
    assert_eq!(first_order([(0, 0, 4); 15]), None);
}

/// The orders to an open loop of 10 requests a second, as (second, start, length). The server gives
/// 10 tokens a second to each, and of those in the window `missing` in ten miss the SLO. It has
/// ended only replies of `ended_tokens`.
fn open_orders(means: Means, ended_tokens: u64, missing: u64) -> Vec<(u64, u32, u64)> {
    let rule = WindowRule::SteadyState(SteadyState {
        sizing: Sizing::without_slo(Load::Rate(10.0), means),
        start_s: None,
        length: LENGTH,
        may_stretch: true,
        patience_s: 100,
    });
    let mut attempt = Attempt::new(
        1,
        1,
        Terms {
            rule,
            streams: None,
            probe_end: Some(ProbeEnd {
                allowed_shares: vec![(None, 0.1)],
                only_steers: false,
            }),
            precision: None,
            run_on: None,
            stage_starts_s: Vec::new(),
        },
    );
    let order = |at: u64| {
        let index = at as u32 - 1;
        let mut interval = interval(1, index, 10 * means.reply_tokens() as u64, 1);
        let series = interval.series.get_mut(&0).unwrap();
        let second = series.seconds.get_mut(&index).unwrap();
        second.completed = 10;
        second.open_ns = (ended_tokens - 1) * SECOND;
        let is_measured = attempt
            .window
            .is_some_and(|window| at > window.start_s.into());
        let judged = u64::from(is_measured);
        series.counts = Some(Counts {
            all_completed_tokens: 10 * ended_tokens,
            slo_met: judged * (10 - missing),
            slo_missed: judged * missing,
            ..Counts::default()
        });
        let Order::Window(window) = attempt.on_event(0, Event::Interval(interval), at * SECOND)?
        else {
            panic!("it gave up")
        };
        Some((at, window.start_s, window.length.unwrap().as_secs()))
    };
    (1..70).filter_map(order).collect()
}

#[test]
fn the_warm_up_follows_the_planned_lengths_and_not_the_short_replies_that_have_ended() {
    let short = open_orders(Means::of_one_size(100, 19), 10, 0);
    assert_eq!(short, [(4, 5, 30)], "two lifetimes of 1.9 s");
    let long = open_orders(Means::of_one_size(100, 199), 10, 0);
    assert_eq!(
        long,
        [(40, 41, 160)],
        "two lifetimes of 19.9 s, and eight for the window"
    );
}

#[test]
fn a_hopeless_probe_is_cut_short_and_a_borderline_one_is_not() {
    let means = Means::of_one_size(100, 4);
    assert_eq!(open_orders(means, 4, 10), [(1, 2, 30), (7, 2, 6)]);
    assert_eq!(open_orders(means, 4, 1)[..], [(1, 2, 30)]);
}

#[test]
fn an_agent_that_holds_its_lease_but_sends_nothing_is_lost() {
    let mut attempt = Attempt::new(1, 2, closed_loop(2, WindowRule::Whole));
    attempt.on_event(0, Event::Interval(interval(1, 0, 5, 1)), 14 * SECOND);
    assert_eq!(
        [attempt.on_tick(15 * SECOND), attempt.on_tick(16 * SECOND)],
        [None, Some(Order::Cancel)]
    );
    assert_eq!(attempt.ending, Some(Ending::Lost(1)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    /// Slot n yields n + 1 tokens a second, so a cell's total is known whoever carries it.
    #[test]
    fn under_any_schedule_every_cell_ends_once_with_the_right_counts(seed: u64, cells in prop::collection::vec((1..40u32, 1..6u32), 1..5)) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let replica = Address { url: "http://gpu".into(), network: None, is_pinned: false };
        let mut fleet = vec![AgentInfo::default()];
        let mut id = 0;
        let mut late = Vec::new();
        for (streams, seconds) in cells {
            let total = loop {
                id += 1;
                fleet.extend(vec![AgentInfo::default(); rng.usize(usize::from(fleet.is_empty())..3)]);
                let mut shares = place_streams(streams, &[&replica], &fleet.iter().collect::<Vec<_>>()).unwrap();
                shares.retain(|slots| !slots.is_empty());
                let victim = rng.bool().then(|| rng.usize(..shares.len()));
                let withheld = rng.u32(..seconds);

                let mut events = Vec::new();
                for (agent, slots) in shares.iter().enumerate() {
                    let tokens = slots.iter().map(|slot| u64::from(slot.number) + 1).sum();
                    for index in (0..seconds).filter(|index| (Some(agent), *index) != (victim, withheld)) {
                        let event = Event::Interval(Interval { last: index + 1 == seconds, ..interval(id, index, tokens, 0) });
                        events.extend(vec![(agent, event); rng.usize(1..4)]);
                    }
                }
                events.extend(late.iter().filter(|(agent, _): &&(usize, Event)| *agent < shares.len()).cloned());
                late.clone_from(&events);
                late.truncate(30);
                events.extend(victim.map(|victim| (victim, Event::Lost)));
                rng.shuffle(&mut events);

                let mut attempt = Attempt::new(id, shares.len(), closed_loop(streams, WindowRule::Whole));
                let orders: Vec<_> = events.into_iter().filter_map(|(agent, event)| attempt.on_event(agent, event, 0)).collect();
                prop_assert_eq!(attempt.ending, Some(victim.map_or(Ending::Whole, Ending::Lost)));
                prop_assert_eq!(orders, Vec::from_iter(victim.map(|_| Order::Cancel)));
                match victim {
                    Some(victim) => drop(fleet.remove(victim)),
                    None => break attempt.accounts.iter().flat_map(|account| account.series[&0].seconds.values()).map(|second| second.tokens).sum::<u64>(),
                }
            };
            prop_assert_eq!(total, u64::from(streams * (streams + 1) / 2 * seconds));
        }
    }
}
