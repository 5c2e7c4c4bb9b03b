//! Copies call counts from Prometheus to the database, in the gateway's format. It backfills past slots first, and then
//! polls. A step is one interval of a range query: a whole slot during the backfill, and the poll interval after it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration as StdDuration;

use anyhow::Result;
use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use preheat_storage::{RecordingConfig, Store};
use preheat_traces::prometheus::{PartialResponse, Series, Targets};

use super::counters::{Counters, Increase};
use super::pods::UnseenPods;
use super::source::{MAX_DELAY, Source};
use crate::PrometheusOptions;
use crate::registry::ServiceRegistry;
use crate::sources::database::oldest_remembered;
use crate::wall_clock;

const SLOTS_PER_QUERY: u64 = 240;
/// A scrape's samples carry the time at which it began, but can be queried only after it has ended.
const SCRAPE_SETTLE_TIME: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: StdDuration = StdDuration::from_secs(2);
/// After this many partial responses in a row, the queried time range is treated as a gap.
const MAX_PARTIAL_RESPONSES: u32 = 3;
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
    poll_interval: Duration,
    /// The end of the last step.
    counted_until: Time,
    /// The start of the current run of fresh scrapes. During its first `lag`, steps only record the counters' baseline
    /// values and count no calls, because some targets have not been scraped yet.
    fresh_since: Option<Time>,
    /// The number of slots to query at once. It is halved after a failed query, in case the query was too large.
    slots_per_query: u64,
    partial_responses: u32,
    /// How far the server's data is behind the clock.
    delay: Duration,
    unseen_pods: UnseenPods,
    calls: Counters,
    busy: Counters,
    open: SlotTotals,
    unwritten: BTreeMap<Time, Arc<SlotDemand>>,
    /// The reason why no service's calls could be counted in the last step.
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
    /// The server's message, if a response was partial. The other fields are then empty.
    partial: Option<String>,
}

#[derive(Default)]
struct SlotTotals {
    covered: Duration,
    /// The number of calls of each service, and their total duration in seconds.
    services: HashMap<Arc<str>, (f64, f64)>,
    gap_time: HashMap<Arc<str>, Duration>,
}

/// Copies demand from Prometheus to the database. Never returns.
pub(crate) async fn collect(
    options: &PrometheusOptions,
    store: &Store,
    slots: Slots,
    recording: &RecordingConfig,
    registry: &ServiceRegistry,
) {
    let poll_interval = largest_divisor(slots, (slots.length / 4).min(Duration::from_secs(5)));
    let stored = loop {
        match store.counted_through(slots).await {
            Ok(stored) => break stored,
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    };
    // The first steps only record baseline values. Start before the stored demand ends, so that they leave no gap.
    let overlap = poll_interval * (1 + options.lag.as_micros().div_ceil(poll_interval.as_micros()));
    let counted_until = stored.map_or(Time::ZERO, |stored| stored.min(wall_clock()).floor(poll_interval) - overlap);
    let (unseen_pods, open, unwritten, gaps) = Default::default();
    let mut collector = Collector {
        options,
        store,
        slots,
        poll_interval,
        counted_until,
        registry,
        fresh_since: None,
        slots_per_query: SLOTS_PER_QUERY,
        partial_responses: 0,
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
        let caught_up = collector
            .catch_up((now - SCRAPE_SETTLE_TIME).floor(poll_interval))
            .await
            .map_err(|error| format!("{error:#}"));
        registry.set_source_problem(caught_up.clone().err().or(collector.problem.clone()));
        registry.set_gap_causes(collector.gaps.clone());
        if now >= prune_at && !matches!(store.prune(now, recording).await, Ok(true)) {
            prune_at = now + PRUNE_INTERVAL;
        }
        let pause = (now - SCRAPE_SETTLE_TIME).floor(poll_interval) + poll_interval + SCRAPE_SETTLE_TIME - wall_clock();
        tokio::time::sleep(if caught_up.is_ok() {
            pause.min(poll_interval + SCRAPE_SETTLE_TIME).into()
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
        let oldest = oldest_remembered(self.slots).floor(slot);
        if self.counted_until < oldest {
            (self.counted_until, self.fresh_since, self.open) = (oldest, None, SlotTotals::default());
        }
        self.write().await?;
        let source = Source::connect(self.options)?;
        let latest = match source.latest_step(now, self.poll_interval).await {
            // The other queries will get partial responses too, and `count` handles those.
            Err(error) if error.is::<PartialResponse>() => Some(now - self.delay),
            latest => latest?,
        };
        // If the newest sample has advanced, the server is only lagging, so record its delay. Otherwise keep waiting
        // for the samples, and report a problem once the wait exceeds that delay plus `lag`.
        match latest.filter(|latest| *latest > self.counted_until) {
            Some(latest) => self.delay = now - latest,
            None if now - self.counted_until > self.delay + self.options.lag => self.problem = Some(NOT_SCRAPED.into()),
            None => {}
        }
        self.registry.set_source_delay(self.delay);
        let end = latest.unwrap_or((now - MAX_DELAY).floor(self.poll_interval));
        while self.counted_until < end {
            let slot_begins = self.counted_until.floor(slot);
            if slot_begins == self.counted_until && self.counted_until + slot * 2 <= end {
                let until = (end.floor(slot) - slot).min(self.counted_until + slot * self.slots_per_query);
                let counted = self.count(&source, until, slot).await;
                let next = if counted.is_ok() {
                    self.slots_per_query + self.slots_per_query.div_ceil(4)
                } else {
                    self.slots_per_query / 2
                };
                self.slots_per_query = next.clamp(1, SLOTS_PER_QUERY);
                counted?;
            } else {
                self.count(&source, end.min(slot_begins + slot), self.poll_interval).await?;
            }
            self.write().await?;
        }
        Ok(())
    }

    async fn run_queries(&self, source: &Source<'_>, until: Time, step: Duration) -> Result<QueryResults> {
        let (PrometheusOptions { queries, lag, .. }, from) = (self.options, self.counted_until + step);
        // A pod may start and exit between two steps, so a subquery takes its last sample within each step.
        let (seconds, resolution) = (step.as_secs_f64(), largest_divisor(self.slots, *lag / 2).as_secs_f64());
        let within_step = |query: &str| {
            if resolution < seconds {
                format!("last_over_time(({query})[{seconds}s:{resolution}s])")
            } else {
                query.into()
            }
        };
        let mut results = QueryResults {
            fresh: source.fresh_steps(from, until, step).await?,
            calls: source.calls(&within_step(&queries.calls), from, until, step).await?,
            targets: Targets::new(&source.range(Targets::QUERY, from, until, step).await?),
            ..QueryResults::default()
        };
        if let Some(busy) = &queries.busy {
            results.busy = source.range(&within_step(busy), from, until, step).await?;
        }
        if let Some(exporters) = queries.exporters.as_ref().filter(|_| !self.ready_at(until).is_empty()) {
            results.exporters = Some(source.range(exporters, from, until, step).await?);
        }
        Ok(results)
    }

    /// Returns the ready instances at a recent time. Older times get none, because platforms report only the present.
    fn ready_at(&self, at: Time) -> Vec<(Arc<str>, u32)> {
        let is_now = wall_clock() - at < self.slots.length.max(self.poll_interval * 2) + self.delay;
        if is_now { self.registry.ready() } else { Vec::new() }
    }

    /// Counts the calls up to `until`. After an error nothing has been counted, so the next call queries the same
    /// range.
    async fn count(&mut self, source: &Source<'_>, until: Time, step: Duration) -> Result<()> {
        let results = self.run_queries(source, until, step).await;
        let is_partial = results.as_ref().is_err_and(|error| error.is::<PartialResponse>());
        self.partial_responses = if is_partial { self.partial_responses.saturating_add(1) } else { 0 };
        let QueryResults { fresh, targets, calls, busy, exporters, partial } = match results {
            Err(error) if self.partial_responses >= MAX_PARTIAL_RESPONSES => {
                QueryResults { partial: Some(format!("{error:#}")), ..QueryResults::default() }
            }
            results => results?,
        };
        let lag = self.options.lag;
        let ends = Vec::from_iter((1..).map(|steps| self.counted_until + step * steps).take_while(|at| *at <= until));
        let calls = self.calls.increases(calls, &targets, &ends, step);
        let busy = self.busy.increases(busy, &targets, &ends, step);
        for ((at, mut calls), busy) in ends.into_iter().zip(calls).zip(busy) {
            let ready = self.ready_at(at);
            let with_pods = Vec::from_iter(ready.iter().filter(|_| exporters.is_some()).map(|(name, _)| name.clone()));
            self.unseen_pods.add_gaps(&mut calls, &with_pods, exporters.as_deref().unwrap_or_default(), at, lag * 2);
            self.fresh_since = self.fresh_since.or(Some(at)).filter(|_| fresh.contains(&at));
            let has_baseline = self.fresh_since.is_some_and(|since| since + lag <= self.counted_until);
            self.gaps = calls
                .gaps
                .iter()
                .filter(|_| has_baseline)
                .map(|(name, gap)| (name.clone(), gap.describe(name)))
                .collect();
            self.problem = match self.fresh_since {
                None => partial.clone().or(Some(NOT_SCRAPED.into())),
                Some(_) => self.gap_for_all(&calls),
            };
            let slot_begins = self.counted_until.floor(self.slots.length);
            if has_baseline && self.problem.is_none() {
                self.open.add(step, calls, self.options.queries.busy.is_some().then_some(busy));
                self.unwritten.insert(slot_begins, Arc::new(self.open.to_slot_demand(slot_begins, self.slots, ready)));
            } else {
                self.gaps.clear();
            }
            self.counted_until = at;
            if at == slot_begins + self.slots.length {
                self.open = SlotTotals::default();
            }
        }
        Ok(())
    }

    /// Returns the cause if the calls of every service are unknown.
    fn gap_for_all(&self, calls: &Increase) -> Option<String> {
        if calls.gaps.is_empty() || !calls.by_service.is_empty() {
            return None;
        }
        let managed = self.registry.names();
        let service = managed.first().or(calls.gaps.keys().next())?;
        calls
            .gaps
            .get(service)
            .filter(|_| managed.iter().all(|name| calls.gaps.contains_key(name)))
            .map(|gap| gap.describe(service))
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
    fn add(&mut self, step: Duration, calls: Increase, busy: Option<Increase>) {
        self.covered += step;
        for (service, calls) in calls.by_service {
            // If only the duration counter has a gap, estimate the duration from the service's mean in this slot.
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
        calls.gaps.into_keys().for_each(|service| *self.gap_time.entry(service).or_default() += step);
    }

    /// Returns the mean duration of a service's calls in this slot, in seconds.
    fn duration(&self, service: &str) -> f64 {
        let counted = self.services.get(service).filter(|(calls, _)| *calls > 0.0);
        counted.map_or(DEFAULT_DURATION, |(calls, seconds)| seconds / calls)
    }

    fn to_slot_demand(&self, start: Time, slots: Slots, ready: Vec<(Arc<str>, u32)>) -> SlotDemand {
        let demand = |(name, (calls, seconds)): (&Arc<str>, &(f64, f64))| {
            (name.clone(), Demand::from_counters(calls.round() as u32, Duration::from_secs_f64(*seconds), slots))
        };
        let mut functions = HashMap::<_, _>::from_iter(self.services.iter().map(demand));
        ready.into_iter().for_each(|(name, ready)| functions.entry(name).or_default().warm = ready);
        self.gap_time.iter().for_each(|(name, time)| functions.entry(name.clone()).or_default().gap_time = *time);
        SlotDemand { start, covered: self.covered, functions: functions.into_iter().collect() }
    }
}
