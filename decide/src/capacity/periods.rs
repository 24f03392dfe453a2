//! A demand that varies, and how a trace's rows add up to one. To users a period is a "spell", as
//! in `--spell`.

const MOST_PERIODS: f64 = 1e6;
/// Without `--spell`, a trace is cut into this many periods, of no more than five minutes.
const USUAL_PERIODS: f64 = 12.0;
const LONGEST_USUAL_S: f64 = 300.0;

/// Requests a second in periods of equal length.
#[derive(Clone, Debug, PartialEq)]
pub struct Periods {
    pub rates: Vec<f64>,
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

/// A trace while it is read. It keeps sums for each period.
#[derive(Clone)]
pub struct PeriodCounter {
    span_s: f64,
    length_s: f64,
    requests: Vec<f64>,
    prompt_tokens: Vec<f64>,
    output_tokens: Vec<f64>,
}

impl PeriodCounter {
    /// `span_s`, from the first row to the last, is above 0. None if that makes over a million periods.
    pub fn new(span_s: f64, length_s: Option<f64>) -> Option<Self> {
        let length_s = length_s.unwrap_or((span_s / USUAL_PERIODS).ceil().min(LONGEST_USUAL_S));
        if span_s / length_s > MOST_PERIODS {
            return None;
        }
        let zeros = vec![0.0; (span_s / length_s).ceil() as usize];
        Some(Self {
            span_s,
            length_s,
            requests: zeros.clone(),
            prompt_tokens: zeros.clone(),
            output_tokens: zeros,
        })
    }

    /// A request, so long after the first row.
    pub fn add(&mut self, at_s: f64, prompt_tokens: u32, output_tokens: u32) {
        let period = ((at_s / self.length_s) as usize).min(self.requests.len() - 1);
        self.requests[period] += 1.0;
        self.prompt_tokens[period] += f64::from(prompt_tokens);
        self.output_tokens[period] += f64::from(output_tokens);
    }

    /// None without any request.
    pub fn finish(self) -> Option<Periods> {
        let rows: f64 = self.requests.iter().sum();
        if rows == 0.0 {
            return None;
        }
        let peak = |sums: &[f64]| self.per_second(sums, rows).into_iter().fold(0.0, f64::max);
        let lengths = Lengths {
            mean_output: self.output_tokens.iter().sum::<f64>() / rows,
            peak_prompt: peak(&self.prompt_tokens) / peak(&self.requests),
            peak_output: peak(&self.output_tokens) / peak(&self.requests),
        };
        Some(Periods {
            rates: self.per_second(&self.requests, rows),
            length_s: Some(self.length_s),
            lengths: Some(lengths),
        })
    }

    fn per_second(&self, sums: &[f64], rows: f64) -> Vec<f64> {
        let last = sums.len() - 1;
        // The trace ends one mean gap after its last row.
        let end_s = self.span_s * (1.0 + 1.0 / rows);
        let last_s = (end_s - last as f64 * self.length_s).min(self.length_s);
        let mut rates: Vec<_> = sums[..last].iter().map(|sum| sum / self.length_s).collect();
        // A short last period takes in the one before, so that chance makes no peak.
        if last > 0 && last_s < self.length_s / 2.0 {
            rates.push((sums[last] + sums[last - 1]) / (last_s + self.length_s));
        } else {
            rates.push(sums[last] / last_s);
        }
        rates
    }
}
