//! Prometheus's text format. Histograms arrive here already filled, which client libraries can't
//! take.

use tokenswarm_common::histogram::Times;
use tokenswarm_common::tally::Histogram;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Default)]
pub(super) struct Page {
    pub(super) text: String,
    /// Of the family that is being written.
    name: String,
}

impl Page {
    /// Begins a family. The samples that follow are its own.
    pub(super) fn family(&mut self, name: &str, kind: Kind, help: &str) {
        let name = format!("tokenswarm_{name}");
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        self.text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self.name = name;
    }

    pub(super) fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        self.line(&format_labels(labels), value);
    }

    /// In seconds, with bounds of 1, 2, 5, 10 ms and so on to 500 s.
    pub(super) fn histogram(&mut self, histogram: &Histogram) {
        let times = Times::from(histogram);
        for decade in [1, 10, 100, 1000, 10_000, 100_000] {
            for millis in [decade, 2 * decade, 5 * decade] {
                self.bucket(
                    &(millis as f64 / 1000.0).to_string(),
                    times.hdr().count_between(0, millis * 1000),
                );
            }
        }
        self.bucket("+Inf", times.hdr().len());
        self.line("_sum", histogram.sum as f64 / 1e6);
        self.line("_count", times.hdr().len() as f64);
    }

    fn bucket(&mut self, bound: &str, count: u64) {
        self.line(
            &format!("_bucket{}", format_labels(&[("le", bound)])),
            count as f64,
        );
    }

    fn line(&mut self, suffix: &str, value: f64) {
        self.text += &format!("{}{suffix} {value}\n", self.name);
    }
}

fn format_labels(labels: &[(&str, &str)]) -> String {
    let mut pairs = Vec::new();
    for (name, value) in labels {
        let escaped = value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n");
        pairs.push(format!("{name}=\"{escaped}\""));
    }
    format!("{{{}}}", pairs.join(","))
}
