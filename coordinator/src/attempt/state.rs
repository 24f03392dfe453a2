//! An attempt's decisions. It takes events and the time, in nanoseconds since the start, and returns orders.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Cause, Health, Series, Window};

use crate::fleet::Event;

/// An agent that holds its lease but sends no interval for this long is stuck.
const STUCK_NS: u64 = 15 * SECOND;

/// How long a steady state is awaited once every stream has had a token.
const SETTLING_S: u32 = 8;

/// When the window opens and closes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timing {
    /// From the start until the last request has ended.
    Whole,
    Fixed {
        start_s: u32,
        length_ns: u64,
    },
    /// When the load is steady. Streams that have had no token `ramp_s` after the last that did are in a queue, and
    /// aren't waited for; nor is anything after `patience_s`.
    Steady {
        length_ns: u64,
        ramp_s: u32,
        patience_s: u32,
    },
}

/// What to tell every agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    Window(Window),
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    /// Every interval of every agent is in.
    Whole,
    /// This agent's part is missing, so the attempt is void.
    Lost(usize),
}

/// What one agent has sent.
#[derive(Default)]
pub(super) struct Account {
    pub(super) series: BTreeMap<u32, Series>,
    pub(super) health: Health,
    /// All intervals before this one are in, and so are those in `ahead`.
    next: u32,
    ahead: BTreeSet<u32>,
    last: Option<u32>,
    served: u32,
    heard: u64,
}

impl Account {
    fn is_whole(&self) -> bool {
        self.last.is_some_and(|last| self.next > last)
    }
}

#[derive(Clone, Copy, Default)]
struct Second {
    units: u64,
    failures: u64,
}

pub(super) struct Attempt {
    id: u64,
    slots: u32,
    timing: Timing,
    pub(super) accounts: Vec<Account>,
    pub(super) window: Option<Window>,
    pub(super) ending: Option<Ending>,
    /// It was cut short because only failures came.
    pub(super) gave_up: bool,
    seconds: BTreeMap<u32, Second>,
    last_cause: Cause,
    /// The most slots that have had a token, and the number of whole seconds when that was first known.
    served: (u32, u32),
}

impl Attempt {
    pub(super) fn new(id: u64, agents: usize, slots: u32, timing: Timing) -> Self {
        let window = match timing {
            Timing::Whole => Some(Window { attempt: id, start_s: 0, length_ns: 0 }),
            Timing::Fixed { start_s, length_ns } => Some(Window { attempt: id, start_s, length_ns }),
            Timing::Steady { .. } => None,
        };
        let accounts = (0..agents).map(|_| Account::default()).collect();
        Self {
            id,
            slots,
            timing,
            accounts,
            window,
            ending: None,
            gave_up: false,
            seconds: BTreeMap::new(),
            last_cause: Cause::Unspecified,
            served: (0, 0),
        }
    }

    pub(super) fn on_event(&mut self, agent: usize, event: Event, now: u64) -> Option<Order> {
        let account = &mut self.accounts[agent];
        let interval = match event {
            _ if self.ending.is_some() || account.is_whole() => return None,
            Event::Lost => return self.lose(agent),
            Event::Interval(interval) => interval,
        };
        if interval.attempt != self.id || interval.index < account.next || !account.ahead.insert(interval.index) {
            return None;
        }
        while account.ahead.remove(&account.next) {
            account.next += 1;
        }
        account.last = account.last.or(interval.last.then_some(interval.index));
        (account.served, account.heard) = (account.served.max(interval.slots_served), now);
        Merge::merge(&mut account.series, &interval.series);
        account.health.merge(&interval.health.unwrap_or_default());
        if account.health.broken {
            return self.lose(agent);
        }
        for series in interval.series.values() {
            for (at, second) in &series.seconds {
                self.seconds
                    .entry(*at)
                    .or_default()
                    .units
                    .merge(&second.tokens.saturating_add(second.uncounted_chunks));
            }
            self.seconds
                .entry(interval.index)
                .or_default()
                .failures
                .merge(&series.counts.map_or(0, |counts| counts.all_failed));
            self.last_cause = series.last_failure.as_ref().map_or(self.last_cause, |failure| failure.cause());
        }
        if self.accounts.iter().all(Account::is_whole) {
            self.ending = Some(Ending::Whole);
            return None;
        }
        self.decide(now)
    }

    pub(super) fn on_tick(&mut self, now: u64) -> Option<Order> {
        let stuck = self.accounts.iter().position(|account| !account.is_whole() && now > account.heard + STUCK_NS);
        self.lose(stuck.filter(|_| self.ending.is_none())?)
    }

    /// The number of seconds that every agent has reported.
    pub(super) fn whole_seconds(&self) -> u32 {
        self.accounts.iter().filter(|account| !account.is_whole()).map(|account| account.next).min().unwrap_or(0)
    }

    /// Tokens, or chunks where streams don't count them, in the whole second `ago` before the latest.
    pub(super) fn speed(&self, ago: u32) -> u64 {
        self.whole_seconds().checked_sub(ago + 1).and_then(|at| self.seconds.get(&at)).map_or(0, |second| second.units)
    }

    fn lose(&mut self, agent: usize) -> Option<Order> {
        self.ending = Some(Ending::Lost(agent));
        Some(Order::Cancel)
    }

    fn decide(&mut self, now: u64) -> Option<Order> {
        let known = self.whole_seconds();
        if self.gave_up || self.is_hopeless(known) {
            return (!std::mem::replace(&mut self.gave_up, true)).then_some(Order::Cancel);
        }
        let (Timing::Steady { length_ns, ramp_s, patience_s }, None) = (self.timing, self.window) else { return None };
        let served = self.accounts.iter().map(|account| account.served).sum();
        if served > self.served.0 {
            self.served = (served, self.accounts.iter().map(|account| account.next).max().unwrap_or(0));
        }
        let (latest, before) = (self.speed(0), self.speed(1));
        let is_level =
            latest.min(before) > 0 && latest.abs_diff(before) <= latest.max(before) * 15 / 100 + u64::from(served);
        let waited = known.saturating_sub(self.served.1);
        let least_wait = if served >= self.slots { 1 } else { ramp_s };
        let is_steady = served > 0 && (is_level && waited >= least_wait || waited >= least_wait + SETTLING_S);
        if known >= patience_s && served == 0 {
            self.gave_up = true;
            return Some(Order::Cancel);
        }
        // The order needs time to reach every agent.
        let start_s = ((now + SECOND * 3 / 10) / SECOND) as u32 + 1;
        self.window = (is_steady || known >= patience_s).then_some(Window { attempt: self.id, start_s, length_ns });
        self.window.map(Order::Window)
    }

    /// Since the last token, either nearly every stream has failed as fast as its pauses allow for three seconds, or
    /// each has twice waited in vain.
    fn is_hopeless(&self, known: u32) -> bool {
        let last_token = self.seconds.iter().rev().find(|(_, second)| second.units > 0).map_or(0, |(at, _)| at + 1);
        let failures_since =
            |from: u32| self.seconds.range(from..known.max(from)).map(|(_, second)| second.failures).sum::<u64>();
        let slots = u64::from(self.slots);
        let is_waiting_in_vain = matches!(self.last_cause, Cause::FirstTokenTimeout | Cause::Connect);
        known >= last_token + 3
            && (failures_since(known - 3) * 2 >= slots * 9
                || is_waiting_in_vain && failures_since(last_token) >= slots * 2)
    }
}
