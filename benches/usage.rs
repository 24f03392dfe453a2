//! What a process costs, and which core it runs on.

use std::fs::read_to_string;

use crate::harness::Process;

/// Starts something whose processes stay on the nth of this process's cores.
#[cfg(target_os = "linux")]
pub(crate) fn on_core<T>(nth: usize, start: impl FnOnce() -> T) -> T {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    let this = nix::unistd::Pid::from_raw(0);
    let all = sched_getaffinity(this).unwrap();
    let mut one = CpuSet::new();
    one.set(
        (0..CpuSet::count())
            .filter(|core| all.is_set(*core).unwrap())
            .nth(nth)
            .expect("two cores"),
    )
    .unwrap();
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

fn kib(pid: u32, file: &str, name: &str) -> Option<f64> {
    read_to_string(format!("/proc/{pid}/{file}"))
        .ok()?
        .lines()
        .find_map(|line| {
            line.strip_prefix(name)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
}

/// None once it has ended.
pub(crate) fn resident_mib(process: &Process) -> Option<f64> {
    kib(process.id(), "status", "RssAnon:").map(|kib| kib / 1024.0)
}

fn descendants(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: Vec<u32> = threads
        .flat_map(|thread| {
            read_to_string(thread.path().join("children"))
                .unwrap_or_default()
                .split_whitespace()
                .flat_map(str::parse)
                .collect::<Vec<_>>()
        })
        .collect();
    children
        .iter()
        .flat_map(|child| descendants(*child))
        .chain(children.clone())
        .collect()
}

/// Its own time in user and kernel mode, in hundredths of a second.
fn ticks(pid: u32) -> Option<f64> {
    Some(
        read_to_string(format!("/proc/{pid}/stat"))
            .ok()?
            .rsplit(") ")
            .next()?
            .split(' ')
            .skip(11)
            .take(2)
            .flat_map(str::parse::<f64>)
            .sum(),
    )
}

/// Watches a process and its children to its end. It must not have been waited for.
pub(crate) fn watch(process: &Process) -> Usage {
    let pid = process.id();
    let mut peak_mib = 0.0f64;
    let mut of_children = std::collections::BTreeMap::new();
    while let Some(own) = kib(pid, "status", "VmHWM:") {
        let children = descendants(pid);
        of_children.extend(
            children
                .iter()
                .filter_map(|child| Some((*child, ticks(*child)?))),
        );
        peak_mib = peak_mib.max(
            (own + children
                .iter()
                .filter_map(|child| kib(*child, "status", "RssAnon:"))
                .sum::<f64>())
                / 1024.0,
        );
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Usage {
        cpu_s: (ticks(pid).unwrap() + of_children.values().sum::<f64>()) / 100.0,
        peak_mib,
    }
}
