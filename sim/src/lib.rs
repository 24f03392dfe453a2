//! A simulated vLLM that records what it really sent, and misbehaves on request.
//!
//! It shares no parsing or statistics with the agent, so it can catch the agent's mistakes.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod cache;
mod dialect;
mod fault;
mod http;
mod inputs;
mod metrics;
mod record;
mod reply;
mod request;
mod router;
mod routes;
mod scheduler;
mod settings;
mod worker;
mod world;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

pub use router::{Router, Routing};
pub use scheduler::{Counters, Prompt, Scheduler, Sender, Tokens};
pub use settings::Settings;
use tokio::net::TcpSocket;
use tokio::task::{LocalSet, spawn_local};
use world::World;

/// Serves on the calling thread until the process ends. `listening` is told the URL first.
pub fn serve(
    address: SocketAddr,
    settings: Settings,
    listening: impl FnOnce(String),
) -> io::Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let tls = http::acceptor(&settings)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, async {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        http::stamp_arrivals(&socket);
        socket.bind(address)?;
        let listener = socket.listen(4096)?;
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        listening(url.clone());
        let world = Rc::new(World::new(settings, url));
        if let Some(most) = world.settings.max_workers {
            spawn_local(world.clone().autoscale(most));
        }
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(routes::attend(
                    world.clone(),
                    stream,
                    tls.clone(),
                ))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
            }
        }
    })
}
