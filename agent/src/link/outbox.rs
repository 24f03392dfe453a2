//! Messages on their way to the coordinator.

use tokenswarm_common::protocol::Problem;
use tokenswarm_proto::v1::join_request::Message;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{JoinRequest, Reply};
use tokio::sync::mpsc;

/// Holds at most a lease's worth of messages: the membership ends when the coordinator stops
/// answering.
#[derive(Clone)]
pub(super) struct Outbox(pub(super) mpsc::UnboundedSender<JoinRequest>);

impl Outbox {
    pub(super) fn send(&self, message: Message) {
        let _ = self.0.send(JoinRequest {
            message: Some(message),
        });
    }

    pub(super) fn reply(&self, call: u64, answer: Result<Answer, Problem>) {
        let answer = answer.unwrap_or_else(|problem| Answer::Problem(problem.into()));
        self.send(Message::Reply(Reply {
            id: call,
            answer: Some(answer),
        }));
    }
}
