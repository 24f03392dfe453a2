//! A KV cache in blocks. Whole blocks of prompts and replies are shared, and kept until their room
//! is needed.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

/// Gives one name to each whole block, which stands for all tokens up to its end.
#[derive(Default)]
pub(crate) struct Namer {
    hasher: DefaultHasher,
    /// The tokens after the last whole block.
    rest: Vec<String>,
}

impl Namer {
    pub(crate) fn new(salt: &str) -> Self {
        let mut namer = Self::default();
        salt.hash(&mut namer.hasher);
        namer
    }

    /// Of the blocks that these further tokens complete.
    pub(crate) fn names(&mut self, tokens: &[&str], block_size: usize) -> Vec<u64> {
        let rest = std::mem::take(&mut self.rest);
        let all: Vec<&str> = rest
            .iter()
            .map(String::as_str)
            .chain(tokens.iter().copied())
            .collect();
        let blocks = all.chunks_exact(block_size);
        self.rest = blocks
            .remainder()
            .iter()
            .map(|token| (*token).to_owned())
            .collect();
        blocks
            .map(|block| {
                block.hash(&mut self.hasher);
                self.hasher.finish()
            })
            .collect()
    }
}

struct Block {
    users: usize,
    released_at: u64,
}

#[derive(Default)]
pub(crate) struct Cache {
    size: usize,
    blocks: HashMap<u64, Block>,
    /// Blocks without a user, oldest first.
    idle: BTreeMap<u64, u64>,
    /// Blocks of output and of prompts' ends, which nobody else can use.
    private: usize,
    releases: u64,
}

impl Cache {
    pub(crate) fn new(blocks: usize) -> Self {
        Self {
            size: blocks,
            ..Self::default()
        }
    }

    pub(crate) fn usage(&self) -> f64 {
        self.in_use() as f64 / self.size as f64
    }

    fn in_use(&self) -> usize {
        self.blocks.len() - self.idle.len() + self.private
    }

    /// Takes the named blocks and some private ones if all fit, and says how many of the first were
    /// there.
    pub(crate) fn take(&mut self, names: &[u64], private: usize) -> Option<usize> {
        let unused = names
            .iter()
            .filter(|name| self.blocks.get(name).is_none_or(|block| block.users == 0))
            .count();
        if self.in_use() + unused + private > self.size {
            return None;
        }
        let hits = names
            .iter()
            .take_while(|name| self.blocks.contains_key(name))
            .count();
        for name in names {
            let block = self.blocks.entry(*name).or_insert(Block {
                users: 0,
                released_at: 0,
            });
            self.idle.remove(&block.released_at);
            block.users += 1;
        }
        self.private += private;
        while self.blocks.len() + self.private > self.size
            && let Some((_, name)) = self.idle.pop_first()
        {
            self.blocks.remove(&name);
        }
        Some(hits)
    }

    /// A prompt's end goes first, since its beginning is the likelier to be used again.
    pub(crate) fn release(&mut self, names: &[u64], private: usize) {
        self.private -= private;
        for name in names.iter().rev() {
            let Some(block) = self.blocks.get_mut(name) else {
                continue;
            };
            block.users -= 1;
            if block.users == 0 {
                self.releases += 1;
                block.released_at = self.releases;
                self.idle.insert(self.releases, *name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_blocks_count_once_and_idle_ones_yield_from_the_end() {
        let mut cache = Cache::new(5);
        assert_eq!(cache.take(&[1, 2, 3], 1), Some(0));
        assert_eq!(cache.take(&[1, 2, 3], 1), Some(3));
        assert_eq!(cache.take(&[], 1), None);
        (0..2).for_each(|_| cache.release(&[1, 2, 3], 1));
        assert_eq!(cache.take(&[7, 8, 9], 0), Some(0));
        cache.release(&[7, 8, 9], 0);
        assert_eq!(cache.take(&[1, 2, 3], 0), Some(2));
    }
}
