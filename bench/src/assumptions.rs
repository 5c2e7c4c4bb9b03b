//! Describes a replay's assumptions, in sentences for the terminal and the report.

use std::fmt::Display;

use preheat_core::{Duration, plural};
use preheat_traces::{Function, Trace};

use crate::replay::{CONCURRENCY, MEMORY_MB};
use crate::{ClusterModel, ReplayModel};

/// Lists what the replay assumes because the trace does not say.
pub(crate) fn about_the_trace(trace: &Trace, model: &ReplayModel) -> Vec<String> {
    let all = trace.functions.len();
    let count = |applies: fn(&Function) -> bool| trace.functions.iter().filter(|function| applies(function)).count();
    let mut sentences = Vec::new();
    let mut add = |count: usize, rest: String| {
        sentences.extend((count > 0).then(|| format!("For {count} of {}, {rest}", plural(all, "function"))))
    };
    add(
        if model.concurrency.is_none() { count(|function| function.concurrency.is_none()) } else { 0 },
        format!(
            "the trace gives no concurrency, so the replay assumes {CONCURRENCY} call at a time \
             (see --concurrency; a gateway has no limit by default)"
        ),
    );
    add(
        count(|function| function.durations.is_empty()),
        format!("the trace gives no call duration, so the replay assumes {} (see --duration)", model.duration),
    );
    add(
        count(|function| function.memory_mb.is_none() && function.configured_memory_mb.is_none()),
        format!("the trace gives no memory size, so the replay assumes {} MB (see --memory-mb)", model.memory_mb),
    );
    add(
        count(|function| function.memory_mb.is_some_and(|megabytes| !MEMORY_MB.contains(&megabytes))),
        format!(
            "the measured memory is below {} MB or above {} MB, so the replay prices it at the nearer limit",
            MEMORY_MB.start(),
            MEMORY_MB.end()
        ),
    );
    add(
        count(|function| !function.gaps.is_empty()),
        "the calls of some minutes could not be counted. \
         The replay leaves those minutes empty, and the scaler does not learn from them"
            .into(),
    );
    let gap_minutes: usize = trace.gaps.iter().map(ExactSizeIterator::len).sum();
    if gap_minutes > 0 {
        sentences.push(format!(
            "The trace has no data for {gap_minutes} of its {} minutes. \
             The replay leaves those minutes empty, and the scaler does not learn from them",
            trace.minutes
        ));
    }
    if !model.schedule.is_empty() && !trace.has_dates() {
        sentences.push("The trace has no dates, so --schedule takes its day 1 to be a Thursday".into());
    }
    if let Some(budget_mb) = model.warm_budget_mb {
        sentences.push(format!(
            "At most {budget_mb} MB may be kept warm without a call. \
             A tight cap causes many starts, which also cost money"
        ));
    }
    sentences.extend(model.park.map(|share| {
        format!(
            "A parked instance is assumed to hold and cost {share} of an idle one, and to resume in {}. \
             A gateway measures both",
            model.resume_time
        )
    }));
    sentences.extend(model.memory_limit_mb.map(|limit_mb| format!("All instances together may hold {limit_mb} MB")));
    sentences
}

/// Lists the model's other assumptions, whether the user set them or they are defaults.
pub(crate) fn about_the_model(trace: &Trace, model: &ReplayModel) -> Vec<String> {
    let functions = || trace.functions.iter();
    let limits = || functions().map(|function| model.concurrency_of(function));
    let concurrency = match (range(limits().filter(|limit| *limit > 0)), limits().any(|limit| limit == 0)) {
        (None, _) => "any number of calls".into(),
        (Some(limit), false) if limit == "1" => "one call".into(),
        (Some(limit), false) => format!("{limit} calls"),
        (Some(limit), true) => format!("{limit} calls, or for some functions any number,"),
    };
    let start_time = range(functions().map(|function| model.start_time_of(function))).unwrap_or_default();
    let memory = range(functions().map(|function| model.memory_of(function))).unwrap_or_default();
    let or_unlimited = |limit: u32| if limit == u32::MAX { "any number of".into() } else { format!("at most {limit}") };
    let mut sentences = vec![
        format!("An instance takes {start_time} to start, never fails, and stops at once"),
        format!("An instance has {memory} MB of memory, and serves {concurrency} at a time"),
        format!(
            "A GB-second costs ${} while an instance is busy, and ${} while it is starting or idle",
            model.busy_price, model.idle_price
        ),
        format!("A call is late after waiting {}", model.defaults.slo),
        match (model.defaults.warm_target, model.defaults.late_cost) {
            (Some(target), _) => format!("The scaler aims for {target} of each function's calls not to be late"),
            (None, Some(cost)) => format!("A late call is priced at ${cost}"),
            (None, None) => {
                "A late call has the scaler's default price, which is lower for busier functions (see --late-cost)"
                    .into()
            }
        },
        format!(
            "Pools start empty. A function's minimum size is {}. It may have {} instances and {} waiting calls",
            model.defaults.min,
            or_unlimited(model.defaults.max),
            or_unlimited(model.defaults.queue)
        ),
        format!("Without a plan, an unused instance is kept for {}", model.defaults.idle),
    ];
    if let ClusterModel { nodes: Some(nodes), node_memory_mb, boot_time, pull_time, empty_time, .. } = model.cluster {
        sentences.extend([
            format!(
                "Instances run on at most {} of {node_memory_mb} MB. A node boots in {boot_time}, and is removed once it \
                 has been empty for {empty_time}",
                plural(nodes, "node")
            ),
            format!("A start also waits for room on a node, and for {pull_time} if that node must pull the image"),
            "The cost is that of the instances, from when they have a node. It does not include the rest of the nodes".into(),
        ]);
    }
    let mut add = |applies: bool, sentence: String| sentences.extend(applies.then_some(sentence));
    let is_counted =
        |function: &Function| function.calls.iter().any(|(minute, _)| function.logged_in(*minute).is_empty());
    let durations = if model.draw_durations {
        "a duration drawn from the trace's percentiles"
    } else {
        "their function's mean duration"
    };
    add(
        functions().any(is_counted),
        format!("Where the trace has only counts, calls arrive at random within their minute and take {durations}"),
    );
    add(
        model.rival_min > 0,
        format!("Policies that use no forecast keep at least {} of each function", plural(model.rival_min, "instance")),
    );
    add(
        model.defaults.queue_timeout != Duration::FOREVER,
        format!("A call is refused after waiting {} behind others", model.defaults.queue_timeout),
    );
    add(
        model.defaults.start_cost > 0.0,
        format!("The scaler counts each start as a cost of ${}", model.defaults.start_cost),
    );
    sentences
}

/// Formats the values as "MIN to MAX", or as one value if all are equal.
fn range<T: Copy + Display + Ord>(values: impl Iterator<Item = T> + Clone) -> Option<String> {
    let (lowest, highest) = (values.clone().min()?, values.max()?);
    Some(if lowest == highest { lowest.to_string() } else { format!("{lowest} to {highest}") })
}
