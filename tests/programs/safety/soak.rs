//! Well-behaved callers share their functions with callers who cause errors and crashes, send bodies that nobody
//! reads and hang up, while bad versions are deployed.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::caller::{Caller, request};
use super::{GUNICORN, PLAIN, UVICORN, site_with_apps};
use crate::running::*;

/// `crashing` takes one call at a time, so no good call is ever inside an instance that another call kills.
const FUNCTIONS: [&str; 4] = ["uvicorn", "gunicorn", "crashing", "changing"];
const FAULTS: [&str; 3] = ["at-once", "after-listening", "each-call"];
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
struct Failed {
    function: &'static str,
    /// The start of the call in seconds since 1970, which is the clock that the app's notes use.
    began: f64,
    ended: f64,
    reply: String,
}

fn config(version_keys: &str) -> String {
    format!(
        "[functions.uvicorn]\n{UVICORN}\n[functions.gunicorn]\n{GUNICORN}\n\
         [functions.crashing]\n{PLAIN}\nconcurrency = 1\nmax = 3\ndirectory = 'crashing'\n\
         [functions.changing]\n{PLAIN}\nmax = 2\n{version_keys}"
    )
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Makes good calls, on one connection for as long as possible. Returns the number of calls, and those that failed.
fn behave(gateway: &Running, function: &'static str, until: Instant) -> (usize, Vec<Failed>) {
    let (mut caller, mut calls, mut failed) = (Caller::of(gateway), 0, Vec::new());
    while Instant::now() < until {
        let (path, own, began) = (format!("/function/{function}/echo"), format!("call-{calls}"), now());
        let reply = caller.ask(&match calls % 2 {
            0 => request("GET", &format!("{path}?{own}"), "", ""),
            _ => request("POST", &path, "", &own),
        });
        if !reply.as_ref().is_ok_and(|reply| reply.is(200, &own)) {
            failed.push(Failed { function, began, ended: now(), reply: format!("{reply:?}") });
            caller = Caller::of(gateway);
        }
        calls += 1;
        sleep(PAUSE);
    }
    (calls, failed)
}

/// Sends every kind of harmful request in a loop, and returns the number of rounds.
fn misbehave(gateway: &Running, function: &str, until: Instant) -> usize {
    let call =
        |method, path: &str, headers, body| request(method, &format!("/function/{function}/{path}"), headers, body);
    let (upload, smuggled) = ("x".repeat(100_000), request("GET", "/echo?smuggled", "", ""));
    let mut answered = vec![
        call("GET", "raise", "", ""),
        call("GET", "unread", "", "a secret"),
        call("POST", "unread", "", &smuggled),
        call("POST", "refuse", "", &upload),
    ];
    answered.extend((function == "crashing").then(|| call("GET", "die", "", "")));
    let abandoned = [call("GET", "watch", "", ""), call("POST", "echo", "Content-Length: 100\r\n", "") + "half"];
    let mut rounds = 0;
    while Instant::now() < until {
        for request in &answered {
            let _ = Caller::of(gateway).ask(request);
            sleep(PAUSE);
        }
        for request in &abandoned {
            let mut caller = Caller::of(gateway);
            caller.write(request).unwrap();
            sleep(PAUSE * 5);
        }
        rounds += 1;
    }
    rounds
}

/// Deploys a bad version of each kind in turn, with a good one after each. Returns how many were rolled back.
fn deploy(site: &Site, gateway: &Running, until: Instant) -> usize {
    let is_rolled_back = || gateway.metric(r#"preheat_rolled_back{function="changing"}"#) == 1.0;
    let mut rounds = 0;
    // Stop early, because the last bad version is rolled back only if calls still arrive.
    while Instant::now() + Duration::from_secs(8) < until {
        site.configure(&config(&format!("env.FAULT = '{}'", FAULTS[rounds % FAULTS.len()])));
        gateway.reload();
        eventually("a rollback", is_rolled_back);
        sleep(Duration::from_secs(1));
        site.configure(&config(&format!("version = '{rounds}'")));
        gateway.reload();
        sleep(Duration::from_secs(2));
        assert!(!is_rolled_back(), "a good version was rolled back");
        rounds += 1;
    }
    rounds
}

#[test]
#[ignore = "needs uvicorn, FastAPI and gunicorn: make test-all, or for ten minutes make soak"]
fn soak_with_callers_and_versions_that_misbehave() {
    let seconds = std::env::var("PREHEAT_SOAK_SECONDS").map_or(30, |seconds| seconds.parse().unwrap());
    let site = site_with_apps(&config(""));
    // `crashing` has its own folder, so that the notes in the site's folder are only those of `changing`.
    std::fs::create_dir(site.path("crashing")).unwrap();
    std::fs::copy(site.path("plain_app.py"), site.path("crashing/plain_app.py")).unwrap();
    let gateway = &site.start("gateway");
    for function in FUNCTIONS {
        assert_eq!(gateway.get(&format!("/function/{function}/echo")).0, 200);
    }

    let until = Instant::now() + Duration::from_secs(seconds);
    let (good, rounds, rollbacks) = scope(|scope| {
        let good = [FUNCTIONS; 2].concat().into_iter().map(|name| scope.spawn(move || behave(gateway, name, until)));
        let (good, bad) =
            (Vec::from_iter(good), FUNCTIONS.map(|name| scope.spawn(move || misbehave(gateway, name, until))));
        let rollbacks = deploy(&site, gateway, until);
        let rounds: usize = bad.into_iter().map(|caller| caller.join().unwrap()).sum();
        (Vec::from_iter(good.into_iter().map(|caller| caller.join().unwrap())), rounds, rollbacks)
    });

    let notes = site.read("notes");
    let times = |event| notes.lines().filter_map(move |line| line.strip_prefix(event)?.trim().parse::<f64>().ok());
    let failed = Vec::from_iter(good.iter().flat_map(|(_, failed)| failed));
    for call @ Failed { function, began, ended, reply } in &failed {
        // The kernel takes connections for a process that is exiting until it has closed its files.
        let met_a_crash = times("crashed").any(|crashed| *began <= crashed + 0.25 && crashed <= *ended);
        assert!(*function == "changing" && met_a_crash && !reply.contains("status: 200"), "{call:?}");
    }
    let (calls, crashes) = (good.iter().map(|(calls, _)| calls).sum::<usize>(), site.read("crashing/notes"));
    let crashes = crashes.matches("crashed").count();
    println!(
        "{seconds} s: {rounds} rounds of errors, unread bodies and hang-ups, {crashes} crashes, {rollbacks} bad versions"
    );
    println!("{calls} good calls, of which {} failed inside a bad version as it crashed", failed.len());
    assert!(calls > 500 && crashes > 5 && rollbacks >= FAULTS.len());
    // A crash can fail at most one call of each of the two good callers.
    assert!(failed.len() <= 2 * times("crashed").count());
}
