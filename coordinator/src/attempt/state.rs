//! An attempt's decisions. It takes events and the time, in nanoseconds since the start, and returns orders.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::tally::{AFTER_WINDOW, Merge};
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Cause, Health, Series, Window};

use super::timing::{Course, Timing};
use crate::fleet::Event;

/// An agent that holds its lease but sends no interval for this long is stuck.
const STUCK_NS: u64 = 15 * SECOND;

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
    pub(super) classes: BTreeMap<u32, Series>,
    pub(super) health: Health,
    /// All intervals before this one are in, and so are those in `ahead`.
    next: u32,
    ahead: BTreeSet<u32>,
    last: Option<u32>,
    served: u32,
    sessions: (u64, u64),
    heard: u64,
}

impl Account {
    fn is_whole(&self) -> bool {
        self.last.is_some_and(|last| self.next > last)
    }
}

pub(super) struct Attempt {
    id: u64,
    slots: u32,
    timing: Timing,
    pub(super) is_open: bool,
    /// The share of misses beyond which the window is cut short.
    pub(super) hopeless_beyond: Option<f64>,
    pub(super) accounts: Vec<Account>,
    pub(super) window: Option<Window>,
    is_window_final: bool,
    pub(super) ending: Option<Ending>,
    /// It was cancelled because only failures came.
    pub(super) gave_up: bool,
    pub(super) was_cut_short: bool,
    course: Course,
    /// By second.
    failures: BTreeMap<u32, u64>,
    last_cause: Cause,
}

impl Attempt {
    pub(super) fn new(id: u64, agents: usize, slots: u32, timing: Timing) -> Self {
        let (window, is_window_final) = timing.at_first();
        Self {
            id,
            slots,
            timing,
            is_open: false,
            hopeless_beyond: None,
            accounts: (0..agents).map(|_| Account::default()).collect(),
            window: window.map(|(start_s, length_ns)| Window {
                attempt: id,
                start_s,
                length_ns,
            }),
            is_window_final,
            ending: None,
            gave_up: false,
            was_cut_short: false,
            course: Course::default(),
            failures: BTreeMap::new(),
            last_cause: Cause::Unspecified,
        }
    }

    pub(super) fn on_event(&mut self, agent: usize, event: Event, now: u64) -> Option<Order> {
        let account = &mut self.accounts[agent];
        let interval = match event {
            _ if self.ending.is_some() || account.is_whole() => return None,
            Event::Lost => return self.lose(agent),
            Event::Interval(interval) => interval,
        };
        if interval.attempt != self.id
            || interval.index < account.next
            || !account.ahead.insert(interval.index)
        {
            return None;
        }
        while account.ahead.remove(&account.next) {
            account.next += 1;
        }
        account.last = account.last.or(interval.last.then_some(interval.index));
        (account.served, account.heard) = (account.served.max(interval.slots_served), now);
        Merge::merge(&mut account.series, &interval.series);
        Merge::merge(&mut account.classes, &interval.classes);
        account.sessions = account
            .sessions
            .max((interval.sessions_begun, interval.sessions_ended));
        account.health.merge(&interval.health.unwrap_or_default());
        if account.health.broken {
            return self.lose(agent);
        }
        for series in interval.series.values() {
            for (at, second) in series.seconds.range(..AFTER_WINDOW) {
                self.course
                    .units
                    .entry(*at)
                    .or_default()
                    .merge(&second.tokens.saturating_add(second.uncounted_chunks));
            }
            self.failures
                .entry(interval.index)
                .or_default()
                .merge(&series.counts.map_or(0, |counts| counts.all_failed));
            self.last_cause = series
                .last_failure
                .as_ref()
                .map_or(self.last_cause, |failure| failure.cause());
        }
        if self.accounts.iter().all(Account::is_whole) {
            self.ending = Some(Ending::Whole);
            return None;
        }
        self.decide(now)
    }

    pub(super) fn on_tick(&mut self, now: u64) -> Option<Order> {
        let stuck = self
            .accounts
            .iter()
            .position(|account| !account.is_whole() && now > account.heard + STUCK_NS);
        self.lose(stuck.filter(|_| self.ending.is_none())?)
    }

    pub(super) fn whole_seconds(&self) -> u32 {
        self.course.known
    }

    /// In the latest whole second.
    pub(super) fn speed(&self) -> u64 {
        self.course.speed(0)
    }

    fn lose(&mut self, agent: usize) -> Option<Order> {
        self.ending = Some(Ending::Lost(agent));
        Some(Order::Cancel)
    }

    fn decide(&mut self, now: u64) -> Option<Order> {
        self.take_stock();
        if self.gave_up || self.is_hopeless() {
            return (!std::mem::replace(&mut self.gave_up, true)).then_some(Order::Cancel);
        }
        // An order needs time to reach every agent.
        let soonest = ((now + SECOND * 3 / 10) / SECOND) as u32 + 1;
        let (start_s, length_ns) = if self.is_window_final {
            self.cut_short(soonest)?
        } else {
            self.timing.settle(&self.course, self.slots, soonest)?
        };
        self.was_cut_short = std::mem::replace(&mut self.is_window_final, true);
        self.window = Some(Window {
            attempt: self.id,
            start_s,
            length_ns,
        });
        self.window.map(Order::Window)
    }

    fn take_stock(&mut self) {
        let (course, accounts) = (&mut self.course, &self.accounts);
        course.known = accounts
            .iter()
            .filter(|account| !account.is_whole())
            .map(|account| account.next)
            .min()
            .unwrap_or(0);
        let (served, latest) = (
            accounts.iter().map(|account| account.served).sum(),
            accounts
                .iter()
                .map(|account| account.next)
                .max()
                .unwrap_or(0),
        );
        if served > course.served.0 {
            course.served = (served, latest);
        }
        course.sessions = accounts.iter().fold((0, 0), |sum, account| {
            (sum.0 + account.sessions.0, sum.1 + account.sessions.1)
        });
        course.first_ended = course
            .first_ended
            .or((course.sessions.1 > 0).then_some(latest));
    }

    /// A shorter window, if the misses so far are already more than the whole one would allow.
    fn cut_short(&self, soonest: u32) -> Option<(u32, u64)> {
        let (
            allowed,
            Window {
                start_s, length_ns, ..
            },
        ) = (self.hopeless_beyond?, self.window?);
        let counts = self
            .accounts
            .iter()
            .flat_map(|account| account.series.values())
            .filter_map(|series| series.counts);
        let (met, missed) = counts.fold((0, 0), |sum, counts| {
            (sum.0 + counts.slo_met, sum.1 + counts.slo_missed)
        });
        let (elapsed, shorter) = (
            self.course
                .known
                .checked_sub(start_s)
                .filter(|elapsed| *elapsed >= 3)?,
            u64::from(soonest.saturating_sub(start_s)) * SECOND,
        );
        let expected = (met + missed) as f64 * (length_ns / SECOND) as f64 / f64::from(elapsed);
        (!self.was_cut_short && shorter < length_ns && missed as f64 > allowed * expected + 10.0)
            .then_some((start_s, shorter))
    }

    /// No token ever came. Or in a closed loop, since the last one, either nearly every stream has failed as fast as its
    /// pauses allow for three seconds, or each has twice waited in vain.
    fn is_hopeless(&self) -> bool {
        let Course {
            known,
            served,
            sessions: (begun, ended),
            ..
        } = self.course;
        if served.0 == 0
            && (self.timing.is_overdue(&self.course)
                || known >= 10 && ended >= 5 && ended * 10 >= begun * 9)
        {
            return true;
        }
        let last_token = self
            .course
            .units
            .iter()
            .rev()
            .find(|(_, units)| **units > 0)
            .map_or(0, |(at, _)| at + 1);
        let failures_since = |from: u32| {
            self.failures
                .range(from..known.max(from))
                .map(|(_, count)| count)
                .sum::<u64>()
        };
        let slots = u64::from(self.slots);
        let is_waiting_in_vain =
            matches!(self.last_cause, Cause::FirstTokenTimeout | Cause::Connect);
        !self.is_open
            && known >= last_token + 3
            && (failures_since(known - 3) * 2 >= slots * 9
                || is_waiting_in_vain && failures_since(last_token) >= slots * 2)
    }
}
