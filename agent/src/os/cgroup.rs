//! CPU throttling under cgroups v1 and v2.

use std::fs;
use std::path::{Path, PathBuf};

/// Scheduling periods since the cgroup was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Throttling {
    pub(crate) periods: u64,
    pub(crate) throttled: u64,
}

/// The `cpu.stat` files of this process's cgroup and its ancestors, nearest first.
pub(crate) struct Cgroup(Vec<PathBuf>);

impl Cgroup {
    pub(crate) fn own() -> Self {
        Self::find(
            &super::proc::read("self/cgroup").unwrap_or_default(),
            Path::new("/sys/fs/cgroup"),
        )
    }

    /// In a container the listed path may not exist, and the mount's root is the container's own
    /// cgroup.
    fn find(memberships: &str, mount: &Path) -> Self {
        let files = memberships
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
            .flat_map(|(controllers, path)| {
                let has_cpu =
                    controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
                let folders = Path::new(path.trim_start_matches('/'))
                    .ancestors()
                    .filter(move |_| has_cpu);
                folders.map(move |folder| mount.join(controllers).join(folder).join("cpu.stat"))
            });
        Self(files.filter(|file| file.exists()).collect())
    }

    /// The counts of the nearest cgroup that has a quota.
    pub(crate) fn throttling(&self) -> Option<Throttling> {
        self.0.iter().find_map(|file| {
            let text = fs::read_to_string(file).ok()?;
            let field = |name| {
                text.lines()
                    .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
            };
            Some(Throttling {
                periods: field("nr_periods ")?,
                throttled: field("nr_throttled ")?,
            })
            .filter(|t| t.periods > 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(memberships: &str, files: &[(&str, &str)]) -> Option<Throttling> {
        let mount = tempfile::tempdir().unwrap();
        for (folder, text) in files {
            fs::create_dir_all(mount.path().join(folder)).unwrap();
            fs::write(mount.path().join(folder).join("cpu.stat"), text).unwrap();
        }
        Cgroup::find(memberships, mount.path()).throttling()
    }

    #[test]
    fn both_versions_are_read() {
        let expected = Some(Throttling {
            periods: 120,
            throttled: 45,
        });
        let v1 = "nr_periods 120\nnr_throttled 45\nthrottled_time 9000\n";
        let v2 = "usage_usec 5\nuser_usec 3\nnr_periods 120\nnr_throttled 45\nthrottled_usec 9\n";
        let unlimited = "usage_usec 5\nnr_periods 0\nnr_throttled 0\n";
        assert_eq!(
            check(
                "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n",
                &[("cpu,cpuacct", v1)]
            ),
            expected
        );
        assert_eq!(check("0::/\n", &[("", v2)]), expected);
        assert_eq!(
            check("0::/pod/agent\n", &[("pod", v2), ("pod/agent", unlimited)]),
            expected
        );
        assert_eq!(check("0::/user\n", &[("user", unlimited)]), None);
    }
}
