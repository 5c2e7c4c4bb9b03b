//! Work that goes on when whoever waited for it has left.
//!
//! An instance is told that its caller has hung up, but many handlers run on all the same. Freeing their place then
//! would break the concurrency limit, and let a working instance be stopped as idle.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// Runs in its caller's task, and gets one of its own only if it is dropped unfinished.
pub(crate) struct Detachable<'a, F: Future<Output: Send> + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    has_caller_left: Arc<AtomicBool>,
    cut: Option<&'a CancellationToken>,
}

impl<'a, F: Future<Output: Send> + Send + 'static> Detachable<'a, F> {
    /// The work is given a flag that is set when it is detached, and it is polled at once after that.
    /// From then on it ends early only at `cut`. Without one it is not detached.
    pub(crate) fn new(work: impl FnOnce(Arc<AtomicBool>) -> F, cut: Option<&'a CancellationToken>) -> Self {
        let has_caller_left = Arc::<AtomicBool>::default();
        Self { work: Some(Box::pin(work(has_caller_left.clone()))), has_caller_left, cut }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for Detachable<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(context));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for Detachable<'_, F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Some(cut) = self.cut
            && let Ok(runtime) = Handle::try_current()
        {
            self.has_caller_left.store(true, Relaxed);
            runtime.spawn(cut.clone().run_until_cancelled_owned(work));
        }
    }
}
