//! A trace to plan for.

use tokenswarm_common::traffic::{PromptRange, draw_session};

use super::deployments::{Hardware, begin};
use super::loads::slo;
use super::random::{even, pick, scale};
use crate::deployment::{Deployment, Front};
use crate::load::{self, Kind, Row, TrialLoad};
use crate::truth;

/// What its prompts share is whole blocks of this size.
pub(crate) const BLOCK_TOKENS: u32 = 64;
const ROWS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    Bursty,
    LongTailed,
    Shared,
}

/// One replica to profile, and a trace that takes several.
pub(crate) fn demand(seed: u64) -> (Deployment, Shape, TrialLoad) {
    let (hardware, mut deployment) = begin(seed);
    deployment.replicas = 1;
    if deployment.front != Front::Gateway {
        deployment.front = Front::Direct;
    }
    let [prompt, output] = match hardware {
        Hardware::Cpu => [pick(&[128, 256]), pick(&[32, 64])],
        _ => [pick(&[512, 1024, 2048]), pick(&[64, 128, 256])],
    };
    let shape = pick(&[Shape::Bursty, Shape::LongTailed, Shape::Shared]);
    let mix = match shape {
        Shape::Bursty => format!(
            r#"{{"prompt":"lognormal:{prompt},{}","output":"lognormal:{output},{}"}}"#,
            prompt / 2,
            output / 2
        ),
        Shape::LongTailed => format!(
            r#"{{"prompt":"lognormal:{prompt},{}","output":"lognormal:{output},{output}"}}"#,
            prompt * 3 / 2
        ),
        Shape::Shared => format!(
            r#"{{"prompt":"{}..{}","prefix":{},"groups":{},"output":"lognormal:{output},{}"}}"#,
            prompt * 5 / 2,
            prompt * 3,
            prompt * 2,
            pick(&[1, 8, 64, 512]),
            output / 2
        ),
    };
    let rate = scale(2.0..10.0) * truth::capacity(&deployment, &mix);
    // A burst comes four times, at several times the usual rate.
    let (burst_share, factor) = if shape == Shape::Bursty {
        (even(0.1..0.4), even(2.0..5.0))
    } else {
        (0.0, 1.0)
    };

    let classes = load::mix(&mix).classes;
    let range = PromptRange {
        least: 16,
        most: Some(deployment.engine.max_context),
    };
    let mut at_s = 0.0;
    let row = |index| {
        let session = draw_session(&classes, range, seed, index).session;
        let row = Row {
            at_s,
            prompt_tokens: session.turns[0].prompt_tokens,
            max_tokens: session.turns[0].max_tokens,
            group: session.group,
            shared_tokens: session.shared_tokens,
        };
        let is_in_a_burst = (4.0 * index as f64 / ROWS as f64).fract() > 1.0 - burst_share;
        at_s -= (1.0 - fastrand::f64()).ln() / rate * if is_in_a_burst { 1.0 } else { factor };
        row
    };
    let rows = (0..ROWS).map(row).collect();
    let slo = Some(slo(&deployment, &Kind::Streams(mix, 1)));
    (
        deployment,
        shape,
        TrialLoad {
            slo,
            ..TrialLoad::of(Kind::Replay(rows))
        },
    )
}
