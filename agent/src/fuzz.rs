use tokenswarm_common::api::{Api, Task};

use crate::engine::prometheus::Page;
use crate::reply::Expected;
use crate::reply::digest::digest_of;

/// Any response must decode alike whole and in reads of any size, in every API. The first byte
/// chooses the size and the framing.
pub fn stream(data: &[u8]) {
    let Some((choice, rest)) = data.split_first() else {
        return;
    };
    let heads: [&[u8]; 3] = [
        b"",
        b"HTTP/1.1 200 OK\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
    ];
    let response = [heads[usize::from(choice % 3)], rest].concat();
    for api in Api::ALL.iter().copied() {
        for no_stream in [false, true] {
            let expected = Expected {
                has_finish_reason: false,
                api,
                is_whole: no_stream || api.task() == Task::Pool,
                max_tokens: 4096,
                results: 1,
            };
            assert_eq!(
                digest_of(expected, [&response[..]]),
                digest_of(expected, response.chunks(usize::from(choice / 3) + 1))
            );
        }
    }
}

/// No page may make an engine's reader panic.
pub fn metrics(data: &[u8]) {
    let page = Page::parse(&String::from_utf8_lossy(data)).of_model("smol");
    for engine in crate::engine::ALL {
        engine.read(&page);
        engine.learn(&page, &mut Default::default());
    }
}
