//! Chooses some of a trace's functions.

use std::collections::HashSet;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use derive_more::{Add, AddAssign, Sum};
use sha2::{Digest, Sha256};

use super::Trace;

/// A rule for choosing functions among those that have calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// This many functions with the highest peaks between the longest silences.
    Volatile(usize),
    /// This many functions at random, with this seed.
    Sample(usize, u64),
    /// The Kth of every N functions, in order of name.
    Part(usize, usize),
}

/// The statistics of a function's counts that are needed to rank it.
#[derive(Clone, Copy, Default, Add, AddAssign, Sum)]
pub(super) struct Moments {
    active_minutes: u64,
    calls: u64,
    squares: u128,
}

impl Moments {
    pub(super) fn of(counts: impl Iterator<Item = u32>) -> Self {
        let of_minute = |count: u32| Self { active_minutes: 1, calls: count.into(), squares: u128::from(count).pow(2) };
        counts.filter(|count| *count > 0).map(of_minute).sum()
    }

    /// The variance of calls per minute divided by their mean, times the share of idle minutes. The coefficient of
    /// variation is not used, because it would rank functions that were called once highest.
    fn volatility(self, minutes: u32) -> f64 {
        let (minutes, calls) = (f64::from(minutes), self.calls as f64);
        let idle_share = ((minutes - self.active_minutes as f64).max(0.0) + 1.0) / (minutes + 1.0);
        (self.squares as f64 / calls - calls / minutes) * idle_share
    }
}

impl Pick {
    pub(super) fn choose(self, mut candidates: Vec<(String, Moments)>, minutes: u32) -> Result<Vec<String>> {
        candidates.retain(|candidate| candidate.1.calls > 0);
        candidates.sort_by(|a, b| a.0.cmp(&b.0));
        let (skipped, step, count) = match self {
            Self::Volatile(count) => {
                candidates.sort_by(|a, b| b.1.volatility(minutes).total_cmp(&a.1.volatility(minutes)));
                (0, 1, count)
            }
            Self::Sample(count, seed) => {
                candidates.sort_by_cached_key(|candidate| Sha256::digest(format!("{seed} {}", candidate.0)));
                (0, 1, count)
            }
            Self::Part(part, parts) => (part - 1, parts, usize::MAX),
        };
        let chosen: Vec<String> = candidates.into_iter().skip(skipped).step_by(step).take(count).map(|c| c.0).collect();
        ensure!(!chosen.is_empty(), "--pick leaves no function that has calls");
        Ok(chosen)
    }
}

/// Keeps only the functions of these names, if any are given.
pub(super) fn retain(trace: &mut Trace, names: &[String]) -> Result<()> {
    for name in names {
        if trace.functions.binary_search_by(|function| (*function.name).cmp(name)).is_err() {
            let like =
                trace.functions.iter().find(|function| function.name.to_lowercase().contains(&name.to_lowercase()));
            let hint = like.map(|function| format!("; it has {:?}", function.name)).unwrap_or_default();
            bail!("the trace has no function {name:?}{hint}");
        }
    }
    let names: HashSet<&str> = names.iter().map(String::as_str).collect();
    trace.functions.retain(|function| names.is_empty() || names.contains(&*function.name));
    Ok(())
}

impl FromStr for Pick {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |text: &str| text.trim().parse().ok().filter(|count: &usize| *count > 0);
        let parse = || match text.to_ascii_lowercase().split_once(':')? {
            ("volatile", rest) => count(rest).map(Self::Volatile),
            ("sample", rest) => {
                let (size, seed) = rest.split_once(",seed=").unwrap_or((rest, "0"));
                Some(Self::Sample(count(size)?, seed.parse().ok()?))
            }
            ("part", rest) => {
                let (part, parts) = rest.split_once('/')?;
                count(part).zip(count(parts)).filter(|(part, parts)| part <= parts).map(|(k, n)| Self::Part(k, n))
            }
            _ => None,
        };
        parse().ok_or_else(|| "expected volatile:N, sample:N, sample:N,seed=S or part:K/N, counting from 1".to_owned())
    }
}
