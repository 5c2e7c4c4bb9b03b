//! `/async-function/`: calls that are stored first, and then delivered at least once.

mod attempt;
mod callback;
mod dispatch;
mod encryption;
mod head;
mod queue;

pub(crate) use self::dispatch::deliver;
pub(crate) use self::queue::AsyncQueue;
