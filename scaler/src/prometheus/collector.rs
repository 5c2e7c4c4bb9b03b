//! Writes what Prometheus has counted into the database, as a gateway would, beginning with its history.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use preheat_core::{SlotDemand, Slots, Span, Time};
use preheat_storage::{Recording, Store};

use super::counters::Counters;
use super::{PrometheusOptions, scraped_demand};
use crate::board::Board;
use crate::history::KEPT_SLOTS;
use crate::wall_clock;

const SLOTS_PER_QUERY: u64 = 240;
/// A scrape's samples bear the time that it began, and are there only once it has ended.
const SETTLING: Span = Span::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Span = Span::from_secs(600);
/// Of calls whose time is not known.
const USUAL_DURATION: f64 = 1.0;

struct Collector<'a> {
    options: &'a PrometheusOptions,
    store: &'a Store,
    board: &'a Board,
    slots: Slots,
    /// How often the open slot is brought up to date.
    tick: Span,
    /// The end of the last step.
    through: Time,
    /// Since when the counters have been known. For one lag, while each target has its first scrape, a step only notes
    /// where they stand.
    known_since: Option<Time>,
    /// Fewer after a query has failed, in case it was too large.
    slots_per_query: u64,
    calls: Counters,
    busy: Counters,
    open: Counted,
    unwritten: BTreeMap<Time, Arc<SlotDemand>>,
    /// Why the last step is a gap.
    trouble: Option<String>,
}

#[derive(Default)]
struct Counted {
    covered: Span,
    /// Calls, and their seconds.
    services: HashMap<Arc<str>, (f64, f64)>,
}

/// Never returns.
pub(crate) async fn collect(
    options: &PrometheusOptions,
    store: &Store,
    slots: Slots,
    recording: &Recording,
    board: &Board,
) {
    let tick = dividing(slots, (slots.length / 4).min(Span::from_secs(5)));
    let stored = loop {
        match store.counted_through(slots).await {
            Ok(stored) => break stored,
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    };
    // The first steps are not counted, so they are the last that were stored.
    let uncounted = tick * (1 + options.lag.as_micros().div_ceil(tick.as_micros()));
    let through = stored.map_or(Time::ZERO, |stored| stored.min(wall_clock()).floor(tick) - uncounted);
    let (calls, busy, open, unwritten) = Default::default();
    let mut collector = Collector {
        options,
        store,
        slots,
        tick,
        through,
        board,
        known_since: None,
        slots_per_query: SLOTS_PER_QUERY,
        calls,
        busy,
        open,
        unwritten,
        trouble: None,
    };
    let mut prune_at = Time::ZERO;
    loop {
        let now = wall_clock();
        let caught_up = collector.catch_up((now - SETTLING).floor(tick)).await.map_err(|error| format!("{error:#}"));
        board.set_source_trouble(caught_up.clone().err().or(collector.trouble.clone()));
        if now >= prune_at && !matches!(store.prune(now, recording).await, Ok(true)) {
            prune_at = now + PRUNE_INTERVAL;
        }
        let pause = collector.through + tick + SETTLING - wall_clock();
        tokio::time::sleep(if caught_up.is_ok() { pause.min(tick + SETTLING).into() } else { RETRY_INTERVAL }).await;
    }
}

/// The most whole seconds, up to `most`, that a slot is a multiple of.
fn dividing(slots: Slots, most: Span) -> Span {
    let divides = |span: &Span| slots.length.as_micros().is_multiple_of(span.as_micros());
    (1..=most.as_secs_f64() as u64).rev().map(Span::from_secs).find(divides).unwrap_or(Span::SECOND)
}

impl Collector<'_> {
    async fn catch_up(&mut self, now: Time) -> Result<()> {
        let slot = self.slots.length;
        let oldest = now.floor(slot) - slot * KEPT_SLOTS as u64;
        if self.through < oldest {
            (self.through, self.known_since, self.open) = (oldest, None, Counted::default());
        }
        self.write().await?;
        while self.through < now {
            let slot_begins = self.through.floor(slot);
            if slot_begins == self.through && self.through + slot * 2 <= now {
                let until = (now.floor(slot) - slot).min(self.through + slot * self.slots_per_query);
                let counted = self.count(until, slot).await;
                let next = if counted.is_ok() {
                    self.slots_per_query + self.slots_per_query.div_ceil(4)
                } else {
                    self.slots_per_query / 2
                };
                self.slots_per_query = next.clamp(1, SLOTS_PER_QUERY);
                counted?;
            } else {
                self.count(now.min(slot_begins + slot), self.tick).await?;
            }
            self.write().await?;
        }
        Ok(())
    }

    /// On an error nothing has changed, so the same time is asked for again.
    async fn count(&mut self, until: Time, step: Span) -> Result<()> {
        let (PrometheusOptions { queries, lag, .. }, from) = (self.options, self.through + step);
        // A pod may come and go within a long step.
        let (seconds, finer) = (step.as_secs_f64(), dividing(self.slots, *lag / 2).as_secs_f64());
        let within_step = |query: &str| {
            if finer < seconds { format!("last_over_time(({query})[{seconds}s:{finer}s])") } else { query.into() }
        };
        let scrapes = self.options.range(queries.scraped_at.clone(), from, until, step).await?;
        let calls = self.options.range(within_step(&queries.calls), from, until, step).await?;
        let is_named = calls.is_empty() || calls.iter().any(|series| series.metric.contains_key("service"));
        ensure!(is_named, "no series of `prometheus.calls` has a `service` label");
        let busy = match &queries.busy {
            Some(busy) => self.options.range(within_step(busy), from, until, step).await?,
            None => Vec::new(),
        };

        let (mut calls, mut busy) = (self.calls.rises(calls, until), self.busy.rises(busy, until));
        let ages =
            scrapes.iter().flat_map(|series| series.samples()).map(|(at, scraped)| (at, at as f64 / 1e6 - scraped));
        let is_fresh = |(_, age): &(i64, f64)| *age <= 2.0 * lag.as_secs_f64() + 1.0;
        let fresh: Vec<_> = ages.filter(is_fresh).map(|(at, _)| Time::from_micros(at.unsigned_abs())).collect();
        while self.through < until {
            let (slot_begins, at) = (self.through.floor(self.slots.length), self.through + step);
            let (calls, busy) = (calls.remove(&at).unwrap_or_default(), busy.remove(&at).unwrap_or_default());
            self.trouble = match calls.unknown.iter().find(|service| self.board.has(service)) {
                _ if !fresh.contains(&at) => Some("Prometheus has not scraped the counters lately".into()),
                unknown => unknown.map(|service| format!("Prometheus gives no number for the calls of {service}")),
            };
            self.known_since = self.known_since.or(Some(at)).filter(|_| self.trouble.is_none());
            if self.known_since.is_some_and(|since| since + *lag <= self.through) {
                self.open.covered += step;
                for (service, calls) in calls.by_service {
                    let seconds = if queries.busy.is_some() { 0.0 } else { calls * USUAL_DURATION };
                    let counted = self.open.services.entry(service).or_default();
                    *counted = (counted.0 + calls, counted.1 + seconds);
                }
                busy.by_service
                    .into_iter()
                    .for_each(|(service, seconds)| self.open.services.entry(service).or_default().1 += seconds);
                // The platforms tell only how things stand now.
                let ready = if wall_clock() - at < self.slots.length { self.board.ready() } else { Vec::new() };
                self.unwritten.insert(slot_begins, Arc::new(self.open.record(slot_begins, self.slots, ready)));
            }
            self.through = at;
            if at == slot_begins + self.slots.length {
                self.open = Counted::default();
            }
        }
        Ok(())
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
    fn record(&self, start: Time, slots: Slots, ready: Vec<(Arc<str>, u32)>) -> SlotDemand {
        let demand = |(name, (calls, seconds)): (&Arc<str>, &(f64, f64))| {
            (name.clone(), scraped_demand(calls.round() as u32, Span::from_secs_f64(*seconds), slots))
        };
        let mut functions = HashMap::<_, _>::from_iter(self.services.iter().map(demand));
        ready.into_iter().for_each(|(name, ready)| functions.entry(name).or_default().warm = ready);
        SlotDemand { start, covered: self.covered, functions: functions.into_iter().collect() }
    }
}
