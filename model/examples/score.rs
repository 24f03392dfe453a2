//! Scores the predictor on tables of real measurements: `cargo run --example score -- [--extremes]
//! FILE.csv…`. `docs/predictions.md` has the method and the results.

#![allow(clippy::unwrap_used, reason = "a benchmark may panic")]

use std::collections::BTreeMap;

use tokenswarm_common::slo::Slo;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_model::{Axis, Estimate, Evidence, Intensity, Predictor, Workload};

const EXTREMES: &str = "--extremes";
const FITTED_ROWS: usize = 8;
/// A closed loop has outgrown the KV cache if its TTFT is this many times that of half its streams.
const QUEUED_FACTOR: f64 = 3.0;
const UNSATURATED: f64 = 0.8;
/// A sweep finds its capacity with so many streams.
const SATURATING_STREAMS: f64 = 512.0;
const TPOT_LIMITS_MS: [f64; 3] = [10.0, 15.0, 25.0];

struct Row {
    line: String,
    fields: BTreeMap<String, f64>,
}

impl Row {
    fn get(&self, name: &str) -> Option<f64> {
        self.fields.get(name).copied()
    }

    fn lengths(&self) -> [f64; 2] {
        ["input_tokens", "output_tokens"].map(|name| self.fields[name])
    }

    /// Its lengths to the nearest power of two.
    fn shape(&self) -> [i32; 2] {
        self.lengths().map(|tokens| tokens.log2().round() as i32)
    }

    fn workload(&self) -> Workload {
        let [prompt, output] = self.lengths();
        Workload::one_size(prompt.floor(), output.floor())
    }

    /// The logarithms of its lengths and of its open requests.
    fn place(&self) -> [f64; 3] {
        let [prompt, output] = self.lengths();
        let open = self.get("concurrency").unwrap_or_else(|| {
            self.fields["rate_per_s"] * output * self.fields["tpot_ms_mean"] / 1000.0
        });
        [prompt, output, open].map(f64::ln)
    }
}

#[derive(Default)]
struct Score {
    errors: Vec<f64>,
    widths: Vec<f64>,
    held: usize,
}

impl Score {
    fn add(&mut self, estimate: Estimate, right: f64) {
        self.errors.push((estimate.value / right - 1.0).abs());
        self.widths
            .push((estimate.high - estimate.low) / 2.0 / estimate.value);
        self.held += usize::from((estimate.low..=estimate.high).contains(&right));
    }

    fn line(&mut self) -> String {
        let percent = |values: &mut [f64], share: f64| {
            values.sort_by(f64::total_cmp);
            100.0 * values[((share * values.len() as f64).ceil() as usize).max(1) - 1]
        };
        let count = self.errors.len();
        format!(
            "{count} | {:.0}/{:.0} | {:.0}% | ±{:.0}%",
            percent(&mut self.errors, 0.5),
            percent(&mut self.errors, 0.9),
            100.0 * self.held as f64 / count as f64,
            percent(&mut self.widths, 0.5)
        )
    }
}

#[derive(Default)]
struct Scores {
    by_figure: BTreeMap<(&'static str, String), Score>,
    asked: usize,
    refused: usize,
}

impl Scores {
    fn add(
        &mut self,
        figure: &'static str,
        deployment: &str,
        estimate: Option<Estimate>,
        right: Option<f64>,
    ) {
        let Some((estimate, right)) = estimate.zip(right) else {
            return;
        };
        for name in ["all", deployment] {
            self.by_figure
                .entry((figure, name.into()))
                .or_default()
                .add(estimate, right);
        }
    }
}

fn main() {
    let mut scores = Scores::default();
    for path in std::env::args().skip(1).filter(|word| word != EXTREMES) {
        let text = std::fs::read_to_string(path).unwrap();
        let (head, body) = text.split_once('\n').unwrap();
        let mut deployments = BTreeMap::<_, Vec<_>>::new();
        for line in body.lines() {
            let fields = head
                .trim()
                .split(',')
                .zip(line.split(','))
                .filter_map(|(name, text)| Some((name.into(), text.parse().ok()?)))
                .collect();
            deployments
                .entry(line.split(',').next().unwrap())
                .or_default()
                .push(Row {
                    line: line.into(),
                    fields,
                });
        }
        for (name, rows) in deployments {
            score(name, head, &rows, &mut scores);
        }
    }
    println!("| Figure | Deployment | Rows | Error | Held | Range |\n|---|---|--:|--:|--:|--:|");
    for ((figure, name), score) in &mut scores.by_figure {
        println!("| {figure} | {name} | {} |", score.line());
    }
    println!(
        "\n{} of {} rows were refused.",
        scores.refused, scores.asked
    );
}

/// The row that holds the most context, and then each time the one furthest from those so far.
fn extreme_rows(rows: &[Row]) -> Vec<usize> {
    let most = |value: &dyn Fn(usize) -> f64| {
        (0..rows.len())
            .max_by(|a, b| value(*a).total_cmp(&value(*b)))
            .unwrap()
    };
    let distance = |a: usize, b: usize| {
        rows[a]
            .place()
            .iter()
            .zip(rows[b].place())
            .map(|(a, b)| (a - b).powi(2))
            .sum::<f64>()
    };
    let mut chosen = vec![most(&|place| {
        rows[place].place()[2] + (rows[place].lengths()[0] + rows[place].lengths()[1] / 2.0).ln()
    })];
    while chosen.len() < FITTED_ROWS {
        chosen.push(most(&|place| {
            chosen
                .iter()
                .map(|other| distance(place, *other))
                .fold(f64::MAX, f64::min)
        }));
    }
    chosen
}

fn score(name: &str, head: &str, rows: &[Row], scores: &mut Scores) {
    let fitted = if std::env::args().any(|word| word == EXTREMES) {
        extreme_rows(rows)
    } else {
        profile_rows(rows)
    };
    let table: String = fitted
        .iter()
        .map(|place| format!("\n{}", rows[*place].line))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{head}{table}")).unwrap();
    let sheet = tokenswarm_files::read_sheet(file.path(), Evidence::COLUMNS).unwrap();
    let predictor = Predictor::fit(Evidence::of_table(&sheet).unwrap()).unwrap();
    let sweep = |row: &Row| {
        Vec::from_iter(
            rows.iter()
                .filter(|other| other.shape() == row.shape())
                .filter_map(|other| Some((other.get("rate_per_s")?, other.get("tpot_ms_p50")?))),
        )
    };
    for (_, row) in rows
        .iter()
        .enumerate()
        .filter(|(place, _)| !fitted.contains(place))
    {
        let load = match (row.get("concurrency"), row.get("rate_per_s")) {
            (Some(_), _) if is_queued(row, rows) => continue,
            (Some(streams), _) => Intensity::Streams(streams as u32),
            (None, Some(rate))
                if sweep(row)
                    .iter()
                    .any(|(other, _)| rate <= UNSATURATED * other) =>
            {
                Intensity::Rate(rate, Gaps::Constant)
            }
            (None, _) => continue,
        };
        let found = predictor.predict(&row.workload(), predictor.evidence.fleet(), &load);
        scores.asked += 1;
        scores.refused += usize::from(found.refused.is_some() || found.overloaded);
        if row.get("concurrency") == Some(SATURATING_STREAMS) {
            scores.add(
                "saturated throughput",
                name,
                found.output_tokens_per_s,
                row.get("output_tokens_per_s"),
            );
            continue;
        }
        scores.add("TPOT", name, found.tpot_ms_mean, row.get("tpot_ms_mean"));
        match row.get("ttft_ms_p50") {
            Some(median) => scores.add("TTFT", name, found.ttft_ms_p50, Some(median)),
            None => scores.add("TTFT", name, found.ttft_ms_mean, row.get("ttft_ms_mean")),
        }
        scores.add("TTFT p99", name, found.ttft_ms_p99, row.get("ttft_ms_p99"));
    }
    for row in rows
        .iter()
        .filter(|row| row.get("concurrency") == Some(1.0))
    {
        for limit in TPOT_LIMITS_MS {
            let slo = Slo::parse(&format!("tpot.p50<{limit}ms")).unwrap();
            let Some(right) = rate_at(&sweep(row), limit) else {
                continue;
            };
            let found = predictor
                .best_load(
                    &row.workload(),
                    predictor.evidence.fleet(),
                    Axis::Rate(Gaps::Constant),
                    &slo,
                )
                .ok();
            scores.asked += 1;
            scores.refused += usize::from(found.is_none());
            scores.add("highest rate", name, found, Some(right));
        }
    }
}

/// Where a sweep's TPOT passes the limit. Its inverse falls in a straight line.
fn rate_at(sweep: &[(f64, f64)], limit: f64) -> Option<f64> {
    let pair = sweep
        .windows(2)
        .find(|pair| pair[0].1 <= limit && pair[1].1 > limit)?;
    let [(low, quick), (high, slow)] = [pair[0], pair[1]];
    Some(low + (high - low) * (1.0 / quick - 1.0 / limit) / (1.0 / quick - 1.0 / slow))
}

fn is_queued(row: &Row, rows: &[Row]) -> bool {
    let Some(streams) = row.get("concurrency") else {
        return false;
    };
    let half = rows.iter().find(|other| {
        other.lengths() == row.lengths() && other.get("concurrency") == Some(streams / 2.0)
    });
    half.is_some_and(|half| {
        row.fields["ttft_ms_mean"] > QUEUED_FACTOR * half.fields["ttft_ms_mean"]
            || is_queued(half, rows)
    })
}

/// The rows that a profile would measure.
fn profile_rows(rows: &[Row]) -> Vec<usize> {
    let of_shape = |shape| {
        Vec::from_iter(
            (0..rows.len())
                .filter(|place| rows[*place].shape() == shape && !is_queued(&rows[*place], rows)),
        )
    };
    if rows.iter().any(|row| row.get("rate_per_s").is_some()) {
        // A sweep has one stream, then saturation, and then its rates.
        let [alone, saturated, half_load] = [0, 1, 5];
        let chosen = [
            ([6, 8], alone),
            ([12, 8], alone),
            ([8, 8], half_load),
            ([10, 10], half_load),
            ([10, 6], saturated),
            ([8, 10], saturated),
        ];
        return chosen.map(|(shape, nth)| of_shape(shape)[nth]).into();
    }
    let mut shapes: Vec<_> = rows.iter().map(Row::shape).collect();
    shapes.sort_unstable();
    let inputs = [shapes[0][0], shapes[shapes.len() - 1][0]];
    let nearest_output = |input| {
        shapes
            .iter()
            .copied()
            .filter(|shape| shape[0] == input)
            .min_by_key(|shape| (shape[1] - 9).abs())
            .unwrap()
    };
    inputs
        .map(nearest_output)
        .into_iter()
        .map(of_shape)
        .flat_map(|places| [places[0], places[places.len() - 1]])
        .collect()
}
