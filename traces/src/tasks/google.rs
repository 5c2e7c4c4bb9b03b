//! Google's cluster trace of 2011. Each run of a task on a machine is one job.

use std::collections::HashMap;

use anyhow::Result;
use preheat_placement::Qos;

use super::{DEFAULT_TASK, Table, Task, Text, TraceBuilder, required_number};

/// The trace gives sizes only as shares of its largest machine, which is assumed to have these cores and bytes.
const CORES: f64 = 32.0;
const BYTES: f64 = 128e9;
const SCHEDULED: u8 = 1;
const ENDED: std::ops::RangeInclusive<u8> = 2..=6;
/// Later times stand for "after the trace".
const LAST_MICROSECOND: f64 = 9e18;

/// A time, with the task's requests if the task began then, or `None` if it ended.
type Event = (f64, Option<Task>);

/// The events of each job and task index.
#[derive(Default)]
pub(super) struct Events(HashMap<(String, u32), Vec<Event>>);

pub(super) fn machines(text: Text<'_>, builder: &mut TraceBuilder) -> Result<()> {
    let mut table = Table::open_known(text, "time,machine_id,event_type,platform_id,cpus,memory")?;
    let [name, cpus, memory] = table.required_columns(["machine_id", "cpus", "memory"])?;
    while table.next_row()? {
        if let Some((cpus, memory)) = table.number(cpus)?.zip(table.number(memory)?) {
            builder.add_machine(&table.text(name), cpus * CORES, memory * BYTES);
        }
    }
    Ok(())
}

pub(super) fn tasks(text: Text<'_>, builder: &mut TraceBuilder) -> Result<()> {
    let columns = "time,missing_info,job_id,task_index,machine_id,event_type,user,scheduling_class,priority,\
        cpu_request,memory_request,disk_request,different_machines";
    let mut table = Table::open_known(text, columns)?;
    let [time, job, index, event, class, cpu, memory] = table.required_columns([
        "time",
        "job_id",
        "task_index",
        "event_type",
        "scheduling_class",
        "cpu_request",
        "memory_request",
    ])?;
    while table.next_row()? {
        let (micros, event) = (required_number(&table, time)?, required_number(&table, event)? as u8);
        // A task that was running before the trace began has no arrival time.
        if micros == 0.0 || micros > LAST_MICROSECOND || !(event == SCHEDULED || ENDED.contains(&event)) {
            continue;
        }
        let [cores, bytes] = [table.number(cpu)?.unwrap_or(0.0) * CORES, table.number(memory)?.unwrap_or(0.0) * BYTES];
        let qos = table.number(class)?.and_then(|class| Qos::ALL.get(class as usize).copied());
        let begun = (event == SCHEDULED).then_some(Task { cores, bytes, qos, ..DEFAULT_TASK });
        let key = (table.text(job).into_owned(), required_number(&table, index)? as u32);
        builder.google.0.entry(key).or_default().push((micros / 1e6, begun));
    }
    Ok(())
}

impl Events {
    /// A task that never ends runs to the trace's last event.
    pub(super) fn finish(self, builder: &mut TraceBuilder) -> Result<()> {
        let end = self.0.values().flatten().map(|event| event.0).fold(0.0, f64::max);
        for ((job, _), mut events) in self.0 {
            events.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.1.is_some().cmp(&other.1.is_some())));
            for (place, (arrival, begun)) in events.iter().copied().enumerate() {
                let seconds = events.get(place + 1).map_or(end, |next| next.0) - arrival;
                begun.map(|task| builder.add(&job, Task { arrival, seconds, ..task })).transpose()?;
            }
        }
        Ok(())
    }
}
