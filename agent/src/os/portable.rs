//! What stands in for `linux` elsewhere.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, recv};
use tokio::net::TcpStream;

pub(crate) fn stamp_arrivals(_: &TcpStream) {}

pub(crate) fn receive(stream: &TcpStream, space: &mut [u8]) -> io::Result<(usize, Option<Duration>)> {
    Ok((recv(stream.as_raw_fd(), space, MsgFlags::empty())?, None))
}

pub(crate) struct Timer;

impl Timer {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) async fn sleep_until(&self, deadline: Instant) -> io::Result<()> {
        tokio::time::sleep_until(deadline.into()).await;
        Ok(())
    }
}
