//! The signals that end a command in good order.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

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
        Ok(Self {
            hang_up: (!is_under_nohup())
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
            ctrl_c: signal(SignalKind::interrupt())?,
            termination: signal(SignalKind::terminate())?,
        })
    }

    pub(crate) async fn next(&mut self) -> Interruption {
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
