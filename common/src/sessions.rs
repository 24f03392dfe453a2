//! An agent's session: requests that wait for each other, and whose prompts grow from each other's.

pub use tokenswarm_proto::v1::{CommonText, Step, StepState};

/// The value of `--workload` for sessions that are drawn, and not read.
pub const PRESET: &str = "agent-sessions";

/// The classes of a session's requests, by their numbers.
pub const CLASSES: [&str; 3] = ["first turns", "later turns", "sub-agents"];

pub fn class_of(place: usize, step: &Step) -> u32 {
    match (place, step.stream) {
        (0, _) => 0,
        (_, 0) => 1,
        _ => 2,
    }
}

pub fn is_past(step: &Step) -> bool {
    matches!(step.state(), StepState::Past | StepState::Primed)
}

/// Which steps may be sent, as others end.
pub struct Waits {
    /// For each step, how many it still waits for, and those that wait for it.
    left: Vec<usize>,
    followers: Vec<Vec<usize>>,
}

impl Waits {
    /// With the steps that wait for nothing.
    pub fn begin(steps: &[Step]) -> (Self, Vec<usize>) {
        let mut waits = Self {
            left: vec![0; steps.len()],
            followers: vec![Vec::new(); steps.len()],
        };
        let mut ready = Vec::new();
        for (place, step) in steps.iter().enumerate().filter(|(_, step)| !is_past(step)) {
            for awaited in step.waits_for.iter().map(|awaited| *awaited as usize) {
                if awaited < place && !is_past(&steps[awaited]) {
                    waits.left[place] += 1;
                    waits.followers[awaited].push(place);
                }
            }
            if waits.left[place] == 0 {
                ready.push(place);
            }
        }
        (waits, ready)
    }

    /// Gives the steps for which this was the last wait. A failure ends a step too.
    pub fn end(&mut self, place: usize) -> Vec<usize> {
        let mut ready = std::mem::take(&mut self.followers[place]);
        ready.retain(|follower| {
            self.left[*follower] -= 1;
            self.left[*follower] == 0
        });
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_waits_for_every_branch_that_isnt_past() {
        let step = |waits_for: &[u32], state: StepState| Step {
            waits_for: waits_for.to_vec(),
            state: state.into(),
            ..Step::default()
        };
        let due = StepState::Unspecified;
        let (mut waits, ready) = Waits::begin(&[
            step(&[], StepState::Primed),
            step(&[0], due),
            step(&[0], due),
            step(&[0, 1, 2], due),
        ]);
        assert_eq!(
            [ready, waits.end(2), waits.end(1)],
            [vec![1, 2], vec![], vec![3]]
        );
    }
}
