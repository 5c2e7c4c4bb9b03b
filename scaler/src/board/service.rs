//! One service of another platform, and the settings that its owner gives it.

use preheat_core::{PolicySpec, Settings, Span};

use super::{LONGEST_HOLD, Platform};

/// A service, as its platform last described it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Service {
    pub(crate) platform: Platform,
    pub(crate) settings: Settings,
    pub(crate) start_time: Span,
    /// The floor that it has from us.
    pub(crate) floor: u32,
    pub(crate) ready: u32,
    pub(crate) notice: String,
}

impl Service {
    /// Takes the settings that its owner gives it, by their names. A mistake is passed over, and noted.
    pub(crate) fn adjust<'a>(&mut self, given: impl Iterator<Item = (&'a str, &'a String)>) {
        for (name, text) in given {
            let (before, text) = ((self.settings.clone(), self.start_time), text.trim());
            let count = || text.parse::<u32>().map_err(|_| "expected a whole number".to_owned());
            let dollars = || text.parse::<f64>().map_err(|_| "expected dollars".to_owned());
            let hour =
                |span: Span| Some(span).filter(|span| *span <= LONGEST_HOLD).ok_or("expected at most 1h".to_owned());
            let settings = &mut self.settings;
            let set = match name {
                "concurrency" => count().map(|count| settings.concurrency = count),
                "max" => count().map(|count| settings.max = count),
                "memory_mb" => count().map(|count| settings.memory_mb = count),
                "late_cost" => dollars().map(|dollars| settings.late_cost = Some(dollars)),
                "start_cost" => dollars().map(|dollars| settings.start_cost = dollars),
                "slo" => text.parse().map(|span| settings.slo = span),
                "mode" => text.parse().map(|mode| settings.mode = Some(mode)),
                "schedule" => text.parse().map(|schedule| settings.schedule = Some(schedule)),
                "priority" => {
                    text.parse().map(|rank| settings.priority = rank).or(Err("expected a whole number".into()))
                }
                "start_time" => text.parse().and_then(hour).map(|span| self.start_time = span),
                _ => Ok(()),
            };
            let check = |()| {
                Settings { policy: PolicySpec::Forecast, ..self.settings.clone() }
                    .check()
                    .map_err(|(_, expected)| expected)
            };
            if let Err(expected) = set.and_then(check) {
                (self.settings, self.start_time) = before;
                self.note(&format!("Its `{name}` is passed over: {expected}."));
            }
        }
    }

    pub(crate) fn note(&mut self, sentence: &str) {
        self.notice = format!("{} {sentence}", self.notice).trim().to_owned();
    }
}
