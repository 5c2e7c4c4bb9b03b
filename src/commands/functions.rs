//! `preheat deploy`, `invoke`, `logs` and `remove`, which talk to a running gateway.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write, stdin, stdout};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::client::{MANAGEMENT_TIMEOUT, Target, ensure_success};
use super::operate;

const MAX_BODY: u64 = 64 << 20;

#[derive(Args)]
pub(crate) struct DeployArgs {
    #[command(flatten)]
    target: Target,
    /// A Docker image that serves HTTP
    #[arg(long)]
    image: String,
    /// The port that the image listens on [default: 8080]
    #[arg(long)]
    port: Option<u16>,
    /// Set an environment variable (can be repeated)
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair::<'='>)]
    env: Vec<(String, String)>,
    /// Set a pool setting, such as concurrency=4 or mode=shadow (can be repeated)
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair::<'='>)]
    set: Vec<(String, String)>,
    /// Let the function read a stored secret (can be repeated)
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// Return once the deployment is stored, without waiting for it to start
    #[arg(long)]
    no_wait: bool,
}

#[derive(Args)]
pub(crate) struct InvokeArgs {
    #[command(flatten)]
    target: Target,
    /// The path and query string to request from the function
    #[arg(default_value = "/")]
    path: String,
    /// The request body, up to 64 MiB: literal text, @FILE, or @- for standard input
    #[arg(long, short)]
    data: Option<String>,
    /// The HTTP method [default: GET, or POST with --data]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// Add a request header (can be repeated)
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = parse_pair::<':'>)]
    header: Vec<(String, String)>,
}

#[derive(Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    target: Target,
    /// Keep printing new lines as they arrive
    #[arg(long, short)]
    follow: bool,
    /// Start with only the last N lines
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tail: Option<u32>,
}

fn parse_pair<const SEPARATOR: char>(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once(SEPARATOR).ok_or_else(|| format!("expected a name and a value, separated by `{SEPARATOR}`"))?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub(crate) fn deploy(DeployArgs { target, image, port, env, set, secret, no_wait }: DeployArgs) -> Result<()> {
    let env = BTreeMap::from_iter(env.into_iter().chain(port.map(|port| ("port".into(), port.to_string()))));
    let annotations =
        BTreeMap::from_iter(set.into_iter().map(|(key, value)| (format!("{}{key}", preheat_cluster::PREFIX), value)));
    let body = json!({
        "service": target.name, "image": image, "envVars": env, "annotations": annotations, "secrets": secret
    });
    let is_new = target.put("/system/functions", &body)?;
    if !no_wait {
        operate::start_new_version(&target, "wake").context("the function is deployed, but does not run")?;
    }
    let url = target.url(&format!("/function/{}/", target.name))?.to_string();
    let verb = if is_new { "Deployed" } else { "Replaced the image and all settings of" };
    let outcome = if no_wait { "Run `preheat status` to see whether it fails to start." } else { "It is ready." };
    let text = format!("{verb} {}: {url}\n{outcome}", target.name);
    target.report.output.print(text, json!({ "function": target.name, "created": is_new, "url": url }))
}

pub(crate) fn remove(target: Target) -> Result<()> {
    let body = json!({ "functionName": target.name });
    target.request("DELETE", "/system/functions", Some(&body))?;
    target.report.output.print(format!("Removed {}.", target.name), json!({ "function": target.name, "removed": true }))
}

pub(crate) fn invoke(InvokeArgs { target, path, data, method, header }: InvokeArgs) -> Result<()> {
    let mut body = Vec::new();
    match data.as_deref().map(|data| data.strip_prefix('@').ok_or(data)) {
        None => {}
        Some(Err(text)) => body.extend(text.as_bytes()),
        Some(Ok("-")) => drop(stdin().take(MAX_BODY + 1).read_to_end(&mut body)?),
        Some(Ok(file)) => {
            let read = std::fs::File::open(file).and_then(|file| file.take(MAX_BODY + 1).read_to_end(&mut body));
            read.with_context(|| format!("cannot read {file}"))?;
        }
    }
    ensure!(body.len() as u64 <= MAX_BODY, "the body is larger than 64 MiB; send it with another client");
    let method = method.map_or(if data.is_some() { "POST" } else { "GET" }.into(), |method| method.to_uppercase());
    let path = format!("/function/{}/{}", target.name, path.strip_prefix('/').unwrap_or(&path));
    let (head, mut reply) = target.send(&method, &path, &header, &body, None)?.into_parts();
    if target.report.output.json {
        let headers =
            head.headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        let body = reply.with_config().limit(MAX_BODY).read_to_vec()?;
        let (headers, body) = (BTreeMap::from_iter(headers), String::from_utf8_lossy(&body));
        target.report.output.print("", json!({ "status": head.status.as_u16(), "headers": headers, "body": body }))?;
    } else {
        std::io::copy(&mut reply.into_reader(), &mut stdout())?;
        stdout().flush()?;
    }
    ensure!(head.status.as_u16() < 400, "the call to {} returned {}", target.name, head.status);
    Ok(())
}

pub(crate) fn logs(LogsArgs { target, follow, tail }: LogsArgs) -> Result<()> {
    let path = format!("/system/logs?name={}&follow={follow}&tail={}", target.name, tail.unwrap_or(0));
    let response = ensure_success(target.manage("GET", &path, None, (!follow).then_some(MANAGEMENT_TIMEOUT))?)?;
    for line in BufReader::new(response.into_body().into_reader()).lines() {
        let line: Value = line?.parse()?;
        let [time, instance, text] =
            ["timestamp", "instance", "text"].map(|key| line[key].as_str().unwrap_or_default());
        if target.report.output.json {
            writeln!(stdout(), "{}", json!({ "time": time, "instance": instance, "text": text }))?;
        } else {
            writeln!(stdout(), "{time} {instance} | {text}")?;
        }
    }
    Ok(())
}
