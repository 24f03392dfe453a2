//! Which cell comes next, given those so far.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use tokenswarm_common::images::Images;
use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{self, CacheMode, Cell, Phase, Run, Status};
use tokenswarm_common::seed::mix;
use tokenswarm_common::stages::Stages;

use super::cell_key::{CellKey, Load};
use super::cell_plan::{CellPlan, End, PREFILL_BUDGET, Rules, Timed, Workload};
use super::estimate::{self, Estimate};
use super::means::Means;
use super::profile;
use super::rows::Rows;
use super::sessions::Plays;
use super::varied::Varied;
use super::{grid, matrix, reuse, search};
use crate::error::Error;
use crate::experiment::Profile;
use crate::experiment::{Experiment, Loads, Source};
use crate::progress::Progress;
use crate::settings::{KvCapacity, Length, Prefix, Settings};
use crate::target::{Limits, PromptSizes};

/// A quick prefill row takes enough samples for its median to have an interval. A slow one takes
/// one.
const PREFILL_END: End = End::Samples {
    most: 8,
    budget: PREFILL_BUDGET,
};

/// A search's first sessions fill this share of the KV cache, or are the usual number if its size
/// is unknown.
const FIRST_SHARE_OF_CACHE: f64 = 0.5;
const USUAL_SESSIONS: f64 = 4.0;
const MOST_FIRST_SESSIONS: f64 = 64.0;
const SUGGESTED_PRECISION: f64 = 0.01;

pub(crate) struct Planner<'a> {
    experiment: &'a Experiment,
    settings: &'a Settings,
    limits: Limits,
    /// None for the speed matrix.
    varied: Option<Varied<'a>>,
}

/// The cell whose turn it is.
pub(crate) struct Due {
    /// Its place in the result.
    pub(crate) index: usize,
    pub(crate) plan: CellPlan,
    pub(crate) cells_done: usize,
}

fn is_due(cell: &&Cell) -> bool {
    cell.status == Status::NotRun
}

fn require_measurable_slo(settings: &Settings, limits: &Limits) -> Result<(), Error> {
    let mut clauses = settings.cells.slo.iter().flat_map(|slo| &slo.clauses);
    match clauses.find(|clause| {
        clause
            .limit
            .is_some_and(|limit| limit.time != LimitedTime::Latency)
    }) {
        Some(clause) if limits.has_whole_replies => Err(Error::Input(format!(
            "these replies aren't streamed, so {} can't be measured. Limit the latency, \
                 such as latency.p99<2s.",
            clause.text
        ))),
        _ => Ok(()),
    }
}

/// Of any cell that is yet to run.
pub(crate) fn most_streams(cells: &[Cell]) -> u32 {
    cells
        .iter()
        .filter(is_due)
        .map(Cell::streams)
        .max()
        .unwrap_or(0)
}

impl<'a> Planner<'a> {
    /// Fits any file's rows to the server.
    pub(crate) fn new(
        experiment: &'a Experiment,
        settings: &'a Settings,
        limits: Limits,
    ) -> Result<Self, Error> {
        if let Some(cap) = settings.cells.max_tokens
            && cap < limits.least_output
        {
            return Err(Error::Input(format!(
                "the server takes no cap on output under {}, and --max-tokens is {cap}. Raise it.",
                limits.least_output
            )));
        }
        require_measurable_slo(settings, &limits)?;
        let rows = |file, replay| {
            Ok(Varied::Rows(Arc::new(Rows::select(
                file, replay, settings, &limits,
            )?)))
        };
        let of_source = |source: &'a Source| match source {
            Source::Mix(mix) => Ok(Varied::Mix(mix, RefCell::default())),
            Source::File(file) => rows(file, None),
            Source::Sessions(sessions) => Ok(Varied::Sessions(Arc::new(Plays::select(
                sessions, settings, &limits,
            )?))),
        };
        let varied = match experiment {
            Experiment::Matrix(_) => None,
            Experiment::Profile(_) => Some(Varied::Profile),
            Experiment::Cells { source, .. } => Some(of_source(source)?),
            Experiment::Search(search) => Some(of_source(&search.source)?),
            Experiment::Replay { file, replay } => Some(rows(file, Some(*replay))?),
        };
        Ok(Self {
            experiment,
            settings,
            limits,
            varied,
        })
    }

    /// The cells of a new run. A search and a profile have only their first.
    pub(crate) fn first_cells(&self) -> Result<Vec<Cell>, Error> {
        let Self {
            settings, limits, ..
        } = self;
        if let Some(cap) = settings.cells.max_in_flight
            && (cap as usize) < limits.capacities.len()
        {
            return Err(Error::Input(format!(
                "--max-in-flight {cap} leaves a replica without load. Give at least one for each."
            )));
        }
        let loads = match self.experiment {
            Experiment::Matrix(matrix) => return matrix::cells(matrix, &settings.cells, limits),
            Experiment::Profile(profile) => {
                return Ok(vec![self.sizer(*profile).first().to_cell()]);
            }
            Experiment::Cells {
                loads: Loads::Streams(asked),
                ..
            } => grid::levels(asked, &settings.cells, limits)?
                .into_iter()
                .map(Load::Streams)
                .collect(),
            Experiment::Cells {
                loads: Loads::Rates(rates),
                ..
            } => rates.iter().copied().map(Load::Rate).collect(),
            Experiment::Cells {
                loads: Loads::Stages(stages),
                ..
            } => vec![Load::Stages {
                mean_rate: stages.mean_rate(),
            }],
            Experiment::Replay { .. } => vec![Load::Replay {
                mean_rate: self.rows().and_then(Rows::mean_rate),
            }],
            Experiment::Search(search) => {
                let first = self
                    .sessions_that_fit()
                    .filter(|_| search.range.is_open())
                    .unwrap_or(search.range.first);
                vec![search::load_at(search.range.axis, first)]
            }
        };
        self.varied.as_ref().map_or(Ok(Vec::new()), |varied| {
            varied.cells(&loads, settings, limits)
        })
    }

    pub(crate) fn next(&self, cells: &[Cell]) -> Option<Due> {
        let mut index = cells.iter().position(|cell| is_due(&cell))?;
        if self.reuses_prefill() {
            index = reuse::in_turn(index, cells);
        }
        let mut plan = self.plan(&cells[index], cells);
        if matches!(self.experiment, Experiment::Search(_)) {
            search::size_probe(&mut plan, cells, self.limits.token_time);
            plan.draw_seed = search::seed_true_to_label(&plan, self.limits.context);
        }
        Some(Due {
            index,
            plan,
            cells_done: cells.iter().filter(|cell| cell.status.has_run()).count(),
        })
    }

    /// Changes the list by what the cell at `index` has shown.
    pub(crate) fn follow_up(&self, run: &mut Run, index: usize) {
        match self.experiment {
            Experiment::Search(search) => {
                let plan = self.plan(&run.cells[index], &run.cells);
                search::advance(search, &plan, run);
            }
            Experiment::Matrix(_) if self.settings.kv_capacity != KvCapacity::Unlimited => {
                matrix::end_row_if_full(&mut run.cells[index..], &self.limits)
            }
            Experiment::Profile(profile) if index + 1 == run.cells.len() => {
                let next = self.sizer(*profile).next(&run.cells);
                run.cells.extend(next.map(|key| key.to_cell()));
            }
            Experiment::Matrix(_)
            | Experiment::Cells { .. }
            | Experiment::Replay { .. }
            | Experiment::Profile(_) => {}
        }
    }

    fn is_profile(&self) -> bool {
        matches!(self.experiment, Experiment::Profile(_))
    }

    fn sizer(&self, profile: Profile) -> profile::Sizer<'_> {
        profile::Sizer {
            profile,
            limits: &self.limits,
            replicas: self
                .settings
                .setup
                .replicas
                .unwrap_or(self.limits.capacities.len() as u32),
            time: self
                .settings
                .cells
                .length
                .duration()
                .unwrap_or(Length::USUAL_DURATION),
        }
    }

    /// Each stream repeats a prompt of its own.
    fn is_private_and_warm(&self) -> bool {
        let settings = &self.settings.cells;
        self.varied.is_none()
            && settings.cache == CacheMode::Warm
            && settings.prefix == Prefix::Unique
    }

    fn reuses_prefill(&self) -> bool {
        self.is_private_and_warm() && self.settings.cells.has_new_prompts
    }

    fn plan(&self, cell: &Cell, all: &[Cell]) -> CellPlan {
        let settings = &self.settings.cells;
        let key = CellKey::of(cell);
        let workload = match &self.varied {
            Some(varied) => varied.workload(&key, settings),
            None => Workload::Fixed {
                shared_tokens: matrix::shared_tokens(&key, settings),
                cache: if key.load == Load::Prefill {
                    CacheMode::Cold
                } else {
                    settings.cache
                },
            },
        };
        let prompt_tokens = matrix::prompt_tokens(&key, &self.limits);
        let means = match &self.varied {
            Some(varied) => varied.means_in(&key, self.settings, &self.limits),
            None => Means::of_one_size(prompt_tokens, key.max_tokens),
        };
        // Under speculation the text decides the speed, so each row draws its own.
        let extends = settings.precision.is_some()
            && self.is_private_and_warm()
            && !self.limits.speculates
            && cell.phase == Phase::Decode;
        CellPlan {
            neighbour: reuse::neighbour(cell, all).filter(|_| self.is_private_and_warm()),
            primes_its_row: self.reuses_prefill() && reuse::primes_its_row(cell, all),
            text_row: if extends {
                reuse::extended_row(cell, all)
            } else {
                key.context_tokens
            },
            load: key.load,
            workload,
            end: self.end(&key),
            context_tokens: key.context_tokens,
            max_tokens: key.max_tokens,
            prompt_tokens,
            means,
            batch_size: key.batch_size,
            neighbours_prefill_s: estimate::by_neighbours(all, key.context_tokens),
            repeat: key.repeat,
            confirms: key.confirms,
            rules: self.rules(),
            draw_seed: self.draw_seed(&key),
            prefill_s: estimate::prefill_s(all, key.context_tokens)
                * f64::from(key.batch_size.unwrap_or(1)),
        }
    }

    fn end(&self, key: &CellKey) -> End {
        match (key.load, self.settings.cells.length) {
            _ if self.is_profile() => End::Requests(profile::requests(key)),
            (Load::Prefill, _) => PREFILL_END,
            (Load::Stages { .. }, _) => End::After(Timed {
                duration: self.stages().length(),
                warmup: Some(Duration::ZERO),
                may_stretch: false,
            }),
            (Load::Replay { .. }, _) => {
                End::Requests(self.rows().map_or(0, |rows| rows.spool.count))
            }
            (Load::Streams(_) | Load::Rate(_), Length::Requests(count)) => End::Requests(count),
            (Load::Streams(_) | Load::Rate(_), Length::Timed { duration, warmup }) => {
                End::After(Timed {
                    duration: duration.unwrap_or(Length::USUAL_DURATION),
                    warmup,
                    may_stretch: duration.is_none(),
                })
            }
        }
    }

    /// Empty unless the run has them.
    fn stages(&self) -> Stages {
        match self.experiment {
            Experiment::Cells {
                loads: Loads::Stages(stages),
                ..
            } => stages.clone(),
            _ => Stages::default(),
        }
    }

    fn rules(&self) -> Rules {
        let settings = &self.settings.cells;
        let switches = self.settings.target.extra_body.get("chat_template_kwargs");
        Rules {
            task: self.limits.api.task(),
            has_whole_replies: self.limits.has_whole_replies,
            slo: settings.slo.clone(),
            is_probe: matches!(self.experiment, Experiment::Search(_)),
            respects_eos: settings.respect_eos,
            precision: settings.precision,
            is_thinking_off: switches.is_some_and(|switches| {
                switches["enable_thinking"] == false || switches["thinking"] == false
            }),
            timeout: settings.timeout,
            stages: self.stages(),
            gaps: settings.gaps,
            max_in_flight: settings.max_in_flight,
        }
    }

    /// Cells share one draw of lengths and times, so that they differ only in their load. A repeat
    /// gets its own, and so does each probe of a search, or all would share one draw's luck.
    fn draw_seed(&self, key: &CellKey) -> u64 {
        let seed = self.settings.workload.seed;
        if matches!(self.experiment, Experiment::Search(_)) {
            mix(&[seed, key.to_cell().load().to_bits(), key.confirms.into()])
        } else if key.repeat > 0 {
            mix(&[seed, key.repeat.into()])
        } else {
            seed
        }
    }

    fn rows(&self) -> Option<&Rows> {
        match self.varied.as_ref()? {
            Varied::Rows(rows) => Some(rows),
            Varied::Mix(..) | Varied::Sessions(_) | Varied::Profile => None,
        }
    }

    fn plays(&self) -> Option<&Plays> {
        match self.varied.as_ref()? {
            Varied::Sessions(plays) => Some(plays),
            Varied::Mix(..) | Varied::Rows(_) | Varied::Profile => None,
        }
    }

    /// Where a search of sessions begins. Each probe must first fill the cache, so a good guess
    /// saves much time.
    fn sessions_that_fit(&self) -> Option<f64> {
        let context_tokens = self.plays()?.means.prompt_tokens();
        let capacities = self
            .limits
            .capacities
            .iter()
            .map(|capacity| Some(capacity.as_ref()?.tokens));
        let fitting = capacities
            .sum::<Option<u64>>()
            .map(|tokens| FIRST_SHARE_OF_CACHE * tokens as f64 / context_tokens);
        Some(
            fitting
                .unwrap_or(USUAL_SESSIONS)
                .clamp(1.0, MOST_FIRST_SESSIONS)
                .floor(),
        )
    }

    /// The prompts are the user's own text.
    pub(crate) fn sends_real_text(&self) -> bool {
        self.rows().is_some_and(|rows| rows.is_real_text)
    }

    /// What must be calibrated for the cells that are yet to run.
    pub(crate) fn prompt_sizes(&self, cells: &[Cell]) -> Option<PromptSizes> {
        if self.sends_real_text() {
            // One made-up image shows whether the server drops them.
            let has_images = self
                .experiment
                .file()
                .is_some_and(|file| file.summary.rows_with_images > 0);
            return has_images.then(|| PromptSizes {
                exact: Vec::new(),
                varies: false,
                images: vec![Images {
                    count: 1,
                    ..Images::default()
                }],
            });
        }
        let varies = self.varied.is_some();
        let mut exact = Vec::new();
        if !varies || !self.settings.cells.contexts.is_empty() {
            let size = |cell| matrix::prompt_tokens(&CellKey::of(cell), &self.limits);
            exact = grid::sorted(cells.iter().filter(is_due).map(size));
        }
        Some(PromptSizes {
            exact,
            varies,
            images: self.experiment.images(&self.settings.cells),
        })
    }

    pub(crate) fn file_notes(&self) -> &[String] {
        match &self.varied {
            Some(Varied::Rows(rows)) => &rows.notes,
            Some(Varied::Sessions(plays)) => &plays.notes,
            Some(Varied::Mix(..) | Varied::Profile) | None => &[],
        }
    }

    pub(crate) fn too_short_note(&self, least_tokens: u32) -> Option<String> {
        self.rows()?.too_short_note(least_tokens)
    }

    /// The result's record of the requests.
    pub(crate) fn describe(&self, cells: &[Cell]) -> result::Workload {
        let settings = &self.settings.cells;
        let max_tokens = match cells.first() {
            Some(first) if self.varied.is_some() => first.max_tokens,
            _ => matrix::max_tokens(settings, &self.limits),
        };
        let mut workload = result::Workload {
            endpoint: self.settings.target.api.name().into(),
            whole_replies: self.limits.has_whole_replies,
            sessions: self.plays().is_some(),
            prefix: settings.prefix.to_string(),
            cache: settings.cache.name().into(),
            max_tokens,
            name: self.varied.as_ref().map(|varied| varied.name().into()),
            slo: settings.slo.as_ref().map(ToString::to_string),
            respect_eos: settings.respect_eos,
            ..self.settings.workload.clone()
        };
        // A replay is as long as its trace, and a profile's cells as their requests.
        if !self.is_profile() && self.rows().is_none_or(|rows| rows.span.is_zero()) {
            workload.duration_s = settings
                .length
                .duration()
                .map(|duration| duration.as_secs_f64());
            workload.requests = settings.length.requests();
        }
        workload
    }

    pub(crate) fn announce<'r>(&self, run: &'r Run) -> Progress<'r> {
        Progress::Planned {
            run,
            estimate: self.time_left(&run.cells),
            with_precision: self.time_with_precision(&run.cells),
        }
    }

    pub(crate) fn announce_cell<'r>(&self, cells: &'r [Cell], due: &Due) -> Progress<'r> {
        Progress::Began {
            cell: &cells[due.index],
            done: due.cells_done,
            of: due.cells_done + cells.iter().filter(is_due).count(),
            left: self.time_left(cells),
        }
    }

    /// For all cells that are yet to run, and for the probes that a search usually has left.
    pub(crate) fn time_left(&self, cells: &[Cell]) -> Duration {
        let of_cells = self.time_at(self.settings.cells.precision, cells);
        match self.experiment {
            Experiment::Profile(profile) => of_cells.max(self.sizer(*profile).time_left(cells)),
            _ => of_cells,
        }
    }

    /// None unless `--precision` could be added, and would shorten the run.
    fn time_with_precision(&self, cells: &[Cell]) -> Option<Duration> {
        let settings = &self.settings.cells;
        let time = self.time_at(Some(SUGGESTED_PRECISION), cells);
        let fits = self.varied.is_none() && settings.slo.is_none() && !settings.respect_eos;
        (fits && time < self.time_left(cells)).then_some(time)
    }

    fn time_at(&self, precision: Option<f64>, cells: &[Cell]) -> Duration {
        let mut estimate = Estimate::new(&self.settings.cells, cells, self.limits.token_time);
        for cell in cells {
            if is_due(&cell) {
                let mut plan = self.plan(cell, cells);
                plan.rules.precision = precision.filter(|_| !self.limits.speculates);
                match self.experiment {
                    Experiment::Search(_) => {
                        for probe in search::probes_left(&plan, cells, self.limits.token_time) {
                            estimate.add(&probe);
                        }
                    }
                    _ => estimate.add(&plan),
                }
            }
            estimate.pass(cell);
        }
        let seconds = estimate.seconds();
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }
}
