//! What differs between inference servers. To add one, write its [`Engine`] and list it in [`ALL`].

mod dynamo;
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
use prometheus::Page;
use tokenswarm_common::address::worker_name;
use tokenswarm_common::protocol::Target;
use tokenswarm_common::tally::Role;

pub(crate) const ALL: [&dyn Engine; 7] = [
    &vllm::Vllm,
    &sglang::Sglang,
    &llama_cpp::LlamaCpp,
    &ollama::Ollama,
    &strict::TensorRtLlm,
    &dynamo::Dynamo,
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

/// The name and the role that a worker's page gives it. The name may be empty.
pub(crate) fn worker_in(page: &Page) -> (String, Role) {
    let of_dynamo = dynamo::generating(page);
    let name = of_dynamo.and_then(|sample| sample.label("worker_id"));
    let of_sglang = || {
        page.series("sglang_num_running_reqs")
            .next()?
            .label("engine_type")
    };
    let kinds = [
        of_dynamo.and_then(|sample| sample.label("dynamo_component")),
        of_sglang(),
    ];
    let role = if kinds.contains(&Some("prefill")) {
        Role::Prefill
    } else if kinds.contains(&Some("decode")) {
        Role::Decode
    } else {
        Role::Unspecified
    };
    (name.map(worker_name).unwrap_or_default(), role)
}
