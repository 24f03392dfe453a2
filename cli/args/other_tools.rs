//! A hint for the flag of another load generator. The parser would only suggest ours that is spelt most like it.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Each of ours, with its names in vLLM's and SGLang's benchmarks, AIPerf, GuideLLM and llmperf.
const OURS: [(&str, &str); 17] = [
    (
        "--requests",
        "num-prompts request-count max-requests num-requests max-num-completed-requests",
    ),
    (
        "--contexts",
        "input-len random-input-len isl input-tokens synthetic-input-tokens-mean prompt-input-tokens-mean mean-input-tokens",
    ),
    (
        "--max-tokens",
        "output-len random-output-len osl output-tokens output-tokens-mean mean-output-tokens sharegpt-output-len",
    ),
    ("--rate", "request-rate qps rps"),
    (
        "--concurrency",
        "max-concurrency num-concurrent-requests parallel users streams",
    ),
    ("--url", "base-url host port target api-url"),
    ("--model", "model-names served-model-name"),
    (
        "--duration",
        "max-seconds benchmark-duration measurement-interval",
    ),
    ("--dataset", "dataset-path input-file data"),
    ("--workload", "dataset-name random-range-ratio"),
    ("--arrival", "burstiness request-rate-mode arrival-pattern"),
    ("--slo", "goodput"),
    ("--prefix", "random-prefix-len prefix-prompt-length"),
    ("--endpoint", "backend endpoint-type backend-type"),
    (
        "--output",
        "result-dir result-filename save-result artifact-dir output-path output-file output-dir",
    ),
    ("--extra-body", "extra-inputs extra-request-body"),
    (
        "--warmup",
        "num-warmups warmup-requests warmup-request-count warmup-duration",
    ),
];
/// With why they have no twin here.
const NEEDLESS: [(&str, &str); 5] = [
    (
        "every percentile of every time is saved",
        "percentile-metrics metric-percentiles",
    ),
    (
        "progress is drawn only on a terminal",
        "disable-tqdm disable-progress",
    ),
    (
        "replies have their full length unless you pass --respect-eos",
        "ignore-eos",
    ),
    (
        "the server counts the tokens, so no tokenizer is needed",
        "tokenizer tokenizer-mode trust-remote-code processor",
    ),
    (
        "replies are streamed unless you pass --no-stream",
        "streaming stream",
    ),
];

pub(crate) fn with_our_flag(mut error: clap::Error, words: &[String]) -> clap::Error {
    let Some(ContextValue::String(word)) = error
        .get(ContextKind::InvalidArg)
        .filter(|_| error.kind() == ErrorKind::UnknownArgument)
    else {
        return error;
    };
    let name = word.trim_start_matches('-').replace('_', "-");
    let of = |table: &[(&'static str, &str)]| {
        table
            .iter()
            .find(|(_, theirs)| theirs.split(' ').any(|flag| flag == name))
            .map(|(ours, _)| *ours)
    };
    let is_a_search = words.get(1).is_some_and(|command| command == "search");
    let hint = |flag| match flag {
        "--requests" | "--rate" | "--concurrency" if is_a_search => {
            format!("a search chooses its own loads. In run, that is {flag}")
        }
        _ => format!("here that is {flag}"),
    };
    if let Some(hint) = of(&OURS).map(hint).or(of(&NEEDLESS).map(Into::into)) {
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![hint.into()]),
        );
    }
    error
}
