//! Times a real gateway where milliseconds matter: waking, retiring and recording. Run it with `make bench`.

mod function;
mod gateway;

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::function::{Client, serve};
use crate::gateway::Gateway;

const WAKINGS: usize = 500;
const MANY_FUNCTIONS: usize = 500;
/// The idle timeout, which is longer than it takes to wake all the functions one after another.
const IDLE: Duration = Duration::from_secs(25);
const CALLS_PER_SECOND: u32 = 8000;
const RECORDED_SECONDS: u32 = 10;

fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() == Some("serve") {
        return serve();
    }
    compare_delivery()?;
    compare_one_function_with_many()?;
    record_at_a_steady_rate()
}

/// Measures the time from an instance accepting connections to the waiting call reaching it.
fn compare_delivery() -> Result<()> {
    let gateway = Gateway::start(1, Duration::ZERO)?;
    let mut client = Client::connect(gateway.address)?;
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..WAKINGS {
        ours.push(client.call("f0")?);
        peer.push(delivery_without_a_gateway()?);
    }
    println!("From \"instance accepts\" to \"call delivered\", {WAKINGS} times each:");
    compare(("preheat", ours), ("a caller that retries every millisecond", peer));
    Ok(())
}

fn delivery_without_a_gateway() -> Result<Duration> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut instance =
        Command::new(std::env::current_exe()?).arg("serve").env("PORT", address.port().to_string()).spawn()?;
    let deadline = Instant::now() + Duration::from_secs(10);
    while TcpStream::connect(address).is_err() && Instant::now() < deadline {
        sleep(Duration::from_millis(1));
    }
    let delivery = Client::connect(address).and_then(|mut client| client.call("f0"));
    instance.kill()?;
    instance.wait()?;
    delivery
}

fn compare_one_function_with_many() -> Result<()> {
    let (one, many) = (Gateway::start(1, Duration::ZERO)?, Gateway::start(MANY_FUNCTIONS, IDLE)?);
    let (mut one_client, mut many_client) = (Client::connect(one.address)?, Client::connect(many.address)?);
    let timed = |client: &mut Client, function: &str| {
        let began = Instant::now();
        client.call(function).map(|_| began.elapsed())
    };
    let (mut among_many, mut alone) = (Vec::new(), Vec::new());
    for index in 0..MANY_FUNCTIONS {
        among_many.push(timed(&mut many_client, &format!("f{index}"))?);
        alone.push(timed(&mut one_client, "f0")?);
    }
    println!("\nA whole cold call, {MANY_FUNCTIONS} times each:");
    compare((&format!("among {MANY_FUNCTIONS} functions"), among_many), ("with one function", alone));

    // These calls are warm and quick, so all the instances become due to stop at about the same moment.
    for index in 0..MANY_FUNCTIONS {
        many_client.call(&format!("f{index}"))?;
    }
    let (due, warm) = (Instant::now() + IDLE, many.total("preheat_instances")?);
    sleep(IDLE);
    while many.total("preheat_instances")? > 0.0 {
        ensure!(due.elapsed() < Duration::from_secs(60), "the pools never reached zero");
    }
    println!("  {warm} instances were all gone {:.0?} after the last one was due", due.elapsed());
    Ok(())
}

fn record_at_a_steady_rate() -> Result<()> {
    const CALLERS: u32 = 8;
    let mut gateway = Gateway::start(1, Duration::from_secs(60))?;
    Client::connect(gateway.address)?.call("f0")?;
    let began = Instant::now();
    let caller = || -> Result<()> {
        let mut client = Client::connect(gateway.address)?;
        for call in 0..CALLS_PER_SECOND * RECORDED_SECONDS / CALLERS {
            sleep((Duration::from_secs(1) * CALLERS * call / CALLS_PER_SECOND).saturating_sub(began.elapsed()));
            client.call("f0")?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS).map(|_| scope.spawn(caller)).collect();
        callers
            .into_iter()
            .try_for_each(|caller| caller.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    let (seconds, calls) = (began.elapsed().as_secs_f64(), gateway.total("preheat_calls_total")?);
    let [rows, arrivals] = gateway.stop_and_count()?;
    println!("\nRecording in SQLite at {:.0} calls a second:", calls / seconds);
    println!("  {calls} calls, {rows} rows, {arrivals} arrivals in the demand");
    Ok(())
}

fn compare(ours: (&str, Vec<Duration>), peer: (&str, Vec<Duration>)) {
    let [ours, peer] = [ours, peer].map(|(name, mut times)| {
        times.sort_unstable();
        let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1000.0);
        println!("  {name:<40} median {median:5.1} ms, p99 {tail:5.1} ms");
        (median, tail)
    });
    println!("  {:<40} median {:5.2},    p99 {:5.2}", "ratio", ours.0 / peer.0, ours.1 / peer.1);
}
