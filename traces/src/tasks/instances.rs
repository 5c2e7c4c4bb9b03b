//! Reads the instances that `preheat replay` exports, as tasks.

use anyhow::Result;

use super::{DEFAULT_TASK, Table, Task, Text, TraceBuilder, required_number};

/// An instance requests CPU in proportion to its memory, at the ratio of the nodes in the papers.
const BYTES_PER_CORE: f64 = 2e9;

pub(super) fn read(text: Text<'_>, builder: &mut TraceBuilder) -> Result<()> {
    let mut table = Table::open_known(text, "function,instance,memory_mb,started,ready,stopped")?;
    let [function, instance, memory, started, stopped] =
        table.required_columns(["function", "instance", "memory_mb", "started", "stopped"])?;
    while table.next_row()? {
        let (arrival, bytes) =
            (required_number(&table, started)?, required_number(&table, memory)? * f64::from(1 << 20));
        let task = Task {
            arrival,
            seconds: required_number(&table, stopped)? - arrival,
            cores: bytes / BYTES_PER_CORE,
            bytes,
            ..DEFAULT_TASK
        };
        // A row without a name is not a task, and may be a spreadsheet's total.
        table.required_name(instance)?;
        builder.add(&table.text(function), task)?;
    }
    Ok(())
}
