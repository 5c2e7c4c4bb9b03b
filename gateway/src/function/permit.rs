//! How a call gets a place on an instance, and gives it back.

use std::sync::Arc;

use preheat_core::{Admission, Lease, Pool, Refusal, Ticket, Time};
use preheat_storage::Call;
use tokio::sync::oneshot;

use super::{Function, Inner, readiness};
use crate::instance::Instance;

type Answer = Result<Permit, Refusal>;
pub(super) type Waiter = oneshot::Sender<Answer>;

/// A call's place on an instance. Dropping it frees the place, however the call ends.
pub(crate) struct Permit {
    function: Arc<Function>,
    lease: Option<Lease>,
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
}

/// Takes a call out of the queue if its caller leaves.
struct QueueGuard<'a> {
    function: &'a Arc<Function>,
    ticket: Ticket,
}

impl Function {
    /// Waits for a place on an instance. `refused` is the call's permit for an instance that refused the connection.
    pub(crate) async fn admit(self: &Arc<Self>, refused: Option<Permit>) -> Answer {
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
            let end = match ending {
                CallOutcome::Answered => Pool::finish,
                CallOutcome::Abandoned => Pool::abandon,
                CallOutcome::Failed => Pool::fail,
                CallOutcome::TimedOut => Pool::time_out,
            };
            lease.into_iter().for_each(|lease| end(&mut state.pool, now, lease));
            let call = describe(now);
            state.counts.count(&call, state.pool.settings().slo);
            call
        })
    }

    pub(super) fn permit(self: &Arc<Self>, state: &Inner, lease: Lease) -> Permit {
        Permit { function: self.clone(), instance: state.instances[&lease.instance].clone(), lease: Some(lease) }
    }
}

impl Permit {
    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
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
        }
    }
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        self.function.update(|state, now| state.pool.withdraw(now, self.ticket));
    }
}
