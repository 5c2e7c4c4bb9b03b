//! A TCP relay that can make a server silent or unreachable.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::Duration;

use super::kubectl::HOST;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Open,
    /// New connections wait.
    Stalled,
    Cut,
}

pub(super) struct Relay {
    pub(super) address: SocketAddr,
    state: Arc<Mutex<(Way, Vec<TcpStream>)>>,
}

impl Relay {
    pub(super) fn new(server: String, way: Way) -> Self {
        let (listener, state) = (TcpListener::bind((HOST, 0)).unwrap(), Arc::new(Mutex::new((way, Vec::new()))));
        let relay = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        spawn(move || {
            for client in listener.incoming().flatten() {
                while state.lock().unwrap().0 == Way::Stalled {
                    sleep(Duration::from_millis(20));
                }
                let (way, streams) = &mut *state.lock().unwrap();
                let (Way::Open, Ok(server)) = (*way, TcpStream::connect(&server)) else { continue };
                for (mut from, mut to) in [(&client, &server), (&server, &client)]
                    .map(|(from, to)| (from.try_clone().unwrap(), to.try_clone().unwrap()))
                {
                    spawn(move || (std::io::copy(&mut from, &mut to).ok(), to.shutdown(Shutdown::Both)));
                }
                streams.push(client);
            }
        });
        relay
    }

    pub(super) fn set(&self, way: Way) {
        let mut state = self.state.lock().unwrap();
        state.0 = way;
        state.1.drain(..).filter(|_| way == Way::Cut).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}
