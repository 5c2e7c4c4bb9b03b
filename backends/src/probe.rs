//! Probes that find out whether an address accepts connections.

use std::io;
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, NotConnected};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// The time between probes. On average it delays a waiting call by half this time.
const INTERVAL: Duration = Duration::from_millis(5);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest that a port forwarder takes to close a connection that it cannot pass on.
const CLOSING_TIME: Duration = Duration::from_millis(250);

/// Completes once a connection succeeds, however long that takes.
pub async fn until_accepting(address: SocketAddr) {
    while !matches!(timeout(ATTEMPT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_))) {
        sleep(INTERVAL).await;
    }
}

/// Like [`responds`], but a server that is too busy to respond counts as alive.
pub async fn is_alive(address: SocketAddr) -> bool {
    timeout(ATTEMPT_TIMEOUT, responds(address)).await.unwrap_or(true)
}

/// Whether a server still accepts connections. The port of a dying process accepts them for a moment longer and then
/// resets them, whereas a live server closes an empty connection cleanly. The probe reaches no request handler.
///
/// It waits for as long as the server is frozen or hung.
pub async fn responds(address: SocketAddr) -> bool {
    let ask = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.shutdown().await?;
        stream.read(&mut [0; 1024]).await
    };
    let is_dead = |error: io::Error| matches!(error.kind(), ConnectionRefused | ConnectionReset | NotConnected);
    !ask.await.is_err_and(is_dead)
}

/// Completes once a server is behind a port forwarder, without sending it anything. A forwarder that has no server
/// closes the connection at once, whereas a server greets its client or waits for it.
pub(crate) async fn until_staying_connected(address: SocketAddr) {
    let connect = async || {
        let mut stream = timeout(ATTEMPT_TIMEOUT, TcpStream::connect(address)).await??;
        timeout(CLOSING_TIME, stream.read(&mut [0])).await.unwrap_or(Ok(1))
    };
    while !matches!(connect().await, Ok(1..)) {
        sleep(INTERVAL * 4).await;
    }
}

/// Completes once a server sends any reply. A connection is not enough, since a port forwarder accepts connections
/// before its server does.
///
/// `OPTIONS *` is about the server itself, so it reaches no handler. An HTTP/2 server rejects it, which counts as a
/// reply.
pub(crate) async fn until_answering(address: SocketAddr) {
    let ask = async || {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(b"OPTIONS * HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
        stream.read(&mut [0; 1024]).await
    };
    while !matches!(timeout(ATTEMPT_TIMEOUT, ask()).await, Ok(Ok(1..))) {
        sleep(INTERVAL * 4).await;
    }
}
