//! The assumptions of a replay, each of which is a command-line option.

use std::num::NonZeroU64;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use preheat_core::{Duration, Memory, Park, PolicySpec, Prices, Schedule, Settings, Slots, Time, check_fit};
use preheat_traces::{Function, MIN_CALL, Trace};

use super::flags::SettingFlags;
use crate::ClusterModel;
use crate::flags::at_most_a_day;

/// The range that measured memory is clamped to, because a platform's instance sizes are bounded.
pub(crate) const MEMORY_MB: std::ops::RangeInclusive<f64> = 128.0..=1024.0;
/// The concurrency that is assumed if the trace gives none. Azure's traces and the published figures assume one call at
/// a time, so this differs from a gateway's default.
pub(crate) const CONCURRENCY: u32 = 1;
const START_TIME: Duration = Duration::from_secs(15);

/// How a trace's counts become calls, and what instances are like.
#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "The replay model")]
pub struct ReplayModel {
    /// The seed for the arrival times within each minute, and for learning
    #[arg(long, default_value_t = Self::default().seed, value_name = "N")]
    pub seed: u64,
    /// How long an instance takes to start [default: the time measured in a Preheat database, or 15s]
    #[arg(long, value_name = "DURATION", value_parser = at_most_a_day)]
    pub start_time: Option<Duration>,
    /// How many calls an instance serves at a time; 0 is unlimited [default: the value in a Preheat database, or 1]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<u32>,
    /// The settings that every function starts from.
    #[command(flatten)]
    pub defaults: SettingFlags,
    /// Like --min, but only for policies without a forecast. Use it for the min-scale that the scaler would let you
    /// remove
    #[arg(long, default_value_t = 0, value_name = "N", conflicts_with_all = ["min", "max"])]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(Settings::MAX_INSTANCES)))]
    pub rival_min: u32,
    /// The hours in which the `schedule` policy keeps every function warm, such as "Mon-Fri 08:00-18:00". A time zone
    /// and min=N may follow. Repeat this for more windows
    #[arg(long, value_name = "WINDOW")]
    pub schedule: Vec<String>,
    /// The cap on the memory of all instances that are warm without a call. Without plans, the least recently used idle
    /// instances are stopped first
    #[arg(long, value_name = "MB", value_parser = |text: &str| text.parse::<NonZeroU64>().map(u64::from))]
    pub warm_budget_mb: Option<u64>,
    /// The memory that all instances together may hold. A start waits until others have made room
    #[arg(long, value_name = "MB", value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "warm_budget_mb")]
    pub memory_limit_mb: Option<u32>,
    /// Let the scaler, and a keep-alive with the option park, park instances. A parked instance holds this share of its
    /// memory, and costs this share of an idle one
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub park: Option<f64>,
    /// How long a parked instance takes to resume
    #[arg(long, default_value_t = Self::default().resume_time, value_name = "DURATION", value_parser = at_most_a_day)]
    #[arg(requires = "park")]
    pub resume_time: Duration,
    /// Add shadow mode's estimate to a planned policy's JSON, to compare it with the replay's result
    #[arg(long, requires = "json")]
    pub estimate: bool,
    /// Draw each call's duration from the trace's percentiles instead of using the average
    #[arg(long)]
    pub draw_durations: bool,
    /// The duration of a call when the trace gives none
    #[arg(long, default_value_t = Self::default().duration, value_name = "DURATION", value_parser = at_most_a_day)]
    pub duration: Duration,
    /// The memory of a function when the trace gives none
    #[arg(long, default_value_t = Self::default().memory_mb, value_name = "MB")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub memory_mb: u32,
    /// Dollars per GB-second of a busy instance
    #[arg(long, default_value_t = Self::default().busy_price, value_name = "USD", value_parser = price)]
    pub busy_price: f64,
    /// Dollars per GB-second of an instance that is starting or idle
    #[arg(long, default_value_t = Self::default().idle_price, value_name = "USD", value_parser = price_or_zero)]
    pub idle_price: f64,
    /// The minutes of the trace that pass in one minute of the pool's clock. It must divide 60. Policies run on the
    /// pool's clock.
    #[arg(skip = 1_u32)]
    pub speed: u32,
    /// The cluster, if the instances run on one.
    #[command(flatten)]
    pub cluster: ClusterModel,
}

impl Default for ReplayModel {
    fn default() -> Self {
        Self {
            seed: 0,
            start_time: None,
            concurrency: None,
            defaults: SettingFlags::default(),
            rival_min: 0,
            schedule: Vec::new(),
            warm_budget_mb: None,
            memory_limit_mb: None,
            park: None,
            resume_time: Duration::from_millis(200),
            estimate: false,
            draw_durations: false,
            duration: Duration::SECOND,
            memory_mb: Memory::DEFAULT_MB,
            busy_price: Prices::default().busy,
            idle_price: Prices::default().idle,
            speed: 1,
            cluster: ClusterModel::default(),
        }
    }
}

impl ReplayModel {
    pub(crate) fn prices(&self) -> Prices {
        Prices { busy: self.busy_price, idle: self.idle_price }
    }

    /// Returns the slots, each of which covers one minute of the trace.
    pub(crate) fn slots(&self) -> Slots {
        Slots { length: self.sped_up(Duration::MINUTE) }
    }

    pub(crate) fn sped_up(&self, duration: Duration) -> Duration {
        if self.speed == 1 || duration == Duration::FOREVER { duration } else { duration / self.speed.into() }
    }

    pub(crate) fn sped_up_time(&self, time: Time) -> Time {
        Time::ZERO + self.sped_up(time - Time::ZERO)
    }

    pub(crate) fn start_time_of(&self, function: &Function) -> Duration {
        self.sped_up(self.start_time.or(function.start_time).unwrap_or(START_TIME))
    }

    /// Returns the mean duration of a function's calls in this minute.
    pub(crate) fn duration_of(&self, function: &Function, minute: u32) -> Duration {
        let known = function.logged_in(minute).iter().filter_map(|call| call.duration);
        let (sum, count) = known.fold((Duration::ZERO, 0), |(sum, count), duration| (sum + duration, count + 1));
        let average = function.durations_at(minute).map_or(self.duration.max(MIN_CALL), |durations| durations.average);
        self.sped_up(if count > 0 { sum / count } else { average })
    }

    pub(crate) fn concurrency_of(&self, function: &Function) -> u32 {
        self.concurrency.or(function.concurrency).unwrap_or(CONCURRENCY)
    }

    pub(crate) fn memory_of(&self, function: &Function) -> u32 {
        let within_range = |megabytes: f64| megabytes.clamp(*MEMORY_MB.start(), *MEMORY_MB.end()).round() as u32;
        function.configured_memory_mb.or(function.memory_mb.map(within_range)).unwrap_or(self.memory_mb)
    }

    /// Returns the windows of `--schedule` on the trace's own clock. The zone defaults to the trace's, and `min` to 1.
    pub(crate) fn schedule_for(&self, trace: &Trace) -> Result<Schedule> {
        ensure!(!self.schedule.is_empty(), r#"the policy `schedule` needs --schedule, such as "Mon-Fri 08:00-18:00""#);
        let complete = |window: &str| {
            let mut words = Vec::from_iter(window.split_whitespace());
            let min = words.pop_if(|word| word.contains('=')).unwrap_or("min=1");
            let zone = words.pop_if(|word| !word.contains(':')).map_or(trace.time_zone.to_string(), str::to_owned);
            format!("{} {zone} {min}", words.join(" "))
        };
        let windows = self.schedule.iter().flat_map(|text| text.split(';')).map(complete);
        let schedule: Schedule =
            Vec::from_iter(windows).join(";").parse().map_err(|cause| anyhow!("--schedule: {cause}"))?;
        Ok(schedule.starting_at(Time::ZERO + Duration::MINUTE * trace.first_minute.max(0).unsigned_abs()))
    }

    /// What a parked instance holds and costs, if this policy parks. The rivals are replayed as their platforms run
    /// them.
    pub(crate) fn parked_share(&self, policy: PolicySpec) -> Option<f64> {
        self.park.filter(|_| policy.is_parking_timer() || (policy.needs_scaler() && policy.platform_timing().is_none()))
    }

    /// Checks that a policy can be replayed on the trace.
    pub(crate) fn check(&self, trace: &Trace, policy: PolicySpec) -> Result<()> {
        ensure!(
            self.park.is_some() || policy.check_parking(false).is_ok(),
            "{policy} needs --park, such as --park 0.1"
        );
        policy.check_parking(true).map_err(|expected| anyhow!("--policy: {expected}"))?;
        if policy == PolicySpec::SCHEDULE {
            self.schedule_for(trace)?;
        }
        let too_large = trace.functions.iter().find(|function| self.memory_of(function) > self.cluster.node_memory_mb);
        if let Some(function) = too_large.filter(|_| self.cluster.nodes.is_some()) {
            bail!(
                "--node-memory-mb: {} needs {} MB, which is more than a node has",
                function.name,
                self.memory_of(function)
            );
        }
        let Some(limit_mb) = self.memory_limit_mb else { return Ok(()) };
        let settings = Vec::from_iter(trace.functions.iter().map(|function| self.settings(function, policy)));
        let names = trace.functions.iter().map(|function| &*function.name);
        check_fit(limit_mb, names.zip(&settings)).map_err(|(name, cause)| anyhow!("--memory-limit-mb: {name} {cause}"))
    }

    pub(crate) fn settings(&self, function: &Function, policy: PolicySpec) -> Settings {
        let (defaults, speed) = (&self.defaults.0, f64::from(self.speed));
        Settings {
            policy,
            concurrency: self.concurrency_of(function),
            memory_mb: Some(self.memory_of(function)),
            park: Park::Freeze(self.parked_share(policy).is_some()),
            parked_idle: self.sped_up(defaults.parked_idle),
            min: if policy.needs_scaler() { defaults.min } else { defaults.min.max(self.rival_min) },
            idle: self.sped_up(defaults.idle),
            queue_timeout: self.sped_up(defaults.queue_timeout),
            slo: self.sped_up(defaults.slo),
            late_cost: defaults.late_cost.map(|cost| cost / speed),
            start_cost: defaults.start_cost / speed,
            ..defaults.clone()
        }
    }
}

fn price(text: &str) -> Result<f64, String> {
    let positive = |price: &f64| price.is_finite() && *price > 0.0;
    text.parse().ok().filter(positive).ok_or_else(|| "expected a number above 0".to_owned())
}

fn price_or_zero(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|price| (0.0..f64::INFINITY).contains(price))
        .ok_or_else(|| "expected 0 or more".to_owned())
}

fn share(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "expected a share from 0 to 1".to_owned())
}
