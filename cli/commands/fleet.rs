//! Brings a run's agents to its coordinator.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokenswarm_agent::{Agent, LinkError, Options};
use tokenswarm_coordinator::{Fleet, start_over_ssh};
use tokenswarm_credentials::Credentials;

use crate::args::{Run, Security};
use crate::exit::wrong;

const PIPE_BYTES: usize = 64 * 1024;

/// Off loopback, a link needs credentials or their waiver.
pub(super) fn credentials(
    security: &Security,
    address: &str,
    is_loopback: bool,
) -> Result<Option<Credentials>> {
    match &security.credentials {
        Some(directory) => Credentials::load(directory)
            .map(Some)
            .map_err(|error| wrong(format!("--credentials {error}."))),
        None if is_loopback || security.insecure => Ok(None),
        None => Err(wrong(format!(
            "{address} isn't loopback, and whoever reaches the link could read the API key or \
             direct the load. Pass --credentials DIR (`tokenswarm credentials DIR` makes them), \
             or --insecure on a network that you trust."
        ))),
    }
}

/// Where a run's agents come from.
pub(super) struct AgentSources {
    local: u32,
    ssh: Vec<String>,
    listen: Option<(SocketAddr, Option<Credentials>)>,
    expected: u32,
    reads_gpus: bool,
}

impl AgentSources {
    pub(super) fn of(run: &Run) -> Result<Self> {
        let fleet = &run.fleet;
        if fleet.expect_agents.is_some() && fleet.listen.is_none() {
            return Err(wrong(
                "--expect-agents needs --listen, the address that they join.",
            ));
        }
        if run.security.credentials.is_some() && fleet.listen.is_none() {
            return Err(wrong(
                "--credentials guard the address of --listen, and there is none. For a server's \
                 certificate, pass --ca-cert.",
            ));
        }
        let is_alone = fleet.listen.is_none() && fleet.ssh.is_empty();
        if is_alone && fleet.local_agents == Some(0) {
            return Err(wrong(
                "--local-agents 0 leaves no agent. Add --listen or --ssh.",
            ));
        }
        if run.server.url.is_empty() && fleet.listen.is_none() {
            return Err(wrong(match &run.results.resume {
                Some(directory) => {
                    format!(
                        "{} holds no run. Check the name, or pass --url to start one.",
                        directory.display()
                    )
                }
                None => {
                    "there is no server to measure. Pass --url, or try `tokenswarm demo`.".into()
                }
            }));
        }
        if run.monitoring.nvidia_smi
            && !is_alone
            && fleet.ssh.is_empty()
            && fleet.local_agents.unwrap_or(0) == 0
        {
            return Err(wrong(
                "agents that join decide for themselves: pass --nvidia-smi to each one on a GPU \
                 host.",
            ));
        }
        let mut listen = None;
        if let Some(address) = fleet.listen {
            let is_loopback = address.ip().is_loopback();
            listen = Some((
                address,
                credentials(&run.security, &address.to_string(), is_loopback)?,
            ));
        }
        let expected = fleet.expect_agents.unwrap_or(fleet.listen.is_some().into());
        Ok(Self {
            local: fleet.local_agents.unwrap_or(is_alone.into()),
            ssh: fleet.ssh.clone(),
            listen,
            expected,
            reads_gpus: run.monitoring.nvidia_smi,
        })
    }

    pub(super) fn count(&self) -> usize {
        (self.local + self.expected) as usize + self.ssh.len()
    }

    pub(super) async fn start(self, fleet: &Fleet) -> Result<()> {
        if let Some((address, credentials)) = self.listen {
            let address = fleet
                .listen(address, credentials)
                .await
                .with_context(|| format!("can't listen on {address}; choose another --listen"))?;
            tracing::info!(
                "waiting for {} on {address}",
                tokenswarm_common::units::counted(self.expected.into(), "agent")
            );
        }
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        for number in 1..=self.local {
            let name = Some(if self.local == 1 {
                "local".into()
            } else {
                format!("local-{number}")
            });
            let agent = Agent::new(Options {
                name,
                reads_gpus: self.reads_gpus && number == 1,
                max_threads: Some(cores.div_ceil(self.local)),
                ..Options::default()
            });
            tokio::spawn(serve_in_process(agent, fleet.clone()));
        }
        let starts = self.ssh.iter().enumerate().map(async |(index, host)| {
            let name = match self.ssh[..index]
                .iter()
                .filter(|earlier| *earlier == host)
                .count()
            {
                0 => host.clone(),
                earlier => format!("{host}-{}", earlier + 1),
            };
            start_over_ssh(fleet, host, &name, self.reads_gpus).await
        });
        futures_util::future::try_join_all(starts).await?;
        Ok(())
    }
}

/// The real protocol, over a pipe in memory. Its lease can run out too, if the whole process is
/// suspended.
async fn serve_in_process(agent: Agent, fleet: Fleet) {
    loop {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        fleet.accept(ours);
        if !matches!(agent.serve(theirs).await, Err(LinkError::Lost(_))) {
            return;
        }
    }
}
