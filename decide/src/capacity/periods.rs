//! A demand that varies, and how a trace's rows add up to one. To users a period is a "spell", as
//! in `--spell`.

use tokenswarm_model::Trace;

const MOST_PERIODS: f64 = 1e6;
/// Without `--spell`, a trace is cut into this many periods, of no more than five minutes.
const USUAL_PERIODS: f64 = 12.0;
const LONGEST_USUAL_S: f64 = 300.0;
/// Bursts of so many requests are looked for.
const BURSTS: [usize; 6] = [8, 24, 72, 216, 648, 1944];
/// A cell's random arrivals had bursts of so many standard deviations themselves.
const USUAL_DEVIATIONS: f64 = 3.0;
/// A burst may take this much longer to serve than it took to come.
const SLACK_S: f64 = 0.5;
/// So many of a period's requests may come in sharper bursts than it is sized for.
const SHARPER_SHARE: f64 = 0.01;

/// Requests a second in periods of equal length.
#[derive(Clone, Debug, PartialEq)]
pub struct Periods {
    pub rates: Vec<f64>,
    /// For each, the rate of random arrivals that would have its bursts, and no less than its own.
    pub burst_rates: Vec<f64>,
    /// Unknown for a list of rates, unless the user says.
    pub length_s: Option<f64>,
    pub(super) lengths: Option<Lengths>,
}

/// Of a trace's requests, in tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    pub mean_output: f64,
    /// The most tokens a second of any period, over the most requests a second.
    pub peak_prompt: f64,
    pub peak_output: f64,
}

impl Periods {
    pub(super) fn even(rates: Vec<f64>) -> Self {
        Self {
            burst_rates: rates.clone(),
            rates,
            length_s: None,
            lengths: None,
        }
    }

    /// The trace spans some time. None if that makes over a million periods.
    pub fn of(trace: &Trace, length_s: Option<f64>) -> Option<Self> {
        let span_s = trace.span_s();
        let length_s = length_s.unwrap_or((span_s / USUAL_PERIODS).ceil().min(LONGEST_USUAL_S));
        if span_s / length_s > MOST_PERIODS {
            return None;
        }
        let count = (span_s / length_s).ceil() as usize;
        let period_of = |at_s: f64| ((at_s / length_s) as usize).min(count - 1);
        let mut sums = [(); 3].map(|()| vec![0.0; count]);
        for (at_s, prompt, output) in trace.requests() {
            for (sums, amount) in sums.iter_mut().zip([1.0, prompt, output]) {
                sums[period_of(at_s)] += amount;
            }
        }
        let [rows, _, output] = sums.each_ref().map(|sums| sums.iter().sum::<f64>());
        // The trace ends one mean gap after its last row.
        let end_s = span_s * (1.0 + 1.0 / rows);
        let [rates, prompts, outputs] = sums.map(|sums| per_second(&sums, length_s, end_s));
        let peak = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);

        let times_s = trace.times_s();
        let mut burst_rates = rates.clone();
        for period in times_s.chunk_by(|a, b| period_of(*a) == period_of(*b)) {
            let mut needed =
                Vec::from_iter((0..period.len()).map(|last| burst_rate(&period[..=last])));
            let rank = ((1.0 - SHARPER_SHARE) * (needed.len() - 1) as f64) as usize;
            let own = &mut burst_rates[period_of(period[0])];
            *own = own.max(
                *needed.select_nth_unstable_by(rank, f64::total_cmp).1 * rows
                    / times_s.len() as f64,
            );
        }
        Some(Self {
            lengths: Some(Lengths {
                mean_output: output / rows,
                peak_prompt: peak(&prompts) / peak(&rates),
                peak_output: peak(&outputs) / peak(&rates),
            }),
            rates,
            burst_rates,
            length_s: Some(length_s),
        })
    }
}

/// The least rate of random arrivals at which the last of these times would be nothing unusual.
fn burst_rate(times_s: &[f64]) -> f64 {
    let of_burst = |requests: usize| {
        let took_s = times_s.last()? - times_s[times_s.len().checked_sub(requests)?];
        // The mean m of a Poisson count for which m + z √m is so many.
        let root =
            ((USUAL_DEVIATIONS.powi(2) + 4.0 * requests as f64).sqrt() - USUAL_DEVIATIONS) / 2.0;
        Some(root * root / (took_s + SLACK_S))
    };
    BURSTS.into_iter().map_while(of_burst).fold(0.0, f64::max)
}

fn per_second(sums: &[f64], length_s: f64, end_s: f64) -> Vec<f64> {
    let last = sums.len() - 1;
    let last_s = (end_s - last as f64 * length_s).min(length_s);
    let mut rates: Vec<_> = sums[..last].iter().map(|sum| sum / length_s).collect();
    // A short last period takes in the one before, so that chance makes no peak.
    if last > 0 && last_s < length_s / 2.0 {
        rates.push((sums[last] + sums[last - 1]) / (last_s + length_s));
    } else {
        rates.push(sums[last] / last_s);
    }
    rates
}
