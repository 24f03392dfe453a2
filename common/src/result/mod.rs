//! The schema of `result.json`. Fields are only ever added, and a missing value is null, never 0. A new status, phase
//! or outcome raises the version, since an older release could not read it.

mod cell;
mod holding;
mod search;

use std::collections::BTreeMap;

pub use cell::*;
pub use search::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of the format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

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
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub diagnosis: Diagnosis,
    /// The outcome of a search.
    pub search: Option<Search>,
}

impl Run {
    /// Reads a result, and refuses one from a newer release.
    pub fn from_json(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            format_version: u32,
        }
        let head: Head = serde_json::from_str(text)
            .map_err(|error| format!("it is no tokenswarm result: {error}"))?;
        if head.format_version > FORMAT_VERSION {
            let found = head.format_version;
            return Err(format!(
                "its format is {found}, and this release reads up to {FORMAT_VERSION}. Upgrade tokenswarm"
            ));
        }
        serde_json::from_str(text).map_err(|error| format!("it is damaged: {error}"))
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

    /// Its cells are a search's probes.
    pub fn is_search(&self) -> bool {
        self.search.is_some() || self.workload.asked.contains_key("search")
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

    /// The text of `result.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a result has only text keys") + "\n"
    }

    /// The same, without holding it in memory.
    pub fn write_json(&self, mut to: impl std::io::Write) -> std::io::Result<()> {
        serde_json::to_writer_pretty(&mut to, self)?;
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
    pub kv_capacity_tokens: Option<u64>,
    pub running_limit: Option<u32>,
    /// Request fields sent beyond the standard ones.
    pub extensions: Vec<String>,
    /// How prompts were sized: `tokenizer`, `usage` or `estimate`.
    pub calibration_method: Option<String>,
    /// From words of the built-in text to the server's count of tokens.
    pub calibration: BTreeMap<u32, u32>,
}

/// What the requests were.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Workload {
    /// `chat` or `completions`.
    pub endpoint: String,
    /// `unique`, `shared`, or the length of the common beginning.
    pub prefix: String,
    /// `warm` or `cold`.
    pub cache: String,
    pub duration_s: Option<f64>,
    pub requests: Option<u64>,
    pub max_tokens: u32,
    pub respect_eos: bool,
    pub seed: u64,
    /// Keeps one run's prompts out of the next one's cache.
    pub salt: u32,
    /// Sampling fields that were sent. The server's defaults held for the others.
    pub sampling: BTreeMap<String, Value>,
    pub extra_body: Option<Value>,
    /// The preset, `mix` or file that the requests came from; null in the speed matrix.
    pub name: Option<String>,
    /// `poisson`, `constant` or `gamma:SHAPE`, where there are rates.
    pub arrival: Option<String>,
    pub slo: Option<String>,
    /// The flags that shape the load, as given; a resumed run must have the same.
    pub asked: BTreeMap<String, Value>,
}

/// What no measurement shows: the report's header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Setup {
    /// From `--meta` and from the server.
    pub meta: BTreeMap<String, String>,
    pub launch_command: Option<String>,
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

/// A fit of the time for a token. A part that the cells can't tell apart is null, and lies in the others.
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
