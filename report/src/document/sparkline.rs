//! A series of values as one line of text.

use tokenswarm_stats::mean;

/// From nothing up to the line's highest value.
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NO_BAR: char = '·';

pub(crate) struct Sparkline {
    pub(crate) bars: String,
    pub(crate) highest: f64,
}

impl Sparkline {
    /// Each bar is the mean of as many values as it takes. None without any value.
    pub(crate) fn of(values: &[Option<f64>], most_bars: usize) -> Option<Self> {
        let span = values.len().div_ceil(most_bars.max(1)).max(1);
        let means: Vec<_> = values
            .chunks(span)
            .map(|values| mean(values.iter().flatten().copied()))
            .collect();
        let highest = means.iter().flatten().copied().reduce(f64::max)?;
        let top = BARS.len() - 1;
        let bar = |value: f64| BARS[((value / highest * top as f64).round() as usize).min(top)];
        Some(Self {
            bars: means.iter().map(|mean| mean.map_or(NO_BAR, bar)).collect(),
            highest,
        })
    }
}
