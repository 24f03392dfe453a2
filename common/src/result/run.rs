//! One run: what was measured, with what, and by whom.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cell::{Cell, Phase};
use super::cluster::WorkerCount;
use super::sampling::Sampling;
use super::search::Search;
use super::stability::Stability;
use super::workload::Workload;

/// The format that is written. Earlier ones are migrated when they are read.
pub const FORMAT_VERSION: u32 = 2;

/// As in [`Run::imported_from`].
pub const LLM_INFERENCE_BENCH: &str = "llm-inference-bench";

/// One run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Run {
    pub format_version: u32,
    /// Every planned cell was reached.
    pub complete: bool,
    /// Why an incomplete run stopped.
    pub stopped: Option<String>,
    #[serde(default)]
    pub tool_version: String,
    /// The other tool whose file this was made from.
    pub imported_from: Option<String>,
    /// RFC 3339, in UTC.
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    pub target: Target,
    #[serde(default)]
    pub workload: Workload,
    #[serde(default)]
    pub setup: Setup,
    /// Every agent that took part.
    #[serde(default)]
    pub agents: Vec<Agent>,
    pub cells: Vec<Cell>,
    /// Attempts that were stopped early, and whose cells have been begun again.
    #[serde(default)]
    pub partial_cells: Vec<Cell>,
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub diagnosis: Diagnosis,
    /// Null if the run had no reference load.
    pub stability: Option<Stability>,
    /// The outcome of a search.
    pub search: Option<Search>,
    /// Null unless `--slo` has judged it by another SLO than it ran with.
    pub rejudged: Option<Rejudged>,
}

/// What a run was, before it was judged by another SLO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Rejudged {
    pub ran_with_slo: Option<String>,
    /// Its cells are that search's probes, in the order of their loads.
    pub was_search: bool,
    /// The load that this search was sure of, by its own SLO.
    #[serde(default)]
    pub searched_load: Option<f64>,
}

impl Run {
    pub fn has_changed_speed(&self) -> bool {
        self.stability
            .as_ref()
            .is_some_and(|stability| stability.changed_at.is_some())
    }

    /// False if the server changed while this cell ran, or later.
    pub fn is_after_any_change(&self, cell: &Cell) -> bool {
        let changed_at = self
            .stability
            .as_ref()
            .and_then(|stability| stability.changed_at);
        let is_after = |sampling: &Sampling| sampling.pass >= changed_at;
        !cell.outgrown && cell.sampling.as_ref().is_none_or(is_after)
    }

    /// The cells that tell of the server as it was at the end.
    pub fn current_cells(&self) -> impl Iterator<Item = &Cell> + Clone {
        self.cells
            .iter()
            .filter(|cell| self.is_after_any_change(cell))
    }

    /// The tool that measured it, with its version.
    pub fn tool(&self) -> String {
        format!(
            "{} {}",
            self.imported_from.as_deref().unwrap_or("tokenswarm"),
            self.tool_version
        )
        .trim()
        .into()
    }

    /// It is another tool's, and its file allows none of our checks.
    pub fn is_unchecked(&self) -> bool {
        self.imported_from
            .as_deref()
            .is_some_and(|tool| tool != LLM_INFERENCE_BENCH)
    }

    /// Its speed then says little of any real text's.
    pub fn speculated_on_made_up_text(&self) -> bool {
        !self.workload.own_text && self.cells.iter().any(|cell| cell.speculation().is_some())
    }

    /// Whether any cell is of this phase.
    pub fn has_phase(&self, phase: Phase) -> bool {
        self.cells.iter().any(|cell| cell.phase == phase)
    }

    /// Its cells are a search's probes.
    pub fn is_search(&self) -> bool {
        self.search.is_some() || self.workload.asked.contains_key("search")
    }

    /// A search, or one that is now judged by another SLO and so has no answer of its own.
    pub fn was_search(&self) -> bool {
        self.is_search() || self.rejudged.as_ref().is_some_and(|was| was.was_search)
    }

    /// Its cells were chosen to pin a model of the server.
    pub fn is_profile(&self) -> bool {
        self.workload.asked.contains_key(crate::profile::NAME)
    }

    /// Whether it is a decode cell of the matrix whose prompts are cached.
    pub fn is_warm(&self, cell: &Cell) -> bool {
        cell.phase == Phase::Decode
            && cell.workload.is_none()
            && self.workload.has_cache(super::CacheMode::Warm)
    }

    /// As the user gave them, or else one for each worker that decodes, or for each URL.
    pub fn replica_count(&self) -> u32 {
        self.setup
            .replicas
            .or(self.target.workers.map(|count| count.serving))
            .unwrap_or(self.target.replicas.len() as u32)
            .max(1)
    }

    /// The probe that confirms a search's answer.
    pub fn confirming_cell(&self) -> Option<&Cell> {
        let search = self.search.as_ref()?;
        let at_its_rate = || {
            self.cells.iter().rfind(|cell| {
                cell.rate_per_s.is_some() && cell.rate_per_s == search.best_rate_per_s
            })
        };
        search
            .confirming_cell
            .map_or_else(at_its_rate, |place| self.cells.get(place))
    }

    /// Of a search, its answer: the confirmed load, less what classes sent at rates of their own.
    pub fn searched_load(&self) -> Option<f64> {
        let load = self.confirming_cell()?.load();
        Some(crate::units::tidy(
            load - self.search.as_ref()?.fixed_rate_per_s.unwrap_or(0.0),
        ))
    }

    /// It is only a plan.
    pub fn has_measured_nothing(&self) -> bool {
        self.partial_cells.is_empty()
            && self
                .cells
                .iter()
                .all(|cell| !cell.status.has_run() && !cell.partial)
    }

    /// Its classes have settings of their own.
    pub fn has_tenants(&self) -> bool {
        self.cells.iter().any(|cell| cell.has_tenants)
    }

    /// The text of `result.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a result has only text keys") + "\n"
    }

    /// Writes its JSON without holding that in memory.
    pub fn write_json(&self, to: &mut dyn std::io::Write) -> std::io::Result<()> {
        serde_json::to_writer_pretty(&mut *to, self)?;
        to.write_all(b"\n")
    }
}

/// What was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Target {
    pub engine: String,
    pub version: Option<String>,
    pub model: String,
    pub max_context_tokens: Option<u32>,
    /// Of all replicas together.
    pub kv_capacity_tokens: Option<u64>,
    pub kv_capacity_source: Option<String>,
    /// The figures come from `tokenswarm sim`.
    pub simulated: bool,
    /// Null unless a router's list or their metrics tell.
    pub workers: Option<WorkerCount>,
    pub replicas: Vec<Replica>,
}

/// One of the servers that the load was spread over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Replica {
    /// Its URL, and for a loopback URL that several hosts have, the agent next to it.
    pub name: String,
    pub url: String,
    /// The path that the requests went to, if it isn't the usual one under `/v1`.
    pub route: Option<String>,
    pub kv_capacity_tokens: Option<u64>,
    pub running_limit: Option<u32>,
    pub cache_block_tokens: Option<u32>,
    /// Request fields sent beyond the standard ones.
    pub extensions: Vec<String>,
    /// How prompts were sized: `tokenizer`, `usage` or `estimate`.
    pub calibration_method: Option<String>,
    /// From words of the built-in text to the server's count of tokens.
    pub calibration: BTreeMap<u32, u32>,
}

/// What no measurement shows: the report's header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Setup {
    /// From `--meta` and from the server.
    pub meta: BTreeMap<String, String>,
    pub launch_command: Option<String>,
    /// What the server tells of how it was started, by its own names.
    pub server_flags: BTreeMap<String, String>,
    pub replicas: Option<u32>,
    pub gpus_per_replica: Option<f64>,
}

/// An agent, as it introduced itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Agent {
    pub name: String,
    pub version: String,
    pub platform: String,
    pub cores: u32,
    pub open_files: u64,
    /// The size of its range of local ports.
    pub ports: Option<u32>,
    pub max_streams: Option<u32>,
    /// To open a connection to its farthest replica.
    pub round_trip_ms: Option<f64>,
}

/// What the matrix says about the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Diagnosis {
    pub token_time: Option<TokenTime>,
    /// In plain sentences.
    pub findings: Vec<String>,
}

/// A fit of the time for a token. A part that the cells can't tell apart is null, and lies in the
/// others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct TokenTime {
    pub fixed_ms: f64,
    pub per_stream_ms: Option<f64>,
    /// For each 1,024 tokens of context, summed over a replica's streams.
    pub per_k_context_ms: Option<f64>,
    pub cells: u32,
    /// The largest relative miss of any cell.
    pub worst_error: f64,
}

impl TokenTime {
    /// A fit that misses a cell by more than this explains nothing.
    const GOOD_FIT: f64 = 0.15;

    /// It comes close to every cell.
    pub fn explains_its_cells(&self) -> bool {
        self.worst_error <= Self::GOOD_FIT
    }
}

#[cfg(test)]
mod tests {
    /// After a change to the types, `UPDATE_SNAPSHOTS=1 cargo test` writes it again.
    #[test]
    fn the_published_schema_is_that_of_the_types() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/result.schema.json");
        let schema =
            serde_json::to_string_pretty(&schemars::schema_for!(super::Run)).unwrap() + "\n";
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(path, &schema).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == schema,
            "{path} is out of date"
        );
    }
}
