//! Reads a whole body into memory, within a limit on its size and on the size of all such bodies together.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Upload;

/// A whole body.
#[derive(Default)]
pub(crate) struct HeldBody {
    pub(crate) bytes: Vec<u8>,
    /// The body's share of the room, with one permit for each byte.
    pub(crate) room: Option<OwnedSemaphorePermit>,
}

pub(crate) enum HoldError {
    TooLarge,
    NoRoom,
    SlowCaller,
    Interrupted,
}

impl Upload {
    /// Room is taken as the bytes arrive, so that a caller cannot hold it by only announcing a length.
    pub(crate) async fn hold(
        &mut self,
        max_bytes: u64,
        max_pause: Duration,
        room: &Arc<Semaphore>,
    ) -> Result<HeldBody, HoldError> {
        let mut held = HeldBody::default();
        loop {
            if (held.bytes.len() as u64).saturating_add(self.size_hint().lower()) > max_bytes {
                return Err(HoldError::TooLarge);
            }
            let frame = timeout(max_pause, self.frame()).await.map_err(|_| HoldError::SlowCaller)?;
            let Some(frame) = frame else { return Ok(held) };
            let data = frame.map_err(|_| HoldError::Interrupted)?.into_data().unwrap_or_default();
            let mut more = room.clone().try_acquire_many_owned(data.len() as u32).map_err(|_| HoldError::NoRoom)?;
            held.room.take().into_iter().for_each(|earlier| more.merge(earlier));
            held.room = Some(more);
            held.bytes.extend_from_slice(&data);
        }
    }
}

impl AsRef<[u8]> for HeldBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
