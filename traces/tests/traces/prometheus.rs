use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration as StdDuration, SystemTime};

use preheat_traces::Trace;
use serde_json::{Value, json};

use crate::{options, read_with};

fn saved(series: Value, arguments: &str) -> Result<Trace, String> {
    let answer = json!({"status": "success", "data": {"resultType": "matrix", "result": series}});
    read_with(&[("answer.json", serde_json::to_string_pretty(&answer).unwrap())], "answer.json", arguments)
}

fn series(metric: Value, samples: &[(u64, &str)]) -> Value {
    json!({"metric": metric, "values": samples.iter().map(|(minute, n)| json!([minute * 60, n])).collect::<Vec<_>>()})
}

#[test]
fn counters_are_summed_over_series_and_restarts_and_a_gap_is_not_zero() {
    let labels = |code| json!({"__name__": "calls_total", "function": "f", "code": code});
    let ok =
        series(labels("200"), &[(10, "500"), (11, "504"), (12, "3"), (13, "NaN"), (25, "90"), (26, "91"), (28, "95")]);
    let trace = saved(json!([ok, series(labels("500"), &[(11, "2"), (12, "2")])]), "").unwrap();
    assert_eq!(trace.functions[0].calls, [(0, 6), (1, 3), (15, 1), (16, 2), (17, 2)]);
    assert_eq!((0..18).filter(|&minute| trace.is_gap(minute)).collect::<Vec<_>>(), Vec::from_iter(2..14));
}

#[test]
fn a_rate_is_read_only_once_it_is_known_to_be_one() {
    let rates = || json!([series(json!({"route": "f"}), &[(5, "0.5"), (10, "0.01"), (15, "0")])]);
    assert!(saved(rates(), "").unwrap_err().contains("--values rate"));
    let function = saved(rates(), "--values rate").unwrap().functions.remove(0);
    assert_eq!(
        (&*function.name, function.calls[0], function.calls.iter().map(|call| call.1).sum()),
        ("f", (0, 30), 153)
    );
    let failed = r#"{"status": "error", "errorType": "bad_data", "error": "parse error"}"#;
    assert!(read_with(&[("a", failed)], "a", "").unwrap_err().contains("the query failed: parse error"));
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "starts a Prometheus server: make test-all"]
fn a_real_prometheus_gives_back_the_calls_that_it_was_given() {
    // Thirty hours take two queries. Nothing was scraped in minutes 100 to 119.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60;
    let samples = |name: &str, value: fn(u64) -> u64| -> String {
        let scraped = (0..1800).filter(|minute| !(100..120).contains(minute));
        scraped.map(|minute| format!("{name} {} {}\n", value(minute), (now - 1800 + minute) * 60)).collect()
    };
    let history = [
        samples("up", |_| 1),
        samples(r#"calls_total{function="steady"}"#, |minute| 7 * minute),
        samples(r#"calls_total{function="timer"}"#, |minute| minute / 200),
        samples(r#"target_info{job="j",instance="i",kn_service_name="cart",k8s_namespace_name="shop"}"#, |_| 1),
        samples(r#"kn_serving_invocation_duration_seconds_count{job="j",instance="i"}"#, |minute| 2 * minute),
        samples(r#"kn_serving_invocation_duration_seconds_sum{job="j",instance="i"}"#, |minute| 6 * minute),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("history"), history.concat() + "# EOF\n").unwrap();
    std::fs::write(folder.path().join("prometheus.yml"), "").unwrap();
    let command = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    assert!(command("promtool", "tsdb create-blocks-from openmetrics history data").status().unwrap().success());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags = format!("--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}");
    let _server = Server(command("prometheus", &flags).spawn().unwrap());

    let ask =
        |query| Trace::read(format!("http://me:secret@{address}/"), &options(["--query", query, "--since", "31h"]));
    let ready = (0..300)
        .find_map(|_| ask("calls_total").inspect_err(|_| std::thread::sleep(StdDuration::from_millis(200))).ok());
    let trace = ready.unwrap();
    let [steady, timer] = &trace.functions[..] else { panic!("{trace:?}") };
    assert!(steady.calls.len() == 1778 && steady.calls.iter().all(|call| call.1 == 7), "{}", steady.calls.len());
    assert_eq!(timer.calls, (1..9).map(|call| (call * 200 - 1, 1)).collect::<Vec<_>>());
    assert!(trace.is_gap(110) && !trace.is_gap(90));

    for query in ["sum by (function) (rate(calls_total[2m]))", "increase(calls_total[5m])"] {
        assert_eq!(ask(query).unwrap().functions[0].calls[50].1, 7, "{query}");
    }
    let cart = ask("knative").unwrap().functions.remove(0);
    assert_eq!((&*cart.name, cart.calls[50].1, cart.concurrency), ("cart", 2, Some(0)));
    assert_eq!(cart.durations[0].1.average, preheat_core::Duration::from_secs(3));
    let message = format!("{:#}", ask("rate(").unwrap_err());
    assert!(message.contains("parse error") && !message.contains("secret"), "{message}");
}

#[test]
fn a_counter_that_seems_to_fall_a_little_has_not_restarted() {
    let samples = [(1, "5000000"), (2, "5000600"), (3, "5000590"), (4, "5001800"), (5, "600")];
    let trace = saved(json!([series(json!({"__name__": "calls_total"}), &samples)]), "").unwrap();
    assert_eq!(trace.functions[0].calls, [(0, 600), (2, 1200), (3, 600)]);
}

#[test]
fn one_functions_missing_numbers_are_a_gap_for_it_alone() {
    let of = |name, third| series(json!({"function": name}), &[(1, "1"), (2, "1"), (3, third), (4, "1")]);
    let trace = saved(json!([of("bad", "NaN"), of("idle", "0")]), "--values rate").unwrap();
    assert_eq!([trace.functions[0].is_gap(2), trace.functions[1].is_gap(2), trace.is_gap(2)], [true, false, false]);
}

#[test]
fn a_saved_answer_that_is_partial_is_refused_and_one_with_a_remark_is_not() {
    let with = |key: &str, value: Value| {
        let result = [series(json!({"__name__": "calls_total"}), &[(1, "1"), (2, "2")])];
        let answer = json!({"status": "success", key: value, "data": {"resultType": "matrix", "result": result}});
        read_with(&[("a", answer.to_string())], "a", "")
    };
    assert!(with("warnings", json!(["store is down"])).unwrap_err().contains("partial: store is down"));
    assert!(with("isPartial", json!(true)).unwrap_err().contains("partial"));
    assert!(with("warnings", json!(["PromQL info: metric might not be a counter"])).is_ok());
}

#[test]
fn a_new_pods_first_calls_count_and_an_old_counter_that_appears_or_a_sum_that_falls_is_a_gap() {
    let of = |name, samples: &[_]| series(json!({"function": name}), samples);
    let found = json!([
        of("new", &[(3, "300"), (4, "300")]),
        of("old", &[(3, "5000000"), (4, "5000007")]),
        of("sum", &[(1, "3000000"), (2, "3000005"), (3, "2000000"), (4, "2000005")]),
    ]);
    let trace = saved(found, "--values counter").unwrap();
    let calls = Vec::from_iter(trace.functions.iter().map(|function| (&function.calls[..], function.is_gap(1))));
    assert_eq!(calls, [(&[(1, 300)][..], false), (&[(2, 7)], true), (&[(0, 5), (2, 5)], true)]);
}

#[test]
fn a_series_that_seldom_has_a_value_has_the_step_of_the_others() {
    let of = |name, samples: &[_]| series(json!({"function": name}), samples);
    let found = json!([of("hourly", &[(1, "30"), (61, "30")]), of("steady", &[(1, "1"), (2, "1")])]);
    assert_eq!(saved(found, "--values 1m").unwrap().functions[0].calls, [(0, 30), (60, 30)]);
}
