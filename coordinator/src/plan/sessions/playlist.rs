//! Which session each play of a cell is, and where it begins.
//!
//! Sessions last for up to hours, and their prompts grow all the while. So a timed cell doesn't
//! wait for them to spread out. Its first plays begin part of the way through, as a look at a
//! server that had run for hours would find them, and their prompts so far are put in the cache
//! beforehand.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::{Step, StepState, is_past};
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::seconds;

use super::Plays;
use crate::plan::means::Pace;

/// A time in a session.
#[derive(Clone, Copy)]
struct Age {
    session: usize,
    at_s: f64,
}

#[derive(Clone)]
pub(crate) struct Playlist {
    plays: Arc<Plays>,
    pace: Pace,
    /// The first plays, each with how many before it are of the same session.
    joined: Vec<(Age, u32)>,
    /// Of all later ones, again and again.
    order: Vec<usize>,
}

impl Playlist {
    /// Whole sessions, in the file's order.
    pub(crate) fn from_the_beginning(plays: Arc<Plays>, pace: Pace) -> Self {
        Self {
            order: (0..plays.sessions.len()).collect(),
            joined: Vec::new(),
            plays,
            pace,
        }
    }

    /// For so many at once. `pace` is a guess at the server's.
    pub(crate) fn steady(plays: Arc<Plays>, pace: Pace, count: u32, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(mix(&[seed, count.into()]));
        let mut repeats: HashMap<usize, u32> = HashMap::new();
        let number = |age: Age| {
            let seen = repeats.entry(age.session).or_default();
            *seen += 1;
            (age, *seen - 1)
        };
        let joined = ages(&plays, pace, count, &mut rng)
            .into_iter()
            .map(number)
            .collect();
        let mut order: Vec<_> = (0..plays.sessions.len()).collect();
        rng.shuffle(&mut order);
        Self {
            plays,
            pace,
            joined,
            order,
        }
    }

    pub(crate) fn play(&self, index: u64) -> Session {
        if let Some((age, lap)) = self.joined.get(index as usize) {
            return Session {
                index,
                lap: *lap,
                steps: joined_at(&self.plays.sessions[age.session], age.at_s, self.pace),
                ..Session::default()
            };
        }

        let later = index - self.joined.len() as u64;
        let count = self.order.len() as u64;
        let first_lap = self
            .joined
            .iter()
            .map(|(_, lap)| lap + 1)
            .max()
            .unwrap_or(0);
        Session {
            index,
            lap: first_lap.wrapping_add((later / count) as u32),
            steps: self.plays.sessions[self.order[(later % count) as usize]].clone(),
            ..Session::default()
        }
    }

    /// What must be sent beforehand, for the server's cache to be as this play expects.
    pub(crate) fn priming(&self, index: u64) -> Session {
        let mut session = self.play(index);
        for step in &mut session.steps {
            let is_needed = matches!(step.state(), StepState::Primed | StepState::UnderWay);
            step.set_state(if is_needed {
                StepState::Unspecified
            } else {
                StepState::Past
            });
            step.waits_for.clear();
            step.pause_ns = 0;
            step.max_tokens = 1;
        }
        session
    }
}

/// When each step would begin and end.
fn course(steps: &[Step], pace: Pace) -> Vec<Range<f64>> {
    let mut times: Vec<Range<f64>> = Vec::new();
    for step in steps {
        let ready = step
            .waits_for
            .iter()
            .map(|place| times[*place as usize].end)
            .fold(0.0, f64::max);
        let start = ready + seconds(step.pause_ns);
        times.push(start..start + pace.wait_s + f64::from(step.max_tokens) * pace.token_s);
    }
    times
}

/// A stretch of a session, up to the end of a step.
struct Stretch {
    start: Age,
    length_s: f64,
    context_tokens: u64,
}

/// Every second of every session is as likely as any other. They are taken evenly from the shortest
/// context to the longest, so that even a few need about as much of the cache as the load usually
/// does.
fn ages(plays: &Plays, pace: Pace, count: u32, rng: &mut fastrand::Rng) -> Vec<Age> {
    let mut stretches: Vec<_> = plays
        .sessions
        .iter()
        .enumerate()
        .flat_map(|(session, steps)| stretches(session, steps, pace))
        .collect();
    stretches.sort_by_key(|stretch| stretch.context_tokens);
    let all_s: f64 = stretches.iter().map(|stretch| stretch.length_s).sum();

    let mut ages = Vec::new();
    let mut passed_s = 0.0;
    let mut place = 0;
    for part in 0..count {
        let wanted_s = (f64::from(part) + rng.f64()) / f64::from(count) * all_s;
        while place + 1 < stretches.len() && passed_s + stretches[place].length_s <= wanted_s {
            passed_s += stretches[place].length_s;
            place += 1;
        }
        let start = stretches[place].start;
        ages.push(Age {
            at_s: start.at_s + wanted_s - passed_s,
            ..start
        });
    }
    ages
}

fn stretches(session: usize, steps: &[Step], pace: Pace) -> Vec<Stretch> {
    let last_of_streams: HashMap<u32, usize> = steps
        .iter()
        .enumerate()
        .map(|(place, step)| (step.stream, place))
        .collect();
    let mut ends: Vec<_> = course(steps, pace)
        .into_iter()
        .map(|times| times.end)
        .enumerate()
        .collect();
    ends.sort_by(|(_, a), (_, b)| a.total_cmp(b));

    let mut contexts: HashMap<u32, u32> = HashMap::new();
    let mut at_s = 0.0;
    let mut stretches = Vec::new();
    for (place, end_s) in ends {
        let step = &steps[place];
        contexts.insert(step.stream, step.prompt_tokens);
        stretches.push(Stretch {
            start: Age { session, at_s },
            length_s: end_s - at_s,
            context_tokens: contexts.values().copied().map(u64::from).sum(),
        });
        if last_of_streams[&step.stream] == place {
            contexts.remove(&step.stream);
        }
        at_s = end_s;
    }
    stretches
}

/// The steps as they stand at this time of their session.
fn joined_at(steps: &[Step], at_s: f64, pace: Pace) -> Vec<Step> {
    let times = course(steps, pace);
    let mut joined = steps.to_vec();
    for (step, times_of_step) in joined.iter_mut().zip(&times) {
        let is_ready = step
            .waits_for
            .iter()
            .all(|place| times[*place as usize].end <= at_s);
        if times_of_step.end <= at_s {
            step.set_state(StepState::Past);
        } else if times_of_step.start <= at_s {
            let left = (times_of_step.end - at_s) / (times_of_step.end - times_of_step.start);
            step.set_state(StepState::UnderWay);
            step.max_tokens = (f64::from(step.max_tokens) * left).ceil() as u32;
            step.pause_ns = 0;
        } else if is_ready {
            step.pause_ns = ((times_of_step.start - at_s) * 1e9) as u64;
        }
    }

    // A stream that is between two steps has its last one in the cache.
    let mut latest: HashMap<u32, usize> = HashMap::new();
    for place in 0..joined.len() {
        let stream = joined[place].stream;
        if let Some(before) = latest.insert(stream, place)
            && is_past(&joined[before])
            && joined[place].state() == StepState::Unspecified
        {
            joined[before].set_state(StepState::Primed);
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use tokenswarm_common::units::SECOND;

    use super::*;
    use crate::plan::means::Means;

    /// Each request takes 1 s.
    const PACE: Pace = Pace {
        token_s: 0.1,
        wait_s: 0.0,
    };

    /// With 3 s before each later step, and 1,000 tokens more in each.
    fn chain(length: u32) -> Vec<Step> {
        let step = |place: u32| Step {
            prompt_tokens: 1000 * (place + 1),
            max_tokens: 10,
            waits_for: place.checked_sub(1).into_iter().collect(),
            pause_ns: if place > 0 { 3 * SECOND } else { 0 },
            ..Step::default()
        };
        (0..length).map(step).collect()
    }

    #[test]
    fn a_session_is_joined_in_a_pause_or_in_a_reply() {
        use StepState::{Past, Primed, UnderWay, Unspecified};
        let states = |steps: &[Step]| steps.iter().map(Step::state).collect::<Vec<_>>();
        let pausing = joined_at(&chain(4), 6.0, PACE);
        assert_eq!(
            (states(&pausing), pausing[2].pause_ns),
            (vec![Past, Primed, Unspecified, Unspecified], 2 * SECOND)
        );
        let replying = joined_at(&chain(4), 8.5, PACE);
        assert_eq!(
            (states(&replying), replying[2].max_tokens),
            (vec![Past, Past, UnderWay, Unspecified], 5)
        );
    }

    #[test]
    fn the_first_plays_favour_a_session_by_its_time() {
        // They last 9 s and 81 s.
        let plays = Plays {
            name: String::new(),
            sessions: vec![chain(3), chain(21)],
            means: Means::default(),
            steps: 12.0,
            notes: Vec::new(),
        };
        let list = Playlist::steady(plays.into(), PACE, 100, 1);
        let short = (0..100)
            .filter(|index| list.play(*index).steps.len() == 3)
            .count();
        assert!((7..=13).contains(&short), "{short}");
    }
}
