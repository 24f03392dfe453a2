//! A server that a sweep has started, and its port.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tokenswarm_common::address::ServerUrl;

use super::keeper::KEEP;

/// Of the end of its log.
const KEPT_BYTES: u64 = 256 << 10;
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const PORT_PATIENCE: Duration = Duration::from_secs(60);
const LOOK: Duration = Duration::from_millis(100);

/// It is stopped when dropped.
pub(crate) struct Server {
    keeper: RefCell<Child>,
    /// It has no name, since it may hold secrets.
    log: File,
}

impl Server {
    pub(crate) fn start(words: &[String]) -> io::Result<Self> {
        let log = tempfile::tempfile()?;
        // In a group of its own, the keeper outlasts a signal to the sweep's.
        let keeper = Command::new(std::env::current_exe()?)
            .arg(KEEP)
            .args(words)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()?;
        Ok(Self {
            keeper: RefCell::new(keeper),
            log,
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

    pub(crate) fn end_of_log(&self) -> io::Result<String> {
        let length = self.log.metadata()?.len();
        let mut bytes = vec![0; length.min(KEPT_BYTES) as usize];
        self.log
            .read_exact_at(&mut bytes, length.saturating_sub(KEPT_BYTES))?;
        Ok(String::from_utf8_lossy(&bytes).into())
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
