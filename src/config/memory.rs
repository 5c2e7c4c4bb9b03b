//! Parses `memory_limit_mb`, and refuses the settings that only a gateway on one machine can keep.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::File;
use super::source::Source;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected megabytes, or a table such as { gpu0 = 24000, gpu1 = 12000 }")]
pub(super) enum MemoryLimitKey {
    One(NonZeroU32),
    ByDevice(BTreeMap<String, NonZeroU32>),
}

impl MemoryLimitKey {
    /// The limits by device. A single limit has the empty name.
    pub(super) fn by_device(&self) -> BTreeMap<String, u32> {
        match self {
            Self::One(limit) => BTreeMap::from([(String::new(), limit.get())]),
            Self::ByDevice(limits) => limits.iter().map(|(device, limit)| (device.clone(), limit.get())).collect(),
        }
    }
}

pub(super) fn check_not_in_cluster(file: &File, source: &Source) -> Result<()> {
    if file.kubernetes.is_none() && file.prometheus.is_none() {
        return Ok(());
    }
    let functions = file.functions.iter().map(|(name, table)| (vec!["functions", name, "park"], table));
    if let Some((key, _)) =
        functions.chain([(vec!["defaults", "park"], &file.defaults)]).find(|(_, table)| table.parks())
    {
        return Err(source.error(&key, preheat_core::Park::NOT_IN_CLUSTER));
    }
    if file.memory_limit_mb.is_some() {
        let cause = "Kubernetes decides what fits on its nodes; use a ResourceQuota there, or `warm_budget_mb`";
        return Err(source.error(&["memory_limit_mb"], cause));
    }
    Ok(())
}
