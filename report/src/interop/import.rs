//! Tells whose result a file is.

use serde_json::{Deserializer, Value};
use tokenswarm_common::result::Run;

use super::{aiperf, bench_import, guidellm, vllm_import};

/// None if the text is no result of a tool that is known.
pub fn import(text: &str) -> Option<Result<Run, String>> {
    let objects: Vec<Value> = Deserializer::from_str(text)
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
