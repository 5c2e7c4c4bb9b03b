//! Picks a port that nothing else will take while a program is starting.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use tokio::net::TcpSocket;

/// This range is below Linux's ephemeral ports and Kubernetes' node ports.
const PORTS: Range<u16> = 20_000..30_000;
const ATTEMPTS: usize = 500;

/// A port that is free, and that other gateways on this machine leave alone until this is dropped.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    /// An abstract socket that acts as a lock. The kernel releases its name however this process ends.
    _claim: UnixDatagram,
}

impl Port {
    pub(super) fn claim() -> io::Result<Self> {
        let is_taken =
            |result: &io::Result<Self>| result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
        let mut attempts = (0..ATTEMPTS).map(|_| Self::try_claim(rand::random_range(PORTS), false));
        attempts.find(|result| !is_taken(result)).unwrap_or_else(|| Err(io::Error::other("no port is free")))
    }

    /// Claims the port that a function has chosen. Another server on it would otherwise be taken for the instance.
    pub(super) fn claim_fixed(port: u16) -> io::Result<Self> {
        // The previous instance's closed connections may still have the port.
        Self::try_claim(port, true).map_err(|error| io::Error::other(format!("port {port}: {error}")))
    }

    fn try_claim(port: u16, reuses_address: bool) -> io::Result<Self> {
        let claim = UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(format!("preheat/port/{port}"))?)?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(reuses_address)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, port).into())?;
        Ok(Self { address: (Ipv4Addr::LOCALHOST, port).into(), _claim: claim })
    }
}
