use crate::engine::prometheus::Page;
use crate::reply::digest::digest;

/// Any response must decode alike whole and in reads of any size. The first byte chooses the size
/// and the framing.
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
    assert_eq!(
        digest([&response[..]]),
        digest(response.chunks(usize::from(choice / 3) + 1))
    );
}

/// No page may make an engine's reader panic.
pub fn metrics(data: &[u8]) {
    let page = Page::parse(&String::from_utf8_lossy(data)).of_model("smol");
    for engine in crate::engine::ALL {
        engine.read(&page);
        engine.learn(&page, &mut Default::default());
    }
}
