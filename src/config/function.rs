//! A `[functions.NAME]` table, over `[defaults]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use preheat_backends::Program;
use preheat_core::{PolicySpec, Settings, Span};
use serde::Deserialize;

use super::Function;
use super::source::Source;

const LONGEST_NAME: usize = 63;
/// The process backend has this many ports to hand out.
const MOST_INSTANCES: u32 = 10_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a function's settings")]
pub(super) struct FunctionTable {
    command: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    directory: Option<PathBuf>,
    policy: Option<PolicySpec>,
    concurrency: Option<u32>,
    min: Option<u32>,
    max: Option<u32>,
    idle: Option<Span>,
    linger: Option<Span>,
    queue: Option<u32>,
    queue_timeout: Option<Span>,
    start_timeout: Option<Span>,
    response_timeout: Option<Span>,
    drain_timeout: Option<Span>,
    memory_mb: Option<u32>,
    slo: Option<Span>,
    late_cost: Option<f64>,
    start_cost: Option<f64>,
}

impl FunctionTable {
    /// These settings over `base`. `table` is where they stand in the file.
    pub(super) fn settings(&self, base: &Settings, source: &Source, table: &[&str]) -> Result<Settings> {
        let settings = Settings {
            policy: self.policy.unwrap_or(base.policy),
            concurrency: self.concurrency.unwrap_or(base.concurrency),
            min: self.min.unwrap_or(base.min),
            max: self.max.unwrap_or(base.max),
            idle: self.idle.unwrap_or(base.idle),
            linger: self.linger.or(base.linger),
            queue: self.queue.unwrap_or(base.queue),
            queue_timeout: self.queue_timeout.unwrap_or(base.queue_timeout),
            start_timeout: self.start_timeout.unwrap_or(base.start_timeout),
            response_timeout: self.response_timeout.unwrap_or(base.response_timeout),
            drain_timeout: self.drain_timeout.unwrap_or(base.drain_timeout),
            memory_mb: self.memory_mb.unwrap_or(base.memory_mb),
            slo: self.slo.unwrap_or(base.slo),
            late_cost: self.late_cost.or(base.late_cost),
            start_cost: self.start_cost.unwrap_or(base.start_cost),
        };
        let Settings { min, max, .. } = settings;
        let check = |holds: bool, key: &str, expected: &str| {
            if holds {
                Ok(())
            } else {
                Err(source.error(&[table, &[key]].concat(), format_args!("expected {expected}")))
            }
        };
        check((1..=MOST_INSTANCES).contains(&max), "max", &format!("1 to {MOST_INSTANCES} instances, found {max}"))?;
        check(min <= max || self.min.is_none(), "min", &format!("at most `max`, which is {max}, found {min}"))?;
        check(min <= max, "max", &format!("at least `min`, which is {min}, found {max}"))?;
        let replay_only =
            format!("hprl-cas, forecast, keep-alive, kpa or hpaqt; {} is only for replays", settings.policy);
        check(settings.policy.runs_live(), "policy", &replay_only)?;
        check(settings.queue > 0, "queue", "at least 1, since a call has to wait through a cold start")?;
        check(settings.memory_mb > 0, "memory_mb", "at least 1")?;
        for (key, cost) in [("late_cost", settings.late_cost.unwrap_or(0.0)), ("start_cost", settings.start_cost)] {
            check(cost.is_finite() && cost >= 0.0, key, "dollars, 0 or more")?;
        }
        for (key, timeout) in
            [("start_timeout", settings.start_timeout), ("response_timeout", settings.response_timeout)]
        {
            check(timeout > Span::ZERO, key, r#"a duration above zero, or "never""#)?;
        }
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
        check(self.env.keys().all(is_name), "env", "names of variables, without `=`")?;
        check(!self.env.contains_key("PORT"), "env", "no PORT: the gateway picks one for each instance")?;
        Ok(settings)
    }

    pub(super) fn resolve(
        self,
        name: &str,
        defaults: &(Self, Settings),
        folder: &Path,
        source: &Source,
    ) -> Result<Function> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
            let expected = format!("expected a name of 1 to {LONGEST_NAME} letters, digits, `-` or `_`");
            return Err(source.error(&["functions", name], expected));
        }
        let (defaults, default_settings) = defaults;
        let settings = self.settings(default_settings, source, &["functions", name])?;

        let command = self.command.or(defaults.command.clone()).unwrap_or_default();
        if command.first().is_none_or(String::is_empty) {
            let expected = r#"expected the program to run, such as command = ["python3", "app.py"]"#;
            return Err(source.error(&["functions", name, "command"], expected));
        }
        let directory = folder.join(self.directory.or(defaults.directory.clone()).unwrap_or_default());
        if !directory.is_dir() {
            let expected = format!("expected a folder that exists, found {}", directory.display());
            return Err(source.error(&["functions", name, "directory"], expected));
        }
        let env = defaults.env.clone().into_iter().chain(self.env).collect();
        Ok(Function { name: name.into(), settings, program: Program { command, env, directory } })
    }
}
