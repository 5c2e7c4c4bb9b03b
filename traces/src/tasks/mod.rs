//! Traces of a cluster's tasks, for the placement simulator. Files are told apart by their official names.

mod alibaba;
mod google;
mod instances;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use preheat_core::Duration;
use preheat_placement::Qos;

use super::files;
use super::table::Table;
use super::text::Text;

const MAX_TASKS: usize = 20_000_000;

/// Identical containers that arrive together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Task {
    /// The arrival time in seconds.
    pub arrival: f64,
    /// The running time in seconds.
    pub seconds: f64,
    /// The job that the containers belong to, counted from 0 in order of name.
    pub workload: usize,
    /// How many containers there are.
    pub instances: u32,
    /// The CPU that each container requests.
    pub cores: f64,
    /// The memory that each container requests.
    pub bytes: f64,
    /// The class of service, if the trace gives one.
    pub qos: Option<Qos>,
}

/// A cluster's machines and tasks. Times count from the first arrival.
#[derive(Debug, PartialEq)]
pub struct TaskTrace {
    /// The cores and bytes of each machine. An export of `preheat replay` has none.
    pub machines: Vec<(f64, f64)>,
    /// The tasks in order of arrival.
    pub tasks: Vec<Task>,
    /// When the last task ends.
    pub seconds: f64,
}

#[derive(Default)]
struct TraceBuilder {
    machines: BTreeMap<String, (f64, f64)>,
    workloads: BTreeMap<String, Vec<Task>>,
    count: usize,
    google: google::Events,
    /// Whether workloads that start after the replayed window are shifted back into it.
    shift_into_window: bool,
}

impl TraceBuilder {
    /// A task that takes no time or requests nothing is left out.
    fn add(&mut self, workload: &str, task: Task) -> Result<()> {
        if task.seconds > 0.0 && task.cores > 0.0 && task.bytes >= 0.0 && task.instances > 0 {
            self.count += 1;
            self.workloads.entry(workload.to_owned()).or_default().push(task);
        }
        ensure!(self.count <= MAX_TASKS, "the trace has over {MAX_TASKS} tasks: give fewer of its files");
        Ok(())
    }

    fn add_machine(&mut self, name: &str, cores: f64, bytes: f64) {
        if cores > 0.0 && bytes > 0.0 {
            self.machines.insert(name.to_owned(), (cores, bytes));
        }
    }
}

impl TaskTrace {
    /// Reads the first `window` of a Google or Alibaba cluster trace, or of an export of `preheat replay`.
    pub fn read(path: &Path, window: Duration) -> Result<Self> {
        type Reader = fn(Text<'_>, &mut TraceBuilder) -> Result<()>;
        const READERS: [(&str, &str, Reader); 5] = [
            ("task_events", "Google", google::tasks),
            ("machine_events", "Google", google::machines),
            ("batch_task", "Alibaba", alibaba::tasks),
            ("machine_meta", "Alibaba", alibaba::machines),
            ("instances", "a replay", instances::read),
        ];
        let (mut builder, mut source) = (TraceBuilder::default(), None);
        files::visit(path, &mut |entry| {
            let label = entry.label.to_lowercase();
            // Google's files are named only by their folders.
            let name = label.rsplit('/').find(|name| !name.starts_with("part-")).unwrap_or_default();
            let Some((_, origin, read)) = READERS.iter().find(|reader| name.starts_with(reader.0)) else {
                return Ok(());
            };
            let first = *source.get_or_insert(*origin);
            ensure!(first == *origin, "{} has files of both {first} and {origin}: give one trace", path.display());
            read(Text::open(&entry.label, entry.content)?, &mut builder)
        })?;
        std::mem::take(&mut builder.google).finish(&mut builder)?;
        let expected = "task_events, batch_task.csv or the instances.csv of `replay --export`";
        ensure!(builder.count > 0, "{} holds no tasks: expected {expected}", path.display());
        ensure!(
            source == Some("a replay") || !builder.machines.is_empty(),
            "{} holds no machines: expected machine_events or machine_meta.csv beside the tasks",
            path.display()
        );
        Ok(Self::within(builder, window.as_secs_f64()))
    }

    fn within(builder: TraceBuilder, window: f64) -> Self {
        let earliest = |tasks: &Vec<Task>| tasks.iter().map(|task| task.arrival).fold(f64::MAX, f64::min);
        let first = builder.workloads.values().map(earliest).fold(f64::MAX, f64::min);
        let mut tasks = Vec::new();
        for (workload, own) in builder.workloads.values().enumerate() {
            let folded =
                if builder.shift_into_window { ((earliest(own) - first) / window).floor() * window } else { 0.0 };
            let moved = own.iter().map(|task| Task { arrival: task.arrival - first - folded, workload, ..*task });
            let inside = moved.filter(|task| task.arrival < window);
            tasks.extend(inside.map(|task| Task { seconds: task.seconds.min(window - task.arrival), ..task }));
        }
        // The sort makes the result independent of the order of rows.
        let order = |task: &Task| {
            [task.arrival, task.workload as f64, task.seconds, task.cores, task.bytes, task.instances.into()]
        };
        tasks.sort_by(|one, other| order(one).partial_cmp(&order(other)).unwrap_or(std::cmp::Ordering::Equal));
        let seconds = tasks.iter().map(|task| task.arrival + task.seconds).fold(0.0, f64::max);
        Self { machines: builder.machines.into_values().collect(), tasks, seconds }
    }
}

/// Reads a number from a cell that must not be empty.
fn required_number(table: &Table<'_>, column: usize) -> Result<f64> {
    table.number(column)?.ok_or_else(|| table.cell_error(column, "expected a number"))
}

const DEFAULT_TASK: Task =
    Task { arrival: 0.0, seconds: 0.0, workload: 0, instances: 1, cores: 0.0, bytes: 0.0, qos: None };

#[test]
fn damaged_files_are_read_or_refused() {
    for files in [
        [
            ("batch_task.csv", "M1,2,j_1,1,Terminated,10,70,100,0.3\nR2,1,j_2,1,Terminated,20,90,50,0.2\n"),
            ("machine_meta.csv", "m_1,0,1,1,96,100,USING\n"),
        ],
        [
            (
                "task_events.csv",
                "600000000,,7,0,,0,u,1,9,0.1,0.1,0,0\n601000000,,7,0,5,1,u,1,9,0.1,0.1,0,0\n700000000,,7,0,5,4,u,1,9,0.1,0.1,0,0\n",
            ),
            ("machine_events.csv", "0,5,0,p,0.5,0.25\n"),
        ],
        [("instances.csv", "function,instance,memory_mb,started,ready,stopped\nf,1,256,0.5,15.5,700.25\n"); 2],
    ] {
        let folder = tempfile::tempdir().unwrap();
        for (name, sample) in files {
            files.iter().for_each(|(name, sample)| std::fs::write(folder.path().join(name), sample).unwrap());
            preheat_testkit::fuzz(&[sample], 300, |bytes| {
                std::fs::write(folder.path().join(name), bytes).unwrap();
                TaskTrace::read(folder.path(), Duration::DAY).is_ok()
            });
        }
    }
}
