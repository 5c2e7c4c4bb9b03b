//! Runs and watches the health check that a container defines.

use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerConfig, ExecConfig, HealthStatusEnum};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RETRIES: i64 = 3;
const STATUS_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct HealthCheck<'a> {
    docker: &'a Docker,
    container: &'a str,
    command: Vec<String>,
    timeout: Duration,
    retries: i64,
}

impl<'a> HealthCheck<'a> {
    pub(super) fn of(docker: &'a Docker, container: &'a str, config: &ContainerConfig) -> Option<Self> {
        let check = config.healthcheck.as_ref()?;
        let (kind, arguments) = check.test.as_ref()?.split_first()?;
        let shell = match kind.as_str() {
            "CMD" => Vec::new(),
            "CMD-SHELL" => config.shell.clone().unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]),
            _ => return None,
        };
        let timeout = check.timeout.filter(|nanos| *nanos > 0).map(|nanos| Duration::from_nanos(nanos.unsigned_abs()));
        Some(Self {
            docker,
            container,
            command: [&shell, arguments].concat(),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            retries: check.retries.filter(|retries| *retries > 0).unwrap_or(DEFAULT_RETRIES),
        })
    }

    /// Runs the check until it passes. Docker would first run it after its interval, which is 30 s by default.
    pub(super) async fn until_passing(&self) {
        let began = Instant::now();
        while !matches!(timeout(self.timeout, self.run()).await, Ok(Ok(true))) {
            sleep((began.elapsed() / 20).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY)).await;
        }
    }

    async fn run(&self) -> Result<bool, bollard::errors::Error> {
        let config = ExecConfig {
            cmd: Some(self.command.clone()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let exec = self.docker.create_exec(self.container, config).await?.id;
        if let StartExecResults::Attached { mut output, .. } = self.docker.start_exec(&exec, None).await? {
            while let Some(Ok(_)) = output.next().await {}
        }
        loop {
            let state = self.docker.inspect_exec(&exec).await?;
            if state.running != Some(true) {
                return Ok(state.exit_code == Some(0));
            }
            sleep(MIN_RETRY_DELAY).await;
        }
    }

    /// Returns once Docker reports the container unhealthy. It ignores a status that is left over from a slow start,
    /// and the one that Docker gives every container that has been paused.
    pub(super) async fn until_failing(&self) {
        let mut fewest_failures = i64::MAX;
        loop {
            let inspected = self.docker.inspect_container(self.container, None).await;
            if let Some(health) = inspected.ok().and_then(|container| container.state?.health) {
                let failures = health.failing_streak.unwrap_or(0);
                if health.status == Some(HealthStatusEnum::UNHEALTHY)
                    && failures > fewest_failures
                    && failures >= self.retries
                {
                    return;
                }
                fewest_failures = fewest_failures.min(failures);
            }
            sleep(STATUS_POLL_INTERVAL).await;
        }
    }
}
