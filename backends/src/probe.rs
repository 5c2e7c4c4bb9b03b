//! Finds out when an address takes connections.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// A waiting call loses half of this on average.
const INTERVAL: Duration = Duration::from_millis(5);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);

/// Completes once a connection succeeds, however long that takes.
pub async fn until_accepting(address: SocketAddr) {
    while !matches!(timeout(ATTEMPT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_))) {
        sleep(INTERVAL).await;
    }
}
