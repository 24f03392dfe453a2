//! What stands in for `linux` elsewhere.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, recv};
use tokio::net::TcpStream;

pub(crate) fn stamp_arrivals(_: &TcpStream) {}

pub(crate) fn receive(
    stream: &TcpStream,
    space: &mut [u8],
) -> io::Result<(usize, Option<Duration>)> {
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_read_never_blocks_and_claims_no_stamp() -> io::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let stream = TcpStream::connect(listener.local_addr()?).await?;
        let mut space = [0; 8];
        let (mut server, _) = listener.accept().await?;
        stamp_arrivals(&stream);
        assert_eq!(
            receive(&stream, &mut space).map_err(|error| error.kind()),
            Err(io::ErrorKind::WouldBlock)
        );
        server.write_all(b"token").await?;
        stream.readable().await?;
        assert_eq!(
            (receive(&stream, &mut space)?, &space[..5]),
            ((5, None), &b"token"[..])
        );
        Ok(())
    }

    #[tokio::test]
    async fn the_timer_is_never_early() -> io::Result<()> {
        let deadline = Instant::now() + Duration::from_millis(5);
        Timer::new()?.sleep_until(deadline).await?;
        assert!(Instant::now() >= deadline);
        Ok(())
    }
}
