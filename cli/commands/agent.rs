//! `tokenswarm agent`.

use anyhow::Result;
use tokenswarm_agent::{Agent, Join, Options};
use tokenswarm_common::address::is_loopback;

use super::fleet::credentials;
use crate::args;
use crate::exit::DONE;
use crate::request::target::{api_key, api_key_from_environment, server_urls};
use crate::signals::Signals;

pub(crate) fn agent(args: args::Agent) -> Result<u8> {
    let agent = Agent::new(Options {
        name: args.name,
        url: server_urls(args.url.as_slice(), "--url")?.pop(),
        api_key: api_key(args.api_key.as_deref(), args.api_key_file.as_deref())?,
        key_file: args.api_key_file.clone(),
        fallback_api_key: api_key_from_environment()?,
        allowed_targets: server_urls(&args.allow_target, "--allow-target")?
            .into_iter()
            .map(|url| url.base)
            .collect(),
        max_streams: args.max_streams,
        max_threads: args.max_threads,
        reads_gpus: args.nvidia_smi,
    });
    let mut join = None;
    if let Some(address) = args.join {
        let is_loopback = is_loopback(&format!("http://{address}"));
        join = Some(Join {
            credentials: credentials(&args.security, &address, is_loopback)?,
            address,
            patience: args.join_wait,
            stay: args.stay,
        });
    }
    super::block_on(async {
        let mut signals = Signals::listen()?;
        let serving = async {
            match &join {
                Some(join) => agent.join(join).await,
                None => {
                    agent
                        .serve(tokio::io::join(tokio::io::stdin(), tokio::io::stdout()))
                        .await
                }
            }
        };
        tokio::select! {
            result = serving => Ok(result.map(|()| DONE)?),
            signal = signals.next() => Ok(signal.exit_code()),
        }
    })
}
