//! Kernel receive stamps and precise timers.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;

/// Where the kernel refuses, as some sandboxes do, reads come without stamps and are counted as
/// such.
pub(crate) fn stamp_arrivals(stream: &TcpStream) {
    let _ = setsockopt(stream, sockopt::ReceiveTimestampns, &true);
}

/// Reads without blocking, and says when the last byte arrived, on the wall clock.
pub(crate) fn receive(
    stream: &TcpStream,
    space: &mut [u8],
) -> io::Result<(usize, Option<Duration>)> {
    #[repr(align(8))]
    struct Control([u8; 64]);

    let mut control = Control([0; 64]);
    let mut pieces = [IoSliceMut::new(space)];
    let message = recvmsg::<()>(
        stream.as_raw_fd(),
        &mut pieces,
        Some(&mut control.0),
        MsgFlags::empty(),
    )?;
    let stamp = message
        .cmsgs()
        .into_iter()
        .flatten()
        .find_map(|control| match control {
            ControlMessageOwned::ScmTimestampns(time) => Some(time.into()),
            _ => None,
        });
    Ok((message.bytes, stamp))
}

/// A timerfd. Unlike tokio's timers it isn't rounded to a millisecond, and it queues with the
/// sockets, so its lateness is theirs.
pub(crate) struct Timer(AsyncFd<Fd>);

struct Fd(TimerFd);

impl AsRawFd for Fd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Timer {
    #[allow(
        deprecated,
        reason = "its successor is unsafe only because the file must stay open, and `Fd` owns it"
    )]
    pub(crate) fn new() -> io::Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        Ok(Self(AsyncFd::with_interest(Fd(timer), Interest::READABLE)?))
    }

    pub(crate) async fn sleep_until(&self, deadline: Instant) -> io::Result<()> {
        while let Some(left) = deadline
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero())
        {
            // Setting the timer clears its count, so it needn't be read.
            self.0
                .get_ref()
                .0
                .set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
            self.0.readable().await?.clear_ready();
        }
        Ok(())
    }
}
