//! Compares Preheat with nginx, HAProxy and Traefik, each on one core in front of the same upstream.
//! Run it with `make bench-proxy`.
//!
//! The callers and the upstream share one thread on another core, which never sleeps.

mod load;
mod proxies;

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::load::Load;
use crate::proxies::{Kind, Proxy};

const CALLERS: usize = 64;
const MANY_FUNCTIONS: usize = 10_000;
const MANY_CONNECTIONS: usize = 5000;
const WARM_UP: Duration = Duration::from_millis(1200);
/// The length of a run. It is in whole seconds, since Preheat writes its rows once a second.
const RUN: Duration = Duration::from_secs(2);
/// The proxies take short turns, because a shared machine's speed drifts within a run but hardly within a turn.
const TURNS_PER_RUN: u32 = 40;

struct Bench {
    load: Load,
    proxy_core: usize,
    rounds: usize,
}

fn main() -> Result<()> {
    let max_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files })?;
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
    let &[proxy_core, .., own_core] = &cores[..] else { anyhow::bail!("this benchmark needs two cores") };
    let mut own = CpuSet::new();
    own.set(own_core);
    sched_setaffinity(None, &own)?;

    let rounds = std::env::var("ROUNDS").map_or(Ok(9), |rounds| rounds.parse()).context("ROUNDS is not a number")?;
    let mut bench = Bench { load: Load::new()?, proxy_core, rounds };
    let parts: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    if is_wanted("speed") {
        bench.compare_speed()?;
    }
    if is_wanted("functions") {
        bench.compare_function_counts()?;
    }
    if is_wanted("memory") {
        bench.compare_memory()?;
    }
    Ok(())
}

impl Bench {
    fn start(&mut self, kind: Kind) -> Result<Proxy> {
        self.load.hang_up();
        Proxy::start(kind, self.proxy_core, self.load.upstream)
    }

    /// Returns the calls per CPU-second and per second, with the calls spread over this many functions.
    fn saturate(&mut self, proxy: &Proxy, functions: usize) -> Result<[f64; 2]> {
        self.load.connect(proxy.address, CALLERS, functions)?;
        self.load.flat_out(WARM_UP, CALLERS)?;
        let before = proxy.cpu_seconds()?;
        let calls = self.load.flat_out(RUN, CALLERS)? as f64;
        let cpu_seconds = proxy.cpu_seconds()? - before;
        self.let_settle(proxy.kind)?;
        Ok([calls / cpu_seconds, calls / RUN.as_secs_f64()])
    }

    /// Waits for Preheat's pending writes, so that they do not slow the next proxy's run.
    fn let_settle(&mut self, kind: Kind) -> Result<()> {
        self.load.pause(if matches!(kind, Kind::Preheat(_)) { 2 * WARM_UP } else { Duration::ZERO })
    }

    fn compare_speed(&mut self) -> Result<()> {
        let kinds = [Kind::Preheat(1), Kind::Nginx, Kind::Haproxy, Kind::Traefik];
        let mut proxies = kinds.into_iter().map(|kind| self.start(kind)).collect::<Result<Vec<_>>>()?;
        let speeds = self.saturate_in_turns(&proxies)?;
        // Traefik cannot keep up with the rate at which the other proxies' latency is measured.
        proxies.pop();
        let rate = speeds[..proxies.len()].iter().map(|runs| median(runs, 1)).fold(f64::INFINITY, f64::min) / 2.0;
        let addresses = [proxies[0].address, proxies[1].address, proxies[2].address, self.load.upstream];
        let latencies = self.alternate(&addresses, |bench, address| {
            bench.load.connect(*address, CALLERS, 1)?;
            bench.load.paced(WARM_UP, rate)?;
            let mut times = bench.load.paced(RUN, rate)?;
            proxies
                .iter()
                .filter(|proxy| proxy.address == *address)
                .try_for_each(|proxy| bench.let_settle(proxy.kind))?;
            times.sort_unstable();
            Ok([50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6))
        })?;

        let added = |proxy: usize, figure: usize| median(&latencies[proxy], figure) - median(&latencies[3], figure);
        println!(
            "Medians of {} rounds. Latency is at {rate:.0} calls a second, half of what the slowest of the three can serve.\n",
            self.rounds
        );
        println!(
            "| Proxy | Calls per CPU-second | Calls a second | Added median, µs | Added p99, µs |\n|---|--:|--:|--:|--:|"
        );
        for (at, proxy) in proxies.iter().enumerate() {
            let (per_cpu, per_second, tails) =
                (spread(&speeds[at], 0), median(&speeds[at], 1), range(&latencies[at], 1));
            println!(
                "| {} | {per_cpu} | {per_second:.0} | {:.0} | {:.0} ({tails}) |",
                proxy.kind,
                added(at, 0),
                added(at, 1)
            );
        }
        println!("| Traefik | {} | {:.0} | | |", spread(&speeds[3], 0), median(&speeds[3], 1));
        let against = |peer: usize| ratios(&speeds[0], &speeds[peer]);
        let against_better = if median(&against(1), 0) < median(&against(2), 0) { against(1) } else { against(2) };
        println!(
            "\nCalls per CPU-second, by round: {}% of the better of nginx and HAProxy.",
            spread(&against_better, 0)
        );
        println!("Calls per CPU-second, by round: {}% of Traefik's.", spread(&against(3), 0));
        println!("Added p99: {:.2} of nginx's.\n", added(0, 1) / added(1, 1));
        Ok(())
    }

    /// Returns each proxy's calls per CPU-second and per second, by round. Preheat runs for a quarter of the time, so
    /// it stays near the rate up to which every call gets a row. It therefore records a larger share of its calls than
    /// it would alone.
    fn saturate_in_turns(&mut self, proxies: &[Proxy]) -> Result<Vec<Vec<[f64; 2]>>> {
        let callers = proxies.iter().map(|proxy| self.load.more_callers(proxy.address, CALLERS, 1));
        let (mut callers, mut speeds) = (callers.collect::<Result<Vec<_>>>()?, vec![Vec::new(); proxies.len()]);
        for round in 0..=self.rounds {
            let (before, mut calls) =
                (proxies.iter().map(Proxy::cpu_seconds).collect::<Result<Vec<_>>>()?, vec![0.0; proxies.len()]);
            for at in (0..proxies.len()).cycle().take(proxies.len() * TURNS_PER_RUN as usize) {
                calls[at] += self.load.turn(&mut callers[at], RUN / TURNS_PER_RUN)? as f64;
            }
            // The first round is a warm-up.
            for at in (0..proxies.len()).filter(|_| round > 0) {
                speeds[at].push([calls[at] / (proxies[at].cpu_seconds()? - before[at]), calls[at] / RUN.as_secs_f64()]);
            }
        }
        self.let_settle(Kind::Preheat(1))?;
        Ok(speeds)
    }

    fn compare_function_counts(&mut self) -> Result<()> {
        let (one, many) = (self.start(Kind::Preheat(1))?, self.start(Kind::Preheat(MANY_FUNCTIONS))?);
        let cases = [(&one, 1), (&many, 1), (&many, MANY_FUNCTIONS)];
        let speeds = self.alternate(&cases, |bench, (proxy, called)| {
            // Freeze the other gateway, so that its background work does not slow the one being measured.
            cases.iter().try_for_each(|(other, _)| other.set_frozen(other.address != proxy.address))?;
            bench.saturate(proxy, *called)
        })?;
        println!(
            "| Functions | Of them called | Calls per CPU-second | By round, % of that with one |\n|--:|--:|--:|--:|"
        );
        for (functions, (runs, (_, called))) in [1, MANY_FUNCTIONS, MANY_FUNCTIONS].iter().zip(speeds.iter().zip(cases))
        {
            println!("| {functions} | {called} | {} | {} |", spread(runs, 0), spread(&ratios(runs, &speeds[0]), 0));
        }
        println!();
        Ok(())
    }

    fn compare_memory(&mut self) -> Result<()> {
        println!(
            "| Proxy | Idle, MB | {CALLERS} callers | {MANY_CONNECTIONS} connections, {CALLERS} calling | all calling |"
        );
        println!("|---|--:|--:|--:|--:|");
        for kind in [Kind::Preheat(1), Kind::Nginx, Kind::Haproxy, Kind::Traefik, Kind::Preheat(MANY_FUNCTIONS)] {
            let proxy = self.start(kind)?;
            self.load.pause(RUN * 2)?;
            print!("| {kind} | {:.0} |", proxy.megabytes("VmRSS")?);
            let functions = if let Kind::Preheat(functions) = kind { functions } else { 1 };
            for (connections, at_once) in
                [(CALLERS, CALLERS), (MANY_CONNECTIONS, CALLERS), (MANY_CONNECTIONS, MANY_CONNECTIONS)]
            {
                self.load.connect(proxy.address, connections, functions)?;
                self.load.flat_out(RUN, at_once)?;
                proxy.scrape()?;
                print!(" {:.0} |", proxy.megabytes("VmHWM")?);
            }
            println!();
        }
        Ok(())
    }

    /// Returns each case's figures in each round. The cases take turns, and a different one begins each round.
    fn alternate<T>(
        &mut self,
        cases: &[T],
        mut run: impl FnMut(&mut Self, &T) -> Result<[f64; 2]>,
    ) -> Result<Vec<Vec<[f64; 2]>>> {
        let mut results = vec![Vec::new(); cases.len()];
        for round in 0..self.rounds {
            for case in (0..cases.len()).map(|turn| (turn + round) % cases.len()) {
                results[case].push(run(self, &cases[case])?);
            }
        }
        Ok(results)
    }
}

fn sorted(runs: &[[f64; 2]], figure: usize) -> Vec<f64> {
    let mut values: Vec<_> = runs.iter().map(|run| run[figure]).collect();
    values.sort_by(f64::total_cmp);
    values
}

fn median(runs: &[[f64; 2]], figure: usize) -> f64 {
    sorted(runs, figure)[runs.len() / 2]
}

fn range(runs: &[[f64; 2]], figure: usize) -> String {
    format!("{:.0}–{:.0}", sorted(runs, figure)[0], sorted(runs, figure)[runs.len() - 1])
}

fn spread(runs: &[[f64; 2]], figure: usize) -> String {
    format!("{:.0} ({})", median(runs, figure), range(runs, figure))
}

/// Returns `runs` as percentages of `others`, round by round.
fn ratios(runs: &[[f64; 2]], others: &[[f64; 2]]) -> Vec<[f64; 2]> {
    runs.iter().zip(others).map(|(run, other)| [0, 1].map(|figure| 100.0 * run[figure] / other[figure])).collect()
}
