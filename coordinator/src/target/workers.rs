//! The workers behind one URL, as a set that changes. Each keeps its own readings, and they are
//! added up last.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::tally::{
    Census, MOST_WORKERS, Pools, Reading, Role, Worker, counters, held, pools, sum_readings,
};

/// A worker has left once it is missing from this many censuses in a row.
const MISSES: u32 = 2;
/// A busy worker may be slow to give its page, so this many are waited for.
const SILENCES: u32 = 4;

#[derive(Default)]
pub(crate) struct Workers {
    /// By name.
    present: BTreeMap<String, Present>,
    /// Those whose metrics refuse connections, though a router lists them.
    dead: BTreeSet<String>,
    /// How far each of the `counters` has risen, over all serving workers that there ever were.
    risen: [f64; 11],
    /// Rises when no worker goes on from one census to the next.
    generation: u32,
}

pub(crate) struct Present {
    pub(crate) role: Role,
    address: String,
    /// The latest.
    pub(crate) reading: Option<Reading>,
    /// The censuses in a row that have lacked it.
    pub(crate) misses: u32,
    pub(crate) restarts: u32,
}

impl Workers {
    pub(crate) fn present(&self) -> impl Iterator<Item = (&String, &Present)> {
        self.present.iter()
    }

    /// Of those that the last census found.
    pub(crate) fn pools(&self) -> Pools {
        pools(
            self.present
                .values()
                .filter(|worker| worker.misses == 0)
                .map(|worker| worker.role),
        )
    }

    /// Returns the reading of all as one server, if there are metrics.
    pub(crate) fn take(&mut self, mut census: Census) -> Option<Reading> {
        let had_metrics = self.serving().next().is_some();
        let mut goes_on = false;
        for worker in self.present.values_mut() {
            let is_only_listed = worker.address.is_empty();
            worker.misses += u32::from(!(is_only_listed && census.lacks_list));
        }
        self.dead.retain(|name| {
            census.lacks_list || census.workers.iter().any(|worker| worker.name == *name)
        });
        for worker in std::mem::take(&mut census.workers) {
            goes_on |= self.note(worker, &census);
        }
        self.present.retain(|_, worker| {
            let is_silent = census.silent.contains(&worker.address);
            worker.misses < if is_silent { SILENCES } else { MISSES }
        });

        let of_prefill = self
            .present
            .values()
            .filter(|worker| worker.role == Role::Prefill);
        let in_prefill = of_prefill
            .filter_map(|worker| held(worker.reading.as_ref()?))
            .reduce(|sum, held| sum + held);
        let is_read = self.serving().any(|(worker, _)| worker.misses == 0);
        self.generation += u32::from(had_metrics && is_read && !goes_on);
        let sum = if is_read { self.sum() } else { census.whole? };
        Some(Reading {
            in_prefill: in_prefill.or(sum.in_prefill),
            ..sum
        })
    }

    /// True if it serves, and is the process that was read before.
    fn note(&mut self, worker: Worker, census: &Census) -> bool {
        let role = worker.role();
        let Some(known) = self.present.get_mut(&worker.name) else {
            // A router goes on listing a dead worker for a while.
            let is_dead = worker.reading.is_none() && self.dead.contains(&worker.name);
            if !is_dead && self.present.len() < MOST_WORKERS {
                self.dead.remove(&worker.name);
                self.present.insert(
                    worker.name,
                    Present {
                        role,
                        address: worker.address,
                        reading: worker.reading,
                        misses: 0,
                        restarts: 0,
                    },
                );
            }
            return false;
        };
        let Some(mut now) = worker.reading else {
            if census.refusing.contains(&known.address) {
                self.dead.insert(worker.name);
            } else {
                known.misses = 0;
            }
            return false;
        };
        known.misses = 0;
        known.role = role;
        known.address = worker.address;
        let Some(mut before) = known.reading.replace(now.clone()) else {
            return false;
        };
        let goes_on = follows(&before, &now);
        known.restarts += u32::from(!goes_on);
        if role == Role::Prefill {
            return false;
        }
        for (risen, (before, now)) in self
            .risen
            .iter_mut()
            .zip(counters(&mut before).into_iter().zip(counters(&mut now)))
        {
            let before = before.filter(|_| goes_on).unwrap_or(0.0);
            *risen += (now.unwrap_or(0.0) - before).max(0.0);
        }
        goes_on
    }

    fn serving(&self) -> impl Iterator<Item = (&Present, &Reading)> {
        let serving = self
            .present
            .values()
            .filter(|worker| worker.role != Role::Prefill);
        serving.filter_map(|worker| Some((worker, worker.reading.as_ref()?)))
    }

    /// Its counters never fall when a worker leaves.
    fn sum(&self) -> Reading {
        let mut sum = sum_readings(&Vec::from_iter(
            self.serving().map(|(_, reading)| reading.clone()),
        ));
        for (counter, risen) in counters(&mut sum).into_iter().zip(self.risen) {
            *counter = counter.and(Some(risen));
        }
        Reading {
            process: self.generation.to_string(),
            ..sum
        }
    }
}

/// Both come from one process, so that the difference between them means something.
pub(crate) fn follows(earlier: &Reading, later: &Reading) -> bool {
    let fell =
        |then: Option<f64>, now: Option<f64>| then.zip(now).is_some_and(|(then, now)| now < then);
    let is_same_counter = earlier.output_counted_at_end == later.output_counted_at_end;
    let output_fell = is_same_counter && fell(earlier.output_tokens, later.output_tokens);
    earlier.process == later.process
        && !output_fell
        && !fell(earlier.prompt_tokens, later.prompt_tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each worker with its count of tokens, if its page came.
    fn census(workers: &[(&str, Option<f64>)], refusing: &[&str]) -> Census {
        let worker = |(name, tokens): &(&str, Option<f64>)| Worker {
            name: (*name).into(),
            address: tokens.map_or("", |_| name).into(),
            reading: tokens.map(|tokens| Reading {
                running: Some(1.0),
                output_tokens: Some(tokens),
                ..Reading::default()
            }),
            ..Worker::default()
        };
        Census {
            workers: workers.iter().map(worker).collect(),
            refusing: refusing.iter().map(|name| (*name).into()).collect(),
            ..Census::default()
        }
    }

    #[test]
    fn the_sum_goes_on_while_workers_join_and_die() {
        let mut workers = Workers::default();
        let readings = [
            census(&[("a", Some(500.0))], &[]),
            census(&[("a", Some(510.0)), ("b", Some(7000.0))], &[]),
            census(&[("a", Some(520.0)), ("b", Some(7005.0))], &[]),
            census(&[("a", None), ("b", Some(7010.0))], &["a"]),
            census(&[("a", None), ("b", Some(7015.0))], &["a"]),
            census(&[("a", None), ("b", Some(7020.0))], &["a"]),
        ]
        .map(|census| workers.take(census).unwrap());
        assert!(readings.windows(2).all(|pair| follows(&pair[0], &pair[1])));
        assert_eq!(
            readings.map(|reading| (reading.output_tokens.unwrap(), reading.running.unwrap())),
            [
                (0.0, 1.0),
                (10.0, 2.0),
                (25.0, 2.0),
                (30.0, 2.0),
                (35.0, 1.0),
                (40.0, 1.0)
            ]
        );
        assert_eq!(workers.pools().serving, 1);
    }

    #[test]
    fn the_restart_of_the_only_worker_is_the_servers() {
        let mut workers = Workers::default();
        let [before, after] =
            [500.0, 3.0].map(|tokens| workers.take(census(&[("a", Some(tokens))], &[])).unwrap());
        assert!(!follows(&before, &after));
    }
}
