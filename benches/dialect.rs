//! The chunks that the race's server can send, in each engine's and each API's own words.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Vllm,
    LlamaCpp,
    Sglang,
    Responses,
    Messages,
}

/// Where a reply stands.
#[derive(Clone, Copy)]
pub(crate) struct Token {
    pub(crate) word: &'static str,
    pub(crate) prompt: u64,
    /// With this one.
    pub(crate) sent: u64,
    pub(crate) is_last: bool,
    /// The request asked for the usage in every chunk.
    pub(crate) counts_each: bool,
}

const START: &str = concat!(
    r#"data: {"id":"chatcmpl-8f3a61c2b7d94e05","object":"chat.completion.chunk","#,
    r#""created":1700000000,"model":"race","choices":["#
);
const DONE: &str = "data: [DONE]\n\n";

impl Dialect {
    pub(crate) const OTHERS: [Self; 4] = [
        Self::LlamaCpp,
        Self::Sglang,
        Self::Responses,
        Self::Messages,
    ];

    /// As `--endpoint` names it.
    pub(crate) fn endpoint(self) -> &'static str {
        match self {
            Self::Vllm | Self::LlamaCpp | Self::Sglang => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    /// The events of one write.
    pub(crate) fn events(self, token: Token) -> String {
        match self {
            Self::Vllm | Self::Sglang => self.chat(token),
            Self::LlamaCpp => llama_cpp(token),
            Self::Responses => responses(token),
            Self::Messages => messages(token),
        }
    }

    fn chat(self, token: Token) -> String {
        let Token {
            word, prompt, sent, ..
        } = token;
        let ending = ending(token);
        let (delta, stop, details) = if self == Self::Sglang {
            (
                format!(
                    r#""role":null,"content":"{word}","reasoning_content":null,"tool_calls":null"#
                ),
                "matched_stop",
                r#","prompt_tokens_details":null,"reasoning_tokens":0"#,
            )
        } else {
            (format!(r#""content":"{word}""#), "token_ids", "")
        };
        let total = prompt + sent;
        let usage = || {
            format!(
                r#","usage":{{"prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{sent}{details}}}"#
            )
        };
        let count = if token.counts_each {
            usage()
        } else {
            String::new()
        };
        let choice = format!(
            r#""index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{ending},"{stop}":null"#
        );
        let mut events = format!("{START}{{{choice}}}]{count}}}\n\n");
        if token.is_last {
            events += &format!("{START}]{}}}\n\n{DONE}", usage());
        }
        events
    }
}

fn ending(token: Token) -> &'static str {
    if token.is_last { "\"length\"" } else { "null" }
}

fn llama_cpp(token: Token) -> String {
    const MIDDLE: &str = concat!(
        r#""created":1700000000,"id":"chatcmpl-g3kMmi3sV51Ci5AMhnrXQezq3XvKGXXQ","model":"race","#,
        r#""system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","timings":{"cache_n":0"#
    );
    const OF_PROMPT: &str = r#""prompt_ms":294.176,"prompt_per_token_ms":29.4176,"prompt_per_second":33.99325573806157"#;
    const OF_REPLY: &str = r#""predicted_ms":85.383,"predicted_per_token_ms":21.34575,"predicted_per_second":46.847733155"#;
    let Token {
        word, prompt, sent, ..
    } = token;
    let choice = format!(
        r#"{{"finish_reason":{},"index":0,"delta":{{"content":"{word}"}}}}"#,
        ending(token)
    );
    let chunk = format!(
        r#"{{"choices":[{choice}],{MIDDLE},"prompt_n":{prompt},{OF_PROMPT},"predicted_n":{sent},{OF_REPLY}}}}}"#
    );
    format!("data: {chunk}\n\n{}", if token.is_last { DONE } else { "" })
}

fn event(name: &str, fields: &str) -> String {
    format!("event: {name}\ndata: {{\"type\":\"{name}\",{fields}}}\n\n")
}

fn usage(Token { prompt, sent, .. }: Token) -> String {
    format!(r#""usage":{{"input_tokens":{prompt},"output_tokens":{sent}}}"#)
}

fn responses(token: Token) -> String {
    const PLACE: &str =
        r#""content_index":0,"item_id":"msg_bcc65a1262686c74","logprobs":[],"output_index":0"#;
    let mut events = event(
        "response.output_text.delta",
        &format!(
            r#"{PLACE},"delta":"{}","sequence_number":{}"#,
            token.word, token.sent
        ),
    );
    if token.is_last {
        events += &event(
            "response.completed",
            &format!(r#""response":{{"status":"completed",{}}}"#, usage(token)),
        );
    }
    events
}

fn messages(token: Token) -> String {
    let mut events = event(
        "content_block_delta",
        &format!(
            r#""delta":{{"type":"text_delta","text":"{}"}},"index":0"#,
            token.word
        ),
    );
    if token.is_last {
        events += &event(
            "message_delta",
            &format!(r#""delta":{{"stop_reason":"max_tokens"}},{}"#, usage(token)),
        );
        events += &event("message_stop", r#""index":0"#);
    }
    events
}
