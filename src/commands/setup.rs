//! `preheat init`, `check` and `libtorch`.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use preheat_backends::ImageName;
use preheat_planner::Device;
use serde_json::json;

use super::{Output, ReportArgs};
use crate::config::{Config, describe_functions};
use crate::state_location;

const EXAMPLE_CONFIG: &str = include_str!("../../examples/preheat.toml");
const EXAMPLE_FUNCTION: &str = include_str!("../../examples/hello.py");
const SIDECAR_CONFIG: &str = include_str!("../../examples/sidecar.toml");
const LLAMA_CPP_CONFIG: &str = include_str!("../../examples/llama-cpp.toml");
const VLLM_CONFIG: &str = include_str!("../../examples/vllm.toml");
const WEB_APP_CONFIG: &str = include_str!("../../examples/web-app.toml");
const COMPOSE_CONFIG: &str = include_str!("../../examples/compose.toml");
/// The `token_file` that the vLLM config names.
const KEY_FILE: &str = "api-key";
const LIBTORCH_SCRIPT: &str = include_str!("../../scripts/libtorch.sh");

#[derive(Args)]
pub(crate) struct InitArgs {
    /// Use this Docker image as the function, instead of a small Python program
    #[arg(long, value_name = "IMAGE", value_parser = str::parse::<ImageName>)]
    image: Option<ImageName>,
    /// Write the config of a Knative sidecar in shadow mode that reads demand from this Prometheus server
    #[arg(long, value_name = "URL", conflicts_with = "image")]
    prometheus: Option<url::Url>,
    /// Write the config for a web app, for Compose stacks, or for serving several models
    #[arg(long, value_name = "NAME", conflicts_with_all = ["image", "prometheus"])]
    template: Option<Template>,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    WebApp,
    Compose,
    #[value(name = "llama.cpp", alias = "llama-cpp")]
    LlamaCpp,
    Vllm,
}

pub(crate) fn init(InitArgs { image, prometheus, template, report }: InitArgs) -> Result<()> {
    let path = report.file.config;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let with_value = |text: &str, key: &str, line: String| {
        text.lines().map(|old| format!("{}\n", if old.starts_with(key) { &line } else { old })).collect::<String>()
    };
    let quoted = |text: String| toml::Value::from(text).to_string();
    let next = match (&prometheus, template) {
        (Some(_), _) => "list your namespaces in it, then run preheat scaler",
        (_, Some(Template::WebApp)) => "put your app's command and host in it, then run preheat up",
        (_, Some(Template::Compose)) => "label your containers as it shows, then run preheat up",
        (_, Some(_)) => "put your models in it, then run preheat up",
        _ => "preheat up",
    };
    // In the home folder, a function needs a folder of its own, or it would run above Preheat's state.
    let is_above_state = state_location::is_within(&state_location::default_folder(&path, None), folder);
    let files = match (image, prometheus) {
        _ if let Some(template) = template => {
            ensure!(
                !is_above_state || matches!(template, Template::Compose),
                "{} holds Preheat's state too; run this in a folder of its own",
                folder.display()
            );
            match template {
                Template::WebApp => vec![(path.clone(), WEB_APP_CONFIG.into())],
                Template::Compose => vec![(path.clone(), COMPOSE_CONFIG.into())],
                Template::LlamaCpp => vec![(path.clone(), LLAMA_CPP_CONFIG.into())],
                Template::Vllm => {
                    let key = format!("{:032x}\n", rand::random::<u128>());
                    vec![(path.clone(), VLLM_CONFIG.into()), (path.with_file_name(KEY_FILE), key)]
                }
            }
        }
        (_, Some(url)) => {
            vec![(path.clone(), with_value(SIDECAR_CONFIG, "url =", format!("url = {}", quoted(url.into()))))]
        }
        (Some(image), _) => {
            vec![(
                path.clone(),
                with_value(EXAMPLE_CONFIG, "command =", format!("image = {}", quoted(image.to_string()))),
            )]
        }
        (None, None) if is_above_state => {
            let command = EXAMPLE_CONFIG.lines().find(|line| line.starts_with("command =")).unwrap_or_default();
            let config = with_value(EXAMPLE_CONFIG, "command =", format!("{command}\ndirectory = \"hello\""));
            vec![(path.clone(), config), (path.with_file_name("hello/hello.py"), EXAMPLE_FUNCTION.into())]
        }
        (None, None) => {
            vec![(path.clone(), EXAMPLE_CONFIG.into()), (path.with_file_name("hello.py"), EXAMPLE_FUNCTION.into())]
        }
    };
    for (path, _) in &files {
        ensure!(!path.exists(), "{} already exists, so nothing was written", path.display());
    }
    for (path, text) in &files {
        // Only the function's own folder is created. A missing folder for the config is probably a typing error.
        if let Some(own) = path.parent().filter(|own| own.ends_with("hello") && *own != folder) {
            std::fs::create_dir_all(own).with_context(|| format!("cannot create {}", own.display()))?;
        }
        let mode = if path.ends_with(KEY_FILE) { 0o600 } else { 0o666 };
        let written = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)
            .and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let written = Vec::from_iter(files.iter().map(|(path, _)| path.display().to_string()));
    let text = format!("Wrote {}. Next: {next} --config {}", written.join(" and "), path.display());
    report.output.print(text, json!({ "written": written }))
}

pub(crate) fn check(ReportArgs { file, output }: ReportArgs) -> Result<()> {
    match Config::check(&file.config) {
        Ok((config, served)) => {
            let names = Vec::from_iter(served.iter().flat_map(|served| &served.functions).map(|one| &one.name));
            let contents = match &served {
                Some(served) => describe_functions(names.len(), served.discovers_containers),
                None => "a sidecar".into(),
            };
            let text = format!(
                "{} is valid ({contents}). To apply it, run `preheat reload`, or send SIGHUP to the running gateway \
                or scaler (`kill -HUP PID`).\nSome settings, such as the listeners and the database, need a restart. \
                The scaler's mode is `{}`.",
                file.config.display(),
                config.controls.mode
            );
            output.print(text, json!({ "ok": true, "functions": names }))
        }
        Err(error) if output.json => {
            output.print("", json!({ "ok": false, "error": format!("{error:#}") })).and(Err(error))
        }
        Err(error) => Err(error),
    }
}

#[derive(Args)]
pub(crate) struct LibtorchArgs {
    /// The device to download libtorch for: auto, cpu or cuda
    #[arg(long, default_value = "auto")]
    device: Device,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn libtorch(LibtorchArgs { device, output }: LibtorchArgs) -> Result<()> {
    let flavour = format!("{device:?}").to_lowercase();
    let fetched = match Command::new("bash")
        .args(["-c", LIBTORCH_SCRIPT, "libtorch", &flavour])
        .stderr(Stdio::inherit())
        .output()
    {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("fetching libtorch needs bash"),
        fetched => fetched?,
    };
    ensure!(fetched.status.success(), "libtorch could not be fetched");
    let folder = String::from_utf8_lossy(&fetched.stdout);
    output.print(folder.trim(), json!({ "folder": folder.trim() }))
}
