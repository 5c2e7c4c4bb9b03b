//! A policy as it is written on the command line: `NAME` or `NAME:KEY=VALUE,…`.

use std::str::FromStr;

use preheat_placement::{Averaging, PlacerSettings};

use super::rules::Rule;

const UNKNOWN_NAME: &str = "expected f-q-lito, q-lito, spread, binpack, best-fit, first-fit, random or deeprm";

/// A placement policy with its settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spec {
    /// `f-q-lito` or `q-lito`.
    Lito(LitoSpec),
    /// A fixed rule, such as `spread`.
    RuleBased(Rule),
    /// `deeprm`.
    Gradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LitoSpec {
    pub(in crate::placement) settings: PlacerSettings,
    /// How the aggregator averages deltas, or `None` if each node learns alone.
    pub(in crate::placement) averaging: Option<Averaging>,
    pub(in crate::placement) checks_images: bool,
}

impl Spec {
    pub(in crate::placement) const F_Q_LITO: Self = Self::lito(Some(Averaging::Visits));

    const fn lito(averaging: Option<Averaging>) -> Self {
        Self::Lito(LitoSpec { settings: PlacerSettings::DEFAULT, averaging, checks_images: true })
    }
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (name, settings) = text.split_once(':').unwrap_or((&text, ""));
        let mut spec = match name.trim() {
            "f-q-lito" => Self::F_Q_LITO,
            "q-lito" => Self::lito(None),
            "deeprm" => Self::Gradient,
            rule => Self::RuleBased(rule.parse().map_err(|_| UNKNOWN_NAME)?),
        };
        for setting in settings.split(',').filter(|setting| !setting.trim().is_empty()) {
            let Self::Lito(lito) = &mut spec else { return Err(format!("{name} has no settings")) };
            let (key, value) =
                setting.split_once('=').ok_or_else(|| format!("expected KEY=VALUE, found {setting:?}"))?;
            lito.set(key.trim(), value.trim()).map_err(|expected| format!("`{key}`: {expected}"))?;
        }
        Ok(spec)
    }
}

impl LitoSpec {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let switch = || match value {
            "on" | "true" => Ok(true),
            "off" | "false" => Ok(false),
            _ => Err(format!("expected on or off, found {value:?}")),
        };
        let number = || value.parse().map_err(|_| format!("expected a number, found {value:?}"));
        match (key, value, &mut self.averaging) {
            ("energy", ..) => self.settings.energy = number()?,
            ("learned", ..) => self.settings.learned = number()?,
            ("overload", ..) => self.settings.overload = number()?,
            ("drain_below", ..) => self.settings.drain_below = number()?,
            ("moves_per_minute", ..) => self.settings.moves_per_minute = number()?,
            ("move_cost", ..) => self.settings.move_cost = number()?,
            ("plans", ..) => self.settings.plans = switch()?,
            ("explore", ..) => self.settings.explore = number()?,
            ("sketch", ..) => self.settings.sketch = switch()?,
            ("lstm", ..) => self.settings.lstm = switch()?,
            ("images", ..) => self.checks_images = switch()?,
            ("averaging", "visits", Some(averaging)) => *averaging = Averaging::Visits,
            ("averaging", "plain", Some(averaging)) => *averaging = Averaging::Plain,
            ("averaging", ..) => return Err("expected visits or plain, and only for f-q-lito".into()),
            _ => {
                let keys = "energy, learned, overload, drain_below, moves_per_minute, move_cost, explore, sketch, lstm, \
                            plans, images or averaging";
                return Err(format!("expected one of {keys}"));
            }
        }
        self.settings.check().map_err(|(_, expected)| expected)
    }
}
