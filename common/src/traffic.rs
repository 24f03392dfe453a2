//! The sessions and the schedule that follow from a recipe. Neither depends on who computes them.

use rand::RngExt;
use rand_distr::Gamma;
use tokenswarm_proto::v1::{Arrivals, Session, Traffic, Turn};

use crate::distribution::{draw, draw_count, generator};

pub(crate) const MOST_TURNS: u32 = 1000;
/// The tokens of one of a trace's blocks.
pub const BLOCK_TOKENS: u32 = 512;

/// The times of sessions 0, 1, 2 and so on, in nanoseconds since the start.
pub fn schedule(arrivals: Arrivals, seed: u64) -> impl Iterator<Item = u64> + Send {
    let (mut rng, gaps) = (
        generator(&[seed, 1]),
        Gamma::new(arrivals.gamma_shape, 1.0 / arrivals.gamma_shape).ok(),
    );
    let in_mean_gaps = std::iter::successors(Some(0.0), move |at| {
        Some(at + gaps.map_or(1.0, |gaps| rng.sample(gaps)))
    });
    in_mean_gaps.map(move |at: f64| (at / arrivals.sessions_per_s * 1e9).round() as u64)
}

/// Draws a session from the mix, and says whether it had to be changed to fit the limits.
pub fn session(traffic: &Traffic, index: u64) -> (Session, bool) {
    let mut rng = generator(&[traffic.seed, 2, index]);
    let mut left = rng.random::<f64>()
        * traffic
            .classes
            .iter()
            .map(|class| class.weight)
            .sum::<f64>();
    let place = traffic.classes.iter().position(|class| {
        left -= class.weight;
        left <= 0.0
    });
    let place = place.unwrap_or(0);
    let Some(class) = traffic.classes.get(place) else {
        return (Session::default(), false);
    };

    // Sizes between the calibrated ones can be a little off, and each turn adds a little of the chat template.
    let room = if traffic.most_tokens == 0 {
        u32::MAX
    } else {
        traffic
            .most_tokens
            .saturating_sub(16 + traffic.most_tokens / 200)
    };
    let drawn = (
        draw_count(class.prompt, &mut rng),
        draw_count(class.output, &mut rng),
    );
    let max_tokens = drawn
        .1
        .min(room.saturating_sub(drawn.0).max(room / 4))
        .max(1);
    let prompt_tokens = drawn
        .0
        .min(room.saturating_sub(max_tokens))
        .max(traffic.least_tokens);
    let mut turns = vec![Turn {
        prompt_tokens,
        max_tokens,
        think_ns: 0,
    }];
    let (wanted, mut length) = (
        draw_count(class.turns, &mut rng).min(MOST_TURNS),
        prompt_tokens + max_tokens,
    );
    for _ in 1..wanted {
        let (prompt_tokens, max_tokens) = (
            draw_count(class.follow_up, &mut rng),
            draw_count(class.output, &mut rng),
        );
        length = length.saturating_add(prompt_tokens + max_tokens + max_tokens / 10 + 16);
        if length >= room {
            break;
        }
        turns.push(Turn {
            prompt_tokens,
            max_tokens,
            think_ns: (draw(class.think, &mut rng) * 1e9) as u64,
        });
    }
    let is_changed = (prompt_tokens, max_tokens) != drawn || turns.len() < wanted as usize;
    let shared = class
        .prefix_tokens
        .max((f64::from(prompt_tokens) * class.prefix_share) as u32);
    let group = (place as u64) << 32 | rng.random_range(0..u64::from(class.groups.max(1)));
    (
        Session {
            index,
            class: place as u32,
            turns,
            shared_tokens: shared.min(prompt_tokens),
            group,
            ..Session::default()
        },
        is_changed,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mix::Mix;

    fn gaps(gamma_shape: f64) -> Vec<f64> {
        let times: Vec<_> = schedule(
            Arrivals {
                sessions_per_s: 50.0,
                gamma_shape,
            },
            7,
        )
        .take(20_001)
        .collect();
        times
            .windows(2)
            .map(|pair| (pair[1] - pair[0]) as f64 / 1e9)
            .collect()
    }

    #[test]
    fn gaps_follow_their_distribution() {
        assert!(gaps(0.0).iter().all(|gap| *gap == 0.02));
        // Kolmogorov and Smirnov's test at 1%, against the gamma distributions that have a closed form.
        let poisson: fn(f64) -> f64 = |gap| 1.0 - (-50.0 * gap).exp();
        for (shape, below) in [
            (1.0, poisson),
            (2.0, |gap| 1.0 - (-100.0 * gap).exp() * (1.0 + 100.0 * gap)),
        ] {
            let mut gaps = gaps(shape);
            gaps.sort_by(f64::total_cmp);
            let distance = (0..)
                .zip(&gaps)
                .map(|(rank, gap)| (below(*gap) - f64::from(rank) / 20_000.0).abs())
                .fold(0.0, f64::max);
            assert!(distance < 1.63 / 20_000f64.sqrt(), "{shape}: {distance}");
        }
    }

    #[test]
    fn classes_come_by_their_weights_and_no_session_outgrows_the_model() {
        let traffic = |name, most_tokens| Traffic {
            classes: Mix::parse(name).unwrap().classes,
            most_tokens,
            ..Traffic::default()
        };
        let long = (0..10_000)
            .filter(|index| session(&traffic("long-prompt", 0), *index).0.class == 1)
            .count();
        assert!((900..1100).contains(&long), "{long}");
        for limit in [2048, 16_384] {
            let traffic = traffic("coding-agent", limit);
            let length = |index| {
                session(&traffic, index)
                    .0
                    .turns
                    .iter()
                    .map(|turn| turn.prompt_tokens + turn.max_tokens)
                    .sum::<u32>()
            };
            assert!((0..1000).all(|index| length(index) < limit));
        }
    }
}
