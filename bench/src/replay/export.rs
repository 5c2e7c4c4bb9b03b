//! Writes every call and instance of a replay as CSV, while it runs.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use preheat_core::{InstanceId, QTable, Time};
use preheat_traces::hasher;

#[derive(Default)]
pub(super) struct Rows {
    pub(super) calls: Vec<Row<3>>,
    pub(super) instances: Vec<Row<3>>,
    pub(super) parked: Vec<Row<2>>,
}

/// The row of a call, an instance, or a time for which an instance was parked.
pub(super) struct Row<const TIMES: usize> {
    pub(super) instance: InstanceId,
    /// The times, in the order of the file's columns.
    pub(super) times: [Time; TIMES],
}

pub(super) struct Export {
    folder: PathBuf,
    calls: BufWriter<File>,
    instances: BufWriter<File>,
    parked: Option<BufWriter<File>>,
}

impl Export {
    pub(super) fn create(folder: &Path, may_park: bool) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // Remove an earlier run's files, which could be mistaken for this run's.
        for name in ["q_tables.csv", "parked.csv"] {
            let _ = fs::remove_file(folder.join(name));
        }
        let create = |name: &str, header: &str| -> io::Result<BufWriter<File>> {
            let mut file = BufWriter::with_capacity(1 << 16, File::create(folder.join(name))?);
            writeln!(file, "{header}").map(|()| file)
        };
        Ok(Self {
            folder: folder.to_owned(),
            calls: create("calls.csv", "function,arrived,dispatched,finished,instance")?,
            instances: create("instances.csv", "function,instance,memory_mb,started,ready,stopped")?,
            parked: may_park.then(|| create("parked.csv", "function,instance,parked,resumed")).transpose()?,
        })
    }

    /// Writes the rows and empties them.
    pub(super) fn write(&mut self, name: &str, memory_mb: u32, rows: &mut Rows) -> io::Result<()> {
        if rows.calls.is_empty() && rows.instances.is_empty() && rows.parked.is_empty() {
            return Ok(());
        }
        let function = as_text(name);
        // The hash makes instance ids unique across functions, and independent of which other functions the trace
        // holds.
        let pool = format!("i{:012x}", hasher(name).finish() & 0xffff_ffff_ffff);
        for Row { instance, times } in rows.calls.drain(..) {
            let [arrived, dispatched, finished] = times.map(Seconds);
            writeln!(self.calls, "{function},{arrived},{dispatched},{finished},{pool}-{instance}")?;
        }
        for Row { instance, times } in rows.instances.drain(..) {
            let [started, ready, stopped] = times.map(Seconds);
            writeln!(self.instances, "{function},{pool}-{instance},{memory_mb},{started},{ready},{stopped}")?;
        }
        if let Some(file) = &mut self.parked {
            for Row { instance, times } in rows.parked.drain(..) {
                let [parked, resumed] = times.map(Seconds);
                writeln!(file, "{function},{pool}-{instance},{parked},{resumed}")?;
            }
        }
        Ok(())
    }

    /// Flushes the files, and writes `q_tables.csv` if the policy has any Q-tables.
    pub(super) fn finish<'a>(mut self, tables: impl Iterator<Item = (&'a str, &'a QTable)>) -> io::Result<()> {
        let mut rows = String::new();
        for (name, table) in tables {
            for row in &table.rows {
                let instances = row.instances.map_or("any".to_owned(), |count| count.to_string());
                for cell in &row.cells {
                    let (function, bound, is_in_force) = (as_text(name), row.bound, cell.percent == row.percent);
                    rows += &format!("{function},{bound},{instances},{},", cell.percent);
                    rows += &format!("{:.6},{},{is_in_force}\n", cell.value, cell.visits);
                }
            }
        }
        if !rows.is_empty() {
            let header = "function,threshold,instances,percent,q_value,visits,in_force";
            fs::write(self.folder.join("q_tables.csv"), format!("{header}\n{rows}"))?;
        }
        [&mut self.calls, &mut self.instances].into_iter().chain(&mut self.parked).try_for_each(Write::flush)
    }
}

#[derive(derive_more::Display)]
#[display("{}.{:06}", _0.as_micros() / 1_000_000, _0.as_micros() % 1_000_000)]
struct Seconds(Time);

/// Escapes a name as one CSV cell that a spreadsheet will not run as a formula.
fn as_text(name: &str) -> String {
    let inert = if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{name}") } else { name.to_owned() };
    if inert.contains([',', ';', '"', '\t', '\r', '\n']) {
        format!("\"{}\"", inert.replace('"', "\"\""))
    } else {
        inert
    }
}
