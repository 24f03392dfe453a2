//! What each API takes of the flags, and what it sends where they are silent.

use anyhow::Result;
use tokenswarm_common::api::{Api, Task};
use tokenswarm_common::distribution::Distribution;
use tokenswarm_common::images::Images;
use tokenswarm_common::mix::Mix;
use tokenswarm_coordinator::{Context, Prefix};

use super::kind::Kind;
use crate::args::Run;
use crate::exit::wrong;

const USUAL_DOCUMENTS: u32 = 16;
/// A passage to embed or rank, and a question about images. The model's limit may shorten them.
const USUAL_INPUT: &str = r#"{"prompt": 256, "output": 1}"#;
const USUAL_QUESTION: &str = r#"{"prompt": 128, "output": 128}"#;
const USUAL_WORKLOAD: &str = "chat";

/// Without `--workload` or a file.
pub(super) fn usual_mix(run: &Run) -> Mix {
    let api = run.server.endpoint;
    let (name, text) = if api.task() == Task::Pool {
        (api.name(), USUAL_INPUT)
    } else if run.inputs.adds_images() {
        ("images", USUAL_QUESTION)
    } else {
        (USUAL_WORKLOAD, USUAL_WORKLOAD)
    };
    Mix {
        name: name.into(),
        ..Mix::parse(text).expect("they are constants")
    }
}

/// Empty unless the API takes a batch.
pub(super) fn batch_sizes(run: &Run) -> Vec<u32> {
    match run.server.endpoint {
        Api::Embeddings if run.inputs.batch_size.is_empty() => vec![1],
        Api::Rerank if run.inputs.batch_size.is_empty() => vec![USUAL_DOCUMENTS],
        _ => run.inputs.batch_size.clone(),
    }
}

/// A grid of embeddings or reranks has several lengths, unless something else names them.
pub(super) fn contexts(run: &Run, kind: Kind) -> Vec<Context> {
    if kind == Kind::Profile {
        return Vec::new();
    }
    let has_lengths = !run.cells.contexts.is_empty()
        || run.traffic.workload.is_some()
        || run.traffic.dataset.is_some();
    if run.server.endpoint.task() == Task::Pool && kind == Kind::Streams && !has_lengths {
        return vec![Context::UsualInputs];
    }
    run.cells.contexts.clone()
}

/// Refuses the flags that the API would ignore.
pub(super) fn check(run: &Run, kind: Kind) -> Result<()> {
    let Run {
        cells,
        inputs,
        traffic,
        ..
    } = run;
    let api = run.server.endpoint;
    let task = api.task();
    let classes = traffic
        .workload
        .as_ref()
        .map_or(&[][..], |mix| &mix.classes);
    let images: Vec<_> = match &traffic.workload {
        Some(_) => classes
            .iter()
            .map(|class| class.images.with(inputs.image_flags()))
            .collect(),
        None => vec![Images::default().with(inputs.image_flags())],
    };
    let has_images = images.iter().any(|images| images.count > 0);
    let has_turns = classes
        .iter()
        .any(|class| class.turns != Distribution::Fixed(1.0));
    let makes_no_text = task != Task::Generate;
    let has_file = traffic.dataset.is_some() || traffic.trace.is_some();

    let unfit = [
        (
            makes_no_text && cells.max_tokens.is_some(),
            "--max-tokens",
            "nothing sets its replies' length",
        ),
        (
            makes_no_text && cells.respect_eos,
            "--respect-eos",
            "nothing sets its replies' length",
        ),
        (
            makes_no_text && cells.prefix != Prefix::Unique,
            "--prefix",
            "its inputs share nothing",
        ),
        (
            makes_no_text && has_turns,
            "a conversation",
            "it has no turns",
        ),
        (
            task == Task::Pool && cells.temperature.or(cells.top_p).is_some(),
            "--temperature or --top-p",
            "it samples nothing",
        ),
        (
            task == Task::Pool && run.server.no_stream,
            "--no-stream",
            "it never streams",
        ),
        (
            task != Task::Pool && !inputs.batch_size.is_empty(),
            "--batch-size",
            "only embeddings and rerank take a batch",
        ),
        (
            task != Task::Transcribe && inputs.audio.is_some(),
            "--audio",
            "that is for --endpoint transcriptions",
        ),
        (
            task == Task::Transcribe && !cells.contexts.is_empty(),
            "--contexts",
            "the recordings set the lengths",
        ),
        (
            !api.takes_messages() && has_images,
            "images",
            "only chat, responses and messages take them",
        ),
    ];
    if let Some((_, what, reason)) = unfit.into_iter().find(|(is_given, ..)| *is_given) {
        return Err(wrong(format!(
            "--endpoint {} can't take {what}: {reason}.",
            api.name()
        )));
    }

    let refuse = |message: &str| Err(wrong(message));
    if task == Task::Transcribe && inputs.audio.is_none() {
        return refuse(
            "--endpoint transcriptions needs --audio: a recording of speech, or a folder \
                 of them. Tones and noise give almost no tokens.",
        );
    }
    if run.server.no_stream && !cells.prefill_contexts.is_empty() {
        return refuse(
            "prefill rows measure the first token, which --no-stream hides. Leave out \
                 --prefill-contexts.",
        );
    }
    if matches!(kind, Kind::Search(_)) && inputs.batch_size.len() > 1 {
        return refuse("a search has one workload. Give one value of --batch-size.");
    }
    if has_file && has_images {
        return refuse("a file's rows bring their own images. Leave out --images.");
    }
    if !has_images && (inputs.image_size.is_some() || inputs.image_reuse.is_some()) {
        return refuse("--image-size and --image-reuse need --images.");
    }
    for images in images {
        images
            .require_sendable()
            .map_err(|cause| wrong(cause + "."))?;
    }
    Ok(())
}
