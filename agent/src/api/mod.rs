//! What each API sends and receives. To add one, write its [`Codec`] and name it in [`codec`].

mod chat;
mod codec;
mod completions;
mod event;
mod openai;

pub(crate) use codec::{Ask, Codec, Frame};
pub(crate) use event::{Delta, Event, Finish, Usage};
use tokenswarm_common::api::Api;

pub(crate) fn codec(api: Api) -> &'static dyn Codec {
    match api {
        Api::Chat => &chat::Chat,
        Api::Completions => &completions::Completions,
    }
}
