//! A soak test of synchronous and asynchronous calls, while instances, the scaler and Postgres are killed and the
//! config is reloaded.

use std::collections::{HashMap, HashSet};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::running::*;
use preheat_testkit::PostgresServer;

const CALLERS: usize = 4;
const PAUSE: Duration = Duration::from_secs(1);

struct Sent {
    path: String,
    began: Instant,
    ended: Instant,
    /// The reply, or an error if the reply broke off or never came.
    answer: Result<(u16, String), ureq::Error>,
}

#[derive(Default)]
struct Chaos {
    /// The killed instances, each with the times between which it died.
    killed: Vec<(Pid, Instant, Instant)>,
    outages: Vec<(Instant, Instant)>,
    scalers: usize,
    /// The gateway's heap in megabytes, after each round.
    memory: Vec<f64>,
}

fn config(round: usize) -> String {
    let concurrency = 2 + round % 2;
    format!("[functions.f]\nenv.KEEP_ALIVE = ''\nmin = 2\nmax = 6\nconcurrency = {concurrency}\nversion = '{round}'")
}

fn keep_calling(gateway: &Running, route: &str, caller: usize, pause: Duration, until: Instant) -> Vec<Sent> {
    let call = |number: usize| {
        sleep(pause);
        let (path, began) = (format!("/{caller}-{number}?sleep=0.005"), Instant::now());
        let answer = gateway.send("POST", &format!("/{route}/f{path}"), &[], &path);
        Sent { path, began, ended: Instant::now(), answer }
    };
    (0..).take_while(|_| Instant::now() < until).map(call).collect()
}

fn inject_faults(site: &Site, up: &Running, postgres: &PostgresServer, until: Instant) -> Chaos {
    let mut chaos = Chaos::default();
    while Instant::now() < until {
        let kill_instance = |chaos: &mut Chaos| {
            let (instance, began) = (up.call("f")[0], Instant::now());
            let _ = kill_process(instance, Signal::KILL);
            eventually("its death", || !is_alive(&instance));
            chaos.killed.push((instance, began, Instant::now()));
            sleep(PAUSE);
        };
        kill_instance(&mut chaos);
        chaos.scalers +=
            up.child_named("preheat-ml").and_then(|scaler| kill_process(scaler, Signal::KILL).ok()).iter().count();
        sleep(PAUSE);
        let outage_began = Instant::now();
        assert!(postgres.kill());
        kill_instance(&mut chaos);
        site.configure(&config(chaos.memory.len() + 1));
        up.reload();
        sleep(PAUSE * 3);
        postgres.resume();
        chaos.outages.push((outage_began, Instant::now()));
        sleep(PAUSE * 4);
        chaos.memory.push(up.megabytes("RssAnon"));
    }
    chaos
}

#[test]
#[ignore = "starts a Postgres server: make test-all, or for ten minutes make soak"]
fn soak_on_postgres() {
    let seconds = std::env::var("PREHEAT_SOAK_SECONDS").map_or(40, |seconds| seconds.parse().unwrap());
    let postgres = PostgresServer::start();
    let site = Site::new(&postgres.url(), &config(0));
    let up = &site.start("up");
    up.wait_for_log("device: ");
    eventually("the database", || site.number("SELECT COUNT(*) FROM functions") == 1);
    let until = Instant::now() + Duration::from_secs(seconds);
    let (calls, async_calls, chaos) = scope(|scope| {
        let callers = Vec::from_iter(
            (0..CALLERS).map(|caller| scope.spawn(move || keep_calling(up, "function", caller, PAUSE / 200, until))),
        );
        let async_caller = scope.spawn(|| keep_calling(up, "async-function", CALLERS, PAUSE / 50, until));
        let chaos = inject_faults(&site, up, &postgres, until);
        (
            Vec::from_iter(callers.into_iter().flat_map(|caller| caller.join().unwrap())),
            async_caller.join().unwrap(),
            chaos,
        )
    });
    eventually("an empty queue", || site.number("SELECT COUNT(*) + 1 FROM async_calls") == 1);

    let notes = site.read("calls");
    let (mut began_in, mut ended) = (HashMap::<&str, Vec<i32>>::new(), HashSet::new());
    for note in notes.lines() {
        match Vec::from_iter(note.split(' '))[..] {
            ["began", path, pid] => began_in.entry(path).or_default().push(pid.parse().unwrap()),
            ["ended", path, _] => drop(ended.insert(path)),
            _ => panic!("{note}"),
        }
    }

    let mut failed = 0;
    for Sent { path, began, ended, answer } in &calls {
        let ran_in = began_in.get(&**path).map_or(&[][..], Vec::as_slice);
        assert!(ran_in.len() <= 1, "{path} ran twice");
        if answer.as_ref().is_ok_and(|answer| answer == &(200, path.clone())) {
            continue;
        }
        // A call that had only reached the instance's socket is not in the function's log.
        let was_inside = |(pid, from, to): &(Pid, Instant, Instant)| {
            began <= to && ended >= from && ran_in.iter().all(|ran_in| *ran_in == pid.as_raw_pid())
        };
        let is_cut_off = matches!(answer, Ok((502, _)) | Err(ureq::Error::Io(_) | ureq::Error::Protocol(_)));
        let since_a_death = || chaos.killed.iter().filter_map(|(_, _, to)| began.checked_duration_since(*to)).min();
        assert!(
            is_cut_off && chaos.killed.iter().any(was_inside),
            "{path}, {:?} after a death: {answer:?}",
            since_a_death()
        );
        failed += 1;
    }

    let mut accepted = 0;
    for Sent { path, began, ended: answered, answer } in &async_calls {
        match answer {
            Ok((202, _)) => assert!(ended.contains(&**path), "{path} was lost"),
            Ok((503, _)) => assert!(chaos.outages.iter().any(|(from, to)| began <= to && answered >= from), "{path}"),
            other => panic!("{path}: {other:?}"),
        }
        accepted += usize::from(matches!(answer, Ok((202, _))));
    }

    let Chaos { killed, outages, scalers, memory } = &chaos;
    let (early, last) = (memory[memory.len() / 4], memory[memory.len() - 1]);
    println!(
        "{seconds} s: {} instances, {scalers} scalers and Postgres {} times killed, with a reload each time",
        killed.len(),
        outages.len()
    );
    println!("{} calls, of which {failed} failed inside a killed instance", calls.len());
    println!(
        "{accepted} asynchronous calls delivered, and {} refused while Postgres was away",
        async_calls.len() - accepted
    );
    println!("the gateway's heap: {early:.1} MB after a quarter, and {last:.1} MB at the end");
    assert!(calls.len() > 500 && accepted > 100 && *scalers > 0 && last - early < 4.0);
}
