//! Runs any program that serves HTTP on `$PORT` as a local process.

mod handle;
mod keeper;
mod port;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use preheat_core::Exit;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use self::handle::ProcessHandle;
use self::keeper::Report;
use self::port::Port;
use crate::output::{self, Mask};
use crate::tasks::{InstanceContext, Runner};
use crate::{Secret, until_accepting};

pub use self::handle::Reclaimable;
pub use self::keeper::{KEEPER_NAME, run_keeper};

/// The variables that hold Preheat's own credentials for its database, Prometheus and Kubernetes.
const OWN_CREDENTIALS: [&str; 6] =
    ["PGPASSWORD", "PGPASSFILE", "PGSSLCERT", "PGSSLKEY", "PROMETHEUS_TOKEN", "KUBECONFIG"];

/// A program whose instances each run under a keeper process. The keeper is this same executable, which must call
/// [`run_keeper`] when it is started under the name [`KEEPER_NAME`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    /// The program and its arguments, which are run without a shell. `$PORT` in them is replaced by the port.
    pub command: Vec<String>,
    /// Variables that are added to the environment inherited from the gateway.
    pub env: BTreeMap<String, String>,
    /// Secret variables that are added to the environment. Their values are masked in the output.
    pub secret_env: BTreeMap<String, Secret>,
    /// The working directory.
    pub directory: PathBuf,
    /// The port that the program listens on. The default is a free one for each instance.
    pub port: Option<u16>,
}

impl Runner for Arc<Program> {
    async fn run(&self, instance: &InstanceContext) -> Result<Exit> {
        let port = self.port.map_or_else(Port::claim, Port::claim_fixed).context("cannot launch it")?;
        let (mut keeper, mut socket) = self.launch(instance, port.address.port()).context("cannot launch it")?;
        let (reports, mut stop_requests) = socket.split();
        let keeper_pid = keeper.id().and_then(|id| Pid::from_raw(id.cast_signed()));

        let announce = async {
            until_accepting(port.address).await;
            instance.observer.clone().ready(instance.id, port.address);
            std::future::pending::<()>().await;
        };
        let stop_when_asked = async {
            instance.stop.run_until_cancelled(announce).await;
            let _ = stop_requests.write_u64(instance.stop_timeout().as_millis() as u64).await;
            std::future::pending().await
        };
        let until_ended = async {
            let mut group = None;
            let mut lines = BufReader::new(reports).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(Report::Launched(pid)) => {
                        group = Pid::from_raw(pid);
                        if let Some((keeper, group)) = keeper_pid.zip(group) {
                            instance.observer.launched(instance.id, Arc::new(ProcessHandle::new(keeper, group)));
                        }
                    }
                    Ok(Report::Ended(exit)) => return exit,
                    Err(_) => {}
                }
            }
            if let Some(group) = group {
                let _ = kill_process_group(group, Signal::KILL);
            }
            Exit::Other("its keeper process was killed".into())
        };
        let exit = tokio::select! {
            exit = until_ended => exit,
            never = stop_when_asked => never,
        };
        keeper.wait().await?;
        Ok(exit)
    }
}

impl Program {
    fn launch(&self, instance: &InstanceContext, port: u16) -> io::Result<(Child, UnixStream)> {
        let (socket, keepers_socket) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let (output, output_writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let port = port.to_string();

        // An upgrade may have replaced the file that the gateway was started from, so that path is not used.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(KEEPER_NAME).args(self.command.iter().map(|argument| with_port(argument, &port)));
        // Python buffers its output when that goes to a pipe, and loses the buffer on SIGTERM.
        command.current_dir(&self.directory).env("PYTHONUNBUFFERED", "1");
        // A function must not inherit the gateway's settings and credentials.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PREHEAT_") || OWN_CREDENTIALS.iter().any(|own| name == *own) {
                command.env_remove(name);
            }
        }
        command.envs(&self.env);
        command.envs(self.secret_env.iter().map(|(name, secret)| (name, secret.expose_text()))).env("PORT", &port);
        command.stdin(OwnedFd::from(keepers_socket)).stdout(output_writer.try_clone()?).stderr(output_writer);
        // The keeper gets its own process group, or Ctrl-C would stop it before the gateway has drained the instance.
        let keeper = command.process_group(0).spawn()?;

        tokio::spawn(output::forward(
            output,
            Mask::new(self.secret_env.values()),
            instance.id,
            instance.observer.clone(),
        ));
        Ok((keeper, UnixStream::from_std(socket)?))
    }
}

/// Replaces `$PORT` and `${PORT}`, but not the start of a longer name such as `$PORTAL`.
fn with_port(argument: &str, port: &str) -> String {
    let argument = argument.replace("${PORT}", port);
    let mut pieces = argument.split("$PORT");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let is_longer_name = piece.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_');
        done + if is_longer_name { "$PORT" } else { port } + piece
    })
}

#[test]
fn only_the_port_is_replaced() {
    assert_eq!(with_port("--bind=:$PORT ${PORT}0 $PORTAL $HOME", "80"), "--bind=:80 800 $PORTAL $HOME");
}
