//! A fast path for the chunk that vLLM sends nearly every time. Anything else is left to the full
//! parser.

use crate::api::event::{Delta, Usage};

pub(super) fn parse(json: &str) -> Option<Delta<'_>> {
    let (id, rest) = text(json.strip_prefix(r#"{"id":""#)?)?;
    let (_, rest) = number(rest.strip_prefix(r#"","object":"chat.completion.chunk","created":"#)?)?;
    let (_, rest) = text(rest.strip_prefix(r#","model":""#)?)?;
    let (content, rest) =
        text(rest.strip_prefix(r#"","choices":[{"index":0,"delta":{"content":""#)?)?;
    let rest = rest.strip_prefix(r#""},"logprobs":null,"finish_reason":null"#)?;
    let rest = rest
        .strip_prefix(r#","token_ids":null"#)
        .unwrap_or(rest)
        .strip_prefix("}]")?;
    let chunk = Delta {
        id,
        content: content.into(),
        ..Delta::default()
    };
    let Some(rest) = rest.strip_prefix(r#","usage":{"prompt_tokens":"#) else {
        return (rest == "}").then_some(chunk);
    };
    let (prompt, rest) = number(rest)?;
    let (total, rest) = number(rest.strip_prefix(r#","total_tokens":"#)?)?;
    let (output, rest) = number(rest.strip_prefix(r#","completion_tokens":"#)?)?;
    if prompt.checked_add(output) != Some(total) {
        return None;
    }
    matches!(rest, "}}" | r#","completion_tokens_details":null}}"#).then_some(Delta {
        usage: Usage {
            prompt: Some(prompt),
            output: Some(output),
            ..Usage::default()
        },
        ..chunk
    })
}

/// Up to where a string ends, or has a control character or a rare escape. The caller expects the
/// quote.
fn text(json: &str) -> Option<(&str, &str)> {
    let bytes = json.as_bytes();
    let mut end = 0;
    loop {
        end += bytes[end..]
            .iter()
            .position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))?;
        match bytes[end..] {
            [b'\\', b'n' | b't' | b'"' | b'\\', ..] => end += 2,
            _ => return json.split_at_checked(end),
        }
    }
}

/// A whole number above 0.
fn number(json: &str) -> Option<(u64, &str)> {
    let end = json.bytes().position(|byte| !byte.is_ascii_digit())?;
    let (digits, rest) = json.split_at_checked(end)?;
    if digits.starts_with('0') {
        return None;
    }
    Some((digits.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::api::event::Event;
    use crate::api::openai::chunk;

    fn chunk(content: &str, count: u64) -> String {
        let usage = format!(
            r#","usage":{{"prompt_tokens":9,"total_tokens":12,"completion_tokens":{count},"completion_tokens_details":null}}"#
        );
        let start = r#"{"id":"chatcmpl-1","object":"chat.completion.chunk","created":17,"model":"m","choices":[{"index":0"#;
        format!(
            r#"{start},"delta":{{"content":"{content}"}},"logprobs":null,"finish_reason":null,"token_ids":null}}]{}}}"#,
            if count % 3 == 2 { "" } else { &usage }
        )
    }

    #[test]
    fn it_takes_vllms_usual_chunk() {
        assert_eq!(
            parse(&chunk(" é", 3)).map(|chunk| (chunk.content.len(), chunk.usage.output)),
            Some((3, Some(3)))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn whatever_it_takes_the_full_parser_reads_alike(content in "[a é\"\\\\\n]{0,2}", count in 0..30u64, place in 0..400usize, cut in 0..2usize, put in "[0\"\\\\,}e. ]?") {
            let mut json = chunk(&content, count);
            if json.get(place..place + cut).is_some() {
                json.replace_range(place..place + cut, &put);
            }
            if let Some(quick) = parse(&json) {
                prop_assert_eq!(Some(Event::Delta(quick)), chunk::parse(&json, false).ok());
            }
        }
    }
}
