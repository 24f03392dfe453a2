//! Who an agent is, and what it can carry.

use tokenswarm_proto::v1;

use super::zero::unless_zero;
use crate::text::one_line;

/// Names go into logs and reports, so they are cut to this many characters.
const LONGEST_NAME: usize = 100;

/// An agent, as it introduces itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentInfo {
    pub version: String,
    /// Unique within a fleet.
    pub name: String,
    /// Random for each process, so that an agent that reconnects can take its own name back.
    pub instance: u64,
    /// Equal for two agents exactly when they share a loopback interface.
    pub network: String,
    pub platform: String,
    /// The most load threads that it will run.
    pub cores: u32,
    pub open_files: u64,
    /// The size of its range of local ports.
    pub ports: Option<u32>,
    /// Set by its operator.
    pub max_streams: Option<u32>,
    /// The server that it loads, in place of the coordinator's.
    pub pinned_url: Option<String>,
    /// It is on a GPU host, and may run `nvidia-smi`.
    pub reads_gpus: bool,
}

impl From<AgentInfo> for v1::Hello {
    fn from(agent: AgentInfo) -> Self {
        Self {
            version: agent.version,
            name: agent.name,
            instance: agent.instance,
            network: agent.network,
            platform: agent.platform,
            cores: agent.cores,
            open_files: agent.open_files,
            ports: agent.ports.unwrap_or(0),
            max_streams: agent.max_streams.unwrap_or(0),
            url: agent.pinned_url.unwrap_or_default(),
            reads_gpus: agent.reads_gpus,
        }
    }
}

impl From<v1::Hello> for AgentInfo {
    fn from(hello: v1::Hello) -> Self {
        Self {
            version: one_line(&hello.version, LONGEST_NAME),
            name: one_line(&hello.name, LONGEST_NAME),
            instance: hello.instance,
            network: hello.network,
            platform: one_line(&hello.platform, LONGEST_NAME),
            cores: hello.cores,
            open_files: hello.open_files,
            ports: unless_zero(hello.ports),
            max_streams: unless_zero(hello.max_streams),
            pinned_url: unless_zero(hello.url),
            reads_gpus: hello.reads_gpus,
        }
    }
}
