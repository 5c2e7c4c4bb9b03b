//! The keeper: a small process between the gateway and each instance, which makes sure that none of the instance's
//! processes outlives the instance or the gateway.
//!
//! A gateway that is killed cannot clean up, but its socket to each keeper closes. The keeper adopts every orphan below
//! it, so it also finds processes that have left the program's process group.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use preheat_core::Exit;
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::tree::ProcessTree;

/// The name that a keeper runs under. It is not "preheat", so that `pkill -9 preheat` spares it.
pub const KEEPER_NAME: &str = "instance-keeper";
/// The time from SIGTERM to SIGKILL when no stop was requested, but the gateway or the program's first process is gone.
const SHORT_GRACE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A line of JSON from the keeper to the gateway. In the other direction, the gateway requests a stop by sending the
/// grace period in milliseconds, as a big-endian `u64`.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The program runs in this process group.
    Launched(i32),
    /// The program and every process that it started have ended.
    Ended(Exit),
}

enum Event {
    StopRequested(Duration),
    GatewayGone,
    ProgramEnded(Exit),
    AllExited,
}

/// Runs a command as a keeper. Standard input is the socket to the gateway.
pub fn run_keeper(command: Vec<OsString>) -> io::Result<()> {
    rustix::thread::set_name(&std::ffi::CString::new(KEEPER_NAME)?)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let gateway = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let listening = gateway.try_clone()?;
    // The gateway may be gone already, and the program must be cleaned up all the same.
    let report = |report: Report| drop(writeln!(&gateway, "{}", serde_json::json!(report)));

    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let exit = match launch(program, arguments) {
        Err(error) => {
            let is_unsplit = arguments.is_empty() && program.as_encoded_bytes().contains(&b' ');
            let hint = if is_unsplit { "; give each argument as an item of its own in `command`" } else { "" };
            Exit::Other(format!("cannot run {}: {error}{hint}", program.display()))
        }
        Ok(child) => {
            let leader = Pid::from_child(&child);
            report(Report::Launched(leader.as_raw_pid()));
            let (sender, events) = mpsc::channel();
            let reaper = sender.clone();
            thread::spawn(move || listen(listening, &sender));
            thread::spawn(move || reap(leader, &reaper));
            supervise(leader, &events)
        }
    };
    report(Report::Ended(exit));
    Ok(())
}

#[allow(unsafe_code)]
fn launch(program: &OsStr, arguments: &[OsString]) -> io::Result<Child> {
    let mut command = Command::new(program);
    // This is the last resort, in case the keeper is killed together with the gateway.
    let die_with_keeper = || Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_keeper) };
    command.args(arguments).stdin(Stdio::null()).process_group(0).spawn()
}

fn listen(mut gateway: UnixStream, events: &Sender<Event>) {
    let mut millis = [0; 8];
    while gateway.read_exact(&mut millis).is_ok() {
        let _ = events.send(Event::StopRequested(Duration::from_millis(u64::from_be_bytes(millis))));
    }
    let _ = events.send(Event::GatewayGone);
}

fn reap(leader: Pid, events: &Sender<Event>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == leader => {
                let code = Exit::Code(status.exit_status().unwrap_or(-1));
                let _ = events.send(Event::ProgramEnded(status.terminating_signal().map_or(code, Exit::Signal)));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return drop(events.send(Event::AllExited)),
        }
    }
}

/// Waits for a reason to stop, sends SIGTERM to the program's processes, and kills those that outlast the grace period.
fn supervise(leader: Pid, events: &Receiver<Event>) -> Exit {
    let mut exit = Exit::Other("its exit status is unknown".into());
    let mut kill_at: Option<Instant> = None;
    let mut has_signalled_strays = false;
    loop {
        let event = if kill_at.is_some() { events.recv_timeout(POLL_INTERVAL).ok() } else { events.recv().ok() };
        let grace = match event {
            Some(Event::AllExited) => return exit,
            Some(Event::StopRequested(grace)) => grace,
            Some(Event::GatewayGone) => SHORT_GRACE,
            Some(Event::ProgramEnded(how)) => {
                exit = how;
                // Our SIGTERM may end a wrapper script at once, while its server is still shutting down.
                if kill_at.is_some() {
                    continue;
                }
                SHORT_GRACE
            }
            None => {
                let is_overdue = kill_at.is_some_and(|deadline| Instant::now() >= deadline);
                if is_overdue {
                    signal_descendants(&[Signal::KILL], None);
                } else if !std::mem::replace(&mut has_signalled_strays, true) {
                    signal_descendants(&[Signal::TERM, Signal::CONT], Some(leader));
                }
                // The gateway may have been freezing the program just as it was asked to stop.
                let _ = process::kill_process_group(leader, Signal::CONT);
                continue;
            }
        };
        if kill_at.is_none() {
            let _ = process::kill_process_group(leader, Signal::TERM);
            // A parked program handles the signal only once it runs again.
            let _ = process::kill_process_group(leader, Signal::CONT);
        }
        let deadline = Instant::now() + grace;
        kill_at = Some(kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }
}

fn signal_descendants(signals: &[Signal], except_group: Option<Pid>) {
    for descendant in ProcessTree::read().descendants(process::getpid()) {
        if except_group.is_none() || descendant.group != except_group {
            signals.iter().for_each(|&signal| _ = process::kill_process(descendant.pid, signal));
        }
    }
}
