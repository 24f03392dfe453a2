//! The limit: a client that only waits, reads and keeps the kernel's stamps. It takes each read for
//! one token.

use std::io::Write;

use hdrhistogram::Histogram;
use mio::{Events, Interest, Poll, Token};
use nix::sys::socket::{setsockopt, sockopt};

use crate::clients::{ROUNDS, TOKENS};
use crate::truth::{HEAD, now, receive};

/// Prints its TTFT at p50 and p99 and its gap at p99, in milliseconds.
pub(crate) fn run(address: &str, streams: usize) {
    let body = format!(
        r#"{{"max_tokens":{TOKENS},"messages":[{{"content":"{}"}}]}}"#,
        " word".repeat(128)
    );
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut poll = Poll::new().unwrap();
    let connect = |place| {
        let socket = std::net::TcpStream::connect(address).unwrap();
        socket
            .set_nodelay(true)
            .and_then(|()| socket.set_nonblocking(true))
            .unwrap();
        setsockopt(&socket, sockopt::ReceiveTimestamp, &true).unwrap();
        let mut socket = mio::net::TcpStream::from_std(socket);
        poll.registry()
            .register(&mut socket, Token(place), Interest::READABLE)
            .unwrap();
        socket
    };
    let sockets: Vec<_> = (0..streams).map(connect).collect();
    let send = |place: usize| {
        (
            now(),
            (&sockets[place]).write_all(request.as_bytes()).unwrap(),
        )
            .0
    };
    // When each last heard or sent, the bytes of its reply so far, and the requests that it has
    // left.
    let mut states: Vec<_> = (0..streams).map(|place| (send(place), 0, ROUNDS)).collect();
    let [mut ttfts, mut gaps] = [5, 3].map(|digits| Histogram::<u64>::new(digits).unwrap());
    let mut events = Events::with_capacity(1024);
    let mut space = vec![0; 1 << 16];
    let mut control = nix::cmsg_space!(nix::sys::time::TimeVal);
    let mut open = streams;
    while open > 0 {
        let _ = poll.poll(&mut events, None);
        for Token(place) in events.iter().map(mio::event::Event::token) {
            let Some((count, stamp)) = receive(&sockets[place], &mut space, &mut control) else {
                continue;
            };
            assert!(count > 0, "the server hung up");
            let (last, bytes, left) = &mut states[place];
            if *bytes + count > HEAD.len() {
                let micros = ((stamp - std::mem::replace(last, stamp)) * 1e6).round() as u64;
                (if *bytes <= HEAD.len() {
                    &mut ttfts
                } else {
                    &mut gaps
                })
                .record(micros)
                .unwrap();
            }
            *bytes += count;
            if space[..count].ends_with(b"\r\n0\r\n\r\n") {
                *left -= 1;
                *bytes = 0;
                if *left > 0 {
                    *last = send(place)
                } else {
                    open -= 1
                }
            }
        }
    }
    println!(
        "{:?}",
        [(&ttfts, 0.5), (&ttfts, 0.99), (&gaps, 0.99)]
            .map(|(times, share)| times.value_at_quantile(share) as f64 / 1000.0)
    );
}
