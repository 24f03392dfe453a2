//! Finds the switch for thinking that a model obeys. A server ignores one that its template doesn't know.

use serde_json::{Value, json};
use tokenswarm_common::api::Api;
use tokenswarm_common::images::Images;
use tokenswarm_common::protocol::{Problem, Target};

use super::pilot;
use crate::api::Ask;
use crate::client::Probe;
use crate::prompt::body;
use crate::target;

/// Hard enough for a model that thinks only when it must, and quickly answered by one that doesn't.
const QUESTION: &str = "How many primes lie between 100 and 130? Answer with the number alone.";
/// Thinking mostly shows at once. Where the template opens its tag, only its end does.
const REPLY_TOKENS: [u32; 2] = [24, 384];

/// The likeliest first.
fn switches(api: Api, is_on: bool) -> Vec<Value> {
    let effort = if is_on { "medium" } else { "none" };
    let mut switches = vec![
        json!({"chat_template_kwargs": {"enable_thinking": is_on}}),
        json!({"chat_template_kwargs": {"thinking": is_on}}),
        json!({"reasoning_effort": effort}),
        json!({"enable_thinking": is_on}),
        json!({"thinking": {"type": if is_on { "enabled" } else { "disabled" }}}),
        json!({"reasoning": {"effort": effort}}),
        json!({"think": is_on}),
    ];
    if api == Api::Messages && is_on {
        switches.push(json!({"thinking": {"type": "adaptive"}}));
    }
    switches
}

fn switched(target: &Target, switch: &Value) -> Target {
    let mut target = target.clone();
    target.quirks.get_or_insert_default().thinking_switch = Some(switch.to_string());
    target
}

/// None if the request failed.
async fn thinks(target: Target, max_tokens: u32) -> Result<Option<bool>, Problem> {
    let ask = Ask {
        model: None,
        max_tokens: max_tokens.max(target.least_output()),
        force_length: false,
        cache_salt: Some(fastrand::u64(..)),
        wants_cache: false,
    };
    let request = body::of_pilot(&target, ask, QUESTION, Images::default());
    let output = pilot::send(&Probe::new(target)?, request).await?.output;
    Ok(output.is_complete().then(|| output.has_thought()))
}

/// Leaves the switch in the quirks of the probe's target.
pub(super) async fn switch(probe: &mut Probe, is_on: bool) -> Result<(), Problem> {
    let as_it_is = json!({});
    let mut shown_within = None;
    for max_tokens in REPLY_TOKENS {
        if thinks(probe.target.clone(), max_tokens).await? == Some(true) {
            shown_within = Some(max_tokens);
            break;
        }
    }
    let mut found = (shown_within.is_some() == is_on).then_some(as_it_is);
    for switch in switches(probe.target.api, is_on) {
        let max_tokens = shown_within.unwrap_or(REPLY_TOKENS[1]);
        if found.is_none()
            && thinks(switched(&probe.target, &switch), max_tokens).await? == Some(is_on)
        {
            found = Some(switch);
        }
    }
    let Some(switch) = found else {
        let (state, cure) = if is_on {
            (
                "on",
                "It may not be a reasoning model, or the server may hide its thinking",
            )
        } else {
            ("off", "Some models always think")
        };
        return Err(Problem::input(format!(
            "no known switch turns thinking {state} for the model at {}. {cure}. Leave --thinking out, or pass its own switch in --extra-body.",
            target::describe(&probe.target)
        )));
    };
    probe.target = switched(&probe.target, &switch);
    Ok(())
}
