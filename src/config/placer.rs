//! The `[placer]` table, which the placer, the agents and the aggregator share.

use std::path::PathBuf;

use anyhow::Result;
use preheat_cluster::{Access, is_dns_label};
use preheat_core::Duration;
use preheat_placement::{Averaging, PlacerSettings};
use preheat_placer::{Credentials, PlacerConfig};
use schemars::JsonSchema;
use serde::Deserialize;

use super::source::Source;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct PlacerTable {
    scheduler: Option<String>,
    cluster: Option<String>,
    listen: Option<String>,
    extender_listen: Option<String>,
    webhook_listen: Option<String>,
    agent_listen: Option<String>,
    aggregator_listen: Option<String>,
    aggregator: Option<String>,
    tls: Option<Credentials>,
    interval: Option<Duration>,
    images_file: Option<PathBuf>,
    host_root: Option<PathBuf>,
    averaging: Averaging,
    energy: Option<f32>,
    learned: Option<f32>,
    sketch: Option<bool>,
    lstm: Option<bool>,
    overload: Option<f32>,
    drain_below: Option<f32>,
    moves_per_minute: Option<f32>,
    move_cost: Option<f32>,
    plans: Option<bool>,
    explore: Option<f32>,
}

impl PlacerTable {
    pub(super) fn config(&self, access: Access, source: &Source) -> Result<PlacerConfig> {
        let invalid = |key: &str, expected: &str| source.error(&["placer", key], expected);
        let address = |key: &str, text: &Option<String>| {
            text.as_ref().map(|text| source.address(text, &["placer", key])).transpose()
        };
        let name = |key: &str, text: &Option<String>, default: &str| {
            let name = Some(text.clone().unwrap_or(default.into())).filter(|name| is_dns_label(name));
            name.ok_or_else(|| invalid(key, "expected up to 63 lower-case letters, digits or `-`"))
        };
        let path = |path: &PathBuf| source.folder().join(path);
        let defaults = PlacerSettings::default();
        let settings = PlacerSettings {
            energy: self.energy.unwrap_or(defaults.energy),
            learned: self.learned.unwrap_or(defaults.learned),
            sketch: self.sketch.unwrap_or(defaults.sketch),
            lstm: self.lstm.unwrap_or(defaults.lstm),
            overload: self.overload.unwrap_or(defaults.overload),
            drain_below: self.drain_below.unwrap_or(defaults.drain_below),
            moves_per_minute: self.moves_per_minute.unwrap_or(defaults.moves_per_minute),
            move_cost: self.move_cost.unwrap_or(defaults.move_cost),
            plans: self.plans.unwrap_or(defaults.plans),
            explore: self.explore.unwrap_or(defaults.explore),
        };
        settings.check().map_err(|(key, expected)| invalid(key, &expected))?;
        let interval = self.interval.unwrap_or(Duration::from_secs(5));
        if !(Duration::from_millis(100)..=Duration::MINUTE * 10).contains(&interval) {
            return Err(invalid("interval", &format!("expected 100ms to 10m, found {interval}")));
        }
        let has_port = |text: &String| text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if self.aggregator.as_ref().is_some_and(|text| text.contains('/') || !has_port(text)) {
            return Err(invalid("aggregator", r#"expected a host and a port, such as "aggregator:9095""#));
        }
        Ok(PlacerConfig {
            access,
            scheduler: name("scheduler", &self.scheduler, "preheat")?,
            cluster: name("cluster", &self.cluster, "default")?,
            listen: address("listen", &self.listen)?,
            extender_listen: address("extender_listen", &self.extender_listen)?
                .unwrap_or(([127, 0, 0, 1], 9093).into()),
            webhook_listen: address("webhook_listen", &self.webhook_listen)?,
            agent_listen: address("agent_listen", &self.agent_listen)?.unwrap_or(([127, 0, 0, 1], 9094).into()),
            aggregator_listen: address("aggregator_listen", &self.aggregator_listen)?
                .unwrap_or(([127, 0, 0, 1], 9095).into()),
            aggregator: self.aggregator.clone(),
            tls: self.tls.as_ref().map(|Credentials { certificate, key, ca_file }| Credentials {
                certificate: path(certificate),
                key: path(key),
                ca_file: path(ca_file),
            }),
            interval,
            images_file: self.images_file.as_ref().map(path),
            host_root: self.host_root.as_ref().map_or("/".into(), path),
            averaging: self.averaging,
            settings,
        })
    }
}
