//! Tells whose result a file is.

use serde_json::{Deserializer, Value};
use tokenswarm_common::result::Run;

use super::{aiperf, bench_import, guidellm, vllm_import};

/// None if the text is no result of a tool that is known.
pub fn import(text: &str) -> Option<Result<Run, String>> {
    let objects: Vec<Value> = Deserializer::from_str(&without_infinities(text))
        .into_iter()
        .collect::<Result<_, _>>()
        .ok()?;
    match &objects[..] {
        [Value::Array(several)] => vllm_import::read(several),
        [file] => bench_import::read(file)
            .or_else(|| guidellm::read(file))
            .or_else(|| aiperf::read(file))
            .or_else(|| vllm_import::read(&objects)),
        several => vllm_import::read(several),
    }
}

/// Python writes these bare, which is no JSON. They stand for a missing figure.
fn without_infinities(text: &str) -> String {
    let mut text = text.to_owned();
    for word in ["-Infinity", "Infinity", "NaN"] {
        for before in [":", " ", "["] {
            text = text.replace(&format!("{before}{word}"), &format!("{before}null"));
        }
    }
    text
}
