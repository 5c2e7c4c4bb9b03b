//! `--live`: plays a trace through a real gateway, and reads the figures from its metrics.

mod metrics;
mod stand_in;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration as StdDuration, SystemTime};

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::Uri;
use hyper::body::Bytes;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use preheat_common::{http, progress_bar};
use preheat_core::{Duration, Time};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use self::metrics::{MetricsReader, Reading};
use crate::replay::Arrivals;
use crate::{Figures, Replay, gateway_config};

pub use self::stand_in::{StandInArgs, StandInConfigArgs};

pub(crate) const DEFAULT_SPEED: u32 = 60;
const MAX_CALLS_PER_SECOND: f64 = 5000.0;
const MAX_CALLS_IN_FLIGHT: usize = 10_000;
/// How long a call may go unanswered beyond its own duration.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

type Client = hyper_util::client::legacy::Client<HttpConnector, Empty<Bytes>>;

pub(crate) fn gateway_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.query().is_none());
    url.ok_or_else(|| "expected a gateway's address, such as http://127.0.0.1:8080".to_owned())
}

pub(crate) fn speed(text: &str) -> Result<u32, String> {
    let speed = text.parse().ok().filter(|speed| 60_u32.checked_rem(*speed) == Some(0));
    speed.ok_or_else(|| {
        "expected a number that divides 60, so that each minute of the trace takes whole seconds".to_owned()
    })
}

/// Plays the trace through the gateway, sending each call as `GET /function/NAME/?seconds=DURATION`.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn play(url: &Url, replay: &Replay<'_>) -> Result<Figures> {
    check_rate(replay)?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(StdDuration::from_secs(10)));
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
    let names: Vec<String> =
        replay.trace.functions.iter().map(|function| gateway_config::name(&function.name)).collect();
    let metrics = MetricsReader { client: &client, gateway: &http::display_url(url), names: &names };
    metrics.read().await?;

    // Start on a slot boundary, so that the trace's minutes line up with the gateway's slots.
    let Replay { model, trace, score_from, .. } = *replay;
    let (slot, now) = (model.slots().length, Time::from(SystemTime::now()));
    let origin = Instant::now() + StdDuration::from(now.floor(slot) + slot - now);
    let [from, until] = [score_from, trace.end()].map(|time| model.sped_up_time(time));
    eprintln!("Sending calls to {} for {}", metrics.gateway, until - Time::ZERO);
    let read_at = async |time: Time| {
        sleep_until(instant(origin, time)).await;
        metrics.read().await
    };
    let window = async { Ok([read_at(from).await?, read_at(until).await?]) };
    let ([first, last], sent) = tokio::try_join!(window, send(&metrics, replay, origin))?;
    // The gateway counts a call when it ends, so read the metrics again now that all calls have ended.
    let settled = metrics.read().await?;

    let (prices, speed) = (model.prices(), f64::from(model.speed));
    let total = |reading: &Reading, metric: &str| reading.get(metric).copied().unwrap_or(0.0);
    let rise = |later: &Reading, metric: &str| total(later, metric) - total(&first, metric);
    let idle_usd = rise(&last, "preheat_idle_gb_seconds_total") * speed * prices.idle;
    ensure!(
        rise(&settled, "preheat_starts_total") >= 0.0 && idle_usd >= 0.0,
        "the gateway was restarted during the run"
    );
    Ok(Figures {
        idle_usd,
        cost_usd: idle_usd + rise(&last, "preheat_busy_gb_seconds_total") * speed * prices.busy,
        starts: rise(&last, "preheat_starts_total") as u64,
        cold_starts: rise(&settled, "preheat_cold_starts_total") as u64,
        late_calls: rise(&settled, "preheat_late_calls_total") as u64,
        wait_seconds: rise(&settled, "preheat_call_wait_seconds_sum") * speed,
        ..sent
    })
}

fn check_rate(replay: &Replay<'_>) -> Result<()> {
    let mut minutes = vec![0.0; replay.trace.minutes as usize];
    let counts = replay.trace.functions.iter().flat_map(|function| &function.calls);
    counts.for_each(|&(minute, calls)| minutes[minute as usize] += f64::from(calls));
    let rate = minutes.into_iter().fold(0.0, f64::max) / replay.model.slots().length.as_secs_f64();
    ensure!(
        rate <= MAX_CALLS_PER_SECOND,
        "a live run would reach {rate:.0} calls a second, but the limit is {MAX_CALLS_PER_SECOND}: \
        lower --speed, or --pick fewer functions"
    );
    Ok(())
}

fn instant(origin: Instant, time: Time) -> Instant {
    origin + StdDuration::from(time - Time::ZERO)
}

/// Sends every call on time, whether or not earlier calls have been answered. Counts the scored calls and their
/// failures.
async fn send(metrics: &MetricsReader<'_>, replay: &Replay<'_>, origin: Instant) -> Result<Figures> {
    let Replay { model, trace, score_from, .. } = *replay;
    let mut arrivals: Vec<_> = trace.functions.iter().map(|function| Arrivals::new(function, model)).collect();
    let mut due: BinaryHeap<_> =
        arrivals.iter().zip(0..).map(|(calls, index)| Reverse((calls.next_at(), index))).collect();
    let (mut figures, mut behind, mut in_flight) = (Figures::default(), 0_u64, JoinSet::new());
    let progress = progress_bar("live", trace.minutes.into())?;

    while let Some(Reverse((at, index))) = due.pop().filter(|next: &Reverse<(Time, usize)>| next.0.0 < Time::NEVER) {
        let duration = arrivals[index].take();
        due.push(Reverse((arrivals[index].next_at(), index)));
        let uri =
            format!("{}/function/{}/?seconds={:.6}", metrics.gateway, metrics.names[index], duration.as_secs_f64());
        sleep_until(instant(origin, at)).await;

        let scored = u64::from(at >= model.sped_up_time(score_from));
        figures.calls += scored;
        behind += scored * u64::from(Duration::from(instant(origin, at).elapsed()) > model.slots().length / 20);
        let answered = timeout((duration + ANSWER_TIMEOUT).into(), call(metrics.client.clone(), uri.parse()?));
        in_flight.spawn(async move { scored * u64::from(!matches!(answered.await, Ok(Ok(())))) });
        while let Some(failed) = in_flight.try_join_next() {
            figures.refused_calls += failed?;
        }
        ensure!(
            in_flight.len() <= MAX_CALLS_IN_FLIGHT,
            "over {MAX_CALLS_IN_FLIGHT} calls are unanswered: lower --speed"
        );
        progress.set_position(at.index(model.slots().length));
    }
    figures.refused_calls += in_flight.join_all().await.into_iter().sum::<u64>();
    if behind * 100 > figures.calls {
        eprintln!("{behind} of the calls were sent well behind schedule, which distorts the figures: lower --speed");
    }
    Ok(figures)
}

async fn call(client: Client, uri: Uri) -> Result<()> {
    let (head, mut body) = client.get(uri).await?.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    head.status.is_success().then_some(()).context("the call failed")
}
