//! Finds and runs `preheat-ml`, the part of Preheat that needs libtorch.

use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use preheat_placer::PlacerConfig;
use preheat_scaler::ScalerConfig;

const NAME: &str = "preheat-ml";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The `preheat-ml` binary next to this one. It has been checked to start and to be from the same release.
#[derive(Clone, derive_more::Display)]
#[display("{}", path.display())]
pub(crate) struct Ml {
    path: PathBuf,
    logs_json: bool,
}

impl Ml {
    pub(crate) fn find() -> Result<Self> {
        let path = std::env::current_exe().context("cannot find the path of this program")?.with_file_name(NAME);
        let shown = path.display();
        let output = match Command::new(&path).arg("--version").stdin(Stdio::null()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "forecasting needs {NAME} and libtorch, but {shown} does not exist; install the full archive, \
                    or run `make build`"
                )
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
        Ok(Self { path, logs_json: false })
    }

    pub(crate) fn logging(self, logs_json: bool) -> Self {
        Self { logs_json, ..self }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.envs(self.logs_json.then_some((preheat_common::log::FORMAT_VARIABLE, "json")));
        command
    }

    /// Describes the GPU that `preheat-ml` can use, or fails with the reason why there is none.
    pub(crate) fn gpu(&self) -> Result<String> {
        let output = self.command().arg("gpu").stdin(Stdio::null()).output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: ")
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Fails with the reason why the networks cannot be loaded from these bytes.
    pub(crate) fn check_weights(&self, bytes: &[u8]) -> Result<()> {
        let mut command = self.command();
        let mut checker = command.arg("check-weights").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        // A write error is ignored, because the checker stops reading once the input is too large to be a weights file.
        let _ = checker.stdin.take().map(|mut input| input.write_all(bytes));
        let output = checker.wait_with_output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let cause = stderr.rsplit("/dev/stdin: ").next().unwrap_or_default().trim();
        ensure!(output.status.success(), "{cause}");
        Ok(())
    }

    pub(crate) fn check_weights_file(&self, path: &Path) -> Result<()> {
        let checked = std::fs::read(path).map_err(Into::into).and_then(|bytes| self.check_weights(&bytes));
        checked.with_context(|| format!("cannot use the weights in {}", path.display()))
    }

    pub(crate) fn scaler(&self, config: &ScalerConfig) -> Result<Command> {
        let mut command = self.command();
        command.arg("scaler").env(ScalerConfig::VARIABLE, serde_json::to_string(config)?);
        Ok(command)
    }

    pub(crate) fn placer(&self, config: &PlacerConfig) -> Result<Command> {
        let mut command = self.command();
        command.args(["place", "serve"]).env(PlacerConfig::VARIABLE, serde_json::to_string(config)?);
        Ok(command)
    }

    pub(crate) fn with_forwarded_arguments(&self) -> Command {
        let mut command = self.command();
        command.args(std::env::args_os().skip(1));
        command
    }
}

/// Replaces this process with the command, so that signals and the exit status need no forwarding. Returns only on
/// failure.
pub(crate) fn exec(mut command: Command) -> Result<()> {
    Err(command.exec()).context(format!("cannot run {NAME}"))
}
