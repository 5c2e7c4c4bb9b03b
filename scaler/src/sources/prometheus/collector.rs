//! Writes the demand that Prometheus has counted into the database, as a gateway would, starting with the history.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration as StdDuration;

use anyhow::Result;
use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use preheat_planner::KEPT_SLOTS;
use preheat_storage::{Recording, Store};
use preheat_traces::prometheus::{Partial, Series, Targets};

use super::counters::{Counters, Rise};
use super::pods::UnseenPods;
use super::source::{MAX_DELAY, Source};
use crate::PrometheusOptions;
use crate::registry::ServiceRegistry;
use crate::wall_clock;

const SLOTS_PER_QUERY: u64 = 240;
/// A scrape's samples carry the time at which it began, but can be queried only after it has ended.
const SCRAPE_SETTLE_TIME: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: StdDuration = StdDuration::from_secs(2);
/// After this many partial answers in a row, the queried time range is treated as a gap.
const MAX_PARTIAL_ANSWERS: u32 = 3;
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const NOT_SCRAPED: &str = "Prometheus has not scraped the counters lately";
/// The duration, in seconds, that is assumed for calls whose duration is unknown.
const DEFAULT_DURATION: f64 = 1.0;

struct Collector<'a> {
    options: &'a PrometheusOptions,
    store: &'a Store,
    registry: &'a ServiceRegistry,
    slots: Slots,
    /// How often the open slot is updated.
    tick: Duration,
    /// The end of the last step.
    through: Time,
    /// Since when the counters have been known. For the first `lag` after that, while each target has its first scrape,
    /// a step only records the counters' values and counts no calls.
    known_since: Option<Time>,
    /// The number of slots to query at once. It is halved after a failed query, in case the query was too large.
    slots_per_query: u64,
    partial_answers: u32,
    /// How far the server's data is behind the clock.
    delay: Duration,
    unseen_pods: UnseenPods,
    calls: Counters,
    busy: Counters,
    open: SlotTotals,
    unwritten: BTreeMap<Time, Arc<SlotDemand>>,
    /// Why the last step is a gap for all services, if it is.
    problem: Option<String>,
    /// The individual services for which the last step is a gap, each with the cause.
    gaps: BTreeMap<Arc<str>, String>,
}

/// The results of the queries for one time range.
#[derive(Default)]
struct QueryResults {
    fresh: HashSet<Time>,
    targets: Targets,
    calls: Vec<Series>,
    busy: Vec<Series>,
    exporters: Option<Vec<Series>>,
    /// The server's message, if an answer was partial. The other fields are then empty.
    partial: Option<String>,
}

#[derive(Default)]
struct SlotTotals {
    covered: Duration,
    /// The number of calls of each service, and their total duration in seconds.
    services: HashMap<Arc<str>, (f64, f64)>,
    unwatched: HashMap<Arc<str>, Duration>,
}

/// Copies demand from Prometheus to the database. Never returns.
pub(crate) async fn collect(
    options: &PrometheusOptions,
    store: &Store,
    slots: Slots,
    recording: &Recording,
    registry: &ServiceRegistry,
) {
    let tick = largest_divisor(slots, (slots.length / 4).min(Duration::from_secs(5)));
    let stored = loop {
        match store.counted_through(slots).await {
            Ok(stored) => break stored,
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    };
    // The first steps only record the counters' values, so start early enough that they are steps already stored.
    let uncounted = tick * (1 + options.lag.as_micros().div_ceil(tick.as_micros()));
    let through = stored.map_or(Time::ZERO, |stored| stored.min(wall_clock()).floor(tick) - uncounted);
    let (unseen_pods, open, unwritten, gaps) = Default::default();
    let mut collector = Collector {
        options,
        store,
        slots,
        tick,
        through,
        registry,
        known_since: None,
        slots_per_query: SLOTS_PER_QUERY,
        partial_answers: 0,
        delay: Duration::ZERO,
        unseen_pods,
        calls: Counters::new(options.lag),
        busy: Counters::new(options.lag),
        open,
        unwritten,
        problem: None,
        gaps,
    };
    let mut prune_at = Time::ZERO;
    loop {
        let now = wall_clock();
        let caught_up =
            collector.catch_up((now - SCRAPE_SETTLE_TIME).floor(tick)).await.map_err(|error| format!("{error:#}"));
        registry.set_source_problem(caught_up.clone().err().or(collector.problem.clone()));
        registry.set_gap_causes(collector.gaps.clone());
        if now >= prune_at && !matches!(store.prune(now, recording).await, Ok(true)) {
            prune_at = now + PRUNE_INTERVAL;
        }
        let pause = (now - SCRAPE_SETTLE_TIME).floor(tick) + tick + SCRAPE_SETTLE_TIME - wall_clock();
        tokio::time::sleep(if caught_up.is_ok() {
            pause.min(tick + SCRAPE_SETTLE_TIME).into()
        } else {
            RETRY_INTERVAL
        })
        .await;
    }
}

/// Returns the largest whole number of seconds, up to `max`, that divides the length of a slot.
fn largest_divisor(slots: Slots, max: Duration) -> Duration {
    let divides = |length: &Duration| slots.length.as_micros().is_multiple_of(length.as_micros());
    (1..=max.as_secs_f64() as u64).rev().map(Duration::from_secs).find(divides).unwrap_or(Duration::SECOND)
}

impl Collector<'_> {
    async fn catch_up(&mut self, now: Time) -> Result<()> {
        let slot = self.slots.length;
        let oldest = now.floor(slot) - slot * KEPT_SLOTS as u64;
        if self.through < oldest {
            (self.through, self.known_since, self.open) = (oldest, None, SlotTotals::default());
        }
        self.write().await?;
        let source = Source::connect(self.options)?;
        let latest = match source.latest_step(now, self.tick).await {
            // The other queries will get partial answers too, and `count` handles those.
            Err(error) if error.is::<Partial>() => Some(now - self.delay),
            latest => latest?,
        };
        // Data that is only delayed advances with every scrape. Data that does not advance is missing, but may still
        // arrive.
        match latest.filter(|latest| *latest > self.through) {
            Some(latest) => self.delay = now - latest,
            None if now - self.through > self.delay + self.options.lag => self.problem = Some(NOT_SCRAPED.into()),
            None => {}
        }
        self.registry.set_source_delay(self.delay);
        let now = latest.unwrap_or((now - MAX_DELAY).floor(self.tick));
        while self.through < now {
            let slot_begins = self.through.floor(slot);
            if slot_begins == self.through && self.through + slot * 2 <= now {
                let until = (now.floor(slot) - slot).min(self.through + slot * self.slots_per_query);
                let counted = self.count(&source, until, slot).await;
                let next = if counted.is_ok() {
                    self.slots_per_query + self.slots_per_query.div_ceil(4)
                } else {
                    self.slots_per_query / 2
                };
                self.slots_per_query = next.clamp(1, SLOTS_PER_QUERY);
                counted?;
            } else {
                self.count(&source, now.min(slot_begins + slot), self.tick).await?;
            }
            self.write().await?;
        }
        Ok(())
    }

    async fn run_queries(&self, source: &Source<'_>, until: Time, step: Duration) -> Result<QueryResults> {
        let (PrometheusOptions { queries, lag, .. }, from) = (self.options, self.through + step);
        // A pod may come and go within a long step.
        let (seconds, finer) = (step.as_secs_f64(), largest_divisor(self.slots, *lag / 2).as_secs_f64());
        let within_step = |query: &str| {
            if finer < seconds { format!("last_over_time(({query})[{seconds}s:{finer}s])") } else { query.into() }
        };
        let mut answers = QueryResults {
            fresh: source.fresh_steps(from, until, step).await?,
            calls: source.calls(&within_step(&queries.calls), from, until, step).await?,
            targets: Targets::new(&source.range(Targets::QUERY, from, until, step).await?),
            ..QueryResults::default()
        };
        if let Some(busy) = &queries.busy {
            answers.busy = source.range(&within_step(busy), from, until, step).await?;
        }
        if let Some(exporters) = queries.exporters.as_ref().filter(|_| !self.ready_at(until).is_empty()) {
            answers.exporters = Some(source.range(exporters, from, until, step).await?);
        }
        Ok(answers)
    }

    /// Returns the ready instances at a recent time. Older times get none, because platforms report only the present.
    fn ready_at(&self, at: Time) -> Vec<(Arc<str>, u32)> {
        let is_now = wall_clock() - at < self.slots.length.max(self.tick * 2) + self.delay;
        if is_now { self.registry.ready() } else { Vec::new() }
    }

    /// Counts the calls up to `until`. After an error nothing has been counted, so the next call queries the same
    /// range.
    async fn count(&mut self, source: &Source<'_>, until: Time, step: Duration) -> Result<()> {
        let answers = self.run_queries(source, until, step).await;
        let is_partial = answers.as_ref().is_err_and(|error| error.is::<Partial>());
        self.partial_answers = if is_partial { self.partial_answers.saturating_add(1) } else { 0 };
        let QueryResults { fresh, targets, calls, busy, exporters, partial } = match answers {
            Err(error) if self.partial_answers >= MAX_PARTIAL_ANSWERS => {
                QueryResults { partial: Some(format!("{error:#}")), ..QueryResults::default() }
            }
            answers => answers?,
        };
        let lag = self.options.lag;
        let ends = Vec::from_iter((1..).map(|steps| self.through + step * steps).take_while(|at| *at <= until));
        let calls = self.calls.rises(calls, &targets, &ends, step);
        let busy = self.busy.rises(busy, &targets, &ends, step);
        for ((at, mut calls), busy) in ends.into_iter().zip(calls).zip(busy) {
            let ready = self.ready_at(at);
            let awake = Vec::from_iter(ready.iter().filter(|_| exporters.is_some()).map(|(name, _)| name.clone()));
            self.unseen_pods.mark(&mut calls, &awake, exporters.as_deref().unwrap_or_default(), at, lag * 2);
            self.known_since = self.known_since.or(Some(at)).filter(|_| fresh.contains(&at));
            let is_known = self.known_since.is_some_and(|since| since + lag <= self.through);
            self.gaps =
                calls.gaps.iter().filter(|_| is_known).map(|(name, gap)| (name.clone(), gap.describe(name))).collect();
            self.problem = match self.known_since {
                None => partial.clone().or(Some(NOT_SCRAPED.into())),
                Some(_) => self.gap_for_all(&calls),
            };
            let slot_begins = self.through.floor(self.slots.length);
            if is_known && self.problem.is_none() {
                self.open.add(step, calls, self.options.queries.busy.is_some().then_some(busy));
                self.unwritten.insert(slot_begins, Arc::new(self.open.record(slot_begins, self.slots, ready)));
            } else {
                self.gaps.clear();
            }
            self.through = at;
            if at == slot_begins + self.slots.length {
                self.open = SlotTotals::default();
            }
        }
        Ok(())
    }

    /// Returns the cause if the calls of every service are unknown.
    fn gap_for_all(&self, calls: &Rise) -> Option<String> {
        if calls.gaps.is_empty() || !calls.by_service.is_empty() {
            return None;
        }
        let managed = self.registry.names();
        let named = managed.first().or(calls.gaps.keys().next())?;
        calls
            .gaps
            .get(named)
            .filter(|_| managed.iter().all(|name| calls.gaps.contains_key(name)))
            .map(|gap| gap.describe(named))
    }

    async fn write(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            self.store.put_demand(wall_clock(), self.slots, &Vec::from_iter(self.unwritten.values().cloned())).await?;
            self.unwritten.clear();
        }
        Ok(())
    }
}

impl SlotTotals {
    /// Adds one step. `busy` is `None` if there is no query for the calls' duration.
    fn add(&mut self, step: Duration, calls: Rise, busy: Option<Rise>) {
        self.covered += step;
        for (service, calls) in calls.by_service {
            // If only the duration counter has a gap, the calls are still known, so they get their mean duration.
            let seconds = match &busy {
                Some(busy) if !busy.gaps.contains_key(&service) => {
                    busy.by_service.get(&service).copied().unwrap_or(0.0)
                }
                _ => calls * self.duration(&service),
            };
            if calls > 0.0 || seconds > 0.0 {
                let counted = self.services.entry(service).or_default();
                *counted = (counted.0 + calls, counted.1 + seconds);
            }
        }
        calls.gaps.into_keys().for_each(|service| *self.unwatched.entry(service).or_default() += step);
    }

    /// Returns the mean duration of a service's calls in this slot, in seconds.
    fn duration(&self, service: &str) -> f64 {
        let counted = self.services.get(service).filter(|(calls, _)| *calls > 0.0);
        counted.map_or(DEFAULT_DURATION, |(calls, seconds)| seconds / calls)
    }

    fn record(&self, start: Time, slots: Slots, ready: Vec<(Arc<str>, u32)>) -> SlotDemand {
        let demand = |(name, (calls, seconds)): (&Arc<str>, &(f64, f64))| {
            (name.clone(), Demand::from_counters(calls.round() as u32, Duration::from_secs_f64(*seconds), slots))
        };
        let mut functions = HashMap::<_, _>::from_iter(self.services.iter().map(demand));
        ready.into_iter().for_each(|(name, ready)| functions.entry(name).or_default().warm = ready);
        self.unwatched.iter().for_each(|(name, time)| functions.entry(name.clone()).or_default().unwatched = *time);
        SlotDemand { start, covered: self.covered, functions: functions.into_iter().collect() }
    }
}
