//! What a warm cell's whole window would give, from its first few seconds.
//!
//! Contexts grow during a cell, and each token then takes longer, so a short window reads high. The
//! time for a token is taken to rise in a straight line with its place in the reply, and to begin
//! again with the next reply.

use tokenswarm_decide::intervals::sum_of_places;
use tokenswarm_stats::{mean, students_t_95};

use crate::plan::Neighbour;

/// Of many looks at a window, the first that seems narrow enough is a lucky one. So its noise
/// counts this many times.
pub(super) const LOOKS_FACTOR: f64 = 1.3;
/// A slope between two rows holds within this share at the end of the longer one.
const NEIGHBOUR_MARGIN: f64 = 0.2;
/// Two cells' times for a token differ by this share for other reasons than their contexts.
const CELL_NOISE: f64 = 0.01;
/// The wait between two replies repeats within this share.
const WAIT_MARGIN: f64 = 0.5;
const BISECTIONS: usize = 40;

/// What is known of the streams beforehand. Lengths are in the units that they count: tokens, or
/// else chunks of one token.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streams {
    pub(super) count: u32,
    pub(super) prompt_tokens: f64,
    pub(super) reply_tokens: f64,
    pub(super) neighbour: Option<Neighbour>,
    /// How much the seconds of an earlier, whole window differed, as a share. A few may agree by chance.
    pub(super) least_deviation: f64,
}

/// One second of the window, as the mean stream saw it.
#[derive(Clone, Copy)]
pub(super) struct Second {
    /// The tokens that it had had when the second began, and when it ended.
    pub(super) from: f64,
    pub(super) to: f64,
    pub(super) token_s: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Forecast {
    /// Of all streams.
    pub(crate) tokens_per_s: f64,
    /// At 95%, as a share.
    pub(crate) margin: f64,
    /// The whole window's time for a token over the short one's.
    pub(crate) slowdown: f64,
}

/// Seconds a token, for each token further into a reply.
#[derive(Clone, Copy)]
struct Slope {
    value: f64,
    margin: f64,
}

/// The time for a token at each place in a reply.
#[derive(Clone, Copy)]
struct Line {
    first_token_s: f64,
    slope: f64,
    reply_tokens: f64,
}

impl Line {
    /// To decode a stream's first so many tokens.
    fn decoding_s(self, tokens: f64) -> f64 {
        self.first_token_s * tokens + self.slope * sum_of_places(tokens, self.reply_tokens)
    }

    /// The tokens that a stream has had after `length_s` more, with `wait_s` between its replies.
    fn reach(self, from: f64, length_s: f64, wait_s: f64) -> f64 {
        let time_s =
            |tokens: f64| self.decoding_s(tokens) + wait_s * (tokens / self.reply_tokens).floor();
        let mut low = from;
        let mut high = from + 2.0 * length_s / self.first_token_s;
        for _ in 0..BISECTIONS {
            let middle = (low + high) / 2.0;
            if time_s(middle) - time_s(from) < length_s {
                low = middle;
            } else {
                high = middle;
            }
        }
        low
    }
}

impl Streams {
    /// `seconds` end `elapsed_s` after the streams began, and the whole window would last for
    /// `length_s`.
    pub(super) fn forecast(
        &self,
        seconds: &[Second],
        elapsed_s: f64,
        length_s: f64,
    ) -> Option<Forecast> {
        let place = mean(seconds.iter().map(|second| self.mean_place(second)))?;
        let token_s = mean(seconds.iter().map(|second| second.token_s))?;
        let (own_slope, noise_s) = self.regress(seconds, place, token_s)?;

        // At the most, all of a token's time goes to reading its context.
        let steepest = token_s / (self.prompt_tokens + place);
        let any_slope = Slope {
            value: steepest / 2.0,
            margin: steepest / 2.0,
        };
        let slopes = [
            Some(any_slope),
            Some(own_slope),
            self.slope_from_neighbour(place, token_s),
        ];
        let slope = slopes
            .into_iter()
            .flatten()
            .min_by(|a, b| a.margin.total_cmp(&b.margin))?;
        let line = |slope: f64| {
            let slope = slope.clamp(0.0, steepest);
            Line {
                first_token_s: token_s - slope * place,
                slope,
                reply_tokens: self.reply_tokens,
            }
        };

        // The time so far that wasn't decoding was waiting for first tokens.
        let from = seconds.first()?.from;
        let so_far = seconds.last()?.to;
        let replies_begun = (so_far / self.reply_tokens).floor() + 1.0;
        let likeliest = line(slope.value);
        let wait_s = ((elapsed_s - likeliest.decoding_s(so_far)) / replies_begun).max(0.0);
        let to = likeliest.reach(from, length_s, wait_s);
        let error = |other: f64| (other - to).abs() / (to - from);

        let [flatter, steeper] = [-slope.margin, slope.margin]
            .map(|change| error(line(slope.value + change).reach(from, length_s, wait_s)));
        let longer_wait_s = wait_s * (1.0 + WAIT_MARGIN) + token_s / replies_begun;
        let of_waits = error(likeliest.reach(from, length_s, longer_wait_s));
        let whole_token_s = (likeliest.decoding_s(to) - likeliest.decoding_s(from)) / (to - from);
        Some(Forecast {
            tokens_per_s: f64::from(self.count) * (to - from) / length_s,
            margin: (noise_s / token_s)
                .hypot(flatter.max(steeper))
                .hypot(of_waits),
            slowdown: whole_token_s / token_s,
        })
    }

    fn mean_place(&self, second: &Second) -> f64 {
        (sum_of_places(second.to, self.reply_tokens)
            - sum_of_places(second.from, self.reply_tokens))
            / (second.to - second.from)
    }

    /// The slope through the window's own seconds, and the margin of their mean time for a token.
    fn regress(&self, seconds: &[Second], place: f64, token_s: f64) -> Option<(Slope, f64)> {
        let points = || {
            seconds
                .iter()
                .map(|second| (self.mean_place(second) - place, second.token_s - token_s))
        };
        let squares = points().map(|(x, _)| x * x).sum::<f64>().max(f64::EPSILON);
        let value = points().map(|(x, y)| x * y).sum::<f64>() / squares;
        let count = seconds.len() as f64;
        let residuals: f64 = points().map(|(x, y)| (y - value * x).powi(2)).sum();
        let deviation = (residuals / (count - 2.0))
            .sqrt()
            .max(self.least_deviation * token_s);
        let noise = LOOKS_FACTOR * students_t_95(count - 2.0)? * deviation;
        Some((
            Slope {
                value,
                margin: noise / squares.sqrt(),
            },
            noise / count.sqrt(),
        ))
    }

    fn slope_from_neighbour(&self, place: f64, token_s: f64) -> Option<Slope> {
        let neighbour = self.neighbour?;
        let distance = self.prompt_tokens + place - neighbour.context_tokens;
        let value = (token_s - neighbour.token_s) / distance;
        Some(Slope {
            value,
            margin: NEIGHBOUR_MARGIN * value.abs() + CELL_NOISE * token_s / distance.abs(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A token at a time: 10 ms, and 1 µs more for each one before it in its reply.
    fn tokens_by(at_s: f64, reply_tokens: u32) -> f64 {
        let mut now_s = 0.0;
        let mut tokens = 0;
        while now_s < at_s {
            now_s += 0.01 + 1e-6 * f64::from(tokens % reply_tokens);
            tokens += 1;
        }
        tokens.into()
    }

    #[test]
    fn five_seconds_tell_what_thirty_give_whether_or_not_replies_end() {
        for reply_tokens in [300, 1500, 9000] {
            let second = |at: u32| {
                let [from, to] = [at, at + 1].map(|at| tokens_by(at.into(), reply_tokens));
                let times = (from as u32..to as u32)
                    .map(|token| 0.01 + 1e-6 * f64::from(token % reply_tokens));
                Second {
                    from,
                    to,
                    token_s: mean(times).unwrap(),
                }
            };
            let streams = Streams {
                count: 2,
                prompt_tokens: 1000.0,
                reply_tokens: reply_tokens.into(),
                neighbour: None,
                least_deviation: 0.0003,
            };
            let forecast = streams
                .forecast(&Vec::from_iter((3..8).map(second)), 8.0, 30.0)
                .unwrap();
            let truth = 2.0 * (tokens_by(33.0, reply_tokens) - tokens_by(3.0, reply_tokens)) / 30.0;
            let error = (forecast.tokens_per_s / truth - 1.0).abs();
            assert!(
                error < 0.003 && forecast.margin < 0.01,
                "{forecast:?} for {truth}"
            );
        }
    }
}
