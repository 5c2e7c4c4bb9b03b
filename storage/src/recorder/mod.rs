//! Buffers a gateway's writes. Recording a call only takes a lock, whatever state the database is in.

mod backlog;
mod sampler;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration as StdDuration;

use parking_lot::Mutex;
use preheat_core::{Duration, PoolStatus, SlotDemand, Slots, Time, Wake};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::backlog::Backlog;
use self::sampler::{Batch, Sampler};
use crate::{Call, Result, Share, Store};

/// Keeps each transaction short, so that demand never waits long behind rows.
const ROWS_PER_WRITE: usize = 5000;
/// Each second's rows are written in chunks with pauses in between, so that calls on the same core do not queue up.
/// Smaller chunks cost more CPU, since each is a transaction, and they do not shorten the slowest calls.
const CHUNK_ROWS: usize = 1000;
const CHUNK_PAUSE: StdDuration = StdDuration::from_millis(10);
/// Further wakes are not recorded while this many wait for the database.
const MAX_BUFFERED_WAKES: usize = 20_000;
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Limits on how much is recorded, buffered and kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RecordingConfig {
    /// Up to this many calls a second each get a row. Above this rate a sample gets rows, and the rest are only
    /// counted.
    pub rows_per_second: u32,
    /// The most rows that may wait for the database. Further calls are only counted.
    pub buffered_rows: u32,
    /// The most demand records that may wait for the database. Beyond this, the oldest slots become gaps.
    pub buffered_demand: u32,
    /// How long rows of calls, and decisions, are kept.
    pub keep_calls: Duration,
    /// The most rows of calls that are kept.
    pub max_call_rows: u64,
    /// How long demand is kept.
    pub keep_demand: Duration,
}

impl Default for RecordingConfig {
    fn default() -> Self {
        Self {
            rows_per_second: 10_000,
            buffered_rows: 100_000,
            buffered_demand: 500_000,
            keep_calls: Duration::DAY * 7,
            max_call_rows: 5_000_000,
            keep_demand: Duration::DAY * 30,
        }
    }
}

/// A recorder's state, and its counters since startup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecorderHealth {
    /// Whether the last write succeeded.
    pub is_writing: bool,
    /// The number of calls that got no row because of `rows_per_second`.
    pub sampled_out: u64,
    /// The number of calls that got no row because of `buffered_rows`.
    pub overflowed: u64,
    /// The number of demand records that wait to be written.
    pub buffered_demand: usize,
    /// The number of slots that were dropped because of `buffered_demand`.
    pub dropped_slots: u64,
}

/// Bounded buffers between the request path and a [`Store`].
pub struct Recorder {
    store: Store,
    slots: Slots,
    limits: RecordingConfig,
    calls: Mutex<Sampler>,
    demand: Mutex<Backlog>,
    statuses: Mutex<HashMap<Arc<str>, PoolStatus>>,
    wakes: Mutex<Vec<(Arc<str>, Wake)>>,
    writer: tokio::sync::Mutex<Writer>,
    is_writing: AtomicBool,
    share: Mutex<Option<Share>>,
}

/// The progress of writing. It advances only after a write succeeds, so a failed or cancelled write is repeated
/// exactly.
#[derive(Default)]
struct Writer {
    batch: Batch,
    batches_written: u64,
    prune_at: Time,
}

impl Recorder {
    /// Creates a recorder. It stores nothing until [`write`](Self::write) is called.
    pub fn new(store: Store, slots: Slots, limits: RecordingConfig) -> Self {
        Self {
            store,
            slots,
            calls: Mutex::new(Sampler::new(limits.rows_per_second as usize, limits.buffered_rows as usize)),
            demand: Mutex::new(Backlog::new(limits.buffered_demand as usize)),
            statuses: Mutex::default(),
            wakes: Mutex::default(),
            writer: tokio::sync::Mutex::default(),
            is_writing: AtomicBool::new(true),
            share: Mutex::default(),
            limits,
        }
    }

    /// Sets this gateway's name and the gateways that it shares the functions with.
    pub fn set_share(&self, share: Share) {
        *self.share.lock() = Some(share);
    }

    /// Buffers a call that has ended.
    pub fn record_call(&self, call: Call) {
        self.calls.lock().offer(call);
    }

    /// Buffers finished slots, or the current slot so far, replacing earlier reports of the same slots.
    pub fn record_demand(&self, slots: impl IntoIterator<Item = SlotDemand>) {
        let mut backlog = self.demand.lock();
        slots.into_iter().for_each(|slot| backlog.put(slot));
    }

    /// Buffers a pool's status, replacing any earlier one.
    pub fn record_status(&self, function: Arc<str>, status: PoolStatus) {
        self.statuses.lock().insert(function, status);
    }

    /// Buffers a wake.
    pub fn record_wake(&self, function: Arc<str>, wake: Wake) {
        let mut wakes = self.wakes.lock();
        if wakes.len() < MAX_BUFFERED_WAKES {
            wakes.push((function, wake));
        }
    }

    /// Returns the recorder's state and counters.
    pub fn health(&self) -> RecorderHealth {
        let (calls, demand) = (self.calls.lock(), self.demand.lock());
        RecorderHealth {
            is_writing: self.is_writing.load(Ordering::Relaxed),
            sampled_out: calls.sampled_out,
            overflowed: calls.overflowed,
            buffered_demand: demand.records,
            dropped_slots: demand.dropped_slots,
        }
    }

    /// Writes some of the buffered data, demand first, and prunes old rows. Returns whether more work is waiting.
    pub async fn write(&self, now: Time) -> Result<bool> {
        let mut writer = self.writer.lock().await;
        let written = async { Ok(self.write_demand(now).await? | self.write_calls(&mut writer, now).await?) }.await;
        // Prune even after a failed write, because pruning may free a full disk.
        let pruned = self.prune(&mut writer, now).await;
        let result: Result<bool> = written.and_then(|more: bool| Ok(more | pruned?));
        match (self.is_writing.swap(result.is_ok(), Ordering::Relaxed), &result) {
            (true, Err(error)) => {
                tracing::warn!("cannot write to {}: {error}; buffering records in memory", self.store.database())
            }
            (false, Ok(_)) => tracing::info!("writing to {} again", self.store.database()),
            _ => {}
        }
        result
    }

    /// Writes all buffered data, including the calls of the current second.
    pub async fn flush(&self, now: Time) -> Result<()> {
        while self.write(now + Duration::SECOND).await? {}
        Ok(())
    }

    /// Disconnects from the database.
    pub async fn close(&self) {
        self.store.close().await;
    }

    async fn write_demand(&self, now: Time) -> Result<bool> {
        let reports = self.demand.lock().oldest(ROWS_PER_WRITE);
        if !reports.is_empty() {
            let share = self.share.lock().clone();
            self.store.put_share_of_demand(now, self.slots, &reports, share.as_ref()).await?;
            self.demand.lock().remove_written(&reports);
        }
        let wakes = self.wakes.lock().clone();
        if !wakes.is_empty() {
            self.store.add_wakes(&wakes).await?;
            self.wakes.lock().drain(..wakes.len());
        }
        let statuses: Vec<_> =
            self.statuses.lock().iter().map(|(name, status)| (name.clone(), status.clone())).collect();
        if !statuses.is_empty() {
            self.store.put_statuses(&statuses).await?;
            let mut waiting = self.statuses.lock();
            for (name, written) in statuses {
                if waiting.get(&name) == Some(&written) {
                    waiting.remove(&name);
                }
            }
        }
        Ok(self.demand.lock().records > 0)
    }

    async fn write_calls(&self, writer: &mut Writer, now: Time) -> Result<bool> {
        if writer.batch.is_empty() {
            writer.batch = self.calls.lock().take(now.index(Duration::SECOND));
        }
        let Writer { batch, batches_written, .. } = writer;
        if batch.is_empty() {
            return Ok(false);
        }
        let is_behind = batch.calls.len() > self.limits.rows_per_second as usize;
        let rows = batch.calls.len().min(if is_behind { ROWS_PER_WRITE } else { CHUNK_ROWS });
        self.store.add_calls(now, *batches_written + 1, &batch.calls[..rows], &batch.unrecorded).await?;
        *batches_written += 1;
        batch.calls.drain(..rows);
        batch.unrecorded.clear();
        if !is_behind && !batch.is_empty() {
            tokio::time::sleep(CHUNK_PAUSE).await;
        }
        Ok(!batch.is_empty() || self.calls.lock().has_rows_before(now.index(Duration::SECOND)))
    }

    async fn prune(&self, writer: &mut Writer, now: Time) -> Result<bool> {
        if now < writer.prune_at {
            return Ok(false);
        }
        let pruned = self.store.prune(now, &self.limits).await;
        writer.prune_at = if matches!(pruned, Ok(true)) { now } else { now + PRUNE_INTERVAL };
        pruned
    }
}
