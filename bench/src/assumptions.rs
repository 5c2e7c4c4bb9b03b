//! What a replay's figures rest on, in sentences for the terminal and the report.

use std::fmt::Display;

use preheat_core::Duration;
use preheat_traces::{Function, Trace};

use crate::ReplayModel;
use crate::replay::{CONCURRENCY, MEMORY_MB};

/// What was taken for granted because the trace does not tell.
pub(crate) fn about_the_trace(trace: &Trace, model: &ReplayModel) -> Vec<String> {
    let all = trace.functions.len();
    let count = |holds: fn(&Function) -> bool| trace.functions.iter().filter(|function| holds(function)).count();
    let mut sentences = Vec::new();
    let mut say = |count: usize, rest: String| {
        sentences.extend((count > 0).then(|| format!("{count} of {all} functions {rest}")))
    };
    say(
        if model.concurrency.is_none() { count(|function| function.concurrency.is_none()) } else { 0 },
        format!(
            "have no concurrency in the trace: taking {CONCURRENCY} call at a time (see --concurrency; a gateway's default has no limit)"
        ),
    );
    say(
        count(|function| function.durations.is_empty()),
        format!("have no duration in the trace: taking {} (see --duration)", model.duration),
    );
    say(
        count(|function| function.memory_mb.is_none() && function.configured_memory_mb.is_none()),
        format!("have no memory in the trace: taking {} MB (see --memory-mb)", model.memory_mb),
    );
    say(
        count(|function| function.memory_mb.is_some_and(|megabytes| !MEMORY_MB.contains(&megabytes))),
        format!(
            "used less than {} MB or more than {} MB, and are priced at that bound",
            MEMORY_MB.start(),
            MEMORY_MB.end()
        ),
    );
    say(
        count(|function| !function.gaps.is_empty()),
        "have minutes in which their calls could not be counted: those have no calls, and teach nothing".into(),
    );
    let unwatched: usize = trace.gaps.iter().map(ExactSizeIterator::len).sum();
    if unwatched > 0 {
        sentences.push(format!(
            "{unwatched} of {} minutes were not watched: they have no calls, and teach nothing",
            trace.minutes
        ));
    }
    if let Some(budget_mb) = model.warm_budget_mb {
        sentences.push(format!(
            "{budget_mb} MB may be warm without a call. A tight cap makes for many starts, which cost too"
        ));
    }
    sentences
}

/// The rest of the model, whether it is as the user set it or as it is by default.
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
        match model.defaults.late_cost {
            Some(cost) => format!("A late call is worth ${cost}"),
            None => {
                "A late call is worth the scaler's default price, which is lower for busier functions (see --late-cost)"
                    .into()
            }
        },
        format!(
            "Pools begin empty. A function has at least {} and {} instances, and {} waiting calls",
            model.defaults.min,
            or_unlimited(model.defaults.max),
            or_unlimited(model.defaults.queue)
        ),
        format!("Without a plan, an unused instance is kept for {}", model.defaults.idle),
    ];
    let mut say = |applies: bool, sentence: String| sentences.extend(applies.then_some(sentence));
    let is_counted =
        |function: &Function| function.calls.iter().any(|(minute, _)| function.logged_in(*minute).is_empty());
    let durations = if model.draw_durations {
        "a duration drawn from the trace's percentiles"
    } else {
        "their function's mean duration"
    };
    say(
        functions().any(is_counted),
        format!("Calls of which only the count is known arrive at random within their minute, and take {durations}"),
    );
    say(
        model.rival_min > 0,
        format!("Policies that use no forecast keep at least {} instances of each function", model.rival_min),
    );
    say(
        model.defaults.queue_timeout != Duration::FOREVER,
        format!("A call is refused after waiting {} behind others", model.defaults.queue_timeout),
    );
    say(
        model.defaults.start_cost > 0.0,
        format!("To the scaler, a start is worth avoiding at ${}", model.defaults.start_cost),
    );
    sentences
}

/// One value, or the least and the most.
fn range<T: Copy + Display + Ord>(values: impl Iterator<Item = T> + Clone) -> Option<String> {
    let (least, most) = (values.clone().min()?, values.max()?);
    Some(if least == most { least.to_string() } else { format!("{least} to {most}") })
}
