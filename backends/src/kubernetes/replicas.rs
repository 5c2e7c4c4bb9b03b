//! Decides when to write a Deployment's replica count. The gateway owns the count, but backs off if another writer
//! keeps changing it.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_CONFLICT_BACKOFF: Duration = Duration::from_secs(10);
const MAX_CONFLICT_BACKOFF: Duration = Duration::from_secs(60);
/// A function that another writer has scaled to zero is woken this often even during a back-off, since callers wait.
const WAKING_INTERVAL: Duration = Duration::from_secs(10);
/// A conflict is forgotten after this long without another.
const CONFLICT_EXPIRY: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const MAX_RETRY: Duration = Duration::from_secs(3);

pub(super) struct Replicas {
    pub(super) known: u32,
    version: u64,
    /// The count that a write in progress, or a failed write, may have set.
    attempted: Option<u32>,
    written_at: Instant,
    conflicts: u32,
    conflict_at: Instant,
    backoff_ends: Instant,
    failures: u32,
    retry_at: Instant,
}

impl Replicas {
    pub(super) fn new(known: u32, version: u64, now: Instant) -> Self {
        Self {
            known,
            version,
            attempted: None,
            written_at: now,
            conflicts: 0,
            conflict_at: now,
            backoff_ends: now,
            failures: 0,
            retry_at: now,
        }
    }

    /// Records the count that the watch reported. Returns whether another writer has set a count that we do not want.
    pub(super) fn observe(&mut self, replicas: u32, version: u64, wanted: u32, now: Instant) -> bool {
        if version <= self.version {
            return false;
        }
        let is_conflict = ![Some(self.known), self.attempted, Some(wanted)].contains(&Some(replicas));
        (self.known, self.version) = (replicas, version);
        if is_conflict {
            self.conflicts =
                if now > self.conflict_at + CONFLICT_EXPIRY { 1 } else { self.conflicts.saturating_add(1) };
            self.conflict_at = now;
            // A single `kubectl scale` or `helm upgrade` is undone at once.
            if self.conflicts > 1 && now >= self.backoff_ends {
                self.backoff_ends =
                    now + MAX_CONFLICT_BACKOFF.min(FIRST_CONFLICT_BACKOFF * (1 << (self.conflicts - 2).min(8)));
            }
        }
        is_conflict
    }

    /// Returns when this count may be written, or `None` if no write is needed.
    pub(super) fn due(&self, wanted: u32) -> Option<Instant> {
        let backoff_ends =
            if self.known == 0 { self.backoff_ends.min(self.written_at + WAKING_INTERVAL) } else { self.backoff_ends };
        (wanted != self.known || self.attempted.is_some()).then_some(backoff_ends.max(self.retry_at))
    }

    pub(super) fn attempt(&mut self, count: u32) {
        self.attempted = Some(count);
    }

    pub(super) fn written(&mut self, version: u64, now: Instant) {
        if let Some(count) = self.attempted.take()
            && version >= self.version
        {
            (self.known, self.version) = (count, version);
        }
        (self.failures, self.written_at) = (0, now);
    }

    /// Records a failed write. Returns whether it is the first failure since the last success.
    pub(super) fn failed(&mut self, now: Instant) -> bool {
        self.retry_at = now + MAX_RETRY.min(FIRST_RETRY * (1 << self.failures.min(8)));
        self.failures = self.failures.saturating_add(1);
        self.failures == 1
    }
}

#[test]
fn writes_back_off_when_another_writer_resets_the_count_every_5_s() {
    for (theirs, max_writes) in [(3, 14), (0, 61)] {
        let began = Instant::now();
        let (mut replicas, mut version, mut writes, mut conflicts) = (Replicas::new(1, 0, began), 0, 0, 0);
        for now in (0..600).map(|second| began + Duration::from_secs(second)) {
            version += 2;
            if (now - began).as_secs().is_multiple_of(5) {
                conflicts += u32::from(replicas.observe(theirs, version, 1, now));
            }
            if replicas.due(1).is_some_and(|due| due <= now) {
                replicas.attempt(1);
                replicas.written(version + 1, now);
                writes += 1;
            }
        }
        assert!((9..=max_writes).contains(&writes) && conflicts >= writes, "{writes} writes, {conflicts} conflicts");
    }
}

#[test]
fn own_writes_are_not_conflicts_in_whatever_order_they_are_observed() {
    let now = Instant::now();
    let mut replicas = Replicas::new(0, 1, now);
    replicas.attempt(2);
    assert!(!replicas.observe(2, 2, 3, now));
    replicas.written(2, now);
    replicas.attempt(3);
    replicas.written(4, now);
    assert!(!replicas.observe(2, 3, 3, now));
    assert_eq!((replicas.known, replicas.due(3)), (3, None));
}
