//! The agents that are there, however they came.

mod link;
mod listen;
mod member;

mod rows;
mod ssh;

use std::sync::Arc;
use std::time::Duration;

use link::Link;
pub(crate) use member::{Event, Member};

use tokenswarm_proto::v1::{Finish, join_response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Sorted by name.
type Roster = watch::Sender<Vec<Arc<Member>>>;

/// The coordinator's end of every link. Its tasks run on the runtime's workers, so nothing that the run does, such as
/// writing to a slow disk, delays a lease.
#[derive(Clone)]
pub struct Fleet {
    roster: Roster,
    links: mpsc::UnboundedSender<Link>,
    is_over: CancellationToken,
    children: TaskTracker,
    pub(crate) offers: rows::Offers,
}

impl Fleet {
    /// Starts to serve the protocol. Needs a tokio runtime.
    pub fn start() -> Self {
        let (links, incoming) = mpsc::unbounded_channel();
        let fleet = Self {
            roster: Roster::default(),
            links,
            is_over: CancellationToken::new(),
            children: TaskTracker::new(),
            offers: rows::Offers::default(),
        };
        tokio::spawn(link::serve(fleet.clone(), incoming));
        fleet
    }

    /// Takes a link whose other end is trusted already.
    pub fn accept(&self, link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let _ = self.links.send(Link(Box::new(link)));
    }

    /// Tells the agents that the run is over, and waits a little for them to leave.
    pub async fn dismiss(&self) {
        self.is_over.cancel();
        self.members()
            .iter()
            .for_each(|member| member.send(join_response::Message::Finish(Finish {})));
        self.wait_until(Duration::from_secs(2), <[_]>::is_empty)
            .await;
        self.leave().await;
    }

    /// Ends the agents that this process started. The others are left to join whoever resumes the run.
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
        let members = tokio::time::timeout(
            patience,
            roster.wait_for(|members| enough(&present(members))),
        )
        .await;
        Some(present(&members.ok()?.ok()?))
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
