//! A demand that varies, and how a trace's rows add up to one.

const MOST_SPELLS: f64 = 1e6;

/// Requests a second in spells of equal length.
#[derive(Clone, Debug, PartialEq)]
pub struct Spells {
    pub(super) rates: Vec<f64>,
    /// Unknown for a list of rates, unless the user says.
    pub spell_s: Option<f64>,
    pub(super) lengths: Option<Lengths>,
}

/// Of a trace's requests, in tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lengths {
    pub(super) mean_output: f64,
    /// The most prompt tokens and output tokens a second of any spell, over the most requests a second.
    pub(super) at_peak: [f64; 2],
}

/// A trace while it is read.
pub struct SpellCounter {
    span_s: f64,
    spell_s: f64,
    /// Requests, prompt tokens and output tokens in each spell.
    sums: [Vec<f64>; 3],
}

impl SpellCounter {
    /// `span_s`, from the first row to the last, is above 0.
    pub fn new(span_s: f64, spell_s: Option<f64>) -> Result<Self, &'static str> {
        let spell_s = spell_s.unwrap_or((span_s / 12.0).ceil().min(300.0));
        if span_s / spell_s > MOST_SPELLS {
            return Err("that makes over a million spells. Raise --spell.");
        }
        Ok(Self {
            span_s,
            spell_s,
            sums: [0; 3].map(|_| vec![0.0; (span_s / spell_s).ceil() as usize]),
        })
    }

    /// A request, so long after the first row.
    pub fn add(&mut self, at_s: f64, prompt_tokens: u32, output_tokens: u32) {
        let spell = ((at_s / self.spell_s) as usize).min(self.sums[0].len() - 1);
        self.sums
            .iter_mut()
            .zip([1, prompt_tokens, output_tokens])
            .for_each(|(sums, part)| sums[spell] += f64::from(part));
    }

    /// None without any request.
    pub fn finish(self) -> Option<Spells> {
        let Self {
            span_s,
            spell_s,
            sums,
        } = self;
        let ([rows, _, outputs], last) = (
            sums.each_ref().map(|sums| sums.iter().sum::<f64>()),
            sums[0].len() - 1,
        );
        // The trace ends one mean gap after its last row. A short last spell takes in the one before, so chance makes no peak.
        let rest = (span_s * (1.0 + 1.0 / rows) - last as f64 * spell_s).min(spell_s);
        let [rates, prompts, replies] = sums.map(|sums| {
            let of_last = if last > 0 && rest < spell_s / 2.0 {
                (sums[last] + sums[last - 1]) / (rest + spell_s)
            } else {
                sums[last] / rest
            };
            sums[..last]
                .iter()
                .map(|sum| sum / spell_s)
                .chain([of_last])
                .collect::<Vec<_>>()
        });
        let peak = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
        let at_peak = [peak(&prompts), peak(&replies)].map(|tokens| tokens / peak(&rates));
        let lengths = Lengths {
            mean_output: outputs / rows,
            at_peak,
        };
        (rows > 0.0).then_some(Spells {
            rates,
            spell_s: Some(spell_s),
            lengths: Some(lengths),
        })
    }
}
