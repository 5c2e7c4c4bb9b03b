//! What a user can set per function, whatever runs it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Mode, PolicySpec, Schedule, Span};

/// The limits and preferences of one function. Stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// What sizes the pool.
    pub policy: PolicySpec,
    /// Calls that one instance serves at a time; 0 is unlimited.
    pub concurrency: u32,
    /// Instances that are always kept.
    pub min: u32,
    /// Instances that are kept from a call until `idle` has passed without one.
    pub min_awake: u32,
    /// Instances that may exist at once, those on their way out included.
    pub max: u32,
    /// There is an instance for each so many calls a second.
    pub target_rps: Option<f64>,
    /// There is an instance for each so many calls at once.
    pub target_concurrency: Option<f64>,
    /// How long an unused instance is kept while there is no plan.
    pub idle: Span,
    /// How long an unused instance above the plan is kept. By default, its own start time.
    pub linger: Option<Span>,
    /// Calls that may wait at once.
    pub queue: u32,
    /// How long a call may wait behind other calls.
    pub queue_timeout: Span,
    /// How long an instance may take to become ready.
    pub start_timeout: Span,
    /// How long an instance may take from dispatch to its response's headers.
    pub response_timeout: Span,
    /// How long a stream or an upgraded connection may carry nothing in either direction.
    pub stream_timeout: Span,
    /// How long a retiring instance may take to finish its calls.
    pub drain_timeout: Span,
    /// How long an instance may take to exit once it has been asked to, before it is killed.
    pub stop_timeout: Span,
    /// The memory that an instance is priced at.
    pub memory_mb: u32,
    /// A call that waits longer than this for an instance is late.
    pub slo: Span,
    /// Dollars that a late call is worth. By default this slides with how busy the function is.
    pub late_cost: Option<f64>,
    /// Dollars that a start costs besides its idle time: the load that it puts on the cluster.
    pub start_cost: f64,
    /// Its own, in place of the scaler's for all.
    pub mode: Option<Mode>,
    /// Floors for known hours.
    pub schedule: Option<Schedule>,
    /// The warm budget goes to higher ones first.
    pub priority: i32,
    /// For a service that another platform runs: the instances that its own settings there keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standing: Option<u32>,
    /// For a service that another platform runs: where the scaler's counts go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
}

/// A service of another platform, by its name there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Floor {
    /// `NAME.NAMESPACE`.
    Knative(String),
    /// `NAME` or `NAME.NAMESPACE`.
    OpenFaas(String),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: PolicySpec::HprlCas,
            concurrency: 0,
            min: 0,
            min_awake: 0,
            max: 20,
            target_rps: None,
            target_concurrency: None,
            idle: Span::MINUTE * 10,
            linger: None,
            queue: 1000,
            queue_timeout: Span::MINUTE,
            start_timeout: Span::MINUTE,
            response_timeout: Span::MINUTE * 5,
            stream_timeout: Span::MINUTE * 5,
            drain_timeout: Span::from_secs(30),
            stop_timeout: Span::from_secs(30),
            memory_mb: 256,
            slo: Span::SECOND,
            late_cost: None,
            start_cost: 0.0,
            mode: None,
            schedule: None,
            priority: 0,
            standing: None,
            floor: None,
        }
    }
}

impl Settings {
    /// The process backend has this many ports to hand out.
    pub const MOST_INSTANCES: u32 = 10_000;

    /// The `target_concurrency` of a pool whose one instance stands for a whole service, and takes any number of calls.
    pub const ANY_CONCURRENCY: Option<f64> = Some(u32::MAX as f64);

    /// Whether a gateway can run with these. If not, the first key that is wrong and what was expected of it.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let check = |holds: bool, key: &'static str, expected: fmt::Arguments<'_>| {
            if holds { Ok(()) } else { Err((key, format!("expected {expected}"))) }
        };
        let Self { policy, max, .. } = *self;
        let most = Self::MOST_INSTANCES;
        check((1..=most).contains(&max), "max", format_args!("1 to {most} instances, found {max}"))?;
        let scheduled = self.schedule.as_ref().map_or(0, Schedule::highest);
        for (key, count) in [("min", self.min), ("min_awake", self.min_awake), ("schedule", scheduled)] {
            check(count <= max, key, format_args!("at most `max`, which is {max}, found {count}"))?;
        }
        let live = format_args!("hprl-cas, forecast, keep-alive, kpa or hpaqt; {policy} is only for replays");
        check(policy.runs_live(), "policy", live)?;
        check(self.queue > 0, "queue", format_args!("at least 1, since a call has to wait through a cold start"))?;
        check(self.memory_mb > 0, "memory_mb", format_args!("at least 1"))?;
        for (key, cost) in [("late_cost", self.late_cost.unwrap_or(0.0)), ("start_cost", self.start_cost)] {
            check(cost.is_finite() && cost >= 0.0, key, format_args!("dollars, 0 or more"))?;
        }
        for (key, load) in [("target_rps", self.target_rps), ("target_concurrency", self.target_concurrency)] {
            check(load.is_none_or(|load| load.is_finite() && load > 0.0), key, format_args!("a number above 0"))?;
        }
        check(self.stop_timeout <= Span::DAY, "stop_timeout", format_args!("at most 1d"))?;
        for (key, timeout) in [
            ("start_timeout", self.start_timeout),
            ("response_timeout", self.response_timeout),
            ("stream_timeout", self.stream_timeout),
        ] {
            check(timeout > Span::ZERO, key, format_args!(r#"a duration above zero, or "never""#))?;
        }
        Ok(())
    }

    pub(crate) fn has_load_target(&self) -> bool {
        self.target_rps.is_some() || self.concurrency_target().is_some()
    }

    /// The calls at once that each instance is meant for. Without a limit no call ever waits for a place, so a
    /// policy that does not measure utilisation itself needs this to grow a pool beyond one instance.
    pub(crate) fn concurrency_target(&self) -> Option<f64> {
        let needs_one = self.concurrency == 0 && self.target_rps.is_none() && !self.policy.measures_utilisation();
        self.target_concurrency.or(needs_one.then(|| self.nominal_concurrency().into()))
    }

    /// What utilisation is a share of. For unlimited concurrency it is the 100 that Knative assumes.
    pub(crate) fn nominal_concurrency(&self) -> u32 {
        if self.concurrency == 0 { 100 } else { self.concurrency }
    }

    /// Instances that it takes to serve this many calls at once.
    pub fn instances_for(&self, calls: u32) -> u32 {
        match self.concurrency {
            0 => calls.min(1),
            1 => calls,
            limit => calls.div_ceil(limit),
        }
    }
}

/// What was expected, if a function cannot have this name.
pub fn check_name(name: &str) -> Result<(), String> {
    const LONGEST: usize = 63;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let is_right = (1..=LONGEST).contains(&name.len()) && name.chars().all(is_allowed);
    is_right.then_some(()).ok_or_else(|| format!("expected a name of 1 to {LONGEST} letters, digits, `-` or `_`"))
}
