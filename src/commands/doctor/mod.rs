//! `preheat doctor`, which checks each dependency of an installation without changing anything.

mod stored;

use anyhow::{Context, Result, anyhow, bail, ensure};
use preheat_backends::{Inventory, Reclaimable, Runtime};
use preheat_cluster::Cluster;
use preheat_console::FunctionSpec;
use preheat_planner::Device;
use serde::Serialize;
use serde_json::json;

use super::ReportArgs;
use crate::config::{Config, describe_functions};
use crate::ml::Ml;

#[derive(Serialize)]
struct Finding {
    part: &'static str,
    /// `ok`, `failed`, or `absent` for an unavailable part that this config does not need.
    state: &'static str,
    detail: String,
}

fn finding(part: &'static str, is_needed: bool, result: Result<String>) -> Finding {
    match result {
        Ok(detail) => Finding { part, state: "ok", detail },
        Err(error) => {
            Finding { part, state: if is_needed { "failed" } else { "absent" }, detail: format!("{error:#}") }
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(ReportArgs { file, output }: ReportArgs) -> Result<()> {
    let path = &file.config;
    let (config, served, found) = match Config::check(path) {
        Ok((config, served)) => (Some(config), served, Ok(())),
        Err(error) => (None, None, Err(error)),
    };
    let discovers = served.as_ref().is_some_and(|served| served.discovers_containers);
    let (functions, host) = served.map(|served| (served.functions, served.docker.host)).unwrap_or_default();
    let found = found.map(|()| format!("{}, with {}", path.display(), describe_functions(functions.len(), discovers)));
    let mut findings = vec![finding("config", path.exists(), found)];
    let scaler = config.as_ref().map(|config| config.scaler_config(false));

    let ml = Ml::find();
    let gpu = ml.as_ref().ok().context("a GPU cannot be used without libtorch").and_then(Ml::gpu);
    // Only a sidecar requires libtorch. A gateway can serve calls without it.
    let is_sidecar = config.as_ref().is_some_and(Config::is_sidecar);
    findings.push(finding(
        "libtorch",
        is_sidecar,
        ml.as_ref().map(|ml| format!("{ml} starts")).map_err(|error| anyhow!("{error:#}")),
    ));
    findings.push(finding("GPU", scaler.as_ref().is_some_and(|scaler| scaler.device == Device::Cuda), gpu));

    if let Some(config) = &config {
        findings.extend(stored::check(config, ml.as_ref().ok()).await);
    }
    if !is_sidecar {
        findings.extend(docker(host, &functions, discovers).await);
        findings.push(finding("parking", false, parking()));
    }
    findings.extend(functions.iter().filter_map(missing_program).map(|error| finding("function", true, Err(error))));

    // Only a cluster that the config asks for is contacted.
    let is_used = config.as_ref().is_some_and(|config| config.cluster.is_some() || config.has_placer)
        || scaler.as_ref().is_some_and(|scaler| scaler.floors.knative.is_some());
    let cluster = async {
        let scaler = scaler.as_ref().filter(|_| is_used).context("the config does not use a cluster")?;
        let (version, namespaces) =
            (Cluster::new(&scaler.access).await?.version().await?, scaler.access.namespaces.join(", "));
        Ok(format!(
            "Kubernetes {version}, watching {}",
            if namespaces.is_empty() { "the current namespace" } else { &namespaces }
        ))
    };
    findings.push(finding("cluster", is_used, cluster.await));
    if let Some(source) = scaler.and_then(|scaler| scaler.prometheus) {
        findings.push(finding("Prometheus", true, source.probe().await));
    }

    let lines = findings.iter().map(|Finding { part, state, detail }| format!("{state:<8}{part:<12}{detail}"));
    let failed = Vec::from_iter(findings.iter().filter(|found| found.state == "failed").map(|found| found.part));
    output.print(Vec::from_iter(lines).join("\n"), json!({ "ok": failed.is_empty(), "findings": findings }))?;
    ensure!(failed.is_empty(), "these required checks failed: {}", failed.join(", "));
    Ok(())
}

/// Says what parking can free on this machine, for this user.
fn parking() -> Result<String> {
    let containers = match rustix::process::geteuid().is_root() {
        true => "a container on this machine is reclaimed through its cgroup",
        false => "a container gives up memory only if this user may write to its cgroup, as with a rootless engine",
    };
    let rest = format!("{containers}. Only a server's own sleep mode frees a GPU's memory");
    match Reclaimable::here() {
        Reclaimable::Files => Ok(format!(
            "a frozen process gives up the pages of files, such as a mapped model, but there is no swap for its heap; {rest}"
        )),
        Reclaimable::FilesAndSwap => {
            Ok(format!("a frozen process gives up the pages of files, and its heap goes to swap; {rest}"))
        }
        Reclaimable::NotPermitted => {
            bail!("a frozen process keeps all its memory, because this user lacks CAP_SYS_NICE; {rest}")
        }
        Reclaimable::NotSupported => {
            bail!("a frozen process keeps all its memory, because the kernel offers no process_madvise; {rest}")
        }
    }
}

/// Checks that Docker responds, and that it has the images and containers that the functions need.
async fn docker(host: Option<String>, functions: &[FunctionSpec], discovers: bool) -> Vec<Finding> {
    let is_needed = discovers || functions.iter().any(|function| function.runtime.needs_docker());
    let engine = match Inventory::open(host).await {
        Ok(engine) => engine,
        Err(error) => return vec![finding("Docker", is_needed, Err(error))],
    };
    let mut findings = vec![finding("Docker", is_needed, Ok(format!("Docker {}", engine.version)))];
    for FunctionSpec { name, runtime, .. } in functions {
        let (part, exists, problem) = match runtime {
            Runtime::Image(image) => {
                let problem = format!("{name} runs {}, which has not been pulled yet", image.name);
                ("image", engine.has_image(&image.name).await, problem)
            }
            Runtime::Container(container) => {
                let problem = format!("{name} wakes {}, which does not exist", container.name);
                ("container", engine.has_container(container).await, problem)
            }
            _ => continue,
        };
        match exists {
            Ok(true) => {}
            Ok(false) => findings.push(finding(part, matches!(runtime, Runtime::Container(_)), Err(anyhow!(problem)))),
            // Stop here, because every further request to Docker would take as long to fail.
            Err(error) => return vec![finding("Docker", is_needed, Err(error))],
        }
    }
    findings
}

fn missing_program(function: &FunctionSpec) -> Option<anyhow::Error> {
    let Runtime::Process(program) = &function.runtime else { return None };
    let name = program.command.first()?;
    let path = program.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    let folders = if name.contains('/') { vec![".".into()] } else { Vec::from_iter(std::env::split_paths(&path)) };
    let exists = folders.iter().any(|folder| program.directory.join(folder).join(name).is_file());
    (!exists).then(|| anyhow!("{} runs {name:?}, which cannot be found", function.name))
}
