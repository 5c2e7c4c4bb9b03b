//! Writes what Prometheus has counted into the database, as a gateway would, beginning with its history.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration as StdDuration;

use anyhow::Result;
use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use preheat_planner::KEPT_SLOTS;
use preheat_storage::{Recording, Store};
use preheat_traces::prometheus::{Partial, Series, Targets};

use super::PrometheusOptions;
use super::counters::{Counters, Rise};
use super::pods::UnseenPods;
use super::source::{MAX_DELAY, Source};
use crate::registry::ServiceRegistry;
use crate::wall_clock;

const SLOTS_PER_QUERY: u64 = 240;
/// A scrape's samples bear the time that it began, and are there only once it has ended.
const SETTLING: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: StdDuration = StdDuration::from_secs(2);
/// After so many partial answers in a row, the time that they are about is given up as a gap.
const MAX_PARTIAL_ANSWERS: u32 = 3;
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const NOT_SCRAPED: &str = "Prometheus has not scraped the counters lately";
/// Of calls whose time is not known.
const DEFAULT_DURATION: f64 = 1.0;

struct Collector<'a> {
    options: &'a PrometheusOptions,
    store: &'a Store,
    registry: &'a ServiceRegistry,
    slots: Slots,
    /// How often the open slot is brought up to date.
    tick: Duration,
    /// The end of the last step.
    through: Time,
    /// Since when the counters have been known. For one lag, while each target has its first scrape, a step only notes
    /// where they stand.
    known_since: Option<Time>,
    /// Fewer after a query has failed, in case it was too large.
    slots_per_query: u64,
    partial_answers: u32,
    /// How far the server's data is behind the clock.
    delay: Duration,
    unseen_pods: UnseenPods,
    calls: Counters,
    busy: Counters,
    open: Counted,
    unwritten: BTreeMap<Time, Arc<SlotDemand>>,
    /// Why the last step is a gap.
    trouble: Option<String>,
    /// Otherwise, the services that it is a gap for, and why.
    gaps: BTreeMap<Arc<str>, String>,
}

/// What the queries about one range have found.
#[derive(Default)]
struct Answers {
    fresh: HashSet<Time>,
    targets: Targets,
    calls: Vec<Series>,
    busy: Vec<Series>,
    exporters: Option<Vec<Series>>,
    /// What the server said, if an answer was partial. Nothing else is known then.
    partial: Option<String>,
}

#[derive(Default)]
struct Counted {
    covered: Duration,
    /// Calls, and their seconds.
    services: HashMap<Arc<str>, (f64, f64)>,
    unwatched: HashMap<Arc<str>, Duration>,
}

/// Never returns.
pub(crate) async fn collect(
    options: &PrometheusOptions,
    store: &Store,
    slots: Slots,
    recording: &Recording,
    registry: &ServiceRegistry,
) {
    let tick = dividing(slots, (slots.length / 4).min(Duration::from_secs(5)));
    let stored = loop {
        match store.counted_through(slots).await {
            Ok(stored) => break stored,
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    };
    // The first steps are not counted, so they are the last that were stored.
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
        trouble: None,
        gaps,
    };
    let mut prune_at = Time::ZERO;
    loop {
        let now = wall_clock();
        let caught_up = collector.catch_up((now - SETTLING).floor(tick)).await.map_err(|error| format!("{error:#}"));
        registry.set_source_trouble(caught_up.clone().err().or(collector.trouble.clone()));
        registry.set_gap_causes(collector.gaps.clone());
        if now >= prune_at && !matches!(store.prune(now, recording).await, Ok(true)) {
            prune_at = now + PRUNE_INTERVAL;
        }
        let pause = (now - SETTLING).floor(tick) + tick + SETTLING - wall_clock();
        tokio::time::sleep(if caught_up.is_ok() { pause.min(tick + SETTLING).into() } else { RETRY_INTERVAL }).await;
    }
}

/// The most whole seconds, up to `most`, that a slot is a multiple of.
fn dividing(slots: Slots, most: Duration) -> Duration {
    let divides = |span: &Duration| slots.length.as_micros().is_multiple_of(span.as_micros());
    (1..=most.as_secs_f64() as u64).rev().map(Duration::from_secs).find(divides).unwrap_or(Duration::SECOND)
}

impl Collector<'_> {
    async fn catch_up(&mut self, now: Time) -> Result<()> {
        let slot = self.slots.length;
        let oldest = now.floor(slot) - slot * KEPT_SLOTS as u64;
        if self.through < oldest {
            (self.through, self.known_since, self.open) = (oldest, None, Counted::default());
        }
        self.write().await?;
        let source = Source::connect(self.options)?;
        let latest = match source.latest_step(now, self.tick).await {
            // The other answers will be partial too, and that is dealt with there.
            Err(error) if error.is::<Partial>() => Some(now - self.delay),
            latest => latest?,
        };
        // Data that is late moves on with every scrape. Data that stands still is missing, but may yet come.
        match latest.filter(|latest| *latest > self.through) {
            Some(latest) => self.delay = now - latest,
            None if now - self.through > self.delay + self.options.lag => self.trouble = Some(NOT_SCRAPED.into()),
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

    async fn ask(&self, source: &Source<'_>, until: Time, step: Duration) -> Result<Answers> {
        let (PrometheusOptions { queries, lag, .. }, from) = (self.options, self.through + step);
        // A pod may come and go within a long step.
        let (seconds, finer) = (step.as_secs_f64(), dividing(self.slots, *lag / 2).as_secs_f64());
        let within_step = |query: &str| {
            if finer < seconds { format!("last_over_time(({query})[{seconds}s:{finer}s])") } else { query.into() }
        };
        let mut answers = Answers {
            fresh: source.fresh_steps(from, until, step).await?,
            calls: source.calls(&within_step(&queries.calls), from, until, step).await?,
            targets: Targets::new(&source.range(Targets::QUERY, from, until, step).await?),
            ..Answers::default()
        };
        if let Some(busy) = &queries.busy {
            answers.busy = source.range(&within_step(busy), from, until, step).await?;
        }
        if let Some(exporters) = queries.exporters.as_ref().filter(|_| !self.ready_at(until).is_empty()) {
            answers.exporters = Some(source.range(exporters, from, until, step).await?);
        }
        Ok(answers)
    }

    /// The platforms tell only how things stand now.
    fn ready_at(&self, at: Time) -> Vec<(Arc<str>, u32)> {
        let is_now = wall_clock() - at < self.slots.length.max(self.tick * 2) + self.delay;
        if is_now { self.registry.ready() } else { Vec::new() }
    }

    /// On an error no time has been counted, so the same is asked for again.
    async fn count(&mut self, source: &Source<'_>, until: Time, step: Duration) -> Result<()> {
        let answers = self.ask(source, until, step).await;
        let is_partial = answers.as_ref().is_err_and(|error| error.is::<Partial>());
        self.partial_answers = if is_partial { self.partial_answers.saturating_add(1) } else { 0 };
        let Answers { fresh, targets, calls, busy, exporters, partial } = match answers {
            Err(error) if self.partial_answers >= MAX_PARTIAL_ANSWERS => {
                Answers { partial: Some(format!("{error:#}")), ..Answers::default() }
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
            self.trouble = match self.known_since {
                None => partial.clone().or(Some(NOT_SCRAPED.into())),
                Some(_) => self.gap_for_all(&calls),
            };
            let slot_begins = self.through.floor(self.slots.length);
            if is_known && self.trouble.is_none() {
                self.open.add(step, calls, self.options.queries.busy.is_some().then_some(busy));
                self.unwritten.insert(slot_begins, Arc::new(self.open.record(slot_begins, self.slots, ready)));
            } else {
                self.gaps.clear();
            }
            self.through = at;
            if at == slot_begins + self.slots.length {
                self.open = Counted::default();
            }
        }
        Ok(())
    }

    /// Why no service's calls are known, if that is so.
    fn gap_for_all(&self, calls: &Rise) -> Option<String> {
        if calls.gaps.is_empty() || !calls.by_service.is_empty() {
            return None;
        }
        let ours = self.registry.names();
        let named = ours.first().or(calls.gaps.keys().next())?;
        calls
            .gaps
            .get(named)
            .filter(|_| ours.iter().all(|name| calls.gaps.contains_key(name)))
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

impl Counted {
    /// `busy` is `None` where no query gives the calls' time.
    fn add(&mut self, step: Duration, calls: Rise, busy: Option<Rise>) {
        self.covered += step;
        for (service, calls) in calls.by_service {
            // One counter's trouble leaves the other's calls known, so they get their usual time.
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

    /// The mean of a service's calls in this slot, in seconds.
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
