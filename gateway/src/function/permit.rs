//! How a call gets a place on an instance, and gives it back.

use std::sync::Arc;

use preheat_core::{
    Admission, CallSource, Duration, IgnoredLease, InstanceId, Lease, Reason, Refusal, Ticket, Time, WakeCause,
};
use preheat_storage::Call;
use tokio::sync::oneshot;

use super::{Function, Inner, readiness};
use crate::instance::Instance;

type Answer = Result<Permit, Refusal>;
pub(super) type Waiter = oneshot::Sender<Answer>;

/// A call's place on an instance. Dropping it frees the place, however the call ends.
pub(crate) struct Permit {
    function: Arc<Function>,
    id: InstanceId,
    /// `None` once the call has ended, while its stream is quiet, and if it is not demand.
    lease: Option<Lease>,
    ignored: Option<IgnoredLease>,
    pub(crate) instance: Arc<Instance>,
}

/// What the end of a call tells about its instance.
#[derive(Clone, Copy)]
pub(crate) enum CallOutcome {
    Answered,
    /// The end tells nothing about the instance, for example because the caller left first.
    Abandoned,
    /// The instance closed the connection before its response was complete.
    Failed,
    TimedOut,
    /// The call's stream stays open, but has carried only heartbeats since this time.
    Quiet(Time),
}

/// Takes a call out of the queue if its caller leaves.
struct QueueGuard<'a> {
    function: &'a Arc<Function>,
    ticket: Ticket,
}

impl Function {
    /// Waits for a place on an instance. `refused` is the call's permit for an instance that refused the connection.
    /// `source` is called only if the call wakes the function.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        refused: Option<Permit>,
        source: impl FnOnce() -> CallSource,
    ) -> Answer {
        let refused = refused.and_then(|mut permit| Some((permit.lease.take()?, permit.instance.clone())));
        let mut answer = None;
        let waiter = || {
            let (sender, receiver) = oneshot::channel();
            answer = Some(receiver);
            sender
        };
        let admitted = self.update(|state, now| {
            let admission = match refused {
                None => {
                    state.counts.arrived += 1;
                    state.wakefulness.blame(|| WakeCause::Call(source()));
                    state.pool.arrive(now, waiter)
                }
                Some((lease, instance)) => {
                    tokio::spawn(readiness::recover(self.clone(), lease.instance, instance));
                    state.pool.connection_refused(now, lease, waiter)
                }
            };
            match admission {
                Admission::Dispatched(lease) => Ok(Ok(self.permit(state, lease))),
                Admission::Refused(refusal) => Ok(Err(refusal)),
                Admission::Queued(ticket) => Err(ticket),
            }
        });
        match (admitted, answer) {
            (Ok(answer), _) => answer,
            (Err(ticket), Some(answer)) => {
                let queued = QueueGuard { function: self, ticket };
                let answer = answer.await;
                std::mem::forget(queued);
                answer.unwrap_or(Err(Refusal::Closed))
            }
            (Err(_), None) => Err(Refusal::Closed),
        }
    }

    /// Frees a call's place and counts the call, under one lock.
    pub(crate) fn end_call(
        self: &Arc<Self>,
        lease: Option<Lease>,
        ending: CallOutcome,
        describe: impl FnOnce(Time) -> Call,
    ) -> Call {
        self.update(|state, now| {
            let pool = &mut state.pool;
            lease.into_iter().for_each(|lease| match ending {
                CallOutcome::Answered => pool.finish(now, lease),
                CallOutcome::Abandoned => pool.abandon(now, lease),
                CallOutcome::Failed => pool.fail(now, lease),
                CallOutcome::TimedOut => pool.time_out(now, lease),
                CallOutcome::Quiet(since) => pool.finish_quiet(now, lease, since),
            });
            let call = describe(if let CallOutcome::Quiet(since) = ending { since } else { now });
            state.counts.count(&call, state.pool.settings().slo);
            call
        })
    }

    pub(super) fn permit(self: &Arc<Self>, state: &Inner, lease: Lease) -> Permit {
        let (id, instance) = (lease.instance, state.instances[&lease.instance].clone());
        Permit { function: self.clone(), id, instance, lease: Some(lease), ignored: None }
    }

    /// Returns a place for a call that is not demand, if a ready instance has room now.
    pub(crate) fn admit_ignored(self: &Arc<Self>) -> Option<Permit> {
        self.update(|state, now| {
            let lease = state.pool.admit_ignored(now)?;
            let (id, instance) = (lease.instance, state.instances[&lease.instance].clone());
            Some(Permit { function: self.clone(), id, instance, lease: None, ignored: Some(lease) })
        })
    }

    pub(crate) fn count_ignored_call(&self) {
        self.state.lock().counts.ignored_calls += 1;
    }

    /// Keeps an instance for a visitor who will come back within `duration`.
    pub(crate) fn expect_return(self: &Arc<Self>, duration: Duration) {
        self.update(|state, now| state.pool.expect_return(now, duration));
    }

    /// The number of calls that have arrived, or `None` if the function is closed.
    pub(crate) fn arrivals(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.pool.reason() != Reason::Closed).then_some(state.counts.arrived)
    }
}

impl Permit {
    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// Begins a new call for a quiet stream, and returns whether its instance is still there for that.
    pub(crate) fn reactivate(&mut self) -> bool {
        self.lease = self
            .function
            .update(|state, now| state.pool.reactivate(now, self.id).inspect(|_| state.counts.arrived += 1));
        self.lease.is_some()
    }

    /// Takes the lease out, to be passed to [`Function::end_call`].
    pub(crate) fn take_lease(&mut self) -> Option<Lease> {
        self.lease.take()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.function.update(|state, now| state.pool.abandon(now, lease));
        } else if let Some(lease) = self.ignored.take() {
            self.function.update(|state, now| state.pool.finish_ignored(now, lease));
        }
    }
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        self.function.update(|state, now| state.pool.withdraw(now, self.ticket));
    }
}
