//! Work that goes on when whoever waited for it has left.
//!
//! Most handlers run on after their caller hangs up. Freeing their place then would break the
//! concurrency limit, and let a working instance be stopped as idle.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// Runs in its caller's task, and gets one of its own only if it is dropped unfinished.
pub(crate) struct Detachable<'a, F: Future<Output: Send> + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    cut: Option<&'a CancellationToken>,
}

impl<'a, F: Future<Output: Send> + Send + 'static> Detachable<'a, F> {
    /// Once detached, the work ends early only at `cut`. Without one it is not detached.
    pub(crate) fn new(work: F, cut: Option<&'a CancellationToken>) -> Self {
        Self { work: Some(Box::pin(work)), cut }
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
            runtime.spawn(cut.clone().run_until_cancelled_owned(work));
        }
    }
}
