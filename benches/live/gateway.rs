//! A `preheat gateway` process whose functions run this benchmark's own executable.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

pub(crate) struct Gateway {
    pub(crate) address: SocketAddr,
    process: Child,
    folder: TempDir,
}

impl Gateway {
    /// Starts a gateway that serves the functions `f0`, `f1` and so on.
    pub(crate) fn start(functions: usize, idle: Duration) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let defaults =
            format!("command = [{:?}, 'serve']\nconcurrency = 0\nidle = '{idle:?}'", std::env::current_exe()?);
        let functions: String = (0..functions).map(|index| format!("[functions.f{index}]\n")).collect();
        std::fs::write(
            folder.path().join("preheat.toml"),
            format!("listen = '127.0.0.1:0'\nstate_folder = '.'\n[defaults]\n{defaults}\n{functions}"),
        )?;

        let mut command = Command::new(env!("CARGO_BIN_EXE_preheat"));
        let mut process = command.arg("gateway").current_dir(&folder).stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("cannot read the gateway's log")?).lines();
        let first_line = log.next().context("the gateway did not start")??;
        std::thread::spawn(move || log.count());
        let address =
            first_line.split(' ').find_map(|word| word.strip_prefix("http://")).with_context(|| first_line.clone())?;
        Ok(Self { address: address.parse()?, process, folder })
    }

    /// Returns a metric, summed over its labels.
    pub(crate) fn total(&self, metric: &str) -> Result<f64> {
        let request = ureq::get(format!("http://{}/metrics", self.address)).config().proxy(None).build();
        let text = request.call()?.body_mut().read_to_string()?;
        Ok(text.lines().filter_map(|line| line.strip_prefix(metric)?.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    /// Stops the gateway, and returns the number of recorded calls and the number of arrivals in the stored demand.
    #[tokio::main(flavor = "current_thread")]
    pub(crate) async fn stop_and_count(&mut self) -> Result<[i64; 2]> {
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        self.process.wait()?;
        let mut database =
            SqliteConnection::connect(&format!("sqlite://{}/preheat.db", self.folder.path().display())).await?;
        let counts = sqlx::query_as("SELECT (SELECT COUNT(*) FROM invocations), (SELECT SUM(arrivals) FROM demand)");
        Ok(counts.fetch_one(&mut database).await.map(|(rows, arrivals)| [rows, arrivals])?)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
