//! One replica's KV cache. Running requests pin their prompts, and what none uses is evicted oldest
//! first. Sizes are tokens.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::texts::Segment;

#[derive(Clone, Copy, Default)]
struct Entry {
    tokens: f64,
    users: u32,
    /// Tells its latest place in the order of eviction from the earlier ones.
    stamp: u32,
}

enum Unused {
    Text {
        key: u64,
        stamp: u32,
    },
    /// Tokens that no later prompt has.
    Dead(f64),
}

#[derive(Default)]
pub(crate) struct Cache {
    entries: HashMap<u64, Entry>,
    /// The oldest first.
    unused: VecDeque<Unused>,
    unused_tokens: f64,
    pub(crate) pinned: f64,
    clock: u32,
}

impl Cache {
    /// What pinning these would add.
    pub(crate) fn room_for(&self, prompt: &[Segment]) -> f64 {
        let room = |segment: &Segment| match self.entries.get(&segment.key) {
            Some(entry) if entry.users > 0 => (segment.tokens - entry.tokens).max(0.0),
            _ => segment.tokens,
        };
        prompt.iter().map(room).sum()
    }

    /// Gives the tokens that were there already. `prompt` runs from its end to its beginning.
    pub(crate) fn pin(&mut self, prompt: &[Segment]) -> f64 {
        let mut found = 0.0;
        for segment in prompt {
            let entry = self.entries.entry(segment.key).or_default();
            // Only a whole beginning is of use.
            found = if entry.tokens >= segment.tokens {
                found + segment.tokens
            } else {
                entry.tokens
            };
            if entry.users == 0 {
                self.unused_tokens -= entry.tokens;
                self.pinned += entry.tokens;
            }
            entry.users += 1;
            self.pinned += (segment.tokens - entry.tokens).max(0.0);
            entry.tokens = entry.tokens.max(segment.tokens);
        }
        found
    }

    /// The same texts as were pinned, which may have grown by the reply, and the request's other tokens.
    pub(crate) fn unpin(&mut self, texts: &[Segment], others: f64) {
        self.unused.push_back(Unused::Dead(others));
        self.unused_tokens += others;
        for segment in texts {
            let Some(entry) = self.entries.get_mut(&segment.key) else {
                continue;
            };
            self.pinned += (segment.tokens - entry.tokens).max(0.0);
            entry.tokens = entry.tokens.max(segment.tokens);
            entry.users -= 1;
            if entry.users == 0 {
                self.pinned -= entry.tokens;
                self.unused_tokens += entry.tokens;
                self.clock = self.clock.wrapping_add(1);
                entry.stamp = self.clock;
                self.unused.push_back(Unused::Text {
                    key: segment.key,
                    stamp: self.clock,
                });
            }
        }
    }

    /// Until no more than these are left of the tokens that nothing uses. A text loses its end first.
    pub(crate) fn evict_to(&mut self, most: f64) {
        while let Some(oldest) = self.unused.front_mut() {
            let excess = self.unused_tokens - most.max(0.0);
            let (tokens, key) = match oldest {
                Unused::Dead(tokens) => (tokens, None),
                Unused::Text { key, stamp } => match self.entries.get_mut(key) {
                    Some(entry) if entry.stamp == *stamp && entry.users == 0 => {
                        (&mut entry.tokens, Some(*key))
                    }
                    _ => {
                        self.unused.pop_front();
                        continue;
                    }
                },
            };
            let evicted = excess.clamp(0.0, *tokens);
            *tokens -= evicted;
            self.unused_tokens -= evicted;
            if *tokens > 0.0 {
                return;
            }
            if let Some(key) = key {
                self.entries.remove(&key);
            }
            self.unused.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_text_loses_its_end_first_and_a_shared_beginning_stays() {
        let prompt = |own| [(own, 300.0), (0, 100.0)].map(|(key, tokens)| Segment { key, tokens });
        let mut cache = Cache::default();
        let found = [1, 2, 1].map(|own| {
            let found = cache.pin(&prompt(own));
            cache.unpin(&prompt(own), 0.0);
            cache.evict_to(500.0);
            found
        });
        // Of 700 tokens, the first prompt's last 200 had to go.
        assert_eq!((found, cache.pinned), ([0.0, 100.0, 200.0], 0.0));
    }
}
