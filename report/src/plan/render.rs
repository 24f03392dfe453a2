//! A plan for people.

use std::time::Duration;

use tokenswarm_common::units::{counted, figure, grouped, percent, rate, rough_time};

use super::answer::Plan;
use super::sizing::{OverTime, Sizing};
use crate::document::{Block, Tile, Visual, charts, number, paragraph, section, shown, table};
use crate::header::SIMULATED;
use crate::picture::{Axis, Chart, Line, Point};
use crate::style::Style;

/// Periods are cut down to this many in a table and in a chart, each the peak of those that it
/// stands for.
const MOST_ROWS: usize = 48;
const MOST_STEPS: usize = 600;

fn money(amount: Option<f64>) -> String {
    shown(amount, |amount| {
        if (1.0..1000.0).contains(&amount) {
            format!("{amount:.2}")
        } else {
            figure(amount)
        }
    })
}

impl Sizing {
    fn title(&self) -> String {
        if self.is_lower_bound {
            format!("{}, without prefill", self.name)
        } else {
            self.name.clone()
        }
    }

    /// Only the ends that the measurement sets.
    fn interval(&self) -> String {
        let [low, high] = self.replicas_range.map(grouped);
        match (self.may_hold_more, self.is_lower_bound) {
            (false, false) => format!("{low} to {high}"),
            (false, true) => format!("at least {low}"),
            (true, false) => format!("at most {high}"),
            (true, true) => "unknown".into(),
        }
    }

    fn tiles(&self) -> Block {
        let mut tiles = vec![
            Tile::new(grouped(self.replicas), "replicas", self.title()),
            Tile::new(
                rate(self.gpus),
                "GPUs",
                format!("in {}", counted(self.nodes, "node")),
            ),
        ];
        for (cost, caption) in [
            (self.cost_per_hour, "the cost of an hour"),
            (
                self.cost_per_million_output_tokens,
                "the cost of a million output tokens",
            ),
        ] {
            if cost.is_some() {
                tiles.push(Tile::new(money(cost), "", caption));
            }
        }
        Block::Visual(Visual::Tiles(tiles))
    }
}

impl Plan {
    /// The options side by side, then the arithmetic of each.
    pub fn render(&self, style: Style) -> String {
        let mut blocks = vec![
            Block::Title("Capacity plan".into()),
            paragraph(format!(
                "For {}, at {} utilization with {} spare.",
                self.demand,
                percent(self.utilization),
                self.spare
            )),
        ];
        if self.options.iter().any(|option| option.simulated) {
            blocks.push(paragraph(SIMULATED));
        }
        if self.options.iter().any(|option| option.is_lower_bound) {
            blocks.push(paragraph(
                "A warm matrix leaves out prefill, so it gives only a bound: real users need more.",
            ));
        }
        if let Some(best) = self.options.first() {
            blocks.push(best.tiles());
        }
        blocks.extend(section("Options", [self.options_table()]));
        let unanswered = self
            .unanswered
            .iter()
            .map(|result| format!("{}: {}.", result.name, result.reason));
        blocks.extend(section("Can't answer", [Block::List(unanswered.collect())]));
        blocks.extend(self.over_time(style));
        for option in &self.options {
            blocks.extend(section(
                format!("Arithmetic for {}", option.name),
                [Block::List(option.arithmetic.clone())],
            ));
        }
        blocks.extend(section(
            "Assumptions",
            [Block::List(self.assumptions.clone())],
        ));
        style.render(&blocks)
    }

    fn options_table(&self) -> Block {
        let head = [
            "Result",
            "One replica\nholds",
            "Replicas",
            "Within the\ninterval",
            "GPUs",
            "Nodes",
            "GPU\nkW",
            "Cost\nan hour",
            "Cost a million\noutput tokens",
        ];
        let row = |option: &Sizing| {
            vec![
                option.title(),
                figure(option.capacity_per_replica),
                grouped(option.replicas),
                option.interval(),
                rate(option.gpus),
                grouped(option.nodes),
                number(option.gpu_kilowatts),
                money(option.cost_per_hour),
                money(option.cost_per_million_output_tokens),
            ]
        };
        table(&head, 1, self.options.iter().map(row))
    }

    fn over_time(&self, style: Style) -> Vec<Block> {
        let options: Vec<_> = self
            .options
            .iter()
            .filter_map(|option| {
                Some(Scaled {
                    peak: option,
                    course: option.over_time.as_ref()?,
                })
            })
            .collect();
        let Some(first) = options.first() else {
            return Vec::new();
        };
        let period_s = first.course.period_s;
        let course = if style == Style::Html {
            course_chart(&options, period_s)
        } else {
            course_table(&options, period_s)
        };
        section("Scaled to the demand", [means_table(&options), course])
    }
}

struct Scaled<'a> {
    peak: &'a Sizing,
    course: &'a OverTime,
}

/// The most replicas in the periods `from..to`.
struct Step {
    from: usize,
    to: usize,
    replicas: u64,
}

impl Scaled<'_> {
    fn steps(&self, most: usize) -> Vec<Step> {
        let replicas = &self.course.replicas;
        let mut steps = Vec::new();
        let mut from = 0;
        for counts in replicas.chunks(replicas.len().div_ceil(most)) {
            let to = from + counts.len();
            steps.push(Step {
                from,
                to,
                replicas: counts.iter().copied().max().unwrap_or(0),
            });
            from = to;
        }
        steps
    }
}

fn means_table(options: &[Scaled]) -> Block {
    let head = [
        "Result",
        "Peak\nreplicas",
        "Mean\nreplicas",
        "Peak\nGPUs",
        "Mean\nGPUs",
        "Mean cost\nan hour",
        "Cost a million\noutput tokens",
    ];
    let row = |Scaled { peak, course }: &Scaled| {
        vec![
            peak.name.clone(),
            grouped(peak.replicas),
            figure(course.mean_replicas),
            rate(peak.gpus),
            figure(course.mean_gpus),
            money(course.mean_cost_per_hour),
            money(course.mean_cost_per_million_output_tokens),
        ]
    };
    table(&head, 1, options.iter().map(row))
}

fn course_chart(options: &[Scaled], period_s: Option<f64>) -> Block {
    let (width, unit) = match period_s {
        Some(seconds) => (seconds / 3600.0, "hours"),
        None => (1.0, "spell"),
    };
    let ends = |step: Step| {
        [step.from, step.to].map(|place| Point::solid(place as f64 * width, step.replicas as f64))
    };
    let lines = options.iter().map(|option| {
        Line::new(
            &option.peak.name,
            option.steps(MOST_STEPS).into_iter().flat_map(ends),
        )
    });
    charts(Chart::of(
        "Replicas over time",
        Axis::linear(unit),
        Axis::linear("replicas"),
        lines,
    ))
}

/// It has a row only where some option changes.
fn course_table(options: &[Scaled], period_s: Option<f64>) -> Block {
    let columns: Vec<_> = options
        .iter()
        .map(|option| option.steps(MOST_ROWS))
        .collect();
    let mut rows = Vec::new();
    let mut before = Vec::new();
    for (place, step) in columns[0].iter().enumerate() {
        let counts: Vec<_> = columns
            .iter()
            .map(|column| column[place].replicas)
            .collect();
        if counts == before {
            continue;
        }
        let from = match period_s {
            Some(seconds) => rough_time(Duration::from_secs_f64(seconds * step.from as f64)),
            None => format!("spell {}", step.from + 1),
        };
        let mut row = vec![from];
        row.extend(counts.iter().copied().map(grouped));
        rows.push(row);
        before = counts;
    }
    let mut head = vec!["Replicas from"];
    head.extend(options.iter().map(|option| option.peak.name.as_str()));
    table(&head, 1, rows)
}
