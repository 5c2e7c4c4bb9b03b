//! Real processes that stand in for a trace's functions, and the config of a gateway that runs them.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Args;
use preheat_core::{Duration, PolicySpec};
use preheat_traces::{Trace, TraceOptions};

use crate::{ReplayModel, gateway_config};

/// The `max` that is used when no limit is given. It is low enough for one machine to run.
const MAX_PROCESSES: u32 = 200;

/// The arguments of `preheat trace config`.
#[derive(Args, Debug)]
pub struct StandInConfigArgs {
    /// The trace, in any form that `preheat replay` reads
    trace: PathBuf,
    /// The policy of every function
    #[arg(long, default_value = "hprl-cas", value_name = "P")]
    policy: PolicySpec,
    /// The --speed of the live run
    #[arg(long, default_value_t = super::DEFAULT_SPEED, value_name = "N", value_parser = super::speed)]
    speed: u32,
    /// The address for the gateway to listen on
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: SocketAddr,
    #[command(flatten)]
    trace_options: TraceOptions,
    #[command(flatten)]
    model: ReplayModel,
}

impl StandInConfigArgs {
    /// Prints the config.
    pub fn run(&self) -> Result<()> {
        ensure!(self.policy.runs_live(), "{} is only for replays; a gateway cannot run it", self.policy);
        let model = ReplayModel { speed: self.speed, ..self.model.clone() };
        model.defaults.check()?;
        let trace = Trace::read(&self.trace, &self.trace_options)?;
        // A JSON string is also a valid TOML string.
        let program = serde_json::to_string(&std::env::current_exe()?)?;

        let shared = model.settings(&Default::default(), self.policy);
        let mut text =
            format!("listen = \"{}\"\ndatabase = \"sqlite://live-{}.db\"\n\n", self.listen, self.listen.port());
        text += &format!("[scaler]\nslot = \"{}\"\n{}\n", model.slots().length, gateway_config::prices(model.prices()));
        text += &format!("[defaults]\n{}max = {}\n", gateway_config::defaults(&shared), MAX_PROCESSES.max(shared.min));
        text += &format!("queue = {}\nqueue_timeout = \"{}\"\n", shared.queue, shared.queue_timeout);
        text += "start_timeout = \"never\"\nresponse_timeout = \"never\"\n";
        for function in &trace.functions {
            let (settings, start_time) = (model.settings(function, self.policy), model.start_time_of(function));
            text += &gateway_config::function(
                &function.name,
                &settings,
                model.defaults.given_max().unwrap_or(MAX_PROCESSES),
            );
            text += &format!("command = [{program}, \"trace\", \"stand-in\", \"{start_time}\"]\n");
        }
        Ok(write!(io::stdout(), "{text}")?)
    }
}

/// The arguments of `preheat trace stand-in`.
#[derive(Args, Debug)]
pub struct StandInArgs {
    /// How long to wait before listening on $PORT
    start_time: Duration,
}

impl StandInArgs {
    /// Serves calls, and answers each after the delay that its `?seconds=` parameter gives.
    pub fn run(&self) -> Result<()> {
        let port: u16 = std::env::var("PORT")
            .ok()
            .and_then(|port| port.parse().ok())
            .context("set $PORT to the port to listen on")?;
        thread::sleep(self.start_time.into());
        for stream in TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.incoming() {
            let stream = stream?;
            thread::spawn(move || answer(&stream));
        }
        Ok(())
    }
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(request) = lines.next().transpose()? {
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let seconds = request.split([' ', '?', '&']).find_map(|word| word.strip_prefix("seconds=")?.parse().ok());
        thread::sleep(Duration::from_secs_f64(seconds.unwrap_or(0.0)).into());
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
    }
    Ok(())
}
