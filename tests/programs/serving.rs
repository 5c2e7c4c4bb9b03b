//! Tests that need a whole gateway process: its memory, its signals, and what survives when it is killed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::{Duration as StdDuration, Instant, SystemTime};

use preheat_core::{Duration, Plan, Step, Time};
use preheat_storage::{Database, Store};
use rustix::process::Signal;

use crate::running::*;

fn head_of(stream: &mut impl BufRead) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
    Ok(head)
}

#[test]
fn a_saturated_function_refuses_promptly_holds_no_memory_and_spares_the_others() {
    let site = Site::new(SQLITE, "[functions.slow]\nconcurrency = 1\nmax = 1\nqueue = 50\n[functions.other]");
    let gateway = site.start("gateway");
    gateway.call("other");
    let request =
        format!("POST /function/slow?sleep=60 HTTP/1.1\r\nHost: x\r\nContent-Length: 4000\r\n\r\n{:4000}", "");
    let call = || {
        let mut stream = TcpStream::connect(gateway.address()).unwrap();
        stream.set_read_timeout(Some(StdDuration::from_secs(1))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        head_of(&mut BufReader::new(stream)).ok()
    };
    // Each of 200 callers calls once a second, and gives up after one.
    let flood = |seconds: u32| {
        let began = Instant::now();
        let caller = move |place: u32| {
            let at = |second| StdDuration::from_secs(1) * second + StdDuration::from_millis(5) * place;
            Vec::from_iter((0..seconds).map(|second| (sleep(at(second).saturating_sub(began.elapsed())), call()).1))
        };
        scope(|scope| {
            let callers = Vec::from_iter((0..200).map(|place| scope.spawn(move || caller(place))));
            while callers.iter().any(|caller| !caller.is_finished()) {
                gateway.call("other?sleep=0.05");
            }
            Vec::from_iter(callers.into_iter().flat_map(|caller| caller.join().unwrap()))
        })
    };
    flood(3);
    let before = gateway.megabytes("RssAnon");
    let refusals: Vec<_> = flood(10).into_iter().flatten().collect();
    assert!(refusals.len() > 1000, "only {} were answered within their second", refusals.len());
    assert!(refusals.iter().all(|head| head.starts_with("HTTP/1.1 503") && head.contains("retry-after: 1")));
    // If the gateway kept the calls, their bodies alone would take 8 MB.
    assert!(gateway.megabytes("RssAnon") - before < 4.0, "from {before} MB to {}", gateway.megabytes("RssAnon"));
    eventually("an empty queue", || gateway.metric(r#"preheat_waiting_calls{function="slow"}"#) == 0.0);
}

#[test]
fn a_gibibyte_streams_through_a_cold_function_in_little_memory() {
    const SIZE: usize = 1 << 30;
    let site = Site::new(SQLITE, "[functions.f]\nenv.START_SECONDS = '1'");
    let gateway = site.start("gateway");
    let before = gateway.megabytes("VmHWM");
    let stream = TcpStream::connect(gateway.address()).unwrap();
    let upload = || {
        write!(&stream, "POST /function/f HTTP/1.1\r\nHost: x\r\nContent-Length: {SIZE}\r\n\r\n").unwrap();
        let (mut sum, mut piece) = (crc32fast::Hasher::new(), Vec::from_iter((0..1 << 16).map(|at| (at % 251) as u8)));
        for number in 0..SIZE / piece.len() {
            piece[..8].copy_from_slice(&(number as u64).to_le_bytes());
            sum.update(&piece);
            (&stream).write_all(&piece).unwrap();
        }
        sum.finalize()
    };
    scope(|scope| {
        let (sent, mut reply) = (scope.spawn(upload), BufReader::new(&stream));
        assert!(head_of(&mut reply).unwrap().starts_with("HTTP/1.1 200") && !sent.is_finished());
        let (mut sum, mut piece) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
        for _ in 0..SIZE / piece.len() {
            reply.read_exact(&mut piece).unwrap();
            sum.update(&piece);
        }
        assert_eq!(sum.finalize(), sent.join().unwrap());
    });
    assert!(gateway.megabytes("VmHWM") - before < 32.0, "from {before} MB to {}", gateway.megabytes("VmHWM"));
}

#[test]
fn processes_die_with_a_killed_gateway_and_come_back_from_the_stored_plan() {
    let site = Site::new(SQLITE, "[functions.f]\nenv.STUBBORN = ''");
    let mut gateway = site.start("gateway");
    eventually("its registration", || site.number("SELECT COUNT(*) FROM functions") == 1);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let now = Time::from(SystemTime::now());
        let plan = Plan {
            steps: vec![Step { from: now, warm: 7, ..Step::default() }],
            expires: now + Duration::DAY,
            outlook: None,
        };
        Store::new(Database::Sqlite(site.path("preheat.db")))
            .unwrap()
            .publish(now, &[("f".into(), plan)], &[])
            .await
            .unwrap();
    });
    let has_seven = |gateway: &Running| gateway.metric(r#"preheat_instances{function="f",state="ready"}"#) == 7.0;
    eventually("seven instances", || has_seven(&gateway));
    let processes =
        scope(|scope| [(); 7].map(|()| scope.spawn(|| gateway.call("f?sleep=2"))).map(|call| call.join().unwrap()))
            .concat();
    assert_eq!(std::collections::HashSet::<_>::from_iter(&processes).len(), 21);

    gateway.end(Signal::KILL);
    sleep(StdDuration::from_secs(5));
    assert!(!processes.iter().any(is_alive));
    let gateway = site.start("gateway");
    eventually("seven instances again", || has_seven(&gateway));
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 7.0);
}

#[test]
fn a_reload_changes_only_what_has_changed_and_an_invalid_config_changes_nothing() {
    let site = Site::new(SQLITE, "[functions.same]\n[functions.keyed]\nsecret_env.KEY = 'key'\n[functions.old]");
    std::fs::write(site.path("key"), "first-key\n").unwrap();
    let gateway = site.start("gateway");
    let [same, keyed, old] = ["same", "keyed", "old"].map(|function| gateway.call(function));
    assert!(!text(&std::fs::read(format!("/proc/{}/environ", same[0].as_raw_pid())).unwrap()).contains("first-key"));

    site.configure("[functions.new]\nmax = -1");
    gateway.reload();
    assert!(gateway.log().contains("line 8: `functions.new.max`") && gateway.call("old") == old);

    std::fs::write(site.path("key"), "second-key\n").unwrap();
    site.configure("[functions.same]\nmax = 3\n[functions.keyed]\nsecret_env.KEY = 'key'\n[functions.new]");
    gateway.reload();
    eventually("an instance with the new key", || gateway.call("keyed") != keyed);
    assert_eq!(
        (gateway.call("same"), gateway.get("/function/old").0, gateway.get("/function/new").0),
        (same, 404, 200)
    );
    eventually("the old instances gone", || !is_alive(&old[0]) && !is_alive(&keyed[0]));
    assert!(gateway.log().contains("keyed#2 | my key is [secret]") && !gateway.log().contains("-key"));
}

#[test]
fn accepted_calls_are_delivered_after_the_gateway_is_killed_or_stopped() {
    for signal in [Signal::KILL, Signal::TERM] {
        let site = Site::new(SQLITE, "[functions.f]\nconcurrency = 1\nmax = 2");
        let mut gateway = site.start("gateway");
        let paths = Vec::from_iter((0..12).map(|number| format!("/{number}?sleep=0.5")));
        for (number, path) in paths.iter().enumerate() {
            assert_eq!(gateway.send("POST", &format!("/async-function/f{path}"), &[], "x").unwrap().0, 202);
            eventually("a delivery under way", || number > 0 || site.read("calls").contains("began"));
        }
        gateway.end(signal);
        assert!(site.number("SELECT COUNT(*) FROM async_calls") > 0);
        let _gateway = site.start("gateway");
        eventually("an empty queue", || site.number("SELECT COUNT(*) + 1 FROM async_calls") == 1);
        let runs = |path: &String| site.read("calls").matches(&format!("ended {path} ")).count();
        assert!(
            paths.iter().all(|path| runs(path) == 1 || (runs(path) == 2 && signal == Signal::KILL)),
            "{}",
            site.read("calls")
        );
    }
}

#[test]
fn an_async_call_is_refused_while_it_cannot_be_stored() {
    let site = Site::new(SQLITE, "[functions.f]");
    let gateway = site.start("gateway");
    site.with_database(async |connection| {
        sqlx::query("BEGIN EXCLUSIVE").execute(connection).await.unwrap();
        let (status, cause) = gateway.send("POST", "/async-function/f", &[], "x").unwrap();
        assert!(status == 503 && cause.contains("could not be stored"), "{cause}");
    });
}
