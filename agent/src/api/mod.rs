//! What each API sends and receives. To add one, write its [`Codec`] and name it in [`codec`].

mod chat;
mod codec;
mod completions;
mod embeddings;
mod event;
mod json;
mod messages;
mod openai;
mod rerank;
mod responses;
mod rows;
mod transcriptions;

pub(crate) use codec::{Ask, Codec, Frame, ImageFrame};
pub(crate) use event::{Delta, Event, Finish, Usage, dynamo_worker};
use tokenswarm_common::api::Api;
pub(crate) use transcriptions::form;

pub(crate) fn codec(api: Api) -> &'static dyn Codec {
    match api {
        Api::Chat => &chat::Chat,
        Api::Completions => &completions::Completions,
        Api::Responses => &responses::Responses,
        Api::Messages => &messages::Messages,
        Api::Embeddings => &embeddings::Embeddings,
        Api::Rerank => &rerank::Rerank,
        Api::Transcriptions => &transcriptions::Transcriptions,
    }
}
