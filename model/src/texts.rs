//! What prompts have in common, as a tree. A text begins as its parent does, and goes on alone from
//! its fork. A prompt is a text up to some length.

/// A prompt's text, if it shares none.
pub(crate) const NO_TEXT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Text {
    pub(crate) parent: u32,
    /// In tokens.
    pub(crate) fork: u32,
    /// It stays the same when the sessions are sent again, as a system prompt does.
    pub(crate) is_common: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Texts(pub(crate) Vec<Text>);

/// The part of a prompt that one text adds to its parent.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    /// Of the text, in this lap of the sessions.
    pub(crate) key: u64,
    pub(crate) tokens: f64,
}

impl Segment {
    pub(crate) fn text(self) -> usize {
        self.key as u32 as usize
    }
}

impl Texts {
    pub(crate) fn add(&mut self, parent: u32, fork: u32, is_common: bool) -> u32 {
        self.0.push(Text {
            parent,
            fork,
            is_common,
        });
        self.0.len() as u32 - 1
    }

    /// The one that holds a text's tokens up to this length.
    pub(crate) fn holder(&self, mut text: u32, tokens: u32) -> u32 {
        while let Some(own) = self.0.get(text as usize).filter(|own| own.fork >= tokens) {
            text = own.parent;
        }
        text
    }

    /// Of a text up to this length, from its end to its beginning.
    pub(crate) fn segments(
        &self,
        mut text: u32,
        lap: u32,
        mut end: f64,
    ) -> impl Iterator<Item = Segment> {
        std::iter::from_fn(move || {
            let own = self.0.get(text as usize)?;
            let lap = if own.is_common { 0 } else { u64::from(lap) };
            let segment = Segment {
                key: lap << 32 | u64::from(text),
                tokens: (end - f64::from(own.fork)).max(0.0),
            };
            (text, end) = (own.parent, end.min(own.fork.into()));
            Some(segment)
        })
    }
}
