//! Reading access logs. The lines follow each maker's documented format.

use std::io::Write;

use preheat_traces::Trace;

use crate::{options, read_with};

const COMBINED: &str =
    r#"203.0.113.9 - - [01/Mar/2024:13:00:10 +0100] "GET /shop/cart?id=1 HTTP/1.1" 200 612 "-" "curl/8.5.0""#;
const TRAEFIK: &str = r#"10.0.0.1, 10.0.0.2 - - [01/Mar/2024:12:00:10 +0000] "POST /a HTTP/2.0" 200 0 "-" "an "odd" agent" 6033 "web@docker" "http://172.18.0.3:80" 1500ms"#;
const CADDY: &str = r#"{"level":"info","ts":1709294411.5,"logger":"http.log.access.log0","msg":"handled request","request":{"method":"GET","host":"Wiki.example.com:8443","uri":"/"},"duration":1.5,"status":200}"#;
const ISTIO: &str = r#"[2024-03-01T12:00:10.000Z] "GET /status HTTP/1.1" 200 - via_upstream - "-" 0 135 1500 4 "-" "curl/7.73.0" "8496-6d84" "api:8000" "10.44.1.27:80" outbound|8000||api.shop.svc.cluster.local 10.44.1.23:37652 10.0.45.184:8000 10.44.1.23:46520 - default"#;
const ALB: &str = r#"h2 2024-03-01T12:00:11.500000Z app/lb/50dc6c495c0c9188 [2001:db8::1]:2817 10.0.0.1:80 0.100 1.400 0.000 200 200 34 366 "GET https://www.example.com:443/a HTTP/2.0" "curl/7.46.0" ECDHE TLSv1.2 arn:aws:elasticloadbalancing:us-east-2:123456789012:targetgroup/shop/73e2d6bc24d8a067 "Root=1-5" "www.example.com" "-" 0 2024-03-01T12:00:10.000000Z "forward" "-" "-" "10.0.0.1:80" "200" "-" "-" TID_1"#;
const CLOUD_RUN: &str = r#"{"httpRequest":{"requestUrl":"https://api-xyz.a.run.app/x","latency":"1.500s"},"resource":{"type":"cloud_run_revision","labels":{"service_name":"api"}},"timestamp":"2024-03-01T12:00:10Z","logName":"projects/p/logs/run.googleapis.com%2Frequests"}"#;
const NGINX_ERROR: &str = "2024/03/01 12:00:09 [notice] 1#1: start worker processes";

/// Each call as its function, its arrival in seconds after 12:00 UTC, and its duration.
fn calls(trace: &Trace) -> Vec<String> {
    let start = (trace.first_minute * 60 - 1_709_294_400) as f64;
    let calls = trace.functions.iter().flat_map(|function| function.logged.iter().map(move |call| (function, call)));
    let describe = |(function, call): (&preheat_traces::Function, &preheat_traces::LoggedCall)| {
        let took = call.duration.map_or("?".into(), |duration| duration.as_secs_f64().to_string());
        format!("{} {} {took}", function.name, start + call.arrived.as_micros() as f64 / 1e6)
    };
    calls.map(describe).collect()
}

fn calls_in(log: &str, arguments: &str) -> Result<Vec<String>, String> {
    read_with(&[("access.log", log)], "access.log", arguments).map(|trace| calls(&trace))
}

#[test]
fn each_format_gives_the_arrival_the_duration_and_the_function() {
    let ingress = r#"10.244.0.1 - - [01/Mar/2024:12:00:12 +0000] "GET / HTTP/1.1" 200 17 "-" "curl/8.9.0" 78 2.000 [default-app-80] [] 10.244.0.1:80, 10.244.0.2:80 0, 17 0.001, 0.004 502, 200 99a7"#;
    let traefik_json = r#"{"Duration":1500000000,"RequestHost":"a.example.com","RequestPath":"/","RouterName":"r@docker","ServiceName":"web@docker","StartUTC":"2024-03-01T12:00:10.000000000Z","time":"2024-03-01T12:00:11Z"}"#;
    let console = "2024/03/01 12:00:11.500\t\x1b[34mINFO\x1b[0m\thttp.log.access\thandled request\t{\"request\": {\"host\": \"wiki\", \"uri\": \"/\"}, \"duration\": 1.5}";
    let envoy = r#"[2024-03-01T12:00:10.000Z] "POST /api HTTP/2" 204 - 154 0 1500 100 "10.0.35.28" "nsq2http" "cc21d9b0" "locations" "tcp://10.0.2.1:80""#;
    let envoy_json = r#"{"start_time":"2024-03-01T12:00:10.000Z","x-envoy-origin-path":"/",":authority":"a.example.com","response_flags":"-","duration":"1500","upstream_cluster":"httproute/shop/web/rule/0"}"#;
    for (line, arguments, expected) in [
        (COMBINED, "", "calls 10 ?"),
        (COMBINED.split(r#" "-""#).next().unwrap(), "", "calls 10 ?"),
        (&format!("{COMBINED} \"-\" rt=2.500 uct=\"0.001\""), "", "calls 7.5 2.5"),
        (&format!("{COMBINED} 2500000"), "", "calls 10 ?"),
        (&format!("{COMBINED} 2500000"), "--format Apache", "calls 10 2.5"),
        (&format!("Example.com:443 {COMBINED}"), "", "example.com 10 ?"),
        (&COMBINED.replace("- - [", "- Ann Lee ["), "", "calls 10 ?"),
        (&COMBINED.replace("curl/8.5.0", r#"a \" b [c] \\"#), "--function-from path", "shop 10 ?"),
        (COMBINED, "--function-from path:2", "cart 10 ?"),
        (&format!("{COMBINED} 1709294410.123 2.500"), "", "calls 7.5 2.5"),
        (&format!("2001:db8::a {COMBINED}"), "", "calls 10 ?"),
        (&format!("- {COMBINED}"), "", "calls 10 ?"),
        (&COMBINED.replace("GET /", "GET http://elsewhere.example/"), "", "calls 10 ?"),
        (&format!("time\tfunction\tmessage\n2024-03-01T12:00:20Z\tf\t{}", COMBINED.replace("curl/", "")), "", "f 20 ?"),
        (ingress, "", "default-app-80 10 2"),
        (TRAEFIK, "", "web@docker 10 1.5"),
        (traefik_json, "", "web@docker 10 1.5"),
        (traefik_json, "--function-from host", "a.example.com 10 1.5"),
        (traefik_json, "--function-column RouterName", "r@docker 10 1.5"),
        (CADDY, "", "wiki.example.com 10 1.5"),
        (CADDY, "--function-from none", "calls 10 1.5"),
        (console, "--time-zone Asia/Tokyo", "wiki 10 1.5"),
        (envoy, "", "locations 10 1.5"),
        (ISTIO, "", "api 10 1.5"),
        (ISTIO, "--function-from upstream", "api.shop.svc.cluster.local 10 1.5"),
        (envoy_json, "--function-from upstream", "httproute/shop/web/rule/0 10 1.5"),
        (ALB, "", "shop 10 1.5"),
        (&ALB.replace("0.100 1.400 0.000", "0.100 -1 -1"), "--function-from host", "www.example.com 10 1.5"),
        (CLOUD_RUN, "", "api 10 1.5"),
    ] {
        assert_eq!(calls_in(line, arguments), Ok(vec![expected.to_owned()]), "{line} {arguments}");
    }
}

#[test]
fn what_docker_and_kubernetes_put_around_a_line_is_removed() {
    for line in [TRAEFIK, CADDY, ISTIO] {
        for wrapped in [
            format!("\u{feff}\r\nproxy-1  | {line}\r\n"),
            format!("\x1b[36mproxy_1  |\x1b[0m 2024-03-01T12:00:12.123456789Z {line}"),
            format!("[pod/proxy-6rnkn/proxy] 2024-03-01T13:00:12.123456789+01:00 {line}"),
            format!("2024-03-01T12:00:12.1Z stdout F {line}"),
            serde_json::json!({ "log": format!("{line}\n"), "stream": "stdout" }).to_string(),
        ] {
            assert_eq!(calls_in(&wrapped, ""), calls_in(line, ""), "{wrapped}");
        }
    }
    let start_up = format!("db-1  | {NGINX_ERROR}\n").repeat(500);
    let stack = format!("Attaching to web-1\n{start_up}web-1 | {COMBINED}\nweb-2 | {COMBINED}\nadmin-ui-1|{COMBINED}");
    assert_eq!(calls_in(&stack, "").unwrap(), ["admin-ui 10 ?", "web 10 ?", "web 10 ?"]);
}

#[test]
fn lines_that_are_not_calls_are_counted_and_one_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    let unrouted = [TRAEFIK.replace("web@docker", "ping@internal"), TRAEFIK.replace("web@docker", "-")];
    let junk = TRAEFIK.replace("POST /a HTTP/2.0", r"\x16\x03\x01");
    let log = [NGINX_ERROR, TRAEFIK, "", &junk, &unrouted[0], &unrouted[1], &TRAEFIK[..60]].join("\n");
    std::fs::write(folder.path().join("a.log"), log).unwrap();
    let mut notes = Vec::new();
    let trace = Trace::read_with_notes(&folder.path().join("a.log"), &options([]), &mut notes).unwrap();
    assert_eq!(calls(&trace), ["web@docker 10 1.5"]);
    let has = |parts: [&str; 2]| notes.iter().any(|note| parts.iter().all(|part| note.contains(part)));
    assert!(has(["Skipped 3 lines with no request", "a.log, line 1: \"2024/03/01 12:00:09 [notice]"]), "{notes:?}");
    assert!(has(["Skipped 2 lines with a request that reached no function", "line 5"]), "{notes:?}");

    let error = CADDY.replace("http.log.access.log0", "http.log.error.log0");
    let inbound = ISTIO.replace("outbound|8000||api.shop.svc.cluster.local", "inbound|8000||");
    let own_output = CLOUD_RUN.replace("%2Frequests", "%2Fstdout");
    let entries: serde_json::Value = serde_json::from_str(&format!("[{own_output}, {CLOUD_RUN}]")).unwrap();
    for log in [format!("{error}\n{CADDY}"), format!("{ISTIO}\n{inbound}"), format!("{entries:#}")] {
        assert_eq!(calls_in(&log, "").unwrap().len(), 1, "{log}");
    }
    let called_twice = [ISTIO, ISTIO, &inbound, &inbound].join("\n");
    assert_eq!(calls_in(&called_twice, "").unwrap(), ["api 10 1.5"; 2]);
}

#[test]
fn a_rotated_folder_is_read_whole_and_its_error_log_is_skipped() {
    let at = |minute: u32| COMBINED.replace("13:00:10", &format!("13:{minute:02}:10")) + "\n";
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(at(0).as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    let mut files = vec![
        ("access.log", Vec::new()),
        ("access.log.1", at(1).into()),
        ("error.log", NGINX_ERROR.into()),
        ("server.log", r#"{"level":"info","time":"2024-03-01T12:00:00Z","message":"started"}"#.into()),
        ("access.log.2.gz", packed.clone()),
    ];
    assert_eq!(calls(&read_with(&files, "", "").unwrap()), ["calls 10 ?", "calls 70 ?"]);
    files.push(("access.log.3.gz", packed[..packed.len() - 9].to_vec()));
    assert!(read_with(&files, "", "").unwrap_err().contains("access.log.3.gz"));
}

#[test]
fn doubt_is_an_error_that_names_the_way_out() {
    let both = format!("proxy-1 | {TRAEFIK}\nweb-1 | {COMBINED}");
    assert!(calls_in(&both, "").unwrap_err().contains("may be the same calls: choose one with --format"));
    assert_eq!(calls_in(&both, "--format traefik").unwrap(), ["web@docker 10 1.5"]);
    assert!(calls_in(COMBINED, "--format alb").unwrap_err().contains("has no calls. Skipped 1 line with no request"));
    assert!(calls_in(COMBINED, "--function-from host").unwrap_err().contains("has no host"));
}

#[test]
fn a_time_without_an_offset_is_in_the_given_zone() {
    let log = "time\n2024-03-01 13:00:10\n2024-03-01 12:00:20 UTC\n2024-03-01T12:00:30Z\n";
    assert_eq!(calls_in(log, "--time-zone Europe/Berlin").unwrap(), ["calls 10 ?", "calls 20 ?", "calls 30 ?"]);
}
