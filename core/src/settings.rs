//! A function's settings. This is the only place that defines them.
//!
//! The config file, Kubernetes annotations, the management API and the replay's flags all go through
//! [`Settings::set`], and the JSON Schema and `--help` take their text from the comments here.

use std::fmt;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Duration, Measurements, Memory, Mode, Park, PolicySpec, Schedule, WarmTarget, simplify_serde_error};

/// The limits and preferences of one function.
// It is stored as JSON, and a field that an older release did not store gets its default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// The policy that decides how many instances there are.
    #[schemars(with = "String")]
    pub policy: PolicySpec,
    /// How many calls one instance serves at a time. 0 means no limit.
    pub concurrency: u32,
    /// How many instances are always kept.
    pub min: u32,
    /// How many instances are kept after a call, until `idle` has passed without another.
    pub min_awake: u32,
    /// The most instances that may exist at once, including those that are stopping.
    pub max: u32,
    /// Keep at least one instance for this many calls a second.
    pub target_rps: Option<f64>,
    /// Keep at least one instance for this many calls at once.
    pub target_concurrency: Option<f64>,
    /// How long an unused instance is kept while there is no plan.
    pub idle: Duration,
    /// How long an unused instance above the plan is kept. The default is the time that it takes to start.
    pub linger: Option<Duration>,
    /// Whether an unused instance is parked before it is stopped. A server with a sleep mode can name its requests.
    pub park: Park,
    /// How long an instance stays parked while there is no plan.
    pub parked_idle: Duration,
    /// The most calls that may wait at once. Further calls are refused.
    pub queue: u32,
    /// How long a call may wait behind other calls before it is refused.
    pub queue_timeout: Duration,
    /// How long an instance may take to become ready.
    pub start_timeout: Duration,
    /// How long an instance may take to send the headers of its response.
    pub response_timeout: Duration,
    /// How long a stream or an upgraded connection may carry nothing in either direction.
    pub stream_timeout: Duration,
    /// How long an instance that has to stop may take to finish its calls.
    pub drain_timeout: Duration,
    /// How long an instance may take to exit after its stop signal, before it is killed.
    pub stop_timeout: Duration,
    /// The memory of an instance. The default is what instances are measured to hold.
    pub memory_mb: Option<u32>,
    /// The memory of a parked instance. Set it for memory that cannot be measured, such as a GPU's.
    pub parked_memory_mb: Option<u32>,
    /// The name of the limit in `memory_limit_mb` that the function counts against, if there are several.
    pub device: Option<String>,
    /// A call that waits longer than this for an instance is late.
    pub slo: Duration,
    /// The share of calls that should not be late, such as "99%". The scaler finds the `late_cost` that meets it.
    pub warm_target: Option<WarmTarget>,
    /// What a late call costs, in dollars. The default is lower for busier functions.
    pub late_cost: Option<f64>,
    /// What a start costs in dollars, besides its idle time.
    pub start_cost: f64,
    /// Whether the scaler's plans are followed. The default is the scaler's own `mode`.
    pub mode: Option<Mode>,
    /// A minimum number of instances for certain hours.
    pub schedule: Option<Schedule>,
    /// Functions with a higher priority get the warm budget first, and are evicted last.
    pub priority: i32,
    /// The functions that must be ready before this one starts, and that are kept until it has stopped.
    pub depends_on: Vec<String>,

    // The fields below are not keys. Preheat sets them itself.
    /// The memory limit that the pool shares with others. The pool then starts only the instances that it is granted.
    #[serde(skip)]
    pub memory_limit_mb: Option<u32>,
    /// Whether another function depends on this one. Under a memory limit, the room for one instance is then reserved.
    #[serde(skip)]
    pub is_dependency: bool,
    /// How many instances a service on another platform keeps by its own settings there.
    #[serde(rename = "standing", skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub platform_min: Option<u32>,
    /// The service whose floor the scaler sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub floor: Option<Floor>,
}

/// A service on another platform, identified by its name on that platform.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Floor {
    /// A Knative service, written as `NAME.NAMESPACE`.
    Knative(String),
    /// An OpenFaaS function, written as `NAME` or `NAME.NAMESPACE`.
    OpenFaas(String),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: PolicySpec::HPRL_CAS,
            concurrency: 0,
            min: 0,
            min_awake: 0,
            max: 20,
            target_rps: None,
            target_concurrency: None,
            idle: Duration::MINUTE * 10,
            linger: None,
            park: Park::OFF,
            parked_idle: Duration::MINUTE * 60,
            queue: 1000,
            queue_timeout: Duration::MINUTE,
            start_timeout: Duration::MINUTE,
            response_timeout: Duration::MINUTE * 5,
            stream_timeout: Duration::MINUTE * 5,
            drain_timeout: Duration::from_secs(30),
            stop_timeout: Duration::from_secs(30),
            memory_mb: None,
            parked_memory_mb: None,
            device: None,
            slo: Duration::SECOND,
            warm_target: None,
            late_cost: None,
            start_cost: 0.0,
            mode: None,
            schedule: None,
            priority: 0,
            depends_on: Vec::new(),
            is_dependency: false,
            memory_limit_mb: None,
            platform_min: None,
            floor: None,
        }
    }
}

impl Settings {
    /// The highest allowed `max`, which is the number of ports that the process backend can assign.
    pub const MAX_INSTANCES: u32 = 10_000;

    /// The `target_concurrency` of a `url` function or a peer gateway. Its one instance is a whole service, which
    /// takes any number of calls.
    pub const UNLIMITED_CONCURRENCY: Option<f64> = Some(u32::MAX as f64);

    /// Whether users can set this key.
    pub fn has_key(key: &str) -> bool {
        static DEFAULTS: LazyLock<Map<String, Value>> = LazyLock::new(|| Settings::default().to_map());
        DEFAULTS.contains_key(key)
    }

    /// Sets one key. The error says what was expected. Call [`check`](Self::check) after the last key.
    pub fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        if !Self::has_key(key) {
            return Err("there is no such setting".into());
        }
        // JSON has no infinity and no NaN, so they arrive as null, which would unset the key.
        if value.is_null() {
            return Err("expected a finite number".into());
        }
        let mut all = self.to_map();
        all.insert(key.into(), value);
        // These two keys set the same price, so a function's own key replaces the other one from the defaults.
        match key {
            "late_cost" => all["warm_target"] = Value::Null,
            "warm_target" => all["late_cost"] = Value::Null,
            _ => {}
        }
        *self = serde_json::from_value(all.into()).map_err(|error| simplify_serde_error(&error.to_string()))?;
        Ok(())
    }

    /// Sets one key from an annotation or a flag, where every value is text.
    pub fn set_from_text(&mut self, key: &str, text: &str) -> Result<(), String> {
        let text = text.trim();
        if key == "depends_on" {
            return self.set(key, text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect());
        }
        let typed = (text.parse::<i64>().map(Value::from))
            .or_else(|_| text.parse::<f64>().map(Value::from))
            .or_else(|_| text.parse::<bool>().map(Value::from));
        self.set(key, typed.unwrap_or_else(|_| text.into()))
    }

    /// Returns every key with its value.
    pub fn to_map(&self) -> Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(map)) => map,
            _ => unreachable!("a struct becomes a JSON object"),
        }
    }

    /// Checks that a gateway can run with these settings. The error is the first wrong key, and what was expected.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let check = |holds: bool, key: &'static str, expected: fmt::Arguments<'_>| {
            if holds { Ok(()) } else { Err((key, format!("expected {expected}"))) }
        };
        let Self { policy, max, .. } = *self;
        let limit = Self::MAX_INSTANCES;
        check((1..=limit).contains(&max), "max", format_args!("1 to {limit} instances, found {max}"))?;
        let scheduled = self.schedule.as_ref().map_or(0, Schedule::highest);
        for (key, count) in [("min", self.min), ("min_awake", self.min_awake), ("schedule", scheduled)] {
            check(count <= max, key, format_args!("at most `max`, which is {max}, found {count}"))?;
        }
        if !policy.runs_live() {
            let live = Vec::from_iter(PolicySpec::all().filter(|policy| policy.runs_live()).map(PolicySpec::name));
            return Err(("policy", format!("expected one of {}; {policy} is only for replays", live.join(", "))));
        }
        check(self.queue > 0, "queue", format_args!("at least 1, since a call has to wait through a cold start"))?;
        check(self.memory_mb != Some(0), "memory_mb", format_args!("at least 1"))?;
        let fits = self.parked_memory_mb <= self.memory_mb;
        check(fits, "parked_memory_mb", format_args!("a `memory_mb` too, which is at least as large"))?;
        check(self.park.has_valid_paths(), "park", format_args!(r#"paths such as "/sleep?level=1""#))?;
        policy.check_parking(self.park.is_on()).map_err(|expected| ("policy", expected))?;
        for (key, cost) in [("late_cost", self.late_cost.unwrap_or(0.0)), ("start_cost", self.start_cost)] {
            check(cost.is_finite() && cost >= 0.0, key, format_args!("an amount in dollars, 0 or more"))?;
        }
        for (key, load) in [("target_rps", self.target_rps), ("target_concurrency", self.target_concurrency)] {
            check(load.is_none_or(|load| load.is_finite() && load > 0.0), key, format_args!("a number above 0"))?;
        }
        self.depends_on.iter().try_for_each(|name| check_name(name)).map_err(|expected| ("depends_on", expected))?;
        check(self.stop_timeout <= Duration::DAY, "stop_timeout", format_args!("at most 1d"))?;
        for (key, timeout) in [
            ("start_timeout", self.start_timeout),
            ("response_timeout", self.response_timeout),
            ("stream_timeout", self.stream_timeout),
        ] {
            check(timeout > Duration::ZERO, key, format_args!(r#"a duration above zero, or "never""#))?;
        }
        Ok(())
    }

    /// The memory that an instance is priced at. A parked one costs the full price until it is known to hold less.
    pub fn priced_memory(&self, measured: &Measurements) -> Memory {
        let mb = self.memory_mb.or(measured.memory_mb).unwrap_or(Memory::DEFAULT_MB);
        let sizes = self.parked_memory_mb.map(|parked| (parked, mb)).or(measured.parked_mb.zip(measured.memory_mb));
        let share = sizes.map_or(1.0, |(parked, running)| f64::from(parked) / f64::from(running.max(1)));
        Memory { mb, parked_share: share.min(1.0) }
    }

    /// The default `max` of a model server. A second copy of a model is rarely wanted, so a burst shares one.
    pub fn max_for_model(&self) -> u32 {
        self.min.max(self.min_awake).max(self.schedule.as_ref().map_or(1, Schedule::highest)).max(1)
    }

    /// How many instances have their room under a memory limit for good. A dependency has one, or an app that was
    /// granted its own room could wait for ever for its database's.
    pub(crate) fn pinned_instances(&self) -> u32 {
        self.min.max(self.is_dependency.into())
    }

    /// The declared memory of an instance, or the default.
    pub fn nominal_memory_mb(&self) -> u32 {
        self.memory_mb.unwrap_or(Memory::DEFAULT_MB)
    }

    pub(crate) fn has_load_target(&self) -> bool {
        self.target_rps.is_some() || self.concurrency_target().is_some()
    }

    /// The number of concurrent calls that each instance should serve.
    ///
    /// With unlimited concurrency, no call ever waits for a ready instance. A policy that does not measure utilisation
    /// therefore needs this target to grow a pool beyond one instance.
    pub(crate) fn concurrency_target(&self) -> Option<f64> {
        let needs_default = self.concurrency == 0 && self.target_rps.is_none() && !self.policy.measures_utilisation();
        self.target_concurrency.or(needs_default.then(|| self.nominal_concurrency().into()))
    }

    /// The number of concurrent calls that counts as 100% utilisation. For unlimited concurrency it is
    /// 100, as in Knative.
    pub(crate) fn nominal_concurrency(&self) -> u32 {
        if self.concurrency == 0 { 100 } else { self.concurrency }
    }

    /// The number of instances needed to serve this many calls at once.
    pub fn instances_for(&self, calls: u32) -> u32 {
        match self.concurrency {
            0 => calls.min(1),
            1 => calls,
            limit => calls.div_ceil(limit),
        }
    }
}

/// Checks that a function can have this name. The error says what was expected.
pub fn check_name(name: &str) -> Result<(), String> {
    const MAX_LENGTH: usize = 63;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let is_valid = (1..=MAX_LENGTH).contains(&name.len()) && name.chars().all(is_allowed);
    is_valid.then_some(()).ok_or_else(|| format!("expected a name of 1 to {MAX_LENGTH} letters, digits, `-` or `_`"))
}

#[test]
fn every_key_can_be_set_from_text_and_nothing_else_can() {
    let mut settings = Settings::default();
    for (key, text) in [("max", " 7 "), ("idle", "90s"), ("late_cost", "1e-3"), ("priority", "-2"), ("mode", "Shadow")]
    {
        settings.set_from_text(key, text).unwrap();
    }
    let (idle, late_cost, mode) = (Duration::from_secs(90), Some(0.001), Some(Mode::Shadow));
    assert_eq!(settings, Settings { max: 7, idle, late_cost, priority: -2, mode, ..Settings::default() });

    for (key, text) in [("standing", "1"), ("floor", "x"), ("max", "1.5"), ("idle", "10"), ("late_cost", "NaN")] {
        assert!(settings.set_from_text(key, text).is_err(), "{key} = {text}");
    }
    assert!(settings.set_from_text("max", "many").unwrap_err().contains("expected a whole number"));
    let schema = schemars::schema_for!(Settings);
    assert!(schema.as_value()["properties"].as_object().unwrap().keys().eq(Settings::default().to_map().keys()));
}
