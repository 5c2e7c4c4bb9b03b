use preheat_bench::{Replay, ReplayModel};
use preheat_traces::Trace;

use crate::{read, read_with};

const LOG: &str = "timestamp,function,duration_s\n\
    2024-03-01T12:07:05.25Z,cart,0.5\n2024-03-01T12:05:00Z,cart,2\n2024-03-01T12:06:30Z,mail,0.125\n";

fn log(text: &str, arguments: &str) -> Result<Trace, String> {
    read_with(&[("log", text)], "log", arguments)
}

fn rows(header: &str, row: impl Fn(f64, &str, f64) -> String) -> String {
    let calls = [(1_709_294_825.25, "cart", 0.5), (1_709_294_700.0, "cart", 2.0), (1_709_294_790.0, "mail", 0.125)];
    format!("{header}{}", calls.map(|(at, name, took)| row(at, name, took) + "\n").concat())
}

#[test]
fn a_logs_calls_are_replayed_at_their_own_times_and_for_their_own_durations() {
    let (trace, folder) = (log(LOG, "").unwrap(), tempfile::tempdir().unwrap());
    assert_eq!((trace.minutes, trace.first_minute % 60), (3, 5));
    let model = ReplayModel::default();
    Replay { export: Some(folder.path()), ..Replay::new(&trace, &model) }
        .run("keep-alive".parse().unwrap(), None)
        .unwrap();
    let calls = std::fs::read_to_string(folder.path().join("calls.csv")).unwrap();
    for call in [
        "cart,0.000000,15.000000,17.000000",
        "cart,125.250000,125.250000,125.750000",
        "mail,90.000000,105.000000,105.125000",
    ] {
        assert!(calls.contains(call), "{calls}");
    }
}

#[test]
fn logs_as_people_and_programs_write_them_give_the_clean_result() {
    let in_csv = [
        format!("Start time,March 2024\n{}", LOG.replace(',', "\t").replace("\t2\n", "\t2.000\n")),
        LOG.replace("duration_s", "duration")
            .replace(",2\n", ",2s\n")
            .replace("0.5", "0 days 00:00:00.500000")
            .replace("0.125", "PT0.125S"),
        rows("time,start,function,duration_s,ts\n", |at, name, took| format!("0.25,20,{name},{took},{at}")),
        format!("\u{feff}Calls of March\r\nDate,2024-03-01\r\n\r\n{}", LOG.replace('\n', "\r\n\r\n")),
        LOG.replace(',', ";").replace(";0.", ";0,").replace("timestamp", "TIME STAMP"),
        LOG.replace('T', " ").replace('Z', ""),
        LOG.replace("T12", "T13").replace('Z', "+01:00"),
        LOG.replace("2024-03-01T", "01.03.2024 ").replace('Z', " UTC"),
        LOG.replace("2024-03-01T", "[01/Mar/2024:").replace('Z', " +0000]"),
        LOG.replace("timestamp", "date,time").replace('T', ",").replace('Z', ""),
        LOG.replace("0.5", "500ms").replace(",2\n", ",2 s\ntimestamp,function,duration_s\n"),
        rows("Latency (ms),service,ts\n", |at, name, took| format!("{},{name},{}", took * 1e3, at * 1e3)),
        rows("name,start_time,end_time\n", |at, name, took| format!("{name},{at},{}", at + took)),
        rows("app,func,end_timestamp,duration\n", |at, name, took| format!("a,{name},{},{took}", at + took)),
    ];
    let object =
        |at, name: &str, took| format!(r#"{{"@timestamp": {at}, "faas": {{"name": "{name}"}}, "duration_s": {took}}}"#);
    let in_json = [
        format!(
            "{{\"@timestamp\": 1, \"msg\": \"ready\"}}\n{}",
            rows("", object).replacen("{", "{\"start\": 5, \"name\": \"x\", ", 1)
        ),
        format!("{{\"events\": [{}]}}", rows("", object).trim_end().replace('\n', ",")),
        format!("\u{feff}\r\n{}", rows("", object).replace('\n', "\r\n")),
        rows("[\n", |at, name, took| object(at, name, took) + ",").trim_end_matches([',', '\n']).to_owned() + "]",
    ];
    for text in in_csv.into_iter().chain(in_json) {
        assert_eq!(log(&text, ""), log(LOG, ""), "{text}");
    }
    let named = rows("when,who,how_long\n", |at, name, took| format!("{at},{name},{}", took * 1e3));
    assert_eq!(
        log(&named, "--time-column When --function-column who --duration-column how_long --duration-unit ms"),
        log(LOG, "")
    );
    let american = LOG.replace("2024-03-01T", "03/01/2024-").replace('Z', "");
    assert_eq!(log(&american, "--time-format %m/%d/%Y-%H:%M:%S"), log(LOG, ""));
}

#[test]
fn names_are_per_app_files_add_up_and_a_log_may_have_only_times() {
    let files = [
        ("a.csv", "app,func,end_timestamp,duration\nx,f,61,2\ny,f,5,0\n"),
        ("b.csv", "time\n3\n"),
        ("README", "Hello"),
    ];
    let functions = read(&files, "").unwrap().functions;
    let found: Vec<_> = functions
        .iter()
        .map(|f| (&*f.name, f.logged[0].arrived.as_micros(), f.logged[0].duration.map(|d| d.as_micros())))
        .collect();
    assert_eq!(
        found,
        [("calls", 3_000_000, None), ("x/f", 59_000_000, Some(2_000_000)), ("y/f", 5_000_000, Some(1000))]
    );
    assert_eq!(log("time\n20240301120010\n20240301130010\n", "").unwrap().minutes, 61);
    assert!(read(&[("a.csv", LOG), ("a.csv.gz", LOG)], "").unwrap_err().contains("a second copy"));
    assert_eq!(log("time,calls\n0,7\n120,0\n180,2\n", "").unwrap().functions[0].calls, [(0, 7), (3, 2)]);
}

#[test]
fn a_broken_log_gives_its_name_the_line_and_the_cause() {
    for (text, expected) in [
        (
            LOG.replace("2024-03-01T12:05:00Z", "03/01/2024 12:05:00"),
            r#"log, line 3: column "timestamp": expected a time"#,
        ),
        (LOG.replace("2024-03-01T12:05:00Z", "0"), "line 3: column \"timestamp\": expected a time within 400 days"),
        (
            LOG.replace("2024-03-01T12:05:00Z", "1.70929E+09"),
            "line 3: column \"timestamp\": expected a time with all its digits",
        ),
        (LOG.replace("mail", ""), "line 4: column \"function\": expected a name"),
        (LOG.replace("0.125", "-1"), "line 4: column \"duration_s\": expected a duration from zero"),
        ("time\n45352.5\n45352.6\n".into(), "a spreadsheet's days"),
        ("time\n".into(), "it has no calls"),
        ("{\"ts\": 1}\n\n{\"ts\": \"soon\"}\n".into(), "log, line 3: key \"ts\": expected a time"),
        ("{\"ts\": 1}\n{\"level\": 2}\n".into(), "log, line 2: key \"ts\": expected a time"),
        ("{\"ts\": 1}\n{\"ts\": 2\n{\"ts\": 3}".into(), "log, line 2: it is not JSON"),
        ("{\"a\":".repeat(500), "recursion limit"),
    ] {
        let message = log(&text, "").unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
#[ignore = "needs the public logs: make test-traces TRACES=FOLDER"]
fn on_real_traces_every_row_of_a_log_is_a_call() {
    for name in ["azure-2021-head.csv", "azure-llm-2023-code.csv"] {
        let path = format!("{}/call-logs/{name}", std::env::var("PREHEAT_TRACES").unwrap());
        let trace = Trace::read(&path, &Default::default()).unwrap();
        let figures = Replay::new(&trace, &ReplayModel::default()).run("kpa".parse().unwrap(), None).unwrap().total;
        assert_eq!(figures.calls as usize, std::fs::read_to_string(path).unwrap().lines().count() - 1);
    }
}

/// The durations of a log's calls, in milliseconds.
fn durations(text: &str, arguments: &str) -> Result<Vec<u64>, String> {
    let calls = log(text, arguments)?.functions.remove(0).logged;
    Ok(calls.iter().map(|call| call.duration.unwrap().as_micros() / 1000).collect())
}

#[test]
fn a_known_loggers_durations_are_read_in_its_own_unit() {
    let at = "2024-03-01T12:00:00Z";
    for line in [
        format!(r#"{{"start_time":"{at}","duration":120,"response_flags":"-","upstream_host":"h:80"}}"#),
        format!(r#"{{"log":{{"start_time":"{at}","duration":"120","upstream_cluster":"c"}}}}"#),
        r#"{"level":30,"time":1709294400000,"res":{"statusCode":200},"responseTime":120}"#.into(),
        format!(r#"{{"StartUTC":"{at}","Duration":120000000,"DownstreamStatus":200}}"#),
        format!(r#"{{"time_iso8601":"{at}","request_time":"0.120"}}"#),
        r#"{"ts":1709294400.5,"logger":"http.log.access","request":{"uri":"/"},"duration":0.12}"#.into(),
        format!(r#"{{"time":"{at}","latency":120000000,"latency_human":"120ms"}}"#),
        format!("start_time,end_time,duration\n{at},2024-03-01T12:00:00.12Z,120\n"),
    ] {
        assert_eq!(durations(&line, ""), Ok(vec![120]), "{line}");
    }
}

#[test]
fn the_line_that_fastify_logs_as_a_request_comes_in_is_not_a_second_call() {
    let lines = r#"{"level":30,"time":1709294400000,"reqId":"req-1","req":{"url":"/"},"msg":"incoming request"}
        {"level":30,"time":1709294400120,"reqId":"req-1","responseTime":120.4,"msg":"request completed"}"#;
    assert_eq!(durations(lines, ""), Ok(vec![120]));
}

#[test]
fn the_unit_of_any_other_bare_duration_is_asked_for() {
    for text in ["time,duration\n0,0\n5,120\n", "{\"ts\":0,\"latency\":0}\n\n{\"ts\":5,\"latency\":120.0}"] {
        let message = durations(text, "").unwrap_err();
        assert!(message.contains("log, line 3") && message.contains("pass --duration-unit"), "{message}");
        assert_eq!(durations(text, "--duration-unit ms"), Ok(vec![1, 120]));
    }
}

#[test]
fn stray_rows_do_not_stretch_a_log_but_a_weekend_or_a_rare_call_does() {
    const DAY: u64 = 86_400;
    let minutes = |others: &[u64]| {
        let hour = (0..60).map(|minute| 400 * DAY + 60 * minute);
        let times = String::from_iter(others.iter().copied().chain(hour).map(|at| format!("{at}\n")));
        log(&format!("time\n{times}"), "").unwrap().minutes
    };
    assert_eq!([&[35 * DAY][..], &[765 * DAY], &[220 * DAY, 580 * DAY]].map(minutes), [60; 3]);
    assert_eq!(minutes(&[397 * DAY]), 3 * 1440 + 60);
    assert_eq!(minutes(&Vec::from_iter((0..30).map(|second| 397 * DAY + second))), 3 * 1440 + 60);
    assert_eq!(log(&format!("time\n0\n60\n{}\n", 30 * DAY), "").unwrap().minutes, 30 * 1440 + 1);
}

#[test]
fn a_logger_that_writes_its_line_when_a_call_ends_has_the_call_arrive_before_that() {
    let arrival = |line: &str| log(line, "").unwrap().functions[0].logged[0].arrived.as_micros() / 1_000_000;
    assert_eq!(arrival(r#"{"time_iso8601":"2024-03-01T12:00:50Z","request_time":"20.000"}"#), 30);
    assert_eq!(arrival(r#"{"level":30,"time":1709294450000,"responseTime":20000}"#), 30);
    assert_eq!(arrival(r#"{"start_time":"2024-03-01T12:00:50Z","duration":20000,"response_flags":"-"}"#), 50);
}

#[test]
fn a_loggers_lines_that_are_not_calls_are_left_out() {
    for (call, other) in [
        (
            r#"{"timestamp":"2024-03-01T12:00:50Z","httpRequest":{"latency":"0.12s"}}"#,
            r#"{"timestamp":"2024-03-01T12:00:50Z","textPayload":"hello"}"#,
        ),
        (
            r#"{"ts":1709294450,"logger":"http.log.access","request":{"uri":"/"},"duration":0.12}"#,
            r#"{"ts":1709294450,"logger":"http.log.error","request":{"uri":"/"},"duration":0.12}"#,
        ),
        (
            r#"{"level":30,"time":1709294450000,"responseTime":120}"#,
            r#"{"level":30,"time":1709294450000,"msg":"a query","duration":3}"#,
        ),
        (
            r#"{"time":"2024-03-01T12:00:50Z","DownstreamStatus":200,"Duration":120000000,"ServiceName":"f"}"#,
            r#"{"time":"2024-03-01T12:00:50Z","DownstreamStatus":404,"Duration":1000}"#,
        ),
    ] {
        assert_eq!(log(&format!("{other}\n{call}\n{call}"), ""), log(&format!("{call}\n{call}"), ""), "{other}");
    }
}
