//! The requests of a profile's cells, which the planner sends and the model simulates.

use crate::bounds::MOST_TOKENS;
use crate::mix::Mix;

/// Of the run, and of its workload.
pub const NAME: &str = "profile";
/// The name of the cell whose prompts have their first half in common.
pub const HALF_SHARED: &str = "half shared";

/// Lengths vary by a quarter either way, since streams of one size would move in waves.
pub fn mix(name: &str, prompt_tokens: u32, max_tokens: u32) -> Mix {
    let around = |tokens: u32| {
        format!(
            "{}..{}",
            tokens - tokens / 4,
            (tokens + tokens / 4).min(MOST_TOKENS)
        )
    };
    let mut class =
        serde_json::json!({"prompt": around(prompt_tokens), "output": around(max_tokens)});
    if name == HALF_SHARED {
        class["prefix"] = (prompt_tokens / 2).max(1).into();
    }
    Mix::parse(&class.to_string()).expect("any length of a cell makes a class")
}
