//! Calls that go on while something happens to the cluster, and the record of what became of them.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use super::super::kubectl::*;
use crate::running::*;

pub(super) const FUNCTION: &str = "web";
const CALLERS_PER_GATEWAY: usize = 2;

pub(super) struct Call {
    pub(super) began: Instant,
    pub(super) took: Duration,
    pub(super) failure: Option<String>,
}

/// Makes asynchronous calls. The function reports each one to a server here.
pub(super) struct Outbox {
    port: u16,
    next: AtomicU64,
    accepted: Mutex<BTreeSet<u64>>,
    ran: Arc<Mutex<BTreeSet<u64>>>,
}

impl Outbox {
    pub(super) fn new() -> Self {
        let (listener, ran) = (TcpListener::bind((HOST, 0)).unwrap(), Arc::<Mutex<BTreeSet<u64>>>::default());
        let outbox = Self {
            port: listener.local_addr().unwrap().port(),
            next: 0.into(),
            accepted: Mutex::default(),
            ran: ran.clone(),
        };
        spawn(move || {
            for (stream, ran) in listener.incoming().flatten().zip(std::iter::repeat(ran)) {
                spawn(move || {
                    let number = BufReader::new(stream).lines().next().and_then(|line| line.ok()?.parse::<u64>().ok());
                    ran.lock().unwrap().extend(number);
                });
            }
        });
        outbox
    }

    fn send(&self, gateway: &str) {
        let number = self.next.fetch_add(1, SeqCst);
        let command = format!("sleep%200.2;echo%20{number}%7Cnc%20{HOST}%20{}", self.port);
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(2))).build();
        let url = format!("{gateway}/async-function/{FUNCTION}/cgi-bin/run?{command}");
        if ureq::Agent::from(config).post(url).send_empty().is_ok_and(|reply| reply.status() == 202) {
            self.accepted.lock().unwrap().insert(number);
        }
    }

    /// Waits until every call that was accepted has run, and returns their number.
    pub(super) fn assert_none_is_lost(&self) -> usize {
        let accepted = std::mem::take(&mut *self.accepted.lock().unwrap());
        eventually("every accepted asynchronous call", || accepted.is_subset(&self.ran.lock().unwrap()));
        assert!(accepted.len() > 10);
        accepted.len()
    }
}

/// While `meanwhile` runs, calls the function through `gateways`, and asynchronously through `async_gateways`.
pub(super) fn calls_during(
    gateways: &[String],
    async_gateways: &[String],
    outbox: &Outbox,
    meanwhile: impl FnOnce(),
) -> Vec<Call> {
    let is_over = &AtomicBool::new(false);
    let once = |gateway: &String| {
        sleep(Duration::from_millis(100));
        let began = Instant::now();
        let reply = call(&format!("{gateway}/function/{FUNCTION}/cgi-bin/run?sleep%200.2;hostname"));
        Call { began, took: began.elapsed(), failure: (!is_served(&reply, FUNCTION)).then(|| format!("{reply:?}")) }
    };
    scope(|scope| {
        let _stop = SetOnDrop(is_over);
        for gateway in async_gateways {
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    outbox.send(gateway);
                    sleep(Duration::from_secs(1));
                }
            });
        }
        let calling = |gateway| {
            scope.spawn(move || Vec::from_iter(std::iter::from_fn(|| (!is_over.load(SeqCst)).then(|| once(gateway)))))
        };
        let callers = Vec::from_iter(gateways.iter().flat_map(|one| [one; CALLERS_PER_GATEWAY]).map(calling));
        sleep(Duration::from_secs(5));
        meanwhile();
        sleep(Duration::from_secs(5));
        is_over.store(true, SeqCst);
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    })
}

/// Asserts that no call has failed, apart from those that were under way at the moment `lost_at`. Prints the figures.
pub(super) fn assert_served(event: &str, calls: &[Call], lost_at: Option<Instant>, outbox: &Outbox) {
    let was_under_way = |call: &Call| lost_at.is_some_and(|at| (call.began..call.began + call.took).contains(&at));
    let failed = Vec::from_iter(calls.iter().filter(|call| call.failure.is_some()));
    let longest = calls.iter().map(|call| call.took).max().unwrap();
    println!("{event}: {} of {} calls failed, and the longest took {longest:.1?}", failed.len(), calls.len());
    let wrongly =
        Vec::from_iter(failed.iter().filter(|call| !was_under_way(call)).map(|call| (call.took, &call.failure)));
    assert!(wrongly.is_empty(), "{event}: {wrongly:#?}");
    println!("{event}: all {} accepted asynchronous calls ran", outbox.assert_none_is_lost());
}
