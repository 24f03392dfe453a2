//! The flags of `predict`.

use std::path::PathBuf;

use clap::Args;
use tokenswarm_common::slo::Slo;

use super::requests::Requests;
use super::results::Printing;
use super::traffic::Reading;
use super::values;

#[derive(Args)]
pub(crate) struct Predict {
    /// Results of one deployment, such as its profile, or one CSV of measurements
    #[arg(required = true, value_name = "RESULT")]
    pub(crate) results: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) printing: Printing,
    /// Requests a second in all: 5,10,20
    #[arg(long, value_delimiter = ',', value_parser = values::rate, help_heading = "Load")]
    pub(crate) rate: Vec<f64>,
    /// Streams in all, or coding agents' sessions at once: 8,64
    #[arg(
        long,
        value_name = "N",
        value_delimiter = ',',
        value_parser = values::streams,
        help_heading = "Load"
    )]
    pub(crate) concurrency: Vec<u32>,
    /// Find the highest rate, or the most sessions, within this, such as 'ttft.p99<2s,tpot.p95<50ms'
    #[arg(long, value_parser = Slo::parse, help_heading = "Load")]
    pub(crate) slo: Option<Slo>,
    /// Play --trace this many times as fast [default: 1]
    #[arg(
        long,
        value_name = "FACTOR",
        value_parser = values::rate,
        requires = "trace",
        conflicts_with_all = ["rate", "concurrency", "slo"],
        help_heading = "Load"
    )]
    pub(crate) speed: Option<f64>,
    /// The replicas to predict for [default: those that were measured]
    #[arg(long, value_name = "N", value_parser = values::count::<20_000>, help_heading = "Load")]
    pub(crate) replicas: Option<u32>,
    /// The replicas that were behind the measured URLs [default: the result's]
    #[arg(long, value_name = "N", value_parser = values::count::<1_000_000>, help_heading = "Load")]
    pub(crate) measured_replicas: Option<u32>,
    #[command(flatten)]
    pub(crate) requests: Requests,
    #[command(flatten)]
    pub(crate) reading: Reading,
}
