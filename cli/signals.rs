//! The signals that end a command in good order, and a watchdog for when it is stuck and can't.

use std::io;
use std::sync::{Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};

const WATCHDOG_LOOK: Duration = Duration::from_millis(50);

/// What the command is doing, and since when.
static DOING: Mutex<Option<(Grace, Instant)>> = Mutex::new(None);

/// How long a command may go on after a signal. Files are replaced whole, so ending it never
/// damages one.
#[derive(Clone, Copy)]
pub(crate) enum Grace {
    /// It may be going through a large file, and has nothing to save.
    Planning,
    /// It must save its result, and let its agents go.
    Working,
    /// Its reader may have stopped reading.
    Printing,
}

impl Grace {
    fn time(self) -> Duration {
        match self {
            Self::Planning => Duration::from_millis(500),
            Self::Working => Duration::from_secs(25),
            Self::Printing => Duration::from_secs(2),
        }
    }
}

pub(crate) fn allow(grace: Grace) {
    *DOING.lock().unwrap_or_else(PoisonError::into_inner) = Some((grace, Instant::now()));
}

/// On a thread of its own, since the main one may be blocked.
fn start_watchdog() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut signals = {
        let _inside = runtime.enter();
        Signals::register()?
    };
    std::thread::Builder::new()
        .name("watchdog".into())
        .spawn(move || {
            let signal = runtime.block_on(signals.receive());
            let signalled = Instant::now();
            loop {
                std::thread::sleep(WATCHDOG_LOOK);
                let doing = *DOING.lock().unwrap_or_else(PoisonError::into_inner);
                if doing.is_none_or(|(grace, since)| since.max(signalled).elapsed() > grace.time())
                {
                    std::process::exit(signal.exit_code().into());
                }
            }
        })?;
    Ok(())
}

/// A signal that came.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interruption {
    HangUp = 1,
    CtrlC = 2,
    Termination = 15,
}

impl Interruption {
    pub(crate) fn exit_code(self) -> u8 {
        128 + self as u8
    }
}

pub(crate) struct Signals {
    hang_up: Option<Signal>,
    ctrl_c: Signal,
    termination: Signal,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        static WATCHDOG: Once = Once::new();
        allow(Grace::Working);
        let signals = Self::register()?;
        let mut started = Ok(());
        WATCHDOG.call_once(|| started = start_watchdog());
        started.map(|()| signals)
    }

    fn register() -> io::Result<Self> {
        Ok(Self {
            hang_up: (!is_under_nohup())
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
            ctrl_c: signal(SignalKind::interrupt())?,
            termination: signal(SignalKind::terminate())?,
        })
    }

    pub(crate) async fn next(&mut self) -> Interruption {
        let signal = self.receive().await;
        allow(Grace::Working);
        signal
    }

    async fn receive(&mut self) -> Interruption {
        tokio::select! {
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => Interruption::HangUp,
            _ = self.ctrl_c.recv() => Interruption::CtrlC,
            _ = self.termination.recv() => Interruption::Termination,
        }
    }
}

/// A hang-up must then stay ignored.
#[cfg(target_os = "linux")]
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.unwrap_or(0) & 1 != 0
}

/// Here the ignored signals can't be listed, but nohup never leaves the output on a terminal.
#[cfg(not(target_os = "linux"))]
fn is_under_nohup() -> bool {
    !io::IsTerminal::is_terminal(&io::stdout())
}
