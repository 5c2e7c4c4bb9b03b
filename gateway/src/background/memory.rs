//! Measures what the instances hold, and keeps the pools within the memory limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use preheat_core::{LimitedPools, MemoryOrder, MemoryUse, Time, share_memory};
use tokio::time::{sleep, timeout};

use crate::function::{Context, Function};
use crate::state::State;

const MIN_MEASURING_PAUSE: Duration = Duration::from_secs(1);
const MAX_MEASURING_PAUSE: Duration = Duration::from_secs(60);
/// Each task pauses for this many times as long as its last round took, which bounds its share of a core.
const MEASURING_PAUSE_FACTOR: u32 = 50;
const SHARING_PAUSE_FACTOR: u32 = 10;
/// Instances grow and become less likely to be called without any event, so the limits are also checked this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Measures every instance again and again. Never returns.
pub(crate) async fn measure(state: Arc<State>) {
    loop {
        let began = Instant::now();
        for function in &state.routes().functions {
            function.measure().await;
            tokio::task::consume_budget().await;
        }
        sleep((began.elapsed() * MEASURING_PAUSE_FACTOR).clamp(MIN_MEASURING_PAUSE, MAX_MEASURING_PAUSE)).await;
    }
}

#[derive(Default)]
struct Pools(Vec<Arc<Function>>);

impl LimitedPools for Pools {
    fn memory_uses(&mut self) -> Vec<MemoryUse> {
        self.0.iter().map(|function| function.memory_use()).collect()
    }

    fn order(&mut self, pool: usize, order: MemoryOrder) -> bool {
        self.0[pool].obey(order)
    }
}

/// Grants starts and resumes, and evicts instances for them. Only this task does, so two grants cannot share the same
/// room. Never returns.
pub(crate) async fn share(state: Arc<State>) {
    let Context { clock, memory: signal, .. } = &*state.context;
    loop {
        // An event during the round must cause another, since the round may already have looked at its pool.
        signal.is_contended.store(true, SeqCst);
        let began = Instant::now();
        let check_at = share_once(&state);
        signal.is_contended.store(check_at.is_some(), SeqCst);
        let pause = began.elapsed() * SHARING_PAUSE_FACTOR;
        if pause >= Duration::from_millis(1) {
            sleep(pause).await;
        }
        let until_due = check_at.map_or(CHECK_INTERVAL, |at| CHECK_INTERVAL.min((at - clock.now()).into()));
        let _ = timeout(until_due, signal.changed.notified()).await;
    }
}

fn share_once(state: &State) -> Option<Time> {
    let routes = state.routes();
    let limits = &routes.config.memory_limits;
    let mut by_device = BTreeMap::<String, Pools>::new();
    // A function that has been removed holds its memory until its instances have exited.
    for function in routes.functions.iter().chain(&routes.leaving).take_while(|_| !limits.is_empty()) {
        if let Some(device) = function.limited_device() {
            by_device.entry(device).or_default().0.push(function.clone());
        }
    }
    by_device.into_iter().filter_map(|(device, mut pools)| share_memory(*limits.get(&device)?, &mut pools)).min()
}
