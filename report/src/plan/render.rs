//! A plan for people.

use std::time::Duration;

use tokenswarm_common::units::{counted, figure, grouped, percent, rate, rough_time};

use super::{OverTime, Plan, Sizing};
use crate::document::{Block, Visual, number, section, shown, table};
use crate::header::SIMULATED;
use crate::picture::{Axis, Chart, Line, Point};
use crate::style::Style;

/// The table of spells is cut down to this many rows, each the peak of those that it stands for.
const MOST_ROWS: usize = 48;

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
}

impl Plan {
    /// The options side by side, then the arithmetic of each.
    pub fn render(&self, style: Style) -> String {
        let mut blocks = vec![
            Block::Title("Capacity plan".into()),
            Block::Paragraph(format!(
                "For {}, at {} utilization with {} spare.",
                self.demand,
                percent(self.utilization),
                self.spare
            )),
        ];
        blocks.extend(
            self.options
                .iter()
                .any(|option| option.simulated)
                .then(|| Block::Paragraph(SIMULATED.into())),
        );
        blocks.extend(self.options.iter().any(|option| option.is_lower_bound).then(|| {
            Block::Paragraph("A warm matrix leaves out prefill, so it gives only a bound: real users need more.".into())
        }));
        blocks.extend(self.options.first().map(|best| {
            let costs = [
                (best.cost_per_hour, "an hour"),
                (
                    best.cost_per_million_output_tokens,
                    "a million output tokens",
                ),
            ]
            .into_iter()
            .filter(|cost| cost.0.is_some());
            let counts = [
                [grouped(best.replicas), "replicas".into(), best.title()],
                [
                    rate(best.gpus),
                    "GPUs".into(),
                    format!("in {}", counted(best.nodes, "node")),
                ],
            ];
            Block::Visual(Visual::Tiles(
                counts
                    .into_iter()
                    .chain(costs.map(|(cost, what)| {
                        [money(cost), String::new(), format!("the cost of {what}")]
                    }))
                    .collect(),
            ))
        }));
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
        blocks.extend(section(
            "Options",
            [table(&head, 1, self.options.iter().map(row))],
        ));
        blocks.extend(section(
            "Can't answer",
            [Block::List(
                self.unanswered
                    .iter()
                    .map(|result| format!("{}: {}.", result.name, result.reason))
                    .collect(),
            )],
        ));
        blocks.extend(self.over_time(style));
        blocks.extend(self.options.iter().flat_map(|option| {
            section(
                format!("Arithmetic for {}", option.name),
                [Block::List(option.arithmetic.clone())],
            )
        }));
        blocks.extend(section(
            "Assumptions",
            [Block::List(self.assumptions.clone())],
        ));
        style.render(&blocks)
    }

    fn over_time(&self, style: Style) -> Vec<Block> {
        let options: Vec<(&Sizing, &OverTime)> = self
            .options
            .iter()
            .filter_map(|option| Some((option, option.over_time.as_ref()?)))
            .collect();
        let Some((_, first)) = options.first() else {
            return Vec::new();
        };
        let means = options.iter().map(|(option, scaled)| {
            vec![
                option.name.clone(),
                grouped(option.replicas),
                figure(scaled.mean_replicas),
                rate(option.gpus),
                figure(scaled.mean_gpus),
                money(scaled.mean_cost_per_hour),
                money(scaled.mean_cost_per_million_output_tokens),
            ]
        });
        let means = table(
            &[
                "Result",
                "Peak\nreplicas",
                "Mean\nreplicas",
                "Peak\nGPUs",
                "Mean\nGPUs",
                "Mean cost\nan hour",
                "Cost a million\noutput tokens",
            ],
            1,
            means,
        );
        let peaks = |scaled: &OverTime, most: usize| {
            let step = scaled.replicas.len().div_ceil(most);
            (0..)
                .step_by(step)
                .zip(scaled.replicas.chunks(step))
                .map(|(place, counts)| {
                    (
                        place,
                        (place + counts.len()),
                        counts.iter().copied().max().unwrap_or(0),
                    )
                })
                .collect::<Vec<(usize, usize, u64)>>()
        };
        let course = if style == Style::Html {
            let (unit, name) = first
                .spell_s
                .map_or((1.0, "spell"), |seconds| (seconds / 3600.0, "hours"));
            let steps = |(from, to, count): (usize, usize, u64)| {
                [from, to].map(|place| Point {
                    x: place as f64 * unit,
                    y: count as f64,
                    is_hollow: false,
                })
            };
            let lines = options.iter().map(|(option, scaled)| Line {
                name: option.name.clone(),
                points: peaks(scaled, 600).into_iter().flat_map(steps).collect(),
            });
            Block::Visual(Visual::Charts(
                Chart::of(
                    "Replicas over time",
                    (Axis::Linear, name),
                    (Axis::Linear, "replicas"),
                    lines,
                )
                .into_iter()
                .collect(),
            ))
        } else {
            let columns: Vec<_> = options
                .iter()
                .map(|(_, scaled)| peaks(scaled, MOST_ROWS))
                .collect();
            let from = |place: usize| {
                first
                    .spell_s
                    .map_or(format!("spell {}", place + 1), |seconds| {
                        rough_time(Duration::from_secs_f64(seconds * place as f64))
                    })
            };
            let is_change = |row: usize| {
                row == 0
                    || columns
                        .iter()
                        .any(|column| column[row].2 != column[row - 1].2)
            };
            let rows = columns[0]
                .iter()
                .enumerate()
                .filter(|(row, _)| is_change(*row))
                .map(|(row, (place, ..))| {
                    [from(*place)]
                        .into_iter()
                        .chain(columns.iter().map(|column| grouped(column[row].2)))
                        .collect()
                });
            table(
                &["Replicas from"]
                    .into_iter()
                    .chain(options.iter().map(|(option, _)| option.name.as_str()))
                    .collect::<Vec<_>>(),
                1,
                rows,
            )
        };
        section("Scaled to the demand", [means, course])
    }
}
