//! Reads Alibaba's cluster trace of 2018. Each of its jobs becomes a workload, and each instance of a job's tasks is
//! placed separately.

use anyhow::Result;

use super::{DEFAULT_TASK, Table, Task, Text, TraceBuilder, required_number};

/// The trace gives memory on a scale from 0 to 100, and 100 is assumed to be 512 GB.
const BYTES_PER_UNIT: f64 = 5.12e9;
const VALID_MEMORY: std::ops::RangeInclusive<f64> = 0.0..=100.0;

pub(super) fn machines(text: Text<'_>, builder: &mut TraceBuilder) -> Result<()> {
    let columns = "machine_id,time_stamp,failure_domain_1,failure_domain_2,cpu_num,mem_size,status";
    let mut table = Table::open_known(text, columns)?;
    let [name, cores, memory] = table.required_columns(["machine_id", "cpu_num", "mem_size"])?;
    while table.next_row()? {
        let memory = table.number(memory)?.filter(|memory| VALID_MEMORY.contains(memory));
        if let Some((cores, memory)) = table.number(cores)?.zip(memory) {
            builder.add_machine(&table.text(name), cores, memory * BYTES_PER_UNIT);
        }
    }
    Ok(())
}

/// Reads the tasks. Samples of this trace are sparse and span eight days, so each workload is shifted back by a
/// multiple of the replayed window's length, until it starts in the first window.
pub(super) fn tasks(text: Text<'_>, builder: &mut TraceBuilder) -> Result<()> {
    let columns = "task_name,instance_num,job_name,task_type,status,start_time,end_time,plan_cpu,plan_mem";
    let mut table = Table::open_known(text, columns)?;
    let [instances, job, start, end, cpu, memory] =
        table.required_columns(["instance_num", "job_name", "start_time", "end_time", "plan_cpu", "plan_mem"])?;
    builder.shift_into_window = true;
    while table.next_row()? {
        let (arrival, memory) = (required_number(&table, start)?, table.number(memory)?);
        let task = Task {
            arrival,
            seconds: table.number(end)?.map_or(0.0, |end| end - arrival),
            instances: table.number(instances)?.unwrap_or(0.0) as u32,
            cores: table.number(cpu)?.unwrap_or(0.0) / 100.0,
            // A negative size makes `add` skip the task.
            bytes: memory.filter(|memory| VALID_MEMORY.contains(memory)).unwrap_or(-1.0) * BYTES_PER_UNIT,
            ..DEFAULT_TASK
        };
        if arrival > 0.0 {
            // A row without a job name is an error, because it may be a row of totals that a spreadsheet added.
            builder.add(&table.required_name(job)?, task)?;
        }
    }
    Ok(())
}
