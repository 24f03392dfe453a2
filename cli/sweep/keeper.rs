//! A process between a sweep and its server, so that the server never outlives the sweep.
//!
//! It holds a pipe from the sweep, which closes however the sweep ends. It then ends the server and
//! all that the server has started. It is this program again, under a first argument that is no
//! command.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

pub(super) const KEEP: &str = "(keep-server)";
const BECOME: &str = "(become-server)";
/// Between SIGTERM and SIGKILL: when the sweep asks, and when it is gone. An engine needs time to
/// free its GPUs.
const GRACE: Duration = Duration::from_secs(20);
const ORPHANS_GRACE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(20);
/// As in a shell.
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

/// None unless this process was started as a keeper, or by one.
pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let role = match words.next()?.to_str()? {
        KEEP => keep,
        BECOME => become_server,
        _ => return None,
    };
    let words: Vec<_> = words.collect();
    Some(
        role(&words)
            .unwrap_or_else(|error| {
                eprintln!(
                    "can't start {}: {error}",
                    words.first().cloned().unwrap_or_default().display()
                );
                NOT_FOUND
            })
            .into(),
    )
}

/// Even a keeper that is killed takes the server's first process with it.
fn become_server(words: &[OsString]) -> std::io::Result<u8> {
    let (program, arguments) = words.split_first().ok_or(std::io::ErrorKind::NotFound)?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    Err(Command::new(program).args(arguments).exec())
}

/// Gives the server's exit code.
fn keep(words: &[OsString]) -> std::io::Result<u8> {
    // Processes that leave the server's group become ours when their parents end.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let first = Command::new(std::env::current_exe()?)
        .arg(BECOME)
        .args(words)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()?;
    // A signal to every tokenswarm process must leave this one to end the server.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let mut family = Family {
        first: Pid::from_raw(first.id() as i32),
        code: None,
    };

    let order = std::thread::spawn(|| {
        if std::io::stdin().read_exact(&mut [0]).is_ok() {
            GRACE
        } else {
            ORPHANS_GRACE
        }
    });
    while family.reap() && family.code.is_none() && !order.is_finished() {
        std::thread::sleep(LOOK);
    }
    let grace = if order.is_finished() {
        order.join().unwrap_or(ORPHANS_GRACE)
    } else {
        ORPHANS_GRACE
    };
    family.end(grace);
    Ok(family.code.unwrap_or_default())
}

/// The server and all that it has started.
struct Family {
    first: Pid,
    /// Once the first process has ended.
    code: Option<u8>,
}

impl Family {
    /// False once no child is left.
    fn reap(&mut self) -> bool {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) if pid == self.first => {
                    self.code = Some(code as u8)
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.first => {
                    self.code = Some(SIGNALLED + signal as u8)
                }
                Ok(_) => {}
                Err(_) => return false,
            }
        }
    }

    fn end(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        let _ = killpg(self.first, Signal::SIGTERM);
        let mut asked = HashSet::from([self.first]);
        while self.reap() {
            let is_overdue = Instant::now() >= deadline;
            if is_overdue {
                let _ = killpg(self.first, Signal::SIGKILL);
            }
            for child in children() {
                if is_overdue {
                    let _ = kill(child, Signal::SIGKILL);
                } else if asked.insert(child) {
                    let _ = kill(child, Signal::SIGTERM);
                }
            }
            std::thread::sleep(LOOK);
        }
        // Elsewhere than on Linux, the rest of the group never became ours.
        #[cfg(not(target_os = "linux"))]
        let _ = killpg(self.first, Signal::SIGKILL);
    }
}

/// Only Linux lists them.
fn children() -> Vec<Pid> {
    let id = std::process::id();
    let list =
        std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
    list.split_whitespace()
        .flat_map(str::parse)
        .map(Pid::from_raw)
        .collect()
}
