//! Service-level objectives, such as `ttft.p99<2s,tpot.p95<50ms,error_rate<1%`.

use std::fmt;

use tokenswarm_proto::v1::{Limit, Metric};

use crate::units::{nanos, parse_duration};

const METRICS: [(&str, Metric); 7] = [
    ("ttft", Metric::Ttft),
    ("first_answer", Metric::FirstAnswer),
    ("tpot", Metric::Tpot),
    ("chunk_gap", Metric::ChunkGap),
    ("gap", Metric::ChunkGap),
    ("latency", Metric::Latency),
    ("e2e", Metric::Latency),
];

/// All its clauses must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slo(pub Vec<Clause>);

/// A share of the requests must meet a limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    /// As the user wrote it, without blanks.
    pub text: String,
    /// None for the error rate, which a request meets by not failing.
    pub limit: Option<Limit>,
    pub share: f64,
}

impl Slo {
    /// Reads clauses apart by commas.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase().replace(char::is_whitespace, "");
        let clauses = text
            .split(',')
            .filter(|clause| !clause.is_empty())
            .map(|text| clause(text).map_err(|cause| format!("in \"{text}\", {cause}")));
        let clauses: Vec<_> = clauses.collect::<Result<_, _>>()?;
        if (1..=16).contains(&clauses.len()) {
            Ok(Self(clauses))
        } else {
            Err("write from 1 to 16 limits, such as ttft.p99<2s,tpot.p95<50ms".into())
        }
    }

    /// What each request is held against, in the order of the clauses that have a limit.
    pub fn limits(&self) -> Vec<Limit> {
        self.0.iter().filter_map(|clause| clause.limit).collect()
    }

    /// Whether a request that stands in a queue for long enough misses it.
    pub fn limits_waiting(&self) -> bool {
        self.limits().iter().any(|limit| {
            matches!(
                limit.metric(),
                Metric::Ttft | Metric::FirstAnswer | Metric::Latency
            )
        })
    }

    /// The share of requests that may fail. A failed request misses every clause, so the strictest decides.
    pub fn allowed_failures(&self) -> f64 {
        self.0
            .iter()
            .map(|clause| 1.0 - clause.share)
            .reduce(f64::min)
            .unwrap_or(0.0)
    }

    /// The requests that it takes, if none misses, to claim every clause with 95% confidence. `max` counts as p99.
    pub fn requests_needed(&self) -> u64 {
        let needed = |clause: &Clause| {
            (0.05f64.ln()
                / if clause.share < 1.0 {
                    clause.share
                } else {
                    0.99
                }
                .ln())
            .ceil() as u64
        };
        self.0.iter().map(needed).max().unwrap_or(0).max(20)
    }
}

impl Clause {
    /// Whether so many requests that met it and that missed it are enough.
    pub fn holds(&self, met: u64, missed: u64) -> bool {
        met as f64 >= self.share * (met + missed) as f64 - 1e-9
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(|clause| clause.text.as_str())
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

fn clause(text: &str) -> Result<Clause, String> {
    let (subject, bound) = text
        .split_once("<=")
        .or(text.split_once('<'))
        .ok_or("write a limit like ttft.p99<2s, in quotes for the shell")?;
    let (name, percentile) = subject.split_once('.').unwrap_or((subject, ""));
    let name = name.replace('-', "_");
    if matches!(name.as_str(), "error_rate" | "errors") && percentile.is_empty() {
        let rate = bound.strip_suffix('%').map_or(bound.parse(), |percent| {
            percent.parse().map(|percent: f64| percent / 100.0)
        });
        let rate = rate
            .ok()
            .filter(|rate| (0.0..1.0).contains(rate))
            .ok_or("give a share under 100%, such as error_rate<1%")?;
        return Ok(Clause {
            text: text.into(),
            limit: None,
            share: 1.0 - rate,
        });
    }
    let metric = METRICS
        .iter()
        .find(|metric| metric.0 == name)
        .ok_or("the metric must be ttft, first_answer, tpot, chunk_gap, latency or error_rate")?;
    let percent = match percentile {
        "max" => Some(100.0),
        "median" => Some(50.0),
        other => other
            .strip_prefix('p')
            .and_then(|number| number.parse().ok())
            .filter(|percent| *percent > 0.0 && *percent <= 100.0),
    };
    let percent: f64 =
        percent.ok_or("name a percentile, such as .p99, .p99.9 or .max; a mean can't count the requests that fail")?;
    let time = parse_duration(bound)
        .ok()
        .filter(|time| !time.is_zero() && bound.parse::<f64>().is_err());
    let limit = Limit {
        metric: metric.1.into(),
        ns: nanos(time.ok_or("give a time with its unit, such as 2s or 50ms")?),
    };
    Ok(Clause {
        text: text.into(),
        limit: Some(limit),
        share: percent / 100.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clauses_are_read_and_count_their_requests() {
        let slo = Slo::parse("TTFT.p95 < 1.5s, tpot.p99<=50ms,error_rate<2%").unwrap();
        assert_eq!(
            slo.limits()
                .iter()
                .map(|limit| limit.ns)
                .collect::<Vec<_>>(),
            [1_500_000_000, 50_000_000]
        );
        assert_eq!(
            (
                slo.requests_needed(),
                Slo::parse("ttft.p95<1s").unwrap().requests_needed()
            ),
            (299, 59)
        );
        assert_eq!(
            [(95, 5), (94, 6), (90, 10)].map(|(met, missed)| slo.0[0].holds(met, missed)),
            [true, false, false]
        );
    }

    #[test]
    fn what_is_no_slo_is_refused() {
        for text in [
            "",
            "ttft<2s",
            "ttft.mean<2s",
            "ttft.p99<200",
            "ttft.p101<2s",
            "ttft.p99>2s",
            "speed.p99<2s",
            "error_rate<5",
            "ttft.p99<0s",
        ] {
            assert!(Slo::parse(text).is_err(), "{text}");
        }
    }
}
