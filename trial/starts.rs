//! The trial of what is decided over several starts of a server: a sweep's winner, and a history's
//! changes and its gate.

use tokenswarm_common::result::Run;
use tokenswarm_decide::compare::Outcome as Verdict;
use tokenswarm_decide::history;
use tokenswarm_decide::rank::rank;

use crate::deployment::Deployment;
use crate::draw::{self, Case};
use crate::gates::{RULES, rules, twice_a_rule};
use crate::load::TrialLoad;
use crate::product::measure;
use crate::table::{Count, Table};

/// As the binary's default.
const MOST_STARTS: usize = 3;
const NIGHTS: usize = 30;
const STEP_NIGHT: usize = 20;
const EARLIER_RUNS: usize = 10;
const LEAST_STEP: f64 = 0.1;
/// A difference is plain at this many times the spread between starts.
const SPREADS: f64 = 5.0;

#[derive(Debug)]
pub(crate) struct Outcome {
    has_false_winner: bool,
    has_right_winner: bool,
    has_false_change: bool,
    has_found_step: bool,
    unchanged: Verdict,
    regressed: Verdict,
    /// The spread between starts, of which a rule must be several times to be proven.
    spread: f64,
    is_steady: bool,
}

impl Outcome {
    pub(crate) fn remark(&self) -> Option<String> {
        let is_right = !self.has_false_winner
            && self.has_right_winner
            && !self.has_false_change
            && self.has_found_step;
        (!is_right || self.unchanged == Verdict::Fail || self.regressed == Verdict::Pass)
            .then(|| format!("{self:?}"))
    }
}

pub(crate) fn run(seed: u64) -> Outcome {
    let Case { deployment, load } = draw::decision(seed);
    let habits = deployment.habits;
    let spread = habits.between_starts.hypot(habits.wander);
    let starts = |factor: f64, count: usize| starts(&deployment.slowed(factor), &load, count);
    let nights = starts(1.0, NIGHTS);
    let better = starts((-SPREADS * spread).exp(), MOST_STARTS);
    let [one, two, three] = [0, 1, 2].map(|place| &nights[place * MOST_STARTS..][..MOST_STARTS]);

    let stepped = starts(
        (SPREADS * spread).exp().max(1.0 + LEAST_STEP),
        NIGHTS - STEP_NIGHT,
    );
    let with_step = Vec::from_iter(nights[..STEP_NIGHT].iter().chain(&stepped));
    let (rule, slowdown) = twice_a_rule(seed, &load.kind);
    Outcome {
        has_false_winner: winner([one, two, three]).is_some(),
        has_right_winner: winner([one, &better, three]) == Some(1),
        has_false_change: !changes(&Vec::from_iter(&nights)).is_empty(),
        has_found_step: changes(&with_step).contains(&STEP_NIGHT),
        unchanged: gate(&nights[..EARLIER_RUNS], &nights[EARLIER_RUNS], RULES),
        regressed: gate(&nights[..EARLIER_RUNS], &starts(slowdown, 1)[0], rule),
        spread,
        is_steady: habits.name() == "steady",
    }
}

fn starts(deployment: &Deployment, load: &TrialLoad, count: usize) -> Vec<Run> {
    (0..count)
        .map(|_| measure(&deployment.started_again(), load).run)
        .collect()
}

/// None if the best ties. A set-up's further starts are used as the ranking asks for them.
fn winner(setups: [&[Run]; 3]) -> Option<usize> {
    let mut counts = [1; 3];
    loop {
        let started = Vec::from_iter(
            setups
                .iter()
                .zip(counts)
                .map(|(runs, count)| &runs[..count]),
        );
        let ranking = rank(&started, MOST_STARTS);
        match (ranking.next_starts.first().copied(), &ranking.scores[..]) {
            (Some(place), _) => counts[place] += 1,
            (None, [best, others @ ..]) if others.iter().all(|score| !score.is_tied) => {
                return Some(best.place);
            }
            (None, _) => return None,
        }
    }
}

/// The nights on which any began.
fn changes(runs: &[&Run]) -> Vec<usize> {
    history::series(runs, None)
        .iter()
        .flat_map(|series| &series.steps)
        .map(|step| step.first_run)
        .collect()
}

fn gate(earlier: &[Run], newest: &Run, text: &str) -> Verdict {
    let runs = Vec::from_iter(earlier.iter().chain([newest]));
    let rules = rules(text);
    let comparison =
        history::gate(&runs, &history::series(&runs, Some(&rules)), &rules).and_then(Result::ok);
    comparison
        .and_then(|comparison| comparison.gate)
        .map_or(Verdict::Undecided, |gate| gate.outcome())
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!(
        "{} servers, each started again and again",
        outcomes.len()
    ));
    let count = |is_so: fn(&Outcome) -> bool| Count::of(outcomes.iter().map(is_so));
    table.share(
        "a sole winner among three identical set-ups",
        count(|outcome| outcome.has_false_winner),
        0.0..=5.0,
    );
    table.share(
        "one that is better by five times the spread wins",
        count(|outcome| outcome.has_right_winner),
        90.0..=100.0,
    );
    table.share(
        "a false change in 30 nights",
        count(|outcome| outcome.has_false_change),
        0.0..=5.0,
    );
    table.share(
        "a step of 10%, or five times the spread, is found on its night",
        count(|outcome| outcome.has_found_step),
        90.0..=100.0,
    );
    table.share(
        "after ten runs, an unchanged one fails",
        count(|outcome| outcome.unchanged == Verdict::Fail),
        0.0..=2.0,
    );
    table.share(
        "… a regression of twice the rule passes",
        count(|outcome| outcome.regressed == Verdict::Pass),
        0.0..=1.0,
    );
    for (starts, most_spread) in [
        ("starts differ by up to 5%", 1.0),
        ("starts differ by up to 1%", 0.01),
    ] {
        let steady = || {
            outcomes
                .iter()
                .filter(|outcome| outcome.is_steady && outcome.spread <= most_spread)
        };
        table.share(
            &format!("… an unchanged steady one passes, if {starts}"),
            Count::of(steady().map(|outcome| outcome.unchanged == Verdict::Pass)),
            90.0..=100.0,
        );
        table.share(
            &format!("… its regression fails, if {starts}"),
            Count::of(steady().map(|outcome| outcome.regressed == Verdict::Fail)),
            90.0..=100.0,
        );
    }
}
