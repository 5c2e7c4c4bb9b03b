//! Leases due calls from the database, attempts each one, and stores the results.
//!
//! One task does all the writing, so that a renewal cannot overwrite a result.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration as StdDuration;

use preheat_core::{Duration, Time};
use preheat_storage::{AsyncCall, Result};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::AsyncQueue;
use super::attempt::{Next, attempt};
use super::encryption::encrypt_clear_calls;
use crate::config::AsyncConfig;
use crate::routes::Routes;
use crate::state::State;

/// If a gateway is killed, its calls wait this long before another gateway can lease them.
const LEASE: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const POLL_INTERVAL: StdDuration = StdDuration::from_millis(250);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
/// The limit on concurrent attempts. Each attempt holds a request body in memory, and may hold a reply body too.
const MAX_CONCURRENT_ATTEMPTS: usize = 128;

struct Dispatcher {
    queue: Arc<AsyncQueue>,
    state: Arc<State>,
    /// The function of each call that is leased.
    leased: HashMap<i64, String>,
    /// Attempts whose result is not stored yet.
    ended: Vec<(AsyncCall, Next)>,
    attempts: JoinSet<(AsyncCall, Next)>,
    renew_at: Time,
    expire_at: Time,
}

/// Delivers stored calls. Returns once the gateway is draining and the running attempts have ended or been cancelled.
pub(crate) async fn deliver(queue: Arc<AsyncQueue>) {
    let state = queue.state.clone();
    let _encrypting = AbortOnDropHandle::new(tokio::spawn(encrypt_clear_calls(state.store.clone())));
    let mut dispatcher = Dispatcher {
        queue,
        state: state.clone(),
        leased: HashMap::new(),
        ended: Vec::new(),
        attempts: JoinSet::new(),
        renew_at: Time::ZERO,
        expire_at: Time::ZERO,
    };
    state.context.cut_calls.run_until_cancelled(dispatcher.run()).await;
    // Release the unfinished calls now. If that fails, they become due when their leases expire.
    let unfinished: Vec<_> = dispatcher.leased.into_keys().collect();
    dispatcher.attempts.shutdown().await;
    if !unfinished.is_empty() {
        let _ = state.store.renew_async_calls(&unfinished, state.context.clock.now()).await;
    }
}

impl Dispatcher {
    async fn run(&mut self) {
        let state = self.state.clone();
        loop {
            // Errors are not logged here: the recorder reports an unavailable database, and the store a damaged one.
            let is_unavailable = self.store_results().await.is_err()
                || matches!(state.context.draining.run_until_cancelled(self.lease_due_calls()).await, Some(Err(_)));
            if state.context.draining.is_cancelled()
                && (self.leased.is_empty() || (is_unavailable && self.attempts.is_empty()))
            {
                return;
            }
            tokio::select! {
                Some(ended) = self.attempts.join_next() => self.ended.extend(ended),
                () = self.queue.stored.notified(), if !is_unavailable => {}
                () = state.context.draining.cancelled(), if self.leased.is_empty() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }

    async fn store_results(&mut self) -> Result<()> {
        let State { store, context, counters, .. } = &*self.state;
        let clock = &context.clock;
        self.ended.extend(std::iter::from_fn(|| self.attempts.try_join_next()).flatten());
        if !self.leased.is_empty() && clock.now() >= self.renew_at {
            store.renew_async_calls(&Vec::from_iter(self.leased.keys().copied()), clock.now() + LEASE).await?;
            self.renew_at = clock.now() + RENEWAL_INTERVAL;
        }
        while let Some((call, next)) = self.ended.last() {
            match next {
                Next::After(pause) => store.reschedule_async_call(call, Some(clock.now() + *pause)).await?,
                Next::Done => {
                    store.remove_async_call(call.id).await?;
                    counters.async_done.fetch_add(1, Relaxed);
                }
                Next::Dead => {
                    store.reschedule_async_call(call, None).await?;
                    counters.async_dead.fetch_add(1, Relaxed);
                    let cause = call.failure.as_deref().unwrap_or_default();
                    tracing::warn!(
                        "gave up on an asynchronous call of {} (dead letter {}): {cause}",
                        call.function,
                        call.id
                    );
                }
            }
            self.leased.remove(&call.id);
            self.ended.pop();
        }
        Ok(())
    }

    async fn lease_due_calls(&mut self) -> Result<()> {
        let (state, routes) = (self.state.clone(), self.state.routes());
        if !routes.is_complete {
            return Ok(());
        }
        let now = state.context.clock.now();
        if now >= self.expire_at {
            let AsyncConfig { keep_dead, backlog, .. } = routes.config.asynchronous;
            let has_expired_some = state.store.expire_dead_letters(now - keep_dead, backlog).await?;
            self.expire_at = if has_expired_some { now } else { now + EXPIRY_INTERVAL };
        }
        let mut functions = state.store.functions_with_async_calls(now).await?;
        // Shuffle, so that the same function is not always left out when there is not room for all.
        rand::seq::SliceRandom::shuffle(&mut functions[..], &mut rand::rng());
        for function in functions {
            let room = self.room_for(&function, &routes);
            if room == 0 {
                continue;
            }
            for mut call in
                state.store.lease_async_calls(&function, now, state.context.clock.now() + LEASE, room).await?
            {
                // The call may already be running here, if its lease expired during a database outage.
                if self.leased.insert(call.id, function.clone()).is_none() {
                    let (state, routes) = (state.clone(), routes.clone());
                    self.attempts.spawn(async move {
                        let next = attempt(&mut call, &state, &routes).await;
                        (call, next)
                    });
                }
            }
        }
        Ok(())
    }

    /// Returns how many more calls of a function may be leased. Calls beyond what the function can run at its `max`
    /// would use up their attempts while waiting in its queue.
    fn room_for(&self, function: &str, routes: &Routes) -> u32 {
        let settings = routes.named(function).map(|route| &route.settings).filter(|settings| settings.concurrency > 0);
        let capacity = settings.map_or(u32::MAX, |settings| settings.concurrency.saturating_mul(settings.max));
        let running = self.leased.values().filter(|leased| *leased == function).count() as u32;
        let overall = MAX_CONCURRENT_ATTEMPTS.saturating_sub(self.leased.len()) as u32;
        capacity.min(routes.config.asynchronous.parallel).saturating_sub(running).min(overall)
    }
}
