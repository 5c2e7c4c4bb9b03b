//! Runs random event sequences, and checks the pool after every step against a model built only from its actions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use preheat_core::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Event {
    Arrive,
    Finish(usize),
    TimeOut(usize),
    Fail(usize),
    Bounce(usize),
    Withdraw(usize),
    Ready(usize),
    Stopped(usize),
    Crash(usize),
    Replace(usize),
    Redeploy,
    ScaleTo(u32),
    Retarget(bool),
    SendPlan(u32, u32),
    /// An instance that was told to park or resume has done so, or has failed to.
    Changed(usize, bool),
    ArriveIgnored,
    FinishIgnored,
    /// A running call's stream has carried only heartbeats for the last two seconds.
    GoQuiet(usize),
    SetNeeded(bool),
    SetKept(bool),
    Wake,
    Sleep,
    Wait(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let pick = || 0..64_usize;
    prop_oneof![
        20 => Just(Event::Arrive),
        12 => pick().prop_map(Event::Finish),
        1 => pick().prop_map(Event::TimeOut),
        2 => pick().prop_map(Event::Fail),
        2 => pick().prop_map(Event::Bounce),
        2 => pick().prop_map(Event::Withdraw),
        12 => pick().prop_map(Event::Ready),
        6 => pick().prop_map(Event::Stopped),
        1 => pick().prop_map(Event::Crash),
        1 => any::<usize>().prop_map(Event::Replace),
        1 => Just(Event::Redeploy),
        1 => (0..8_u32).prop_map(Event::ScaleTo),
        1 => any::<bool>().prop_map(Event::Retarget),
        4 => (0..8_u32, 0..3_u32).prop_map(|(warm, parked)| Event::SendPlan(warm, parked)),
        8 => (pick(), prop::bool::weighted(0.95)).prop_map(|(pick, works)| Event::Changed(pick, works)),
        3 => Just(Event::ArriveIgnored),
        4 => Just(Event::FinishIgnored),
        1 => pick().prop_map(Event::GoQuiet),
        1 => any::<bool>().prop_map(Event::SetNeeded),
        1 => any::<bool>().prop_map(Event::SetKept),
        1 => prop_oneof![Just(Event::Wake), Just(Event::Sleep)],
        8 => (1..500_u64).prop_map(Event::Wait),
        3 => (500..20_000_u64).prop_map(Event::Wait),
    ]
}

/// A policy of `None` means `Erratic`, which jumps to the last planned count and so often drains busy instances.
fn settings() -> impl Strategy<Value = (Settings, Option<PolicySpec>)> {
    let policy = prop_oneof![
        Just(None),
        Just(Some(PolicySpec::HPRL_CAS)),
        Just(Some(PolicySpec::KEEP_ALIVE)),
        Just("kpa".parse().ok()),
        prop::sample::select(vec!["hpa", "histogram", "hpaqt", "q-threshold"]).prop_map(|name| name.parse().ok()),
    ];
    (0..4_u32, 0..3_u32, 1..5_u32, 1..12_u32, policy, any::<bool>()).prop_map(
        |(concurrency, min, above_min, queue, policy, parks)| {
            let settings = Settings {
                concurrency,
                min,
                max: min + above_min,
                queue,
                idle: Duration::from_secs(3),
                park: Park::Freeze(parks),
                parked_idle: Duration::from_secs(15),
                queue_timeout: Duration::from_secs(8),
                start_timeout: Duration::from_secs(10),
                drain_timeout: Duration::from_secs(4),
                ..Settings::default()
            };
            (settings, policy)
        },
    )
}

struct Erratic(Arc<AtomicU32>);

impl Policy for Erratic {
    fn decide(&mut self, _: Time, _: &Load<'_>) -> Decision {
        let target = self.0.load(Ordering::Relaxed);
        Decision { target, surplus: ScaleDown::Immediately, reason: Reason::Stable, wake_at: Time::NEVER }
    }
}

#[derive(Default)]
struct InstanceRecord {
    ready: bool,
    stopped: bool,
    parked: bool,
    /// Whether it has been told to park or resume, and has not finished.
    changing: bool,
    last_dispatch: Time,
}

struct World {
    pool: Pool<u32>,
    settings: Settings,
    planned_count: Arc<AtomicU32>,
    now: Time,
    instances: BTreeMap<InstanceId, InstanceRecord>,
    calls: u32,
    waiting: BTreeMap<u32, Ticket>,
    running: Vec<(u32, Lease)>,
    ignored: Vec<IgnoredLease>,
    is_needed: bool,
    ended: BTreeSet<u32>,
    arrivals_by_slot: BTreeMap<Time, u32>,
}

impl World {
    fn new(settings: Settings, policy: Option<PolicySpec>) -> Self {
        let slots = Slots { length: Duration::SECOND };
        let planned_count = Arc::new(AtomicU32::new(1));
        let pool = match policy {
            Some(policy) => Pool::new(Time::ZERO, Settings { policy, ..settings.clone() }, slots),
            None => Pool::with_policy(Time::ZERO, settings.clone(), slots, Box::new(Erratic(planned_count.clone()))),
        };
        let mut world = Self {
            pool,
            settings,
            planned_count,
            now: Time::ZERO,
            instances: BTreeMap::new(),
            calls: 0,
            waiting: BTreeMap::new(),
            running: Vec::new(),
            ignored: Vec::new(),
            is_needed: false,
            ended: BTreeSet::new(),
            arrivals_by_slot: BTreeMap::new(),
        };
        world.check();
        world
    }

    fn instance(&self, pick: usize, wanted: impl Fn(&InstanceRecord) -> bool) -> Option<InstanceId> {
        let ids: Vec<_> = self.instances.iter().filter(|(_, record)| wanted(record)).map(|(id, _)| *id).collect();
        ids.get(pick % ids.len().max(1)).copied()
    }

    fn take_running(&mut self, pick: usize) -> Option<(u32, Lease)> {
        (!self.running.is_empty()).then(|| self.running.swap_remove(pick % self.running.len()))
    }

    fn calls_on(&self, id: InstanceId) -> u32 {
        let ignored = self.ignored.iter().map(|lease| lease.instance);
        self.running.iter().map(|(_, lease)| lease.instance).chain(ignored).filter(|other| *other == id).count() as u32
    }

    fn apply(&mut self, event: &Event) {
        let now = self.now;
        match *event {
            Event::Arrive => {
                self.calls += 1;
                let call = self.calls;
                let admission = self.pool.arrive(now, || call);
                self.admitted(call, admission);
            }
            Event::Finish(pick) | Event::Fail(pick) | Event::TimeOut(pick) => {
                let Some((call, lease)) = self.take_running(pick) else { return };
                match event {
                    Event::Finish(_) => self.pool.finish(now, lease),
                    Event::Fail(_) => self.pool.fail(now, lease),
                    _ => self.pool.time_out(now, lease),
                }
                self.end(call);
            }
            Event::Bounce(pick) => {
                let Some((call, lease)) = self.take_running(pick) else { return };
                self.instances.entry(lease.instance).and_modify(|record| record.ready = false);
                let admission = self.pool.connection_refused(now, lease, || call);
                self.admitted(call, admission);
            }
            Event::Withdraw(pick) => {
                let Some((&call, &ticket)) = self.waiting.iter().nth(pick % self.waiting.len().max(1)) else { return };
                assert_eq!(self.pool.withdraw(now, ticket), Some(call));
                self.waiting.remove(&call);
                self.end(call);
            }
            Event::Ready(pick) => {
                let Some(id) = self.instance(pick, |record| !record.ready && !record.parked && !record.changing) else {
                    return;
                };
                self.instances.entry(id).and_modify(|record| record.ready = true);
                self.pool.instance_ready(now, id);
            }
            Event::Stopped(pick) | Event::Crash(pick) => {
                let Some(id) = self.instance(pick, |record| record.stopped || matches!(event, Event::Crash(_))) else {
                    return;
                };
                self.instances.remove(&id);
                self.pool.instance_gone(now, id, Exit::Code(1));
            }
            Event::Replace(pick) => {
                let Some(id) = self.instance(pick, |_| true) else { return };
                self.instances
                    .extend(self.pool.replace(now, id).map(|successor| (successor, InstanceRecord::default())));
            }
            Event::Redeploy => drop(self.pool.redeploy(now)),
            Event::ScaleTo(count) => self.pool.scale_to(now, count),
            Event::Retarget(is_set) => {
                (self.settings.target_concurrency, self.settings.min_awake) = (is_set.then_some(1.5), is_set.into());
                self.pool.reconfigure(now, Settings { policy: self.pool.settings().policy, ..self.settings.clone() });
            }
            Event::Changed(pick, works) => {
                let Some(id) = self.instance(pick, |record| record.changing) else { return };
                let record = self.instances.get_mut(&id).unwrap();
                (record.changing, record.ready) = (false, works && !record.parked);
                match (works, record.parked) {
                    (true, true) => self.pool.instance_parked(now, id, Some(Footprint { running_mb: 9, parked_mb: 1 })),
                    (true, false) => self.pool.instance_ready(now, id),
                    (false, _) => self.pool.parking_failed(now, id, "broken"),
                }
            }
            Event::SendPlan(warm, parked) => {
                self.planned_count.store(warm, Ordering::Relaxed);
                let steps = vec![Step { from: now, warm, parked, ..Step::default() }];
                self.pool.follow(now, Plan { steps, expires: now + Duration::from_secs(5), outlook: None });
            }
            Event::ArriveIgnored => {
                if let Some(lease) = self.pool.admit_ignored(now) {
                    let record = self.instances.get_mut(&lease.instance).unwrap();
                    assert!(record.ready && !record.stopped && self.waiting.is_empty(), "an ignored call went first");
                    record.last_dispatch = now;
                    self.ignored.push(lease);
                }
            }
            Event::FinishIgnored => {
                self.ignored.pop().into_iter().for_each(|lease| self.pool.finish_ignored(now, lease))
            }
            Event::GoQuiet(pick) => {
                let Some((call, lease)) = self.take_running(pick) else { return };
                self.pool.finish_quiet(now, lease, now - Duration::from_secs(2));
                self.end(call);
            }
            Event::SetNeeded(is_needed) => {
                self.is_needed = is_needed;
                self.pool.set_needed(now, is_needed);
            }
            Event::SetKept(is_kept) => self.pool.set_kept(now, is_kept),
            Event::Wake => self.pool.wake(now),
            Event::Sleep => self.pool.sleep(now),
            Event::Wait(millis) => self.wait(Duration::from_millis(millis)),
        }
        self.check();
    }

    /// Ticks only when the pool asked to be woken, so a deadline that it fails to schedule is missed.
    fn wait(&mut self, duration: Duration) {
        let until = self.now + duration;
        while self.pool.wake_at() <= until {
            self.now = self.pool.wake_at();
            self.pool.tick(self.now);
            self.check();
        }
        self.now = until;
    }

    fn admitted(&mut self, call: u32, admission: Admission) {
        match admission {
            Admission::Dispatched(lease) => self.run(call, lease),
            Admission::Queued(ticket) => assert!(self.waiting.insert(call, ticket).is_none()),
            Admission::Refused(_) => self.end(call),
        }
    }

    fn run(&mut self, call: u32, lease: Lease) {
        assert!(self.waiting.keys().all(|&other| other > call), "call {call} overtook an earlier one");
        assert!(!self.ended.contains(&call) && self.running.iter().all(|(other, _)| *other != call), "served twice");
        let record = self.instances.get_mut(&lease.instance).expect("dispatched to an instance that is gone");
        assert!(record.ready && !record.stopped, "dispatched to an instance that takes no calls");
        record.last_dispatch = self.now;
        self.running.push((call, lease));
    }

    fn end(&mut self, call: u32) {
        assert!(self.ended.insert(call), "call {call} ended twice");
    }

    fn perform(&mut self, action: Action<u32>) {
        match action {
            Action::Dispatch(call, lease) => {
                assert!(self.waiting.remove(&call).is_some());
                self.run(call, lease);
            }
            Action::Refuse(call, _) => {
                assert!(self.waiting.remove(&call).is_some());
                self.end(call);
            }
            Action::Start(id) => {
                assert!(self.instances.insert(id, InstanceRecord::default()).is_none(), "an id was used twice");
                assert!(self.instances.len() as u32 <= self.settings.max, "started beyond max");
            }
            Action::Park(id) => {
                assert!(self.settings.park.is_on() && self.calls_on(id) == 0, "parked an instance that it must not");
                let record = self.instances.get_mut(&id).expect("parked an instance that is gone");
                assert!(record.ready && !record.stopped, "parked an instance that was not ready");
                (record.ready, record.parked, record.changing) = (false, true, true);
            }
            Action::Resume(id) => {
                let record = self.instances.get_mut(&id).expect("resumed an instance that is gone");
                assert!(
                    record.parked && !record.changing && !record.stopped,
                    "resumed an instance that was not parked"
                );
                (record.parked, record.changing) = (false, true);
            }
            Action::Stop(id) => {
                let is_busy = self.calls_on(id) > 0;
                let record = self.instances.get_mut(&id).expect("stopped an instance that is gone");
                assert!(!std::mem::replace(&mut record.stopped, true), "stopped twice");
                let drained = self.now >= record.last_dispatch + self.settings.drain_timeout;
                assert!(!is_busy || drained, "a busy instance was stopped before its drain deadline");
            }
        }
    }

    fn check(&mut self) {
        while let Some(action) = self.pool.poll_action() {
            self.perform(action);
        }
        let (status, settings) = (self.pool.status(), &self.settings);
        assert!(self.pool.wake_at() > self.now, "the pool would spin");
        assert_eq!((status.waiting, status.running), (self.waiting.len() as u32, self.running.len() as u32));
        assert_eq!(self.calls as usize, self.waiting.len() + self.running.len() + self.ended.len(), "a call was lost");
        assert_eq!(
            status.instances.starting + status.instances.ready + status.instances.parked + status.instances.leaving,
            self.instances.len() as u32
        );
        assert!(status.waiting <= settings.queue);
        let parked = || self.instances.values().filter(|record| record.parked && !record.stopped);
        assert_eq!(status.instances.parked, parked().count() as u32);
        let is_short = status.instances.warm() < status.target;
        assert!(!is_short || parked().all(|record| record.changing), "an instance stays parked though it is needed");

        let limit = if settings.concurrency == 0 { u32::MAX } else { settings.concurrency };
        assert!(self.instances.keys().all(|&id| self.calls_on(id) <= limit), "over the concurrency limit");

        // The model knows how many instances are draining but not which. A draining instance is never idle.
        let live = || self.instances.iter().filter(|(_, record)| record.ready && !record.stopped);
        let draining =
            status.instances.leaving - self.instances.values().filter(|record| record.stopped).count() as u32;
        if status.waiting > 0 {
            assert!(live().all(|(&id, _)| self.calls_on(id) > 0), "a call waits beside an idle instance");
            let with_room = live().filter(|(id, _)| self.calls_on(**id) < limit).count() as u32;
            assert!(with_room <= draining, "a call waits beside an instance with room");
        }

        let warm = status.instances.starting + status.instances.ready;
        assert!(warm <= settings.max, "above max");
        let cannot_start =
            status.failure.is_some() || status.reason == Reason::Closed || self.instances.len() as u32 >= settings.max;
        assert!(warm + status.instances.parked >= settings.min || cannot_start, "below min");
        assert!(warm + status.instances.parked > 0 || !self.is_needed || cannot_start, "a dependency is not up");

        self.arrivals_by_slot.extend(self.pool.take_demand(self.now).map(|(slot, demand)| (slot, demand.arrivals)));
        assert_eq!(self.arrivals_by_slot.values().sum::<u32>(), self.calls, "demand is not exact");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn invariants_hold_and_every_wait_ends(
        (settings, policy) in settings(),
        events in prop::collection::vec(event(), 0..200)
    ) {
        let mut world = World::new(settings, policy);
        events.iter().for_each(|event| world.apply(event));
        world.wait(world.settings.start_timeout + world.settings.queue_timeout);
        prop_assert!(world.waiting.is_empty());
    }

    #[test]
    fn closing_stops_everything_by_the_drain_deadline(
        (settings, policy) in settings(),
        events in prop::collection::vec(event(), 0..100)
    ) {
        let mut world = World::new(settings, policy);
        events.iter().for_each(|event| world.apply(event));
        world.pool.close(world.now);
        world.check();
        prop_assert!(world.waiting.is_empty());
        world.wait(world.settings.drain_timeout);
        prop_assert!(world.instances.values().all(|record| record.stopped));
    }
}
