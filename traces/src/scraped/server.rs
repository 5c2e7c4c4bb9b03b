//! Asks a Prometheus server about many days.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use anyhow::{Error, Result};
use preheat_core::{Duration, Time};

use crate::prometheus::{Client, Partial, Series};

/// Prometheus refuses more than 11,000 points a series. A day at a time also bounds an answer's size.
const ASKED_AT_ONCE: Duration = Duration::DAY;

/// Every query is about the same minutes.
pub(super) struct Server {
    client: Client,
    days: Vec<RangeInclusive<Time>>,
    /// The latest answer that was partial, and how many were.
    partial: Option<(Error, usize)>,
}

impl Server {
    pub(super) fn new(client: Client, since: Duration) -> Self {
        let end = Time::from(SystemTime::now()).floor(Duration::MINUTE);
        let starts = (0..).map(|day| (end - since).floor(Duration::MINUTE) + (ASKED_AT_ONCE + Duration::MINUTE) * day);
        let days = starts.take_while(|from| *from <= end).map(|from| from..=(from + ASKED_AT_ONCE).min(end));
        Self { client, days: days.collect(), partial: None }
    }

    /// The answers to these queries, without the days for which any is partial. It fails if that leaves no day.
    pub(super) fn ask<const N: usize>(&mut self, queries: [&str; N]) -> Result<[Vec<Series>; N]> {
        let mut joined = [(); N].map(|()| BTreeMap::<_, Vec<_>>::new());
        for day in &self.days {
            let ask = |query: &&str| self.client.range(query, *day.start(), *day.end(), Duration::MINUTE);
            match queries.iter().map(ask).collect::<Result<Vec<_>>>() {
                Ok(answers) => {
                    for (joined, found) in joined.iter_mut().zip(answers) {
                        found
                            .into_iter()
                            .for_each(|series| joined.entry(series.metric).or_default().extend(series.values));
                    }
                }
                Err(error) if error.is::<Partial>() => {
                    self.partial = Some((error, self.partial.as_ref().map_or(1, |(_, days)| days + 1)));
                }
                Err(error) => return Err(error),
            }
        }
        if let Some((error, _)) = self.partial.take_if(|(_, days)| *days == self.days.len()) {
            return Err(error);
        }
        Ok(joined.map(|joined| joined.into_iter().map(|(metric, values)| Series { metric, values }).collect()))
    }

    /// Says which days were left out, if any were.
    pub(super) fn note(&self) -> Option<String> {
        let (error, days) = self.partial.as_ref()?;
        Some(format!("{days} of {} days are left out, as for them {error}", self.days.len()))
    }
}
