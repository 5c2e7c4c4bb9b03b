//! Keeps a call running after its caller has left.
//!
//! The instance is told that the caller has hung up, but many handlers run on anyway. If their place in the pool were
//! freed, the concurrency limit would be broken, and a working instance could be stopped as idle.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// The flags that a call and its [`Detachable`] share.
#[derive(Default)]
pub(super) struct Detachment {
    /// The call sets this while it must outlive its caller.
    pub(super) is_allowed: AtomicBool,
    /// Set when the caller has left. The call is polled again right after that.
    pub(super) has_caller_left: AtomicBool,
}

/// Runs a future in the caller's task. If it is dropped unfinished, the future may move to a task of its own.
pub(super) struct Detachable<'a, F: Future<Output: Send> + Send + 'static> {
    call: Option<Pin<Box<F>>>,
    flags: Arc<Detachment>,
    cancel: &'a CancellationToken,
}

impl<'a, F: Future<Output: Send> + Send + 'static> Detachable<'a, F> {
    /// A detached call ends early only when `cancel` is cancelled.
    pub(super) fn new(call: impl FnOnce(Arc<Detachment>) -> F, cancel: &'a CancellationToken) -> Self {
        let flags = Arc::<Detachment>::default();
        Self { call: Some(Box::pin(call(flags.clone()))), flags, cancel }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for Detachable<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(call) = &mut self.call else { return Poll::Pending };
        let output = ready!(call.as_mut().poll(context));
        self.call = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for Detachable<'_, F> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take().filter(|_| self.flags.is_allowed.load(Relaxed))
            && let Ok(runtime) = Handle::try_current()
        {
            self.flags.has_caller_left.store(true, Relaxed);
            runtime.spawn(self.cancel.clone().run_until_cancelled_owned(call));
        }
    }
}
