//! Finds `preheat-ml`, the half of Preheat that needs libtorch.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use preheat_placement::live::PlacerJob;
use preheat_scaler::ScalerJob;

const NAME: &str = "preheat-ml";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The program beside this one, known to start and to be of the same release.
pub(crate) struct Ml(PathBuf);

impl Ml {
    pub(crate) fn find() -> Result<Self> {
        let path = std::env::current_exe().context("cannot tell where this program is")?.with_file_name(NAME);
        let shown = path.display();
        let output = match Command::new(&path).arg("--version").stdin(Stdio::null()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("forecasting needs {NAME}, which is not at {shown}; `make build` builds it, with libtorch")
            }
            output => output.with_context(|| format!("cannot run {shown}"))?,
        };
        ensure!(output.status.success(), "{shown} does not start: {}", String::from_utf8_lossy(&output.stderr).trim());
        let found = String::from_utf8_lossy(&output.stdout);
        ensure!(
            found.trim() == format!("{NAME} {VERSION}"),
            "{shown} is {:?}, but this is preheat {VERSION}; install both from one release",
            found.trim()
        );
        Ok(Self(path))
    }

    pub(crate) fn scaler(&self, job: &ScalerJob) -> Result<Command> {
        let mut command = Command::new(&self.0);
        command.arg("scaler").env(ScalerJob::VARIABLE, serde_json::to_string(job)?);
        Ok(command)
    }

    pub(crate) fn placer(&self, job: &PlacerJob) -> Result<Command> {
        let mut command = Command::new(&self.0);
        command.args(["place", "serve"]).env(PlacerJob::VARIABLE, serde_json::to_string(job)?);
        Ok(command)
    }

    pub(crate) fn with_our_arguments(&self) -> Command {
        let mut command = Command::new(&self.0);
        command.args(std::env::args_os().skip(1));
        command
    }
}

/// Becomes the command, so that signals and the exit status need no passing on. Returns only on failure.
pub(crate) fn hand_over(mut command: Command) -> Result<()> {
    Err(command.exec()).context(format!("cannot run {NAME}"))
}
