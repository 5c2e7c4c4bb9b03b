//! Stops two gateways from using one database, where each would replace the other's functions.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe, Executor, Row};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::store::within;
use crate::{Error, Result, Store};

/// How long to wait for the lock. The lock of a gateway that has just been killed takes a moment to be released.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// Postgres releases a gateway's lock after this much silence, for example when the gateway's machine has died.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// SQLite's own locks are on the 512 bytes from 1 GiB on.
const LOCKED_BYTE: libc::off_t = (1 << 30) + 1024;

/// Whether other gateways may use the same Postgres database. An SQLite file is never shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// No other gateway may use the database.
    Exclusive,
    /// Other gateways may use the database if they are `Shared` too, as the pods of one Deployment are.
    Shared,
}

pub(crate) struct Claim {
    sharing: Sharing,
    lock: Mutex<Option<Lock>>,
    /// Whether another gateway held the lock when this gateway last tried to take it.
    is_lost: AtomicBool,
}

/// A lock on the database. Both kinds are released however this process ends.
enum Lock {
    /// A lock on the database file itself, so it is seen through every path and from every container.
    File,
    /// An advisory lock in an open transaction. A session-level lock would not survive a connection pooler.
    Transaction(AnyConnection),
}

impl Claim {
    pub(crate) fn new(sharing: Sharing) -> Self {
        Self { sharing, lock: Mutex::default(), is_lost: false.into() }
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }
}

impl Store {
    /// Keeps the gateway's lock on its database, and takes it again after an outage. Returns only when another gateway
    /// holds the lock.
    pub async fn hold_lock(&self) -> Error {
        let Some(claim) = &self.claim else { return std::future::pending().await };
        let mut refused_since = None;
        loop {
            sleep(PING_INTERVAL).await;
            let mut lock = claim.lock.lock().await;
            if let Some(Lock::Transaction(connection)) = &mut *lock
                && within(REPLY_TIMEOUT, async { Ok(connection.execute("SELECT 1").await?) }).await.is_err()
            {
                *lock = None;
            }
            drop(lock);
            let taken = if self.is_open() { self.take_claim().await } else { self.open().await };
            if !matches!(taken, Err(Error::Claimed)) {
                refused_since = None;
            // After a break in the network, the holder may be this gateway's own earlier connection.
            } else if !self.is_open() || refused_since.get_or_insert_with(Instant::now).elapsed() > SILENCE_TIMEOUT * 2
            {
                return Error::Claimed;
            }
        }
    }

    /// Takes the lock. Does nothing if the store is not a gateway's, or already holds the lock.
    pub(crate) async fn take_claim(&self) -> Result<()> {
        let Some(claim) = &self.claim else { return Ok(()) };
        let (mut lock, began) = (claim.lock.lock().await, Instant::now());
        while lock.is_none() {
            *lock = match self.database().path() {
                Some(path) => lock_file(path)?,
                None => within(REPLY_TIMEOUT, self.lock_in_transaction(claim.sharing)).await?,
            };
            claim.is_lost.store(lock.is_none(), Relaxed);
            if lock.is_none() {
                if began.elapsed() > LOCK_TIMEOUT {
                    return Err(Error::Claimed);
                }
                sleep(RETRY_INTERVAL).await;
            }
        }
        Ok(())
    }

    async fn lock_in_transaction(&self, sharing: Sharing) -> Result<Option<Lock>> {
        let suffix = if sharing == Sharing::Shared { "_shared" } else { "" };
        // At this isolation level an idle transaction keeps no snapshot, and so does not hold back vacuuming.
        // The first key is "heat" in ASCII.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {}; \
            SELECT 1 WHERE pg_try_advisory_xact_lock{suffix}(1751474548, 2)",
            SILENCE_TIMEOUT.as_millis()
        );
        let mut connection = self.connect().await?;
        if connection.fetch_all(AssertSqlSafe(begin)).await?.iter().any(|row| !row.is_empty()) {
            return Ok(Some(Lock::Transaction(connection)));
        }
        connection.execute("ROLLBACK").await?;
        Ok(None)
    }
}

/// Takes an open file description lock on one byte, because on NFS `flock` would cover the bytes that SQLite locks.
/// Call this before the process connects, because closing the file releases all of SQLite's locks on it.
#[allow(unsafe_code)]
fn lock_file(path: &Path) -> Result<Option<Lock>> {
    let file = File::options().write(true).open(path).map_err(Error::File)?;
    let range = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: LOCKED_BYTE,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and this command only reads the structure that it is given.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const range) } == 0 {
        // The descriptor stays open until the process ends.
        let _ = file.into_raw_fd();
        return Ok(Some(Lock::File));
    }
    match io::Error::last_os_error() {
        error if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(None),
        error => Err(Error::File(error)),
    }
}
