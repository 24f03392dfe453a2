//! A sweep's trials, from the best to the worst.

use crate::frontier::workload_of;
use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::units::{counted, figure};

use super::change::{Change, Verdict, signed};
use super::curves::{self, loaded_cells};
use super::measure::Measure;
use crate::document::{Answer, Block, MISSING, charts, paragraph, section, table};
use crate::header::SIMULATED;
use crate::style::Style;

/// One set-up that was tried. With neither a result nor an error, its turn hasn't come.
pub struct Entrant {
    pub name: String,
    pub command: String,
    pub run: Option<Run>,
    pub error: Option<String>,
}

pub struct Ranking {
    entrants: Vec<Entrant>,
    /// The sweep's folder.
    folder: String,
    /// Places among the entrants, the best first. Those without a score are left out.
    order: Vec<usize>,
}

/// What a result is ranked by: a search's answer, or else its best cell with the repeats of that.
struct Score<'a> {
    run: &'a Run,
    value: f64,
    cells: Vec<&'a Cell>,
}

fn measure_of(run: &Run) -> Measure {
    if run.workload.slo.is_some() {
        Measure::GOODPUT
    } else {
        Measure::THROUGHPUT
    }
}

impl<'a> Score<'a> {
    fn of(run: &'a Run) -> Option<Self> {
        if run.is_search() {
            let answer = tokenswarm_decide::verdict::trusted_limit(run)?;
            return Some(Self {
                run,
                value: answer.load(),
                cells: vec![answer],
            });
        }
        let mut loads = BTreeMap::<_, Vec<_>>::new();
        for cell in loaded_cells(run) {
            loads.entry(cell.load_label()).or_default().push(cell);
        }
        let scores = loads.into_values().filter_map(|cells| {
            Some(Self {
                run,
                value: measure_of(run).over(&cells)?.value,
                cells,
            })
        });
        scores
            .filter(|score| score.value > 0.0)
            .max_by(|a, b| a.value.total_cmp(&b.value))
    }

    fn against(&self, best: &Self) -> Option<Change> {
        if self.run.is_search() {
            return Change::of_answers(best.run, self.run);
        }
        let mut measure = measure_of(self.run);
        // Two cells of one load were sent the same requests.
        if self.cells[0].label() == best.cells[0].label() {
            measure = measure.of_same_seed(best.cells[0], self.cells[0]);
        }
        Change::of(measure, &best.cells, &self.cells)
    }

    /// Its name, and its unit.
    fn kind(&self) -> (&'static str, &'static str) {
        let cell = self.cells[0];
        if self.run.is_search() {
            (
                "highest load that meets the SLO",
                crate::load::unit(self.run, cell),
            )
        } else if self.run.workload.slo.is_some() {
            ("goodput", "requests/s")
        } else {
            ("throughput", cell.work().map_or("tok/s", |(_, unit)| unit))
        }
    }
}

impl Ranking {
    pub fn of(entrants: Vec<Entrant>, folder: &str) -> Self {
        let value = |place: usize| Some(Score::of(entrants[place].run.as_ref()?)?.value);
        let mut order: Vec<_> = (0..entrants.len())
            .filter_map(|place| Some((place, value(place)?)))
            .collect();
        order.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        Self {
            order: order.into_iter().map(|(place, _)| place).collect(),
            entrants,
            folder: folder.into(),
        }
    }

    pub fn best(&self) -> Option<usize> {
        self.order.first().copied()
    }

    /// The others that differ from the best by no more than noise.
    pub fn tied(&self) -> Vec<usize> {
        let is_tied = |place: &usize| {
            self.against_best(*place)
                .is_some_and(|change| change.verdict != Verdict::Worse)
        };
        self.order.iter().copied().skip(1).filter(is_tied).collect()
    }

    pub fn has_no_result(&self) -> bool {
        self.runs().is_empty()
    }

    pub fn has_untrusted(&self) -> bool {
        self.runs().iter().any(|(_, run)| has_untrusted(run))
    }

    fn runs(&self) -> Vec<(&str, &Run)> {
        self.entrants
            .iter()
            .filter_map(|entrant| Some((entrant.name.as_str(), entrant.run.as_ref()?)))
            .collect()
    }

    fn score(&self, place: usize) -> Option<Score<'_>> {
        Score::of(self.entrants[place].run.as_ref()?)
    }

    fn against_best(&self, place: usize) -> Option<Change> {
        self.score(place)?.against(&self.score(self.best()?)?)
    }

    pub fn render(&self, style: Style) -> String {
        let runs = self.runs();
        let mut blocks = vec![
            Block::Title("Sweep".into()),
            paragraph(format!(
                "{} of {} measured.",
                runs.len(),
                counted(self.entrants.len() as u64, "set-up")
            )),
        ];
        if runs.iter().any(|(_, run)| run.target.simulated) {
            blocks.push(paragraph(SIMULATED));
        }
        blocks.push(self.answer().into());
        blocks.extend(section("Ranking", [self.table()]));
        blocks.push(charts(curves::charts(&runs)));
        if !style.is_brief() || runs.iter().any(|(_, run)| loaded_cells(run).count() > 1) {
            blocks.extend(section(
                "Throughput against each user's speed",
                [
                    paragraph("No other cell of its workload beats one of these in both."),
                    front(&runs),
                ],
            ));
        }
        for entrant in &self.entrants {
            blocks.extend(section(
                format!("{} failed", entrant.name),
                entrant.error.clone().map(Block::Code),
            ));
        }

        style.render(&blocks)
    }

    fn table(&self) -> Block {
        let tied = self.tied();
        let mut rows = Vec::new();
        for (rank, place) in (1..).zip(&self.order) {
            let Some(score) = self.score(*place) else {
                continue;
            };
            let rank = if tied.contains(place) || rank == 1 && !tied.is_empty() {
                "1, tied".into()
            } else {
                rank.to_string()
            };
            let change = self
                .against_best(*place)
                .filter(|_| Some(*place) != self.best());
            rows.push(vec![
                rank,
                self.entrants[*place].name.clone(),
                score.cells[0].load_label(),
                figure(score.value),
                change.map_or(MISSING.into(), |change| signed(change.change)),
            ]);
        }
        for (_, entrant) in self
            .entrants
            .iter()
            .enumerate()
            .filter(|(place, _)| !self.order.contains(place))
        {
            let why = match &entrant.run {
                Some(run) if has_untrusted(run) => "its figures can't be trusted",
                Some(run) if run.workload.slo.is_some() => "nothing met the SLO",
                Some(_) => "no cell fits",
                None if entrant.error.is_some() => "failed",
                None => "not run",
            };
            rows.push(vec![
                MISSING.into(),
                entrant.name.clone(),
                why.into(),
                MISSING.into(),
                MISSING.into(),
            ]);
        }
        let unit = self
            .best()
            .and_then(|best| self.score(best))
            .map_or("Score", |score| score.kind().1);
        table(
            &["Rank", "Set-up", "Cell", unit, "Against\nthe best"],
            3,
            rows,
        )
    }

    fn answer(&self) -> Answer {
        let Some((best, score)) = self
            .best()
            .and_then(|best| Some((&self.entrants[best], self.score(best)?)))
        else {
            return Answer::of(vec![format!(
                "No set-up has a figure to rank. Their results and their servers' logs are in {}.",
                self.folder
            )]);
        };
        let (kind, unit) = score.kind();
        let mut text = format!(
            "{} has the best {kind}: {} {unit}.",
            best.name,
            figure(score.value)
        );
        let tied: Vec<_> = self
            .tied()
            .into_iter()
            .map(|place| self.entrants[place].name.as_str())
            .collect();
        if !tied.is_empty() {
            text += &format!(
                " It is a tie with {}: they differ by less than the noise.",
                tied.join("; ")
            );
        }
        let doubtful: Vec<_> = self
            .runs()
            .into_iter()
            .filter(|(_, run)| has_untrusted(run))
            .map(|(name, _)| name)
            .collect();
        if !doubtful.is_empty() {
            text += &format!(
                " Cells that can't be trusted are left out, and might change this: see {}.",
                doubtful.join("; ")
            );
        }
        Answer::of(vec![text]).then("To serve with it", Some(best.command.clone()))
    }
}

/// A search fails its heavier probes on purpose.
fn has_untrusted(run: &Run) -> bool {
    match run.confirming_cell() {
        Some(answer) => answer.status.is_untrusted(),
        None => run.cells.iter().any(|cell| cell.status.is_untrusted()),
    }
}

/// The cells that no other of their workload beats in both throughput and a user's speed.
fn front(runs: &[(&str, &Run)]) -> Block {
    struct Spot<'a> {
        name: &'a str,
        cell: &'a Cell,
        total: f64,
        each: f64,
    }
    let mut spots = Vec::new();
    for (name, run) in runs {
        spots.extend(loaded_cells(run).filter_map(|cell| {
            Some(Spot {
                name,
                cell,
                total: cell.output_tokens_per_s?,
                each: cell.request_tokens_per_s?,
            })
        }));
    }
    spots.sort_by(|a, b| {
        a.cell
            .context_tokens
            .cmp(&b.cell.context_tokens)
            .then(b.each.total_cmp(&a.each))
    });
    let mut most = BTreeMap::new();
    let mut rows = Vec::new();
    for Spot {
        name,
        cell,
        total,
        each,
    } in spots
    {
        let most = most.entry(workload_of(cell)).or_insert(0.0);
        if total > *most {
            *most = total;
            rows.push(vec![name.into(), cell.label(), figure(each), figure(total)]);
        }
    }
    table(
        &["Set-up", "Cell", "tok/s for\neach user", "Total\ntok/s"],
        2,
        rows,
    )
}
