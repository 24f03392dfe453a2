//! A server that a sweep has started, and its port.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokenswarm_common::address::ServerUrl;

use super::keeper::KEEP;

/// Of the end of its log.
const KEPT_BYTES: usize = 256 << 10;
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const PORT_PATIENCE: Duration = Duration::from_secs(60);
const LOOK: Duration = Duration::from_millis(100);

/// It is stopped when dropped.
pub(crate) struct Server {
    keeper: RefCell<Child>,
    /// Its end. It may hold secrets, so it stays off the disk.
    log: Arc<Mutex<VecDeque<u8>>>,
    reader: JoinHandle<()>,
}

impl Server {
    pub(crate) fn start(words: &[String]) -> io::Result<Self> {
        let (mut output, input) = io::pipe()?;
        // In a group of its own, the keeper outlasts a signal to the sweep's.
        let keeper = Command::new(std::env::current_exe()?)
            .arg(KEEP)
            .args(words)
            .stdin(Stdio::piped())
            .stdout(input.try_clone()?)
            .stderr(input)
            .env_remove("OPENAI_API_KEY")
            .env_remove("OTEL_EXPORTER_OTLP_HEADERS")
            .env_remove("OTEL_EXPORTER_OTLP_TRACES_HEADERS")
            .process_group(0)
            .spawn()?;

        let log = Arc::new(Mutex::new(VecDeque::new()));
        let kept = log.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = vec![0; KEPT_BYTES];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Ok(Self {
            keeper: RefCell::new(keeper),
            log,
            reader,
        })
    }

    /// None while it runs.
    pub(crate) fn why_ended(&self) -> Option<String> {
        let status = self.keeper.borrow_mut().try_wait().ok()??;
        Some(
            status
                .code()
                .map_or("the server was killed".into(), |code| {
                    format!("the server exited with code {code}")
                }),
        )
    }

    /// Returns once all its processes are gone.
    pub(crate) fn stop(&self) {
        let mut keeper = self.keeper.borrow_mut();
        if let Some(mut orders) = keeper.stdin.take() {
            let _ = orders.write_all(b"\n");
        }
        let _ = keeper.wait();
    }

    /// Once it has been stopped. A process that has escaped may hold the log open for ever.
    pub(crate) fn end_of_log(&self) -> String {
        let deadline = Instant::now() + CONNECT_PATIENCE;
        while !self.reader.is_finished() && Instant::now() < deadline {
            std::thread::sleep(LOOK);
        }
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(log.make_contiguous()).into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// As far as this machine can see.
pub(crate) fn is_port_taken(url: &ServerUrl) -> bool {
    let addresses = url::Url::parse(&url.base)
        .ok()
        .and_then(|url| url.socket_addrs(|| None).ok());
    addresses
        .iter()
        .flatten()
        .any(|address| TcpStream::connect_timeout(address, CONNECT_PATIENCE).is_ok())
}

/// False if it is still taken in the end.
pub(crate) fn await_free_port(url: &ServerUrl) -> bool {
    let deadline = Instant::now() + PORT_PATIENCE;
    while is_port_taken(url) {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(LOOK);
    }
    true
}
