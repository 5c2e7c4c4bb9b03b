//! What each pod has used, from the cgroups that the kubelet makes, of either version and either driver.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

const DEEPEST: u32 = 4;
const UID_LENGTH: usize = 36;

pub(super) struct Spent {
    pub(super) cpu_seconds: f64,
    /// Without the files that the kernel can drop at once.
    pub(super) memory: f64,
}

/// By the pods' UIDs.
pub(super) fn pods(root: &Path) -> HashMap<String, Spent> {
    let (first_version, mut groups) = (root.join("cpuacct"), Vec::new());
    let is_unified = !first_version.is_dir();
    find(if is_unified { root } else { &first_version }, DEEPEST, &mut groups);
    let spent = |group: &Path| {
        let (cpu_seconds, memory, idle) = if is_unified {
            let idle = value(group, "memory.stat", "inactive_file ");
            (value(group, "cpu.stat", "usage_usec ")? / 1e6, value(group, "memory.current", "")?, idle)
        } else {
            let twin = root.join("memory").join(group.strip_prefix(&first_version).ok()?);
            let idle = value(&twin, "memory.stat", "total_inactive_file ");
            (value(group, "cpuacct.usage", "")? / 1e9, value(&twin, "memory.usage_in_bytes", "")?, idle)
        };
        Some(Spent { cpu_seconds, memory: (memory - idle.unwrap_or(0.0)).max(0.0) })
    };
    groups.into_iter().filter_map(|(uid, group)| Some((uid, spent(&group)?))).collect()
}

fn find(folder: &Path, depth: u32, groups: &mut Vec<(String, PathBuf)>) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let name = entry.file_name().to_string_lossy().into_owned();
        match name.trim_end_matches(".slice").rsplit_once("pod").filter(|parts| parts.1.len() == UID_LENGTH) {
            Some((_, uid)) => groups.push((uid.replace('_', "-"), entry.path())),
            None if depth > 0 && ["kube", "burstable", "besteffort"].iter().any(|start| name.starts_with(start)) => {
                find(&entry.path(), depth - 1, groups);
            }
            None => {}
        }
    }
}

fn value(group: &Path, file: &str, key: &str) -> Option<f64> {
    fs::read_to_string(group.join(file)).ok()?.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}
