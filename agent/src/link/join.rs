//! Dials a coordinator, again and again if need be.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use tokenswarm_credentials::Credentials;
use tokio::net::TcpStream;

use super::agent::{Agent, LinkError};

/// For connecting, and again for the handshake.
const STEP_PATIENCE: Duration = Duration::from_secs(5);
/// Random, so that a fleet's agents don't all dial at once.
const PAUSE_MS: Range<u64> = 200..600;

/// How an agent finds its coordinator.
pub struct Join {
    /// `HOST:PORT`. The name is looked up at every try.
    pub address: String,
    /// Without them the link is neither private nor authenticated.
    pub credentials: Option<Credentials>,
    /// How long to keep trying, at first and after losing the coordinator.
    pub patience: Duration,
    /// Wait for the next run when one ends, however long that takes.
    pub stay: bool,
}

impl Agent {
    /// Returns when a run has ended, unless told to stay.
    pub async fn join(&self, join: &Join) -> Result<(), LinkError> {
        let mut trying_since = Instant::now();
        let mut last_warning = String::new();
        loop {
            match self.dial(join).await {
                Ok(()) if join.stay => tracing::info!("the run has ended; waiting for the next"),
                Ok(()) => return Ok(()),
                Err(error @ LinkError::Refused(_)) => return Err(error),
                Err(error) => {
                    if matches!(error, LinkError::Lost(_)) {
                        trying_since = Instant::now();
                    }
                    if !join.stay && trying_since.elapsed() >= join.patience {
                        return Err(error);
                    }
                    if last_warning != error.to_string() {
                        last_warning = error.to_string();
                        tracing::warn!("{error}; trying again");
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(PAUSE_MS))).await;
        }
    }

    async fn dial(&self, join: &Join) -> Result<(), LinkError> {
        let not_joined =
            |error: io::Error| LinkError::NotJoined(format!("{}: {error}", join.address));
        let stream = in_time(TcpStream::connect(&join.address))
            .await
            .map_err(not_joined)?;
        stream.set_nodelay(true).map_err(not_joined)?;
        let Some(credentials) = &join.credentials else {
            return self
                .serve(stream)
                .await
                .map_err(|error| explain(error, ". If it uses credentials, pass --credentials"));
        };
        let stream = in_time(credentials.connect(&join.address, stream))
            .await
            .map_err(|error| explain(not_joined(error), ""))?;
        // In TLS 1.3 the refusal of our certificate comes after the handshake, and its alert can be
        // lost with the link.
        self.serve(stream)
            .await
            .map_err(|error| explain(error, ". It may have refused these --credentials"))
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(STEP_PATIENCE, step).await?
}

/// Adds the remedy to a failure to join, or else a guess at it.
fn explain(error: LinkError, guess: &str) -> LinkError {
    match error {
        LinkError::NotJoined(cause) if is_distrust(&cause) => LinkError::Refused(format!(
            "{cause}. Give both sides --credentials from the same authority"
        )),
        LinkError::NotJoined(cause) => LinkError::NotJoined(cause + guess),
        other => other,
    }
}

/// A certificate made a moment ago on a faster clock will soon be good, so that is no distrust.
fn is_distrust(cause: &str) -> bool {
    let is_early = cause.contains("not valid yet") || cause.contains("CertificateExpired");
    (cause.contains("certificate") || cause.contains("fatal alert")) && !is_early
}
