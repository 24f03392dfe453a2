//! What the servers see of a step of an agent's session.

use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::Step;

use crate::servers::{Ask, Servers};

/// `play` names the play's own text, and `lap` its common text. Returns the request's number.
pub(crate) fn send(
    servers: &mut Servers,
    url: usize,
    steps: &[Step],
    place: usize,
    max_tokens: u32,
    [play, lap]: [u64; 2],
) -> usize {
    let size = servers.deployment.engine.cache.block_size();
    let mut blocks = Vec::new();
    let mut writer = place;
    for end in (1..=steps[place].prompt_tokens / size)
        .rev()
        .map(|count| count * size)
    {
        while let Some(base) = steps[writer].base
            && end <= steps[writer].shared_tokens
        {
            writer = base as usize;
        }
        let text = match steps[writer]
            .common
            .iter()
            .find(|common| end <= common.end_tokens)
        {
            Some(common) => [lap, common.name],
            None => [play, writer as u64],
        };
        blocks.push(mix(&[text[0], text[1], end.into()]));
    }
    blocks.reverse();

    let ask = Ask {
        class: 0,
        connection: 0,
        prompt_tokens: steps[place].prompt_tokens,
        max_tokens,
        shared_text: 0,
        shared_tokens: 0,
        own_text: play,
        recurs: true,
    };
    let number = servers.send(url, ask);
    servers.name_blocks(number, blocks);
    number
}
