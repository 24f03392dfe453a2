//! What a process costs, and which core it runs on.

use std::fs::read_to_string;

use crate::harness::{Process, wait_for};

/// Starts something whose processes stay on the nth of this process's cores.
#[cfg(target_os = "linux")]
pub(crate) fn on_core<T>(nth: usize, start: impl FnOnce() -> T) -> T {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    let this = nix::unistd::Pid::from_raw(0);
    let (all, mut one) = (sched_getaffinity(this).unwrap(), CpuSet::new());
    one.set((0..CpuSet::count()).filter(|core| all.is_set(*core).unwrap()).nth(nth).expect("two cores")).unwrap();
    sched_setaffinity(this, &one).unwrap();
    let started = start();
    sched_setaffinity(this, &all).unwrap();
    started
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn on_core<T>(_: usize, _: impl FnOnce() -> T) -> T {
    panic!("the benchmarks need Linux")
}

pub(crate) struct Usage {
    pub(crate) cpu_s: f64,
    pub(crate) peak_mib: f64,
}

/// Watches a process to its end. It must not have been waited for.
pub(crate) fn watch(process: &Process) -> Usage {
    let (folder, mut peak_mib) = (format!("/proc/{}", process.id()), 0.0);
    wait_for("the process to end", || {
        let status = read_to_string(format!("{folder}/status")).unwrap();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
        peak.inspect(|kib| peak_mib = kib / 1024.0).is_none().then_some(())
    });
    let stat = read_to_string(format!("{folder}/stat")).unwrap();
    let ticks: f64 =
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    Usage { cpu_s: ticks / 100.0, peak_mib }
}
