//! A server that does as little as it can, and records what it really did.
//!
//! A request's first token comes after 50 ms, and the rest on a tick that all streams share, as in
//! a batching engine. The truth runs from the kernel's stamp on a request's first bytes to just
//! before a token's write.

use std::collections::VecDeque;
use std::io::{IoSliceMut, Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::Histogram;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use nix::sys::socket::{
    Backlog, ControlMessageOwned, MsgFlags, listen, recvmsg, setsockopt, sockopt,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::dialect::{self, Dialect};
use crate::usage::on_core;

const FIRST_TOKEN_S: f64 = 0.05;
/// 768 numbers, in base64.
const VECTOR_BYTES: usize = 4096;
/// One has an escape, which no short cut of ours takes.
const WORDS: [&str; 8] = [
    " the", " river", " ran", " past", " a", " mill", " and", ".\\n",
];
pub(crate) const HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";

pub(crate) fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Reads what is there, and says when it arrived. None if nothing is.
pub(crate) fn receive(
    socket: &impl AsRawFd,
    space: &mut [u8],
    control: &mut [u8],
) -> Option<(usize, f64)> {
    let mut pieces = [IoSliceMut::new(space)];
    match recvmsg::<()>(
        socket.as_raw_fd(),
        &mut pieces,
        Some(control),
        MsgFlags::empty(),
    ) {
        Err(nix::Error::EAGAIN) => None,
        Err(_) => Some((0, 0.0)),
        Ok(message) => match message.cmsgs().unwrap().next() {
            Some(ControlMessageOwned::ScmTimestamp(time)) => Some((
                message.bytes,
                time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6,
            )),
            _ => Some((message.bytes, now())),
        },
    }
}

/// Of the requests for more than 16 tokens, which leaves out the clients' probes. Times are
/// microseconds.
pub(crate) struct Record {
    pub(crate) ttfts: Histogram<u64>,
    pub(crate) gaps: Histogram<u64>,
    /// Of all requests, in seconds.
    pub(crate) arrivals: Vec<f64>,
    /// The part of the time that it spent writing tokens.
    pub(crate) busy: f64,
}

pub(crate) struct Truth {
    pub(crate) address: String,
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<Record>,
}

impl Truth {
    /// On the first core. With credentials, over TLS.
    pub(crate) fn start(gap: Duration, credentials: Option<&Path>) -> Self {
        Self::speaking(Dialect::Vllm, gap, credentials)
    }

    pub(crate) fn speaking(dialect: Dialect, gap: Duration, credentials: Option<&Path>) -> Self {
        let listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        setsockopt(&listener, sockopt::ReceiveTimestamp, &true)
            .and_then(|()| listen(&listener, Backlog::MAXCONN))
            .unwrap();
        let tls = credentials.map(|folder| {
            let certificate = CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap();
            let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap();
            #[allow(
                deprecated,
                reason = "ring has no post-quantum key exchange, as in the product"
            )]
            let builder = rustls::ServerConfig::builder_with_provider(
                rustls::crypto::ring::default_provider().into(),
            );
            Arc::new(
                builder
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_no_client_auth()
                    .with_single_cert(vec![certificate], key)
                    .unwrap(),
            )
        });
        let address = listener.local_addr().unwrap().to_string();
        let is_over = Arc::new(AtomicBool::new(false));
        let record = Record {
            ttfts: Histogram::new(5).unwrap(),
            gaps: Histogram::new(4).unwrap(),
            arrivals: Vec::new(),
            busy: 0.0,
        };
        let server = Server {
            dialect,
            vector: "A".repeat(VECTOR_BYTES),
            poll: Poll::new().unwrap(),
            listener,
            tls,
            peers: Vec::new(),
            waiting: VecDeque::new(),
            generated: 0,
            record,
            space: vec![0; 1 << 16],
            events: Events::with_capacity(256),
        };
        let stop = is_over.clone();
        Self {
            address,
            is_over,
            thread: on_core(0, || std::thread::spawn(move || server.run(gap, &stop))),
        }
    }

    pub(crate) fn stop(self) -> Record {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}

struct Peer {
    socket: TcpStream,
    tls: Option<rustls::ServerConnection>,
    unread: Vec<u8>,
    arrived: f64,
    reply: Option<Reply>,
}

#[derive(Clone, Copy)]
struct Reply {
    prompt: usize,
    wanted: u64,
    sent: u64,
    counts_each: bool,
    last_write: f64,
}

impl Peer {
    /// A client that lets its socket fill up loses its stream.
    fn write(&mut self, text: &str) {
        let is_sent = match &mut self.tls {
            Some(tls) => {
                tls.writer().write_all(text.as_bytes()).is_ok()
                    && std::iter::from_fn(|| {
                        tls.wants_write().then(|| tls.write_tls(&mut self.socket))
                    })
                    .all(|sent| sent.is_ok())
            }
            None => self.socket.write_all(text.as_bytes()).is_ok(),
        };
        self.reply.take_if(|_| !is_sent);
    }
}

struct Server {
    dialect: Dialect,
    vector: String,
    poll: Poll,
    listener: TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
    peers: Vec<Option<Peer>>,
    /// For a first token, with when it is due.
    waiting: VecDeque<(f64, usize)>,
    generated: u64,
    record: Record,
    space: Vec<u8>,
    events: Events,
}

impl Server {
    fn run(mut self, gap: Duration, is_over: &AtomicBool) -> Record {
        self.poll
            .registry()
            .register(&mut self.listener, Token(usize::MAX), Interest::READABLE)
            .unwrap();
        let mut tick = Instant::now();
        let mut ticking = (Duration::ZERO, Duration::ZERO);
        while !is_over.load(Ordering::Relaxed) {
            while let Some(left) = tick.checked_duration_since(Instant::now()) {
                self.attend(left.min(Duration::from_millis(1)));
            }
            let began = Instant::now();
            let ripe = now() - gap.as_secs_f64() / 2.0;
            let before = self.generated;
            for place in 0..self.peers.len() {
                if self.peers[place]
                    .as_ref()
                    .and_then(|peer| peer.reply.as_ref())
                    .is_some_and(|reply| {
                        reply.sent > 1 || reply.sent == 1 && reply.last_write < ripe
                    })
                {
                    self.token(place);
                    if self.generated.is_multiple_of(64) {
                        self.attend(Duration::ZERO);
                    }
                }
            }
            if self.generated > before {
                ticking = (
                    ticking.0 + began.elapsed(),
                    ticking.1 + began.elapsed().max(gap),
                );
            }
            // A late tick isn't made up for with a burst.
            tick = (tick + gap).max(began + gap * 3 / 4);
        }
        Record {
            busy: ticking.0.div_duration_f64(ticking.1),
            ..self.record
        }
    }

    fn attend(&mut self, patience: Duration) {
        let _ = self.poll.poll(&mut self.events, Some(patience));
        for Token(place) in self
            .events
            .iter()
            .map(mio::event::Event::token)
            .collect::<Vec<_>>()
        {
            if place == usize::MAX {
                self.accept()
            } else {
                self.read(place)
            }
        }
        while let Some((_, place)) = self.waiting.pop_front_if(|(due, _)| *due <= now()) {
            self.token(place);
        }
    }

    fn accept(&mut self) {
        while let Ok((mut socket, _)) = self.listener.accept() {
            let _ = socket.set_nodelay(true);
            self.poll
                .registry()
                .register(&mut socket, Token(self.peers.len()), Interest::READABLE)
                .unwrap();
            let tls = self
                .tls
                .clone()
                .map(|config| rustls::ServerConnection::new(config).unwrap());
            self.peers.push(Some(Peer {
                socket,
                tls,
                unread: Vec::new(),
                arrived: 0.0,
                reply: None,
            }));
        }
    }

    fn read(&mut self, place: usize) {
        let (Some(peer), mut control) = (
            &mut self.peers[place],
            nix::cmsg_space!(nix::sys::time::TimeVal),
        ) else {
            return;
        };
        while let Some((count, stamp)) = receive(&peer.socket, &mut self.space, &mut control) {
            if count == 0 {
                return self.peers[place] = None;
            }
            peer.arrived = if peer.unread.is_empty() {
                stamp
            } else {
                peer.arrived
            };
            let mut bytes = &self.space[..count];
            let Some(tls) = &mut peer.tls else {
                peer.unread.extend(bytes);
                continue;
            };
            while !bytes.is_empty()
                && tls.read_tls(&mut bytes).is_ok_and(|count| count > 0)
                && tls.process_new_packets().is_ok()
            {
                let _ = tls.reader().read_to_end(&mut peer.unread);
            }
            peer.write("");
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let Ok(httparse::Status::Complete(head)) = request.parse(&peer.unread) else {
            return;
        };
        let length = request
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let length = length.map_or(0, |header| {
            String::from_utf8_lossy(header.value).parse().unwrap()
        });
        if let Some(body) = peer.unread.get(head..head + length) {
            let path = request.path.unwrap().to_owned();
            let body = serde_json::from_slice(body).unwrap_or_default();
            peer.unread = Vec::new();
            self.answer(place, &path, &body);
        }
    }

    fn answer(&mut self, place: usize, path: &str, body: &Value) {
        let running = || {
            self.peers
                .iter()
                .flatten()
                .filter(|peer| peer.reply.is_some())
                .count()
        };
        let page = match path {
            "/v1/chat/completions" | "/v1/responses" | "/v1/messages" => None,
            "/v1/embeddings" => {
                self.record.arrivals.push(now());
                let input = body["input"]
                    .as_str()
                    .or(body["input"][0].as_str())
                    .unwrap_or_default();
                let usage =
                    json!({"prompt_tokens": words_in(input), "total_tokens": words_in(input)});
                Some((
                    "200 OK",
                    format!(
                        r#"{{"data":[{{"index":0,"embedding":"{}"}}],"usage":{usage}}}"#,
                        self.vector
                    ),
                ))
            }
            "/v1/models" => Some((
                "200 OK",
                json!({"data": [{"id": "race", "owned_by": "vllm", "max_model_len": 262_144}]})
                    .to_string(),
            )),
            "/metrics" => Some((
                "200 OK",
                format!(
                    "vllm:num_requests_running {}\nvllm:generation_tokens_total {}\n",
                    running(),
                    self.generated
                ),
            )),
            "/health" => Some(("200 OK", String::new())),
            _ => Some(("404 Not Found", String::new())),
        };
        let peer = self.peers[place].as_mut().unwrap();
        if let Some((status, text)) = page {
            return peer.write(&format!(
                "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{text}",
                text.len()
            ));
        }
        let words = |message: &Value| {
            let content = &message["content"];
            words_in(
                content
                    .as_str()
                    .or(content[0]["text"].as_str())
                    .unwrap_or_default(),
            )
        };
        let prompt = body["messages"]
            .as_array()
            .or(body["input"].as_array())
            .into_iter()
            .flatten()
            .map(words)
            .sum();
        let wanted = body["max_tokens"]
            .as_u64()
            .or(body["max_completion_tokens"].as_u64())
            .or(body["max_output_tokens"].as_u64())
            .unwrap_or(16);
        peer.reply = Some(Reply {
            prompt,
            wanted,
            sent: 0,
            counts_each: body["stream_options"]["continuous_usage_stats"] == true,
            last_write: peer.arrived,
        });
        self.record.arrivals.push(peer.arrived);
        self.waiting
            .push_back((peer.arrived + FIRST_TOKEN_S, place));
        peer.write(HEAD);
    }

    fn token(&mut self, place: usize) {
        let Some((peer, mut reply)) = self.peers[place]
            .as_mut()
            .and_then(|peer| peer.reply.take().map(|reply| (peer, reply)))
        else {
            return;
        };
        reply.sent += 1;
        self.generated += 1;
        let Reply { prompt, sent, .. } = reply;
        let is_last = reply.sent >= reply.wanted;
        let events = self.dialect.events(dialect::Token {
            word: WORDS[fastrand::usize(..WORDS.len())],
            prompt: prompt as u64,
            sent,
            is_last,
            counts_each: reply.counts_each,
        });
        let text = format!(
            "{:x}\r\n{events}\r\n{}",
            events.len(),
            if is_last { "0\r\n\r\n" } else { "" }
        );
        let at = now();
        let is_load = reply.wanted > 16;
        let micros = ((at - std::mem::replace(&mut reply.last_write, at)) * 1e6).round() as u64;
        peer.reply = (!is_last).then_some(reply);
        peer.write(&text);
        if is_load {
            (if sent == 1 {
                &mut self.record.ttfts
            } else {
                &mut self.record.gaps
            })
            .record(micros)
            .unwrap();
        }
    }
}

fn words_in(text: &str) -> usize {
    text.bytes().filter(|byte| *byte == b' ').count() + 1
}
