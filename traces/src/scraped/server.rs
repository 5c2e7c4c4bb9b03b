//! Queries a Prometheus server over many days, one day at a time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use anyhow::{Error, Result};
use preheat_core::{Duration, Time, plural};

use crate::prometheus::{Client, PartialResponse, Series};

/// Prometheus refuses more than 11,000 points per series. Querying a day at a time also bounds an answer's size.
const MAX_QUERY_RANGE: Duration = Duration::DAY;

/// A server and the time range that all queries to it cover.
pub(super) struct Server {
    client: Client,
    days: Vec<RangeInclusive<Time>>,
    /// The error of the latest partial answer, and the number of days with a partial answer.
    partial: Option<(Error, usize)>,
}

impl Server {
    pub(super) fn new(client: Client, since: Duration) -> Self {
        let end = Time::from(SystemTime::now()).floor(Duration::MINUTE);
        let starts =
            (0..).map(|day| (end - since).floor(Duration::MINUTE) + (MAX_QUERY_RANGE + Duration::MINUTE) * day);
        let days = starts.take_while(|from| *from <= end).map(|from| from..=(from + MAX_QUERY_RANGE).min(end));
        Self { client, days: days.collect(), partial: None }
    }

    /// Runs the queries, leaving out the days for which any answer is partial. It fails if that leaves no day.
    pub(super) fn query<const N: usize>(&mut self, queries: [&str; N]) -> Result<[Vec<Series>; N]> {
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
                Err(error) if error.is::<PartialResponse>() => {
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

    /// Returns a note for the user if any days were left out.
    pub(super) fn note(&self) -> Option<String> {
        let (error, days) = self.partial.as_ref()?;
        Some(format!("Left out {days} of {} because {error}", plural(self.days.len(), "day")))
    }
}
