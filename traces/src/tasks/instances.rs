//! The instances of a function replay.

use anyhow::Result;

use super::{Gathered, TASK, Table, Task, Text, named, needed};

/// An instance requests CPU in step with its memory, as the papers' nodes have it.
const BYTES_PER_CORE: f64 = 2e9;

pub(super) fn read(text: Text<'_>, gathered: &mut Gathered) -> Result<()> {
    let mut table = Table::open_known(text, "function,instance,memory_mb,started,ready,stopped")?;
    let [function, instance, memory, started, stopped] =
        table.places(["function", "instance", "memory_mb", "started", "stopped"])?;
    while table.next_row()? {
        let (arrives, bytes) = (needed(&table, started)?, needed(&table, memory)? * f64::from(1 << 20));
        let task =
            Task { arrives, seconds: needed(&table, stopped)? - arrives, cores: bytes / BYTES_PER_CORE, bytes, ..TASK };
        named(&table, instance)?;
        gathered.add(&table.text(function), task)?;
    }
    Ok(())
}
