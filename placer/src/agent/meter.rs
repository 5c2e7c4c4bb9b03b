//! Measures a node's real usage from the kernel's counters.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use preheat_placement::Report;

use super::cgroups::{self, PodUsage};
use crate::objects::Pod;

const SECTOR_BYTES: f64 = 512.0;
/// Interfaces with these prefixes are skipped: their traffic stays on the node or also crosses a physical interface.
const VIRTUAL_INTERFACES: [&str; 14] =
    ["lo", "veth", "cni", "br", "docker", "cali", "lxc", "cilium", "flannel", "vxlan", "tun", "bond", "kube", "eni"];
/// Disks with these prefixes are skipped: their I/O stays in memory or also reaches a physical disk.
const VIRTUAL_DISKS: [&str; 5] = ["loop", "ram", "zram", "dm-", "md"];

pub(super) struct Reading {
    pub(super) report: Report,
    pub(super) slowdown: f32,
}

struct Counters {
    at: Instant,
    cores: f64,
    busy_ticks: f64,
    all_ticks: f64,
    memory: f64,
    bits: f64,
    disk_bytes: f64,
    /// The total microseconds in which some task waited for a core. Not every kernel reports this.
    stalled: Option<f64>,
    pods: HashMap<String, PodUsage>,
}

pub(super) struct Meter {
    root: PathBuf,
    last: Counters,
}

impl Meter {
    pub(super) fn new(root: &Path) -> Result<Self> {
        Ok(Self { root: root.into(), last: Counters::read(root)? })
    }

    /// Measures the usage since the previous call.
    pub(super) fn read(&mut self, pods: &[Pod]) -> Result<Reading> {
        let before = std::mem::replace(&mut self.last, Counters::read(&self.root)?);
        Ok(self.last.since(&before, pods))
    }
}

impl Counters {
    fn read(root: &Path) -> Result<Self> {
        let text = |name: &str| {
            let path = root.join("proc").join(name);
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let (stat, memory) = (text("stat")?, text("meminfo")?);
        let ticks = numbers(stat.lines().next().unwrap_or_default());
        let ticks = ticks.first_chunk::<8>().context("proc/stat has no line of CPU times")?;
        let kilobytes = |name: &str| {
            let value = memory.lines().find_map(|line| numbers(line.strip_prefix(name)?).first().copied());
            value.with_context(|| format!("proc/meminfo has no {name}"))
        };
        // This reads the counters of PID 1, which is in the node's network namespace, unlike the agent.
        let network = text("1/net/dev").unwrap_or_default();
        let interfaces = network.lines().filter_map(|line| line.trim_start().split_once(':'));
        let physical = interfaces.filter(|(name, _)| !VIRTUAL_INTERFACES.iter().any(|prefix| name.starts_with(prefix)));
        let bytes =
            physical.filter_map(|(_, counts)| numbers(counts).first_chunk::<9>().map(|counts| counts[0] + counts[8]));
        let pressure = text("pressure/cpu").unwrap_or_default();
        Ok(Self {
            at: Instant::now(),
            cores: stat.lines().filter(|line| line.starts_with("cpu")).count() as f64 - 1.0,
            all_ticks: ticks.iter().sum(),
            busy_ticks: ticks.iter().sum::<f64>() - ticks[3] - ticks[4],
            memory: 1024.0 * (kilobytes("MemTotal:")? - kilobytes("MemAvailable:")?),
            bits: 8.0 * bytes.sum::<f64>(),
            disk_bytes: SECTOR_BYTES * sectors(&text("diskstats").unwrap_or_default()),
            stalled: pressure.split_whitespace().find_map(|word| word.strip_prefix("total=")?.parse().ok()),
            pods: cgroups::pods(&root.join("sys/fs/cgroup")),
        })
    }

    fn since(&self, before: &Self, pods: &[Pod]) -> Reading {
        let seconds = (self.at - before.at).as_secs_f64().max(1e-3);
        // A total can fall when a device is removed.
        let rate = |now: f64, before: f64| (now - before).max(0.0) / seconds;
        let busy =
            ((self.busy_ticks - before.busy_ticks) / (self.all_ticks - before.all_ticks).max(1.0)).clamp(0.0, 1.0);
        let total = [
            1e3 * self.cores * busy,
            self.memory,
            rate(self.bits, before.bits),
            rate(self.disk_bytes, before.disk_bytes),
        ];
        let measured = pods.iter().filter_map(|Pod { uid, container, .. }| {
            let (now, before) = (self.pods.get(uid)?, before.pods.get(uid)?);
            // Bandwidth and I/O are not measured per cgroup, so they are assumed to equal the requests.
            let [_, _, bandwidth, io] = container.request.map(|amount| amount as f32);
            Some((
                container.id,
                [(1e3 * rate(now.cpu_seconds, before.cpu_seconds)) as f32, now.memory as f32, bandwidth, io],
            ))
        });
        // If the kernel reports no CPU pressure, the slowdown is assumed to rise from 0 at 80% load to 10% at full
        // load.
        let stalled = self.stalled.zip(before.stalled).map(|(now, before)| rate(now, before) / 1e6);
        let slowdown = stalled.unwrap_or(0.5 * (busy - 0.8).max(0.0)).min(1.0) as f32;
        Reading {
            report: Report { total: total.map(|amount| amount.max(0.0) as f32), containers: measured.collect() },
            slowdown,
        }
    }
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// Sums the sectors read and written on whole disks. A partition is listed after its disk, and is named like the disk
/// plus a number.
fn sectors(diskstats: &str) -> f64 {
    let (mut disk, mut sectors) = ("/", 0.0);
    for line in diskstats.lines() {
        let (name, counts) = (line.split_whitespace().nth(2).unwrap_or_default(), numbers(line));
        // Linux puts a `p` before the partition's number if the disk's name ends in a digit, as in nvme0n1p1.
        let separator = if disk.ends_with(|last: char| last.is_ascii_digit()) { "p" } else { "" };
        let rest = name.strip_prefix(disk).and_then(|rest| rest.strip_prefix(separator));
        let is_partition = rest.is_some_and(|number| number.parse::<u32>().is_ok());
        if let Some(counts) = counts.first_chunk::<9>().filter(|_| !is_partition) {
            disk = name;
            sectors +=
                if VIRTUAL_DISKS.iter().any(|prefix| name.starts_with(prefix)) { 0.0 } else { counts[4] + counts[8] };
        }
    }
    sectors
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_real_kernel_counters_show_cpu_and_memory_usage() {
        let mut meter = Meter::new(Path::new("/")).unwrap();
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(300) {}
        let [cpu, memory, ..] = meter.read(&[]).unwrap().report.total;
        assert!(cpu > 100.0 && memory > 1e7, "{cpu} {memory}");
    }

    #[test]
    fn nothing_is_counted_twice_under_cgroup_v1_or_v2() {
        const UID: &str = "0a1b2c3d-0000-4000-8000-123456789abc";
        let systemd =
            format!("kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
        for is_unified in [true, false] {
            let root = tempfile::tempdir().unwrap();
            let write = |name: &str, text: String| {
                let path = root.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
            };
            let after = |n: u64| {
                write("proc/stat", format!("cpu  {} 0 0 {} 0 0 0 0 0 0\ncpu0 0\ncpu1 0\nintr 0", 300 * n, 100 * n));
                write("proc/meminfo", "MemTotal: 3000 kB\nMemFree: 1 kB\nMemAvailable: 1000 kB".into());
                write("proc/pressure/cpu", format!("some avg10=0.00 total={}\nfull avg10=0.00 total=0", 500_000 * n));
                let interface = |name: &str| format!("  {name}: {n}00 1 0 0 0 0 0 0 {n}00 1\n");
                write("proc/1/net/dev", ["eth0", "lo", "veth12"].map(interface).concat());
                let disk = |name: &str| format!(" 8 0 {name} 1 1 {n} 1 1 1 {n} 1\n");
                write(
                    "proc/diskstats",
                    ["loop0", "sda", "sda1", "sdaa", "nvme0n1", "nvme0n1p1", "dm-0"].map(disk).concat(),
                );
                if is_unified {
                    write(
                        &format!("sys/fs/cgroup/{systemd}/cpu.stat"),
                        format!("usage_usec {}\nuser_usec 1", 1_000_000 * n),
                    );
                    write(&format!("sys/fs/cgroup/{systemd}/memory.current"), "900\n".into());
                    write(&format!("sys/fs/cgroup/{systemd}/memory.stat"), "anon 1\ninactive_file 200\n".into());
                } else {
                    write(&format!("sys/fs/cgroup/cpuacct/kubepods/pod{UID}/cpuacct.usage"), format!("{n}000000000\n"));
                    write(&format!("sys/fs/cgroup/memory/kubepods/pod{UID}/memory.usage_in_bytes"), "700\n".into());
                }
                Counters::read(root.path()).unwrap()
            };
            let (before, mut now) = (after(1), after(2));
            now.at = before.at + Duration::from_secs(2);
            let pod =
                serde_json::from_value(serde_json::json!({ "metadata": { "uid": UID }, "spec": { "containers": [] } }));
            let pod = Pod::read(&pod.unwrap()).unwrap();
            let Reading { report, slowdown } = now.since(&before, std::slice::from_ref(&pod));
            assert_eq!((report.total, slowdown), ([1500.0, 2_048_000.0, 800.0, 1536.0], 0.25));
            assert_eq!(report.containers, [(pod.container.id, [500.0, 700.0, 0.0, 0.0])]);
        }
    }
}
