//! What this machine can carry. Without `/proc`, some of it is unknown.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::proc;

pub(crate) fn name() -> String {
    nix::unistd::gethostname().map_or_else(
        |_| "agent".into(),
        |name| name.to_string_lossy().into_owned(),
    )
}

/// Allows for CPU affinity and for a cgroup's quota.
pub(crate) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// Raises the limit on open files as far as it goes, and returns it.
pub(crate) fn raise_open_files() -> u64 {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return 0;
    };
    // macOS reports no hard limit, yet refuses more than 10,240.
    let wanted = [hard.min(1 << 20), hard.min(10_240)]
        .into_iter()
        .filter(|limit| *limit > soft);
    wanted
        .into_iter()
        .find(|limit| setrlimit(Resource::RLIMIT_NOFILE, *limit, hard).is_ok())
        .unwrap_or(soft)
}

/// The size of the range of local ports.
pub(crate) fn ports() -> Option<u32> {
    let text = proc::read("sys/net/ipv4/ip_local_port_range")?;
    let (low, high) = text.trim().split_once(char::is_whitespace)?;
    (high.trim().parse::<u32>().ok()? + 1).checked_sub(low.parse().ok()?)
}

/// Equal for two processes that share a loopback interface.
pub(crate) fn network() -> String {
    let boot = proc::read("sys/kernel/random/boot_id").unwrap_or_else(name);
    format!(
        "{} {}",
        boot.trim(),
        proc::link("self/ns/net").unwrap_or_default().display()
    )
}

/// How long the calling thread has waited for a core in all.
pub(crate) fn run_queue_ns() -> Option<u64> {
    proc::read("thread-self/schedstat")?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}
