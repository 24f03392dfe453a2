//! A rate that moves: ramps, steps and spikes.

use std::fmt;
use std::time::Duration;

use crate::bounds::RATES;
use crate::traffic::{Gaps, schedule};
use crate::units::{self, parse_duration, seconds};

const MOST_STAGES: usize = 200;
const LONGEST_S: u64 = 7 * 24 * 3600;

/// The rate starts at 0, and moves in a straight line to each stage's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stages(pub Vec<Stage>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    /// 0 makes it a step.
    pub length_s: u32,
    /// A second, at its end.
    pub rate: f64,
}

/// A stage in its place.
#[derive(Clone, Copy, Debug)]
pub struct Ramp {
    pub start_s: u32,
    pub length_s: u32,
    pub from_rate: f64,
    pub to_rate: f64,
}

impl Ramp {
    pub fn end_s(self) -> u32 {
        self.start_s.saturating_add(self.length_s)
    }

    fn arrivals(self) -> f64 {
        f64::from(self.length_s) * (self.from_rate + self.to_rate) / 2.0
    }

    /// The seconds from its start until so many have arrived: the root of the rate's integral.
    fn time_of(self, arrivals: f64) -> f64 {
        if arrivals <= 0.0 {
            return 0.0;
        }
        let slope = (self.to_rate - self.from_rate) / f64::from(self.length_s);
        let rate_then = (self.from_rate.powi(2) + 2.0 * slope * arrivals)
            .max(0.0)
            .sqrt();
        2.0 * arrivals / (self.from_rate + rate_then)
    }
}

impl Stages {
    /// Reads `1m:10,5m:50,0s:200,30s:200`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut stages = Vec::new();
        for stage in text
            .split(',')
            .map(str::trim)
            .filter(|stage| !stage.is_empty())
        {
            stages.push(Stage::parse(stage).map_err(|cause| format!("in \"{stage}\", {cause}"))?);
        }
        if !(1..=MOST_STAGES).contains(&stages.len()) {
            return Err(format!(
                "write from 1 to {MOST_STAGES} stages, such as 1m:10,5m:10"
            ));
        }
        if stages
            .iter()
            .map(|stage| u64::from(stage.length_s))
            .sum::<u64>()
            > LONGEST_S
        {
            return Err("the stages last over 7 days".into());
        }
        let stages = Self(stages);
        if stages.ramps().all(|ramp| ramp.arrivals() == 0.0) {
            return Err(
                "these stages send no request. To hold 10 a second for a minute, write 0s:10,1m:10"
                    .into(),
            );
        }
        Ok(stages)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ramps(&self) -> impl Iterator<Item = Ramp> + use<> {
        let mut start_s = 0;
        let mut from_rate = 0.0;
        self.0.clone().into_iter().map(move |stage| {
            let ramp = Ramp {
                start_s,
                length_s: stage.length_s,
                from_rate,
                to_rate: stage.rate,
            };
            start_s = ramp.end_s();
            from_rate = stage.rate;
            ramp
        })
    }

    pub fn length(&self) -> Duration {
        Duration::from_secs(self.ramps().last().map_or(0, Ramp::end_s).into())
    }

    pub fn mean_rate(&self) -> f64 {
        self.ramps().map(Ramp::arrivals).sum::<f64>() / self.length().as_secs_f64()
    }

    pub fn peak_rate(&self) -> f64 {
        self.0.iter().map(|stage| stage.rate).fold(0.0, f64::max)
    }

    /// The same times, with each rate divided.
    pub fn divided_by(&self, divisor: f64) -> Self {
        Self(
            self.0
                .iter()
                .map(|stage| Stage {
                    rate: stage.rate / divisor,
                    ..*stage
                })
                .collect(),
        )
    }

    /// The times of sessions 0, 1, 2 and so on, in nanoseconds. It is a schedule of one a second,
    /// on a clock that runs at the stages' rate, so the gaps keep their kind.
    pub fn schedule(&self, gaps: Gaps, seed: u64) -> impl Iterator<Item = u64> + Send + use<> {
        let mut ramps = self.ramps().peekable();
        let mut in_earlier_ramps = 0.0;
        schedule(1.0, gaps, seed).map_while(move |at| {
            let arrivals = seconds(at);
            while let Some(past) =
                ramps.next_if(|ramp| arrivals >= in_earlier_ramps + ramp.arrivals())
            {
                in_earlier_ramps += past.arrivals();
            }
            let ramp = ramps.peek()?;
            let at_s = f64::from(ramp.start_s) + ramp.time_of(arrivals - in_earlier_ramps);
            Some((at_s * 1e9).round() as u64)
        })
    }
}

impl Stage {
    fn parse(text: &str) -> Result<Self, String> {
        let (length, rate) = text
            .split_once(':')
            .ok_or("write a length and the rate at its end, such as 1m:10")?;
        let length = parse_duration(length)?;
        if length.subsec_nanos() > 0 {
            return Err("give whole seconds".into());
        }
        match rate.trim().trim_end_matches("/s").parse::<f64>() {
            Ok(rate) if rate == 0.0 || RATES.contains(&rate) => Ok(Self {
                length_s: length.as_secs() as u32,
                rate: rate.abs(),
            }),
            _ => Err("give a rate of 0, or from 0.001 to 1,000,000".into()),
        }
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stages: Vec<_> = self
            .0
            .iter()
            .map(|stage| format!("{}s:{}", stage.length_s, units::rate(stage.rate)))
            .collect();
        f.write_str(&stages.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times_s(stages: &str, gaps: Gaps) -> Vec<f64> {
        Stages::parse(stages)
            .unwrap()
            .schedule(gaps, 7)
            .map(seconds)
            .collect()
    }

    #[test]
    fn a_ramp_from_nothing_sends_request_n_at_the_root_of_n() {
        // The rate is 2t, so t squared have arrived by t.
        let times = times_s("10s:20", Gaps::Constant);
        assert_eq!(times.len(), 100);
        for (n, at_s) in times.iter().enumerate() {
            assert!((at_s - (n as f64).sqrt()).abs() < 1e-6, "{n} at {at_s}");
        }
    }

    #[test]
    fn each_stage_gets_the_area_under_its_rate() {
        let stages = "5s:0,0s:100,20s:100,0s:1000,10s:1000,20s:0,5s:0";
        for (gaps, deviations) in [(Gaps::Constant, 0.0), (Gaps::POISSON, 4.0)] {
            let times = times_s(stages, gaps);
            assert!(times.is_sorted());
            for (span, area) in [
                (0.0..5.0, 0.0),
                (5.0..25.0, 2000.0),
                (25.0..35.0, 10_000.0),
                (35.0..45.0, 7500.0),
                (45.0..55.0, 2500.0),
                (55.0..f64::MAX, 0.0),
            ] {
                let count = times.iter().filter(|at| span.contains(*at)).count() as f64;
                assert!(
                    (count - area).abs() <= deviations * f64::sqrt(area),
                    "{count} in {span:?}"
                );
            }
        }
    }

    #[test]
    fn stages_that_cannot_be_run_are_refused_with_the_cause() {
        for (text, cause) in [
            ("", "from 1 to 200"),
            ("10", "such as 1m:10"),
            ("0s:10", "no request"),
            ("1m:0", "no request"),
            ("1.5s:3", "whole seconds"),
            ("1s:-1", "give a rate"),
            ("1s:nan", "give a rate"),
            ("4d:1,4d:1", "over 7 days"),
        ] {
            assert!(Stages::parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
