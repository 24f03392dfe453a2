//! What differs between inference servers. To add one, write its [`Engine`] and list it in [`ALL`].

mod facts;
mod interface;
mod llama_cpp;
mod ollama;
pub(crate) mod prometheus;
mod sglang;
mod strict;
#[cfg(test)]
mod tests;
mod tokenizer;
mod vllm;

pub(crate) use facts::count;
pub(crate) use interface::Engine;
use tokenswarm_common::protocol::Target;

pub(crate) const ALL: [&dyn Engine; 7] = [
    &vllm::Vllm,
    &sglang::Sglang,
    &llama_cpp::LlamaCpp,
    &ollama::Ollama,
    &strict::TensorRtLlm,
    &strict::Dynamo,
    OTHER,
];
/// Any OpenAI-style server.
pub(crate) const OTHER: &dyn Engine = &strict::Other;

pub(crate) fn named(name: &str) -> Option<&'static dyn Engine> {
    ALL.into_iter().find(|engine| engine.name() == name)
}

pub(crate) fn of(target: &Target) -> &'static dyn Engine {
    target.engine.as_deref().and_then(named).unwrap_or(OTHER)
}
