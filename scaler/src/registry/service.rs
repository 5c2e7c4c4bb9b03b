//! One service of another platform, and the settings that its owner gives it.

use preheat_core::{Duration, PolicySpec, Schedule, Settings, Time};

use super::{MAX_HOLD, Platform};

/// A service, as its platform last described it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Service {
    pub(crate) platform: Platform,
    pub(crate) settings: Settings,
    pub(crate) start_time: Duration,
    /// The floor that the scaler has set on the service.
    pub(crate) floor: u32,
    pub(crate) ready: u32,
    pub(crate) notice: String,
}

impl Service {
    /// Applies the settings that the service's owner has given, by name. An invalid value is ignored and adds a notice.
    pub(crate) fn apply_settings<'a>(&mut self, given: impl Iterator<Item = (&'a str, &'a String)>) {
        for (name, text) in given {
            let (before, text) = ((self.settings.clone(), self.start_time), text.trim());
            let set = match name {
                "start_time" => text.parse().and_then(at_most_an_hour).map(|time| self.start_time = time),
                // The platform's own autoscaler decides these, and the scaler only sets its floor.
                "policy" | "min" | "min_awake" | "idle" | "linger" | "target_rps" | "target_concurrency" => Ok(()),
                "park" => Err(preheat_core::Park::NOT_IN_CLUSTER.into()),
                _ if Settings::has_key(name) => self.settings.set_from_text(name, text),
                _ => Ok(()),
            };
            let check = |()| {
                Settings { policy: PolicySpec::FORECAST, ..self.settings.clone() }
                    .check()
                    .map_err(|(_, expected)| expected)
            };
            if let Err(expected) = set.and_then(check) {
                (self.settings, self.start_time) = before;
                self.add_notice(&format!("The setting `{name}` is ignored: {expected}."));
            }
        }
    }

    /// Returns the floor that the service's schedule asks for, and when that changes.
    pub(crate) fn scheduled(&self, now: Time) -> (u32, Time) {
        let floor = |schedule: &Schedule| schedule.floor(now, Schedule::lead(self.start_time));
        let (count, changes) = self.settings.schedule.as_ref().map_or((0, Time::NEVER), floor);
        (count.min(self.settings.max), changes)
    }

    pub(crate) fn add_notice(&mut self, sentence: &str) {
        self.notice = format!("{} {sentence}", self.notice).trim().to_owned();
    }
}

fn at_most_an_hour(duration: Duration) -> Result<Duration, String> {
    if duration <= MAX_HOLD { Ok(duration) } else { Err("expected at most 1h".into()) }
}
