//! The user's own text, as agents get it.

use std::sync::Arc;

use tokenswarm_common::traffic::{Session, Turn};

use crate::fleet::Supply;

/// Pieces whose tokens are known.
pub(crate) struct CountedText {
    pub(super) pieces: Arc<[(String, u32)]>,
    /// The first so many are short.
    pub(crate) fine_pieces: u32,
}

impl CountedText {
    pub(crate) fn pieces(&self) -> u32 {
        self.pieces.len() as u32
    }

    pub(crate) fn supply(&self) -> Supply {
        let pieces = self.pieces.clone();
        Supply::Plays(Arc::new(move |index| {
            let (text, tokens) = &pieces[index as usize];
            Session {
                fields: text.clone(),
                turns: vec![Turn {
                    prompt_tokens: *tokens,
                    ..Turn::default()
                }],
                ..Session::default()
            }
        }))
    }
}
