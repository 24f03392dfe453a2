//! The trial of `compare --fail-on`, between two runs of one start.

use tokenswarm_common::gate::Rules;
use tokenswarm_common::result::{Range, Run};
use tokenswarm_decide::compare::{Finding, Outcome as Verdict, compare};

use crate::draw::{self, Case};
use crate::load::Kind;
use crate::product::measure;
use crate::table::{Count, Table};

pub(crate) const RULES: &str = "throughput:-5%,tpot:+10%";

pub(crate) struct Outcome {
    kind: &'static str,
    is_steady: bool,
    unchanged: Verdict,
    regressed: Verdict,
    pub(crate) remark: Option<String>,
}

/// The seed's deployment as a steady one, and with its habits.
pub(crate) fn run(seed: u64) -> Vec<Outcome> {
    let Case { deployment, load } = draw::decision(seed);
    let (rule, slowdown) = twice_a_rule(seed, &load.kind);
    let mut deployments = vec![deployment.steady()];
    deployments.extend(Some(deployment).filter(|deployment| deployment.habits.name() != "steady"));
    let outcome = |deployment: &crate::deployment::Deployment| {
        let [base, again, slower] =
            [1.0, 1.0, slowdown].map(|factor| measure(&deployment.slowed(factor), &load).run);
        let (unchanged, regressed) = (gate(&base, &again, RULES), gate(&base, &slower, rule));
        let remark = (unchanged != Verdict::Pass || regressed != Verdict::Fail).then(|| {
            format!(
                "{} ({}) that {}: unchanged {unchanged:?}, regressed {regressed:?}: {}",
                load.kind_name(),
                base.cells[0].label(),
                deployment.habits.name(),
                findings(&base, &again)
            )
        });
        Outcome {
            kind: load.kind_name(),
            is_steady: deployment.habits.name() == "steady",
            unchanged,
            regressed,
            remark,
        }
    };
    deployments.iter().map(outcome).collect()
}

/// One of the rules, and how many times as long a server takes that is past it by as much again.
/// The throughput at a rate is set by the arrivals, and by pauses between turns.
pub(crate) fn twice_a_rule(seed: u64, kind: &Kind) -> (&'static str, f64) {
    let is_the_servers = match kind {
        Kind::Streams(mix, _) => crate::load::mix(mix)
            .classes
            .iter()
            .all(|class| class.think.is_none()),
        kind => !matches!(kind, Kind::Rate(..)),
    };
    if is_the_servers && seed.is_multiple_of(2) {
        ("throughput:-5%", 1.0 / 0.9)
    } else {
        ("tpot:+10%", 1.2)
    }
}

pub(crate) fn rules(text: &str) -> Rules {
    Rules::parse(text).expect("the trial's own rules are right")
}

pub(crate) fn gate(base: &Run, new: &Run, text: &str) -> Verdict {
    let gate = compare(base, new, Some(&rules(text)))
        .ok()
        .and_then(|comparison| comparison.gate);
    gate.map_or(Verdict::Undecided, |gate| gate.outcome())
}

fn findings(base: &Run, new: &Run) -> String {
    let Ok(comparison) = compare(base, new, Some(&rules(RULES))) else {
        return "refused".into();
    };
    let describe = |finding: &Finding| match finding {
        Finding::Regression(place, change) | Finding::Unproven(place, change, _) => {
            let Range { low, high } = change.change_ci95;
            format!(
                "{place}: {} {:+.3} ({low:+.3} to {high:+.3}, paired: {})",
                change.metric.name(),
                change.change,
                change.paired
            )
        }
        Finding::Untrusted(_) => format!(
            "{:?}",
            Vec::from_iter(
                base.cells
                    .iter()
                    .chain(&new.cells)
                    .filter(|cell| cell.status.is_untrusted())
                    .flat_map(|cell| cell.faults())
                    .map(|check| &check.detail)
            )
        ),
        other => format!("{other:?}"),
    };
    Vec::from_iter(
        comparison
            .gate
            .iter()
            .flat_map(|gate| &gate.findings)
            .take(3)
            .map(describe),
    )
    .join(", ")
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} gates", outcomes.len()));
    let steady = || outcomes.iter().filter(|outcome| outcome.is_steady);
    for kind in ["matrix", "mix", "rate"] {
        let of_kind = steady().filter(|outcome| outcome.kind == kind);
        table.share(
            &format!("an unchanged steady server passes: a {kind}"),
            Count::of(of_kind.map(|outcome| outcome.unchanged == Verdict::Pass)),
            90.0..=100.0,
        );
    }
    table.share(
        "two runs of one start, steady or not, fail",
        Count::of(
            outcomes
                .iter()
                .map(|outcome| outcome.unchanged == Verdict::Fail),
        ),
        0.0..=2.0,
    );
    table.share(
        "a regression of twice the rule passes",
        Count::of(
            outcomes
                .iter()
                .map(|outcome| outcome.regressed == Verdict::Pass),
        ),
        0.0..=1.0,
    );
    table.share(
        "… and on a steady server, fails",
        Count::of(steady().map(|outcome| outcome.regressed == Verdict::Fail)),
        90.0..=100.0,
    );
}
