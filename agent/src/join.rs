//! Dials a coordinator, again and again if need be.

use std::io;
use std::time::{Duration, Instant};

use tokenswarm_credentials::Credentials;
use tokio::net::TcpStream;

use crate::session::{Agent, LinkError};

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
        let (mut since, mut last_said) = (Instant::now(), String::new());
        loop {
            match self.dial(join).await {
                Ok(()) if join.stay => tracing::info!("the run has ended; waiting for the next"),
                result @ (Ok(()) | Err(LinkError::Refused(_))) => return result,
                Err(error) => {
                    if matches!(error, LinkError::Lost(_)) {
                        since = Instant::now();
                    }
                    if !join.stay && since.elapsed() >= join.patience {
                        return Err(error);
                    }
                    if std::mem::replace(&mut last_said, error.to_string()) != last_said {
                        tracing::warn!("{error}; trying again");
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(200..600))).await;
        }
    }

    async fn dial(&self, join: &Join) -> Result<(), LinkError> {
        let not_joined =
            |error: io::Error| LinkError::NotJoined(format!("{}: {error}", join.address));
        let stream = in_time(TcpStream::connect(&join.address))
            .await
            .map_err(not_joined)?;
        stream.set_nodelay(true).map_err(not_joined)?;
        let (served, guess) = match &join.credentials {
            None => (
                self.serve(stream).await,
                ". If it uses credentials, pass --credentials",
            ),
            Some(credentials) => match in_time(credentials.connect(&join.address, stream)).await {
                // In TLS 1.3 the refusal of our certificate comes after the handshake, and its alert can be lost with the link.
                Ok(stream) => (
                    self.serve(stream).await,
                    ". It may have refused these --credentials",
                ),
                Err(error) => (Err(not_joined(error)), ""),
            },
        };
        served.map_err(|error| match error {
            LinkError::NotJoined(cause) if is_distrust(&cause) => LinkError::Refused(format!(
                "{cause}. Give both sides --credentials from the same authority"
            )),
            LinkError::NotJoined(cause) => LinkError::NotJoined(cause + guess),
            other => other,
        })
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(Duration::from_secs(5), step).await?
}

/// A certificate made a moment ago on a faster clock will soon be good, so that is no distrust.
fn is_distrust(cause: &str) -> bool {
    let is_early = cause.contains("not valid yet") || cause.contains("CertificateExpired");
    (cause.contains("certificate") || cause.contains("fatal alert")) && !is_early
}
