//! Runs any program that serves HTTP on `$PORT` as a local process.

mod keeper;
mod output;
mod port;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Exit, InstanceId};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;

use self::keeper::Report;
use self::port::Port;
use crate::{Backend, Observer, Resize, until_accepting};

pub use self::keeper::{KEEPER_NAME, run_keeper};

/// How a function's instances are run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// The program and its arguments, with no shell between. `$PORT` in them stands for the port.
    pub command: Vec<String>,
    /// Added to the gateway's own environment.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub directory: PathBuf,
}

/// Runs each instance under a keeper: this same executable again, which must call [`run_keeper`] when
/// it finds itself started as [`KEEPER_NAME`].
pub struct ProcessBackend(Arc<Processes>);

struct Processes {
    function: Arc<str>,
    program: Program,
    /// Dropping a sender asks its instance to stop.
    running: Mutex<HashMap<InstanceId, oneshot::Sender<()>>>,
}

impl ProcessBackend {
    /// Starts nothing yet.
    pub fn new(function: Arc<str>, program: Program) -> Self {
        Self(Arc::new(Processes { function, program, running: Mutex::default() }))
    }
}

impl Backend for ProcessBackend {
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>) {
        let mut running = self.0.running.lock();
        for id in resize.start {
            let (stop, stop_asked) = oneshot::channel();
            running.insert(id, stop);
            let (processes, observer) = (self.0.clone(), observer.clone());
            tokio::spawn(async move {
                let ended = processes.run(id, stop_asked, &observer).await;
                processes.running.lock().remove(&id);
                observer.gone(id, ended.unwrap_or_else(|error| Exit::Other(format!("cannot launch it: {error}"))));
            });
        }
        for id in resize.victims {
            running.remove(&id);
        }
    }
}

impl Processes {
    async fn run(
        &self,
        id: InstanceId,
        stop_asked: oneshot::Receiver<()>,
        observer: &Arc<dyn Observer>,
    ) -> io::Result<Exit> {
        let port = Port::claim()?;
        let (mut keeper, mut socket) = self.launch(id, port.address.port())?;
        let (reports, mut orders) = socket.split();

        let announce = async {
            until_accepting(port.address).await;
            observer.clone().ready(id, port.address);
            std::future::pending::<()>().await;
        };
        let stop_when_asked = async {
            tokio::select! {
                _ = stop_asked => {}
                () = announce => {}
            }
            let _ = orders.write_all(b"\n").await;
            std::future::pending().await
        };
        let until_ended = async {
            let mut group = None;
            let mut lines = BufReader::new(reports).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(Report::Launched(pid)) => group = Pid::from_raw(pid),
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

    fn launch(&self, id: InstanceId, port: u16) -> io::Result<(Child, UnixStream)> {
        let (socket, keepers_socket) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let (output, output_writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let port = port.to_string();

        // Not the path that it was started from, which an upgrade may have replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(KEEPER_NAME).args(self.program.command.iter().map(|argument| with_port(argument, &port)));
        // Python holds its output back when that goes to a pipe, and loses it on SIGTERM.
        command.current_dir(&self.program.directory).env("PYTHONUNBUFFERED", "1");
        // The gateway's way into its database is none of a function's business.
        command.env_remove("PGPASSWORD").envs(&self.program.env).env("PORT", &port);
        command.stdin(OwnedFd::from(keepers_socket)).stdout(output_writer.try_clone()?).stderr(output_writer);
        // In a group of its own, or Ctrl-C would stop it before the gateway has drained it.
        let keeper = command.process_group(0).spawn()?;

        tokio::spawn(output::log_lines(self.function.clone(), id, output));
        Ok((keeper, UnixStream::from_std(socket)?))
    }
}

/// Replaces `$PORT` and `${PORT}`, but not the start of a longer name such as `$PORTAL`.
fn with_port(argument: &str, port: &str) -> String {
    let argument = argument.replace("${PORT}", port);
    let mut pieces = argument.split("$PORT");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let name_goes_on = piece.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_');
        done + if name_goes_on { "$PORT" } else { port } + piece
    })
}

#[test]
fn only_the_port_is_replaced() {
    assert_eq!(with_port("--bind=:$PORT ${PORT}0 $PORTAL $HOME", "80"), "--bind=:80 800 $PORTAL $HOME");
}
