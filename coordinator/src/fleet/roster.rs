//! Who is there.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::link::Link;
use super::member::Member;
use super::rows::Offers;

/// How long dismissed agents get to leave.
const LEAVING_TIME: Duration = Duration::from_secs(2);

/// The coordinator's end of every link. Its tasks run on the runtime's workers, so nothing that the
/// run does, such as writing to a slow disk, delays a lease.
#[derive(Clone)]
pub struct Fleet {
    /// Sorted by name.
    pub(super) roster: watch::Sender<Vec<Arc<Member>>>,
    links: mpsc::UnboundedSender<Link>,
    pub(super) is_over: CancellationToken,
    /// The agents that this process started elsewhere.
    pub(super) children: TaskTracker,
    pub(crate) offers: Offers,
}

impl Fleet {
    pub(super) fn new(links: mpsc::UnboundedSender<Link>) -> Self {
        Self {
            roster: watch::Sender::default(),
            links,
            is_over: CancellationToken::new(),
            children: TaskTracker::new(),
            offers: Offers::default(),
        }
    }

    /// One that none can join.
    pub(crate) fn without_agents() -> Self {
        Self::new(mpsc::unbounded_channel().0)
    }

    /// Takes a link whose other end is trusted already.
    pub fn accept(&self, link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let _ = self.links.send(Link(Box::new(link)));
    }

    /// Tells the agents that the run is over, and waits a little for them to leave.
    pub async fn dismiss(&self) {
        self.is_over.cancel();
        for member in self.members() {
            member.finish();
        }
        self.wait_until(LEAVING_TIME, |members| members.is_empty())
            .await;
        self.leave().await;
    }

    /// Ends the agents that this process started. The others are left to join whoever resumes the
    /// run.
    pub async fn leave(&self) {
        self.is_over.cancel();
        self.children.close();
        self.children.wait().await;
    }

    pub(crate) fn members(&self) -> Vec<Arc<Member>> {
        present(&self.roster.borrow())
    }

    /// The members as soon as they are enough, or none when patience runs out.
    pub(crate) async fn wait_until(
        &self,
        patience: Duration,
        enough: impl Fn(&[Arc<Member>]) -> bool,
    ) -> Option<Vec<Arc<Member>>> {
        let mut roster = self.roster.subscribe();
        let waiting = roster.wait_for(|members| enough(&present(members)));
        match tokio::time::timeout(patience, waiting).await {
            Ok(Ok(members)) => Some(present(&members)),
            _ => None,
        }
    }
}

/// A dismissed member stays on the roster until its link's task has seen that.
fn present(members: &[Arc<Member>]) -> Vec<Arc<Member>> {
    members
        .iter()
        .filter(|member| !member.lost.is_cancelled())
        .cloned()
        .collect()
}
