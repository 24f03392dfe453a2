//! What an agent finds out about a server.

use std::collections::BTreeMap;
use std::time::Duration;

use tokenswarm_proto::v1::{self, Capacity, Pools, Quirks};

use super::target::Extension;
use crate::units::nanos;

/// Whether discovery sends requests of its own, to learn which fields the server takes and how it
/// streams.
#[derive(Clone, Copy, Debug, PartialEq, strum::FromRepr)]
#[repr(i32)]
pub enum Pilot {
    None = v1::Pilot::Unspecified as i32,
    Short = v1::Pilot::Short as i32,
    /// Also two that time a token, and show whether replies are played back.
    Timed = v1::Pilot::Timed as i32,
    /// Also a longer one, if a chunk holds several tokens and no count. Timed cells cut their
    /// replies off, and then need a good estimate.
    LongIfNeeded = v1::Pilot::LongIfNeeded as i32,
}

impl Pilot {
    pub fn to_question(self, target: v1::Target) -> v1::Discover {
        v1::Discover {
            target: Some(target),
            pilot: self as i32,
        }
    }

    pub fn of_question(question: &v1::Discover) -> Self {
        Self::from_repr(question.pilot).unwrap_or(Self::None)
    }
}

/// Whatever is absent is unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerInfo {
    pub engine: String,
    pub version: Option<String>,
    pub model: String,
    pub max_context_tokens: Option<u32>,
    pub capacity: Option<Capacity>,
    /// How many requests it runs at once.
    pub running_limit: Option<u32>,
    /// The prefix cache works in blocks of this many tokens.
    pub cache_block_tokens: Option<u32>,
    pub simulated: bool,
    pub speculates: bool,
    pub extensions: Vec<Extension>,
    /// The engine is known to honour the extensions that force the output's length.
    pub forces_length: bool,
    /// Of the pilot's reply, if that was counted only at its end.
    pub density: Option<Density>,
    /// The time for a token in the pilot's reply. It only serves to estimate how long a run takes.
    pub token_time: Option<Duration>,
    /// The most that a token takes after a prompt of a few words: the way to the server, and a
    /// step.
    pub first_token_time: Option<Duration>,
    /// For the report's header, such as `quantization`.
    pub facts: BTreeMap<String, String>,
    /// What it tells of how it was started, by its own names.
    pub flags: BTreeMap<String, String>,
    /// With [`Extension::ReturnTokenIds`], the engine sends the tokens that its parsers hold back.
    pub offers_token_ids: bool,
    /// Its metrics came from different processes in turn, so they describe neither one of them nor
    /// the whole.
    pub is_balanced: bool,
    /// A first token comes only once the whole reply has been made.
    pub plays_back: bool,
    /// It serves several models, and its metrics were read for this one alone.
    pub has_metrics_by_model: bool,
    pub quirks: Quirks,
    pub pools: Pools,
    /// None unless a repeated request got a stored reply.
    pub replays: Option<Replays>,
    /// For the user.
    pub notes: Vec<String>,
}

/// How a reply shows that a gateway had stored it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Replays {
    /// A header says so.
    Marked,
    /// Only its speed does.
    Unmarked,
}

/// The tokens that a chunk stands for, in a stream that doesn't count its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Density {
    pub tokens: f64,
    /// The part of them that was never sent. Hosted APIs count such reasoning, and made it before
    /// the first chunk.
    pub hidden: f64,
}

impl Density {
    pub const ONE: Self = Self {
        tokens: 1.0,
        hidden: 0.0,
    };

    /// A short reply's first and last chunks are unlike the others, so up to this many may be one.
    pub const ABOUT_ONE_TOKEN: f64 = 1.1;

    pub fn of(tokens: u64, hidden: u64, chunks: u64) -> Self {
        Self {
            tokens: tokens as f64 / chunks as f64,
            hidden: hidden as f64 / chunks as f64,
        }
    }

    /// In so many chunks.
    pub fn tokens_in(self, chunks: u64) -> u64 {
        (chunks as f64 * self.tokens).round() as u64
    }

    /// The tokens that were sent.
    pub fn shown(self) -> f64 {
        (self.tokens - self.hidden).max(self.tokens.min(1.0))
    }
}

/// The server's token counts for the built-in text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calibration {
    /// None before any text has been counted.
    pub method: Option<CalibrationMethod>,
    /// From a number of words to the prompt's tokens, chat template included.
    pub tokens_by_words: BTreeMap<u32, u32>,
    /// What a prompt's images add, by their `Images::name`.
    pub image_tokens: BTreeMap<String, u32>,
    /// What a rerank request's query and template add to each document.
    pub query_tokens: u32,
    /// What the usage gives for a prompt can be no count of its tokens.
    pub miscounts_prompts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CalibrationMethod {
    /// The server's route for counting tokens.
    Tokenizer,
    /// The usage in its replies.
    Usage,
    /// It offers neither.
    Estimate,
}

impl CalibrationMethod {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Calibration {
    /// The tokens of the shortest prompt that can be made, which are mostly the chat template's.
    pub fn least_tokens(&self) -> u32 {
        self.tokens_by_words.get(&0).copied().unwrap_or(0)
    }
}

impl From<Calibration> for v1::Calibration {
    fn from(calibration: Calibration) -> Self {
        Self {
            method: calibration
                .method
                .map_or("", CalibrationMethod::name)
                .into(),
            tokens_by_words: calibration.tokens_by_words,
            image_tokens: calibration.image_tokens,
            query_tokens: calibration.query_tokens,
            miscounts_prompts: calibration.miscounts_prompts,
        }
    }
}

impl From<v1::Calibration> for Calibration {
    fn from(calibration: v1::Calibration) -> Self {
        Self {
            method: calibration.method.parse().ok(),
            tokens_by_words: calibration.tokens_by_words,
            image_tokens: calibration.image_tokens,
            query_tokens: calibration.query_tokens,
            miscounts_prompts: calibration.miscounts_prompts,
        }
    }
}

impl From<ServerInfo> for v1::Server {
    fn from(server: ServerInfo) -> Self {
        let replays = match server.replays {
            None => v1::Replays::Unspecified,
            Some(Replays::Marked) => v1::Replays::Marked,
            Some(Replays::Unmarked) => v1::Replays::Unmarked,
        };
        Self {
            engine: server.engine,
            version: server.version,
            model: server.model,
            max_context_tokens: server.max_context_tokens,
            capacity: server.capacity,
            running_limit: server.running_limit,
            cache_block_tokens: server.cache_block_tokens,
            simulated: server.simulated,
            speculates: server.speculates,
            extensions: Extension::to_codes(&server.extensions),
            forces_length: server.forces_length,
            tokens_per_chunk: server.density.map(|density| density.tokens),
            hidden_tokens_per_chunk: server.density.map_or(0.0, |density| density.hidden),
            token_ns: server.token_time.map(nanos),
            first_token_ns: server.first_token_time.map(nanos),
            has_metrics_by_model: server.has_metrics_by_model,
            quirks: Some(server.quirks),
            pools: Some(server.pools),
            replays: replays.into(),
            notes: server.notes,
            facts: server.facts,
            flags: server.flags,
            offers_token_ids: server.offers_token_ids,
            is_balanced: server.is_balanced,
            plays_back: server.plays_back,
        }
    }
}

impl From<v1::Server> for ServerInfo {
    fn from(server: v1::Server) -> Self {
        let replays = match server.replays() {
            v1::Replays::Unspecified => None,
            v1::Replays::Marked => Some(Replays::Marked),
            v1::Replays::Unmarked => Some(Replays::Unmarked),
        };
        let density = server.tokens_per_chunk.map(|tokens| Density {
            tokens,
            hidden: server.hidden_tokens_per_chunk,
        });
        Self {
            engine: server.engine,
            version: server.version,
            model: server.model,
            max_context_tokens: server.max_context_tokens,
            capacity: server.capacity,
            running_limit: server.running_limit,
            cache_block_tokens: server.cache_block_tokens,
            simulated: server.simulated,
            speculates: server.speculates,
            extensions: Extension::from_codes(&server.extensions),
            forces_length: server.forces_length,
            density,
            facts: server.facts,
            flags: server.flags,
            token_time: server.token_ns.map(Duration::from_nanos),
            first_token_time: server.first_token_ns.map(Duration::from_nanos),
            has_metrics_by_model: server.has_metrics_by_model,
            quirks: server.quirks.unwrap_or_default(),
            pools: server.pools.unwrap_or_default(),
            replays,
            notes: server.notes,
            offers_token_ids: server.offers_token_ids,
            is_balanced: server.is_balanced,
            plays_back: server.plays_back,
        }
    }
}
