//! The programs whose logs can be recognised by their keys, and the unit in which each writes a bare duration.

use super::time::Unit;

/// A program that writes logs.
pub(super) struct Logger {
    pub(super) name: &'static str,
    pub(super) unit: Unit,
    /// Whether the program also logs lines that are not calls, such as when a request comes in. They have no duration.
    pub(super) logs_other_lines: bool,
    /// Whether a line's time is when it was written, which is at the call's end.
    pub(super) stamps_the_end: bool,
    /// The heading of the duration column.
    duration: &'static str,
    /// The program's logs have all the headings of one of these groups. Headings are normalised, and `+` joins a group.
    signatures: &'static str,
}

const fn logger(name: &'static str, duration: &'static str, unit: Unit, signatures: &'static str) -> Logger {
    Logger { name, unit, logs_other_lines: false, stamps_the_end: false, duration, signatures }
}

const LOGGERS: [Logger; 10] = [
    logger("Azure Functions 2021", "duration", Unit::SECOND, "app+func+endtimestamp"),
    logger(
        "Envoy",
        "duration",
        Unit::MILLISECOND,
        "responseflags upstreamcluster upstreamservicetime xenvoyupstreamservicetime upstreamhost+responsecode \
        starttime+responsecode+bytesreceived",
    ),
    logger("Traefik", "duration", Unit::NANOSECOND, "downstreamstatus originduration routername+startutc"),
    Logger {
        logs_other_lines: true,
        ..logger("Caddy", "duration", Unit::SECOND, "logger+ts+request.uri").at_the_end()
    },
    logger("Application Insights", "duration", Unit::MILLISECOND, "resultcode+operationname performancebucket"),
    logger("AWS Lambda", "duration", Unit::MILLISECOND, "billedduration"),
    Logger { logs_other_lines: true, ..logger("Google Cloud", "latency", Unit::SECOND, "httprequest.latency") },
    logger("Echo", "latency", Unit::NANOSECOND, "latencyhuman").at_the_end(),
    logger(
        "nginx",
        "requesttime",
        Unit::SECOND,
        "remoteaddr timelocal timeiso8601 msec bodybytessent requesturi upstreamresponsetime httpuseragent",
    )
    .at_the_end(),
    Logger {
        logs_other_lines: true,
        ..logger("pino", "responsetime", Unit::MILLISECOND, "level+time pid+hostname reqid res.statuscode req.url")
            .at_the_end()
    },
];

impl Logger {
    const fn at_the_end(self) -> Self {
        Self { stamps_the_end: true, ..self }
    }

    /// Finds the logger that writes these headings. `duration` is the index of the duration's heading.
    pub(super) fn recognise(headings: &[String], duration: usize) -> Option<&'static Self> {
        // A log shipper may have put the whole line under a key of its own.
        let prefix = headings[duration].rfind('.').map_or("", |point| &headings[duration][..=point]);
        let has = |name: &str| {
            let is_nested_key = |heading: &String| name.contains('.') && heading.ends_with(name);
            headings.iter().any(|heading| heading.strip_prefix(prefix) == Some(name) || is_nested_key(heading))
        };
        LOGGERS.iter().find(|logger| {
            headings[duration][prefix.len()..] == *logger.duration
                && logger.signatures.split(' ').any(|group| group.split('+').all(has))
        })
    }
}
