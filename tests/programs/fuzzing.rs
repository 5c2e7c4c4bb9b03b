//! Fuzz tests of Preheat's own parsers. The parsers of HTTP/1.1, the config file, task traces and quantities are fuzzed
//! in their own crates.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use preheat_core::{Duration, PolicySpec, Schedule, Time};
use preheat_gateway::{CallbackHost, HostName, RemoteTarget, RequestPath, TokenHash};
use preheat_testkit::fuzz;
use preheat_traces::{Trace, TraceOptions};

use crate::running::*;

fn survives_being_written<T: FromStr + Display + PartialEq + Debug>(samples: &[&str], use_it: impl Fn(&T)) {
    fuzz(samples, 3000, |bytes| {
        let Ok(value) = text(bytes).parse::<T>() else { return false };
        assert_eq!(value.to_string().parse::<T>().ok().as_ref(), Some(&value));
        use_it(&value);
        true
    });
}

#[test]
fn settings_are_refused_or_read_back_as_they_are_written() {
    survives_being_written::<Duration>(&["1h 30m", "1.5s", "never"], |_| {});
    survives_being_written::<Time>(&["2026-01-31T12:00:00.5+01:00"], |_| {});
    survives_being_written::<PolicySpec>(&["kpa+floor:delay=5m,target=50%,lag=15s", "hpaqt:efficiency=2.5"], |_| {});
    survives_being_written::<preheat_backends::ImageName>(&["host.example:5000/team/app:1.2"], |_| {});
    survives_being_written::<Schedule>(
        &["Mon-Fri,Sun 22:00-06:30 Europe/Berlin min=2; 00:00-24:00 UTC min=1"],
        |schedule| {
            for now in [Time::ZERO, "2026-03-29T01:00:00Z".parse().unwrap()] {
                assert!(schedule.floor(now, Duration::MINUTE).1 > now);
            }
            schedule.floor(Time::NEVER, Duration::FOREVER);
        },
    );
}

#[test]
fn addresses_are_read_or_refused() {
    fn of<T: TryFrom<String>>(sample: &str) {
        fuzz(&[sample], 3000, |bytes| T::try_from(text(bytes)).is_ok());
    }
    of::<HostName>("*.apps.example");
    of::<CallbackHost>("10.0.0.7:9000");
    of::<RemoteTarget>("http://shop.example:8080/function/cart");
    of::<RequestPath>("/healthz?deep=1");
    of::<TokenHash>(&"0a".repeat(32));
    let databases = ["sqlite://data/a.db?mode=rwc", "postgres://me:secret@db:5433/x"];
    fuzz(&databases, 3000, |bytes| preheat_storage::Database::parse(&text(bytes), "/".as_ref()).is_ok());
}

#[test]
fn traces_are_read_or_refused_with_their_name() {
    let site = Site::new(SQLITE, "");
    let samples = [
        "HashOwner,HashApp,HashFunction,Trigger,1,2,3\no,app,f,http,0,\"1,200\",1\no,other,g,timer,2,0,0\n",
        "timestamp,function,duration\n2024-03-01T12:07:05.25Z,cart,500ms\n2024-03-01T12:05:00+01:00,mail,PT2S\n",
        "Calls\ndate;time;service;Latency (ms)\n01.03.2024;12:07:05;cart;0,5\n13.03.2024;12:05:00;mail;2\n",
        "app,func,end_timestamp,duration\na,f,0.5,0.25\na,g,70.5,1\n",
        "{\"@timestamp\": 1709294825.25, \"faas\": {\"name\": \"f\"}, \"duration_s\": 0.5}\n{\"@timestamp\": 1709294900, \"faas\": {\"name\": \"g\"}}\n",
        r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"__name__":"calls_total","function":"f"},"values":[[600,"5"],[660,"9"],[720,"2"]]}]}}"#,
    ];
    fuzz(&samples, 3000, |bytes| {
        std::fs::write(site.path("calls"), bytes).unwrap();
        let read = Trace::read(site.path("calls"), &TraceOptions::default());
        read.map_err(|error| assert!(format!("{error:#}").contains("calls"), "{error:#}")).is_ok()
    });
}
