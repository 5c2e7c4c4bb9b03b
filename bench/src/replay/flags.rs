//! Turns a function's settings into flags of the replay: the key `queue_timeout` becomes `--queue-timeout`.

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, Error, FromArgMatches};
use preheat_core::{Duration, Settings};
use serde_json::Value;

/// The keys that the replay uses, each with the name of its value in `--help`.
const KEYS: &[(&str, &str)] = &[
    ("min", "N"),
    ("max", "N"),
    ("queue", "N"),
    ("queue_timeout", "DURATION"),
    ("slo", "DURATION"),
    ("warm_target", "PERCENT"),
    ("late_cost", "USD"),
    ("start_cost", "USD"),
    ("idle", "DURATION"),
    ("parked_idle", "DURATION"),
];

/// The settings that every function of a replay starts from.
#[derive(Clone, Debug, PartialEq, derive_more::Deref)]
pub struct SettingFlags(pub Settings);

impl Default for SettingFlags {
    /// Unlike a gateway, a replay has no limits or deadlines unless it is given some.
    fn default() -> Self {
        Self(Settings {
            max: u32::MAX,
            queue: u32::MAX,
            queue_timeout: Duration::FOREVER,
            start_timeout: Duration::FOREVER,
            drain_timeout: Duration::FOREVER,
            ..Settings::default()
        })
    }
}

impl SettingFlags {
    /// Returns the `--max` that was given, if any.
    pub(crate) fn given_max(&self) -> Option<u32> {
        Some(self.max).filter(|max| *max < u32::MAX)
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let checked = Settings { max: self.max.min(Settings::MAX_INSTANCES), ..self.0.clone() }.check();
        checked.map_err(|(key, expected)| anyhow::anyhow!("--{}: {expected}", flag(key)))
    }
}

fn flag(key: &str) -> String {
    key.replace('_', "-")
}

impl Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        let (schema, defaults) = (schemars::schema_for!(Settings), Self::default().to_map());
        command.args(KEYS.iter().map(|&(key, value_name)| {
            let description = schema.as_value()["properties"][key]["description"].as_str().unwrap_or_default();
            let default = match &defaults[key] {
                Value::Null => String::new(),
                value if *value == u32::MAX => " [default: no limit]".into(),
                value => format!(" [default: {}]", value.to_string().trim_matches('"')),
            };
            let help = format!("{}{default}", description.trim_end_matches('.'));
            let conflicts = (key == "warm_target").then_some("late_cost");
            Arg::new(key).long(flag(key)).value_name(value_name).help(help).conflicts_with_all(conflicts)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        for &(key, _) in KEYS {
            if let Some(text) = matches.get_one::<String>(key) {
                let invalid = |cause| Error::raw(ErrorKind::ValueValidation, format!("--{}: {cause}", flag(key)));
                self.0.set_from_text(key, text).map_err(invalid)?;
            }
        }
        Ok(())
    }
}
