//! Child processes that never outlive their test.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_tokenswarm");

/// The binary with these arguments, split at blanks.
pub(crate) fn command(words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args(words.split_whitespace())
        .env_remove("OPENAI_API_KEY")
        .env_remove("RUST_LOG");
    command
        .env_remove("OTEL_EXPORTER_OTLP_ENDPOINT")
        .env_remove("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
    command
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(240);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

/// A loopback address that nothing listens on. Its port is below those that the kernel hands out by
/// itself.
pub(crate) fn free_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    wait_for("a free port", || {
        let port = 10_000
            + (std::process::id() % 200 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
        Some(format!("127.0.0.1:{port}")).filter(|address| TcpListener::bind(address).is_ok())
    })
}

pub(crate) struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub(crate) fn start(mut command: Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")),
            output,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdout(&self) -> String {
        std::fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        std::fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    /// The first whole line of its log with these words.
    pub(crate) fn await_line(&self, words: &str) -> String {
        wait_for(words, || {
            let log = self.stderr();
            let line = log
                .split_inclusive('\n')
                .find(|line| line.contains(words) && line.ends_with('\n'));
            assert!(
                line.is_some() || !log.lines().any(|line| line.starts_with("error")),
                "no \"{words}\" in: {log}"
            );
            line.map(|line| line.trim().to_owned())
        })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Its exit code; -1 if a signal killed it.
    pub(crate) fn wait(&mut self) -> i32 {
        wait_for("a process to end", || self.child.try_wait().unwrap())
            .code()
            .unwrap_or(-1)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
