//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

/// For a system that does not say.
const ASSUMED_BYTES: u64 = 8 << 30;

static INSTALLED: LazyLock<u64> = LazyLock::new(|| {
    physical_memory().into_iter().chain(control_group_limit()).min().unwrap_or(ASSUMED_BYTES)
});

/// The least of the machine's memory, its container's and the process's resource limits. Those are
/// read each time, since another process can lower them.
pub(super) fn usable_memory() -> usize {
    resource_limits()
        .into_iter()
        .flatten()
        .fold(*INSTALLED, u64::min)
        .try_into()
        .unwrap_or(usize::MAX)
}

fn physical_memory() -> Option<u64> {
    let table = read_to_string("/proc/meminfo").ok()?;
    let total = table.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.trim_end_matches("kB").trim().parse::<u64>().ok()?.checked_mul(1024)
}

/// The limit of the process's control group, or of any group above it.
fn control_group_limit() -> Option<u64> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = Path::new("/sys/fs/cgroup");
    let files = Path::new(own).ancestors().map(|group| root.join(group).join("memory.max"));
    let files = files.chain([root.join("memory/memory.limit_in_bytes")]);
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(target_os = "linux")]
fn resource_limits() -> [Option<u64>; 2] {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

#[cfg(not(target_os = "linux"))]
fn resource_limits() -> [Option<u64>; 0] {
    []
}
