//! What an agent's operator decides, whatever the coordinator says.

use std::path::PathBuf;

use tokenswarm_common::address::ServerUrl;
use tokenswarm_common::protocol::{AgentInfo, Problem, Secret, Target};

use crate::os::host;
use crate::target;

/// An agent's own settings.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Unique within a fleet; by default the host's name and the process id.
    pub name: Option<String>,
    /// The server to load, in place of the coordinator's.
    pub url: Option<ServerUrl>,
    /// Used in place of the coordinator's key.
    pub api_key: Option<Secret>,
    /// Where that came from. It is read again for each order.
    pub key_file: Option<PathBuf>,
    /// Used if the coordinator sends none.
    pub fallback_api_key: Option<Secret>,
    /// If there are any, the agent speaks to no URL that isn't one of them or under one.
    pub allowed_targets: Vec<String>,
    pub max_streams: Option<u32>,
    /// By default, the process's CPU allowance.
    pub max_threads: Option<u32>,
    /// It is on a GPU host, and may run `nvidia-smi`.
    pub reads_gpus: bool,
}

impl Options {
    pub(super) fn describe_agent(&self) -> AgentInfo {
        AgentInfo {
            version: tokenswarm_proto::VERSION.into(),
            name: self
                .name
                .clone()
                .unwrap_or_else(|| format!("{}-{}", host::name(), std::process::id())),
            instance: fastrand::u64(..),
            network: host::network(),
            platform: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cores: self.max_threads.unwrap_or_else(host::cores),
            open_files: host::raise_open_files(),
            ports: host::ports(),
            max_streams: self.max_streams,
            pinned_url: self.url.as_ref().map(|url| url.name.clone()),
            reads_gpus: self.reads_gpus,
        }
    }

    /// Refuses a target that isn't allowed, and gives the others this agent's key.
    pub(super) fn admit(&self, mut target: Target) -> Result<Target, Problem> {
        // The coordinator knows this agent's own URL only by its name, which has no secret.
        if let Some(own) = &self.url
            && (target.url == own.base || target.url == own.name)
        {
            target = target.at(own);
        }
        let mut urls = Vec::from_iter(target.named_pages().cloned());
        urls.push(target.url.clone());
        urls.extend(target.proxy.iter().map(|proxy| proxy.url.clone()));
        for route in target::possible_routes(&target)?
            .into_iter()
            .flatten()
            .chain(target.route().map(Into::into))
        {
            let mut url = target::parse_url(&target.url)?;
            url.set_path(&route);
            urls.push(url.into());
        }
        for text in &urls {
            // Parsing resolves dot segments, which could otherwise lead out from under an allowed
            // path.
            if !target::is_allowed(&target::parse_url(text)?, &self.allowed_targets) {
                let allowed = self.allowed_targets.join(", ");
                return Err(Problem::input(format!(
                    "{text} is not allowed: its --allow-target is {allowed}."
                )));
            }
        }
        target.api_key = self
            .key_file
            .as_deref()
            .and_then(Secret::renewed_from)
            .or(self.api_key.clone())
            .or(target.api_key)
            .or_else(|| self.fallback_api_key.clone());
        Ok(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_under_an_allowed_one_are_admitted() {
        let options = Options {
            allowed_targets: vec!["http://gpu".into(), "https://gate/llm".into()],
            ..Options::default()
        };
        let admits = |url: &str| {
            options
                .admit(Target {
                    url: url.into(),
                    ..Target::default()
                })
                .is_ok()
        };
        assert!(
            ["http://gpu", "http://gpu:80/a", "https://gate/llm"]
                .into_iter()
                .all(admits)
        );
        let others = [
            "http://gpu:81",
            "http://gpu.other",
            "http://gpu@other",
            "https://gate/llm2",
            "https://gate/llm/../x",
        ];
        assert!(!others.into_iter().any(admits));
    }
}
