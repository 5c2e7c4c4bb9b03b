"""Prints the tables of docs/results.md. `make results TRACES=FOLDER [TABLES=...]` runs it."""

from __future__ import annotations

import argparse
import csv
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any, Callable, Dict, Iterable

Figures = Dict[str, Any]

KPA = "kpa:delay=5m"
IDLE_PRICE = 0.00000418
SEEDS = ["0", "1", "2"]
SCORED_FROM = {"azure-sparse": "8d", "azure-busy": "11d", "azure-day": "12h"}
PEOPLE = {
    "people/bank-steps.csv.gz": "35d",
    "people/bank-desks.csv.gz": "35d",
    "people/image-models.csv.gz": "16d",
}
TIMER_MINUTES = [1, 2, 5, 10, 20, 40, 80, 160, 320, 720, 1440, 2880, 7200]
PARK = ["--park", "0.1"]
OFFICE_HOURS = "Mon-Fri 08:00-18:00 Europe/Amsterdam"
FIGURES = {
    "cost_usd": "Cost $",
    "idle_usd": "Idle cost $",
    "cold_starts": "Cold starts",
    "starts": "Starts",
    "late_calls": "Late calls",
}
# Dollars, cold starts and the percentage of SLA violations, from the HPRL-CAS paper's section 6.3.
PAPER = {
    "hpa": (4122.50, 14892, 8.42),
    KPA: (3890.10, 11210, 6.15),
    "lstm": (3105.40, 6431, 4.89),
    "dqn": (3412.00, 9845, 7.22),
    "hprl-cas": (2560.80, 2150, 0.95),
}
# The percentage of time in violation, from the HPAQT paper's section 5.2.
HPAQT_PAPER = {"hpaqt": 0.49, "hpa": 1.04, "augmented-q-threshold": 6.83, "q-threshold": 31.51}


class Bench:
    """Runs replays side by side, one core each, and each only once."""

    def __init__(self, program: str, traces: Path) -> None:
        self.program, self.traces = program, traces
        self.pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self.runs: dict[tuple[str, ...], Future[list[Figures]]] = {}

    def replay(self, trace: str, policy: str, *options: str, seed: str = "0") -> Future[list[Figures]]:
        window = ["--score-from", SCORED_FROM[trace]] if trace in SCORED_FROM else []
        window += ["--score-from", PEOPLE[trace], "--concurrency", "0"] if trace in PEOPLE else []
        arguments = (str(self.traces / trace), "--policy", policy, "--seed", seed, *window, *options)
        if arguments not in self.runs:
            self.runs[arguments] = self.pool.submit(self.run, *arguments)
        return self.runs[arguments]

    def run(self, *arguments: str) -> list[Figures]:
        command, began = [self.program, "replay", "--json", *arguments], time.monotonic()
        done = subprocess.run(command, env={**os.environ, "RAYON_NUM_THREADS": "1"}, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(command)}: {done.stderr}")
        print(f"{time.monotonic() - began:4.0f} s  {' '.join(arguments)}", file=sys.stderr)
        return list(json.loads(done.stdout)["policies"])


def first(run: Future[list[Figures]]) -> Figures:
    return run.result()[0]


def shown(key: str, value: float) -> str:
    return f"{value:.{2 if value >= 1 else 4}f}" if key.endswith("usd") else f"{value:,.0f}"


def cells(figures: Figures) -> list[str]:
    return [shown(key, figures[key]) for key in FIGURES]


def table(headings: list[str], rows: Iterable[list[str]], text_columns: int) -> None:
    rule = "|" + "|".join("---" if place < text_columns else "--:" for place in range(len(headings))) + "|"
    lines = ["| " + " | ".join(row) + " |" for row in [headings, *rows]]
    print(lines[0], rule, *lines[1:], "", sep="\n", flush=True)


def knative(bench: Bench) -> None:
    runs = {(t, p): [bench.replay(t, p, seed=seed) for seed in SEEDS] for t in SCORED_FROM for p in ("hprl-cas", KPA)}

    def ratio(trace: str, key: str) -> str:
        ratios = [first(ours)[key] / first(kpa)[key] for ours, kpa in zip(runs[trace, "hprl-cas"], runs[trace, KPA])]
        return f"{mean(ratios):.3f} ({min(ratios):.3f}–{max(ratios):.3f})"

    rows = ([f"{trace}, {SCORED_FROM[trace]}", *(ratio(trace, key) for key in FIGURES)] for trace in SCORED_FROM)
    table(["Trace, scored from", "Cost", "Idle cost", "Cold starts", "Starts", "Late calls"], rows, 1)
    means = {pair: {key: mean(first(run)[key] for run in seeds) for key in FIGURES} for pair, seeds in runs.items()}
    table(["Trace", "Policy", *FIGURES.values()], ([t, f"`{p}`", *cells(f)] for (t, p), f in means.items()), 2)


def short_name(trace: str) -> str:
    return Path(trace).name.split(".")[0]


def cold_starts_of_timer(bench: Bench, trace: str, idle_usd: float, parks: bool = False) -> float:
    """Reads the cold starts of a keep-alive timer with this idle cost off the timers' curve, on logarithmic scales."""
    option, flags = (",park=1m", PARK) if parks else ("", [])
    timers = [first(bench.replay(trace, f"keep-alive:idle={minutes}m{option}", *flags)) for minutes in TIMER_MINUTES]
    shorter, longer = next(pair for pair in zip(timers, timers[1:]) if pair[1]["idle_usd"] >= idle_usd)
    share = math.log(idle_usd / shorter["idle_usd"]) / math.log(longer["idle_usd"] / shorter["idle_usd"])
    return float(shorter["cold_starts"] ** (1 - share) * longer["cold_starts"] ** share)


def people(bench: Bench) -> None:
    prices = {"default": [], "`--late-cost 0.03`": ["--late-cost", "0.03"]}
    runs = {(t, price): bench.replay(t, "hprl-cas", *options) for t in PEOPLE for price, options in prices.items()}
    rows = []
    for (trace, price), run in runs.items():
        ours = first(run)
        timer = cold_starts_of_timer(bench, trace, ours["idle_usd"])
        counts = [f"{ours['idle_usd']:.2f}", f"{ours['cold_starts']:,}", f"{timer:,.0f}"]
        rows.append(
            [short_name(trace), price, *counts, f"{ours['cold_starts'] / timer:.3f}", f"{ours['fallback_share']:.0%}"]
        )
    table(["Log", "Price", "Idle cost $", "Cold starts", "The timer's", "Ratio", "Slots on keep-alive"], rows, 2)
    banks = [trace for trace in PEOPLE if "bank" in trace]
    rows = [[short_name(t), *cells(first(bench.replay(t, "schedule", "--schedule", OFFICE_HOURS)))] for t in banks]
    table(["Under the schedule", *FIGURES.values()], rows, 1)


def targets(bench: Bench) -> None:
    """The share of calls that were not late, among the functions with 1,000 scored calls or more."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        exports = {(t, target): Path(folder, short_name(t) + target) for t in PEOPLE for target in ("98%", "99.5%")}
        runs = {
            key: bench.replay(key[0], "hprl-cas", "--warm-target", key[1], "--export", str(export))
            for key, export in exports.items()
        }
        for (trace, target), run in runs.items():
            idle_usd, scored_from = first(run)["idle_usd"], int(PEOPLE[trace].rstrip("d")) * 86400
            with (exports[trace, target] / "calls.csv").open() as file:
                scored = [call for call in csv.DictReader(file) if float(call["arrived"]) >= scored_from]
            calls = Counter(call["function"] for call in scored)
            warm = Counter(c["function"] for c in scored if float(c["dispatched"]) - float(c["arrived"]) <= 1)
            busy = [function for function, count in calls.items() if count >= 1000]
            together = sum(warm[function] for function in busy) / sum(calls[function] for function in busy)
            shares = [together, min(warm[function] / calls[function] for function in busy)]
            shares.append(sum(warm.values()) / len(scored))
            rows.append(
                [short_name(trace), target, str(len(busy)), *(f"{share:.2%}" for share in shares), f"{idle_usd:.2f}"]
            )
    table(["Log", "Target", "Functions", "Together", "Lowest", "All functions", "Idle cost $"], rows, 2)


def parking(bench: Bench) -> None:
    runs = {trace: bench.replay(trace, "hprl-cas", *PARK) for trace in PEOPLE}
    rows = []
    for trace, run in runs.items():
        ours, plain = first(run), first(bench.replay(trace, "keep-alive:idle=10m"))
        timer = cold_starts_of_timer(bench, trace, ours["idle_usd"], parks=True)
        ratios = [*(ours[key] / plain[key] for key in ("idle_usd", "cold_starts")), ours["cold_starts"] / timer]
        counts = [f"{ours['idle_usd']:.2f}", f"{ours['cold_starts']:,}", f"{ours['resumes'] / ours['calls']:.0%}"]
        rows.append([short_name(trace), *counts, *(f"{ratio:.3f}" for ratio in ratios)])
    against = ["Idle cost ÷ plain timer's", "Cold starts ÷ plain timer's", "Cold starts ÷ parking timer's"]
    table(["Log", "Idle cost $", "Cold starts", "Resumes ÷ calls", *against], rows, 1)


def limit(bench: Bench) -> None:
    trace, policies = "people/image-models.csv.gz", ("hprl-cas", "keep-alive:idle=never")
    runs = {
        room: [bench.replay(trace, p, "--idle-price", "0", "--memory-limit-mb", str(room * 256)) for p in policies]
        for room in (4, 8, 16)
    }
    rows = []
    for room, pair in runs.items():
        ours, lru = map(first, pair)
        ratios = [f"{ours[key] / lru[key]:.3f}" for key in ("cold_starts", "late_calls", "starts")]
        rows.append([str(room), f"{ours['cold_starts']:,}", f"{lru['cold_starts']:,}", *ratios])
    table(["Room for", "Cold starts", "LRU's", "Cold starts ÷ LRU's", "Late calls", "Starts"], rows, 0)


def sidecar(bench: Bench) -> None:
    runs = {(t, p): bench.replay(t, p) for t in ["azure-sparse", "azure-day"] for p in ["kpa+floor", KPA]}
    table(
        ["Trace", "Policy", *FIGURES.values()], ([t, f"`{p}`", *cells(first(run))] for (t, p), run in runs.items()), 2
    )


def budget(bench: Bench) -> None:
    """Caps are shares of the idle memory that the scaler holds on average with none."""
    rows = []
    for trace, options, hours in [("azure-sparse@7d..9d", ["--score-from", "1d"], 24), ("azure-day", [], 12)]:
        gb_seconds = first(bench.replay(trace, "hprl-cas", *options))["idle_usd"] / IDLE_PRICE
        caps = [round(share * 1024 * gb_seconds / (3600 * hours)) for share in (0.25, 0.5, 1)]
        policies = ["hprl-cas", "keep-alive:idle=never"]
        runs = {
            (cap, p): bench.replay(trace, p, *options, "--warm-budget-mb", str(cap)) for cap in caps for p in policies
        }
        rows += [[trace, f"{cap:,}", f"`{p}`", *cells(first(run))] for (cap, p), run in runs.items()]
    table(["Trace", "Cap, MB", "Policy", *FIGURES.values()], rows, 3)


def shadow(bench: Bench) -> None:
    """What shadow mode would report, against what the replay finds with the plans followed."""
    keys, rows = ["cost_usd", "idle_usd", "cold_starts", "late_calls"], []
    windows = {"azure-sparse@7d..9d": ["--score-from", "1d"], "azure-day": []}
    policies = ["hprl-cas", "kpa+floor"]
    runs = {(t, p): bench.replay(t, p, *window, "--estimate") for t, window in windows.items() for p in policies}
    for (trace, policy), run in runs.items():
        real = first(run)
        rows.append([trace, f"`{policy}`", *(f"{real['estimate']['with'][k] / real[k] - 1:+.1%}" for k in keys)])
    table(["Trace", "Policy", *(FIGURES[key] for key in keys)], rows, 2)


def dqn(bench: Bench) -> None:
    policies = ("forecast", "hprl-cas")
    runs = {t: [[bench.replay(t, p, seed=seed) for seed in SEEDS] for p in policies] for t in SCORED_FROM}
    rows = []
    for trace, pair in runs.items():
        alone, ours = (mean(first(run)["idle_usd"] + first(run)["late_usd"] for run in seeds) for seeds in pair)
        corrected = mean(first(run)["corrected_share"] for run in pair[1])
        rows.append([short_name(trace), f"{alone:.3f}", f"{ours:.3f}", f"{ours / alone - 1:+.2%}", f"{corrected:.1%}"])
    table(["Trace", "`forecast` $", "`hprl-cas` $", "Change", "Slots corrected"], rows, 1)


def rivals(bench: Bench) -> None:
    runs = {trace: (bench.replay(trace, "hprl-cas"), bench.replay(trace, KPA, "--sweep")) for trace in SCORED_FROM}
    rows = []
    for trace, (run, sweep) in runs.items():
        ours, swept = first(run), [rival for rival in sweep.result() if rival["policy"] != "oracle"]
        as_cheap = [rival for rival in swept if rival["cost_usd"] <= ours["cost_usd"]]
        as_timely = [rival for rival in swept if rival["late_calls"] <= ours["late_calls"]]
        print(f"{trace}: of {len(swept)} settings, {sum(rival in as_timely for rival in as_cheap)} are as good on both")
        for role, found in {
            "Preheat": ours,
            "Fewest late calls at no higher cost": min(as_cheap, key=lambda rival: rival["late_calls"], default=None),
            "Cheapest with no more late calls": min(as_timely, key=lambda rival: rival["cost_usd"], default=None),
            "Perfect forecast": next(rival for rival in sweep.result() if rival["policy"] == "oracle"),
        }.items():
            rows.append([trace, role, *([f"`{found['policy']}`", *cells(found)] if found else ["none"] + [""] * 5)])
    table(["Trace", "", "Policy", *FIGURES.values()], rows, 3)


def conditions(bench: Bench) -> None:
    changes = [(trace, option) for option in ("--start-time=2m", "--concurrency=10") for trace in SCORED_FROM]
    changes += [("azure-day", "--start-cost=0.0003")]
    runs = {change: [bench.replay(change[0], policy, change[1]) for policy in ("hprl-cas", KPA)] for change in changes}
    rows = (
        [trace, f"`{option}`", *(f"{first(ours)[key] / first(kpa)[key]:.3f}" for key in FIGURES)]
        for (trace, option), (ours, kpa) in runs.items()
    )
    table(["Trace", "With", "Cost", "Idle cost", "Cold starts", "Starts", "Late calls"], rows, 2)


def papers(bench: Bench) -> None:
    runs = {policy: bench.replay("azure-day", policy, "--pick", "volatile:50") for policy in PAPER}
    learning = {policy: bench.replay("azure-busy@12h", policy) for policy in HPAQT_PAPER}
    learnt = {policy: bench.replay("azure-busy", policy) for policy in HPAQT_PAPER}
    rows = []
    for policy, (dollars, cold_starts, violations) in PAPER.items():
        ours, kpa = first(runs[policy]), first(runs[KPA])
        cost = f"{ours['cost_usd']:.3f} ({ours['cost_usd'] / kpa['cost_usd']:.2f})"
        here = [cost, f"{ours['cold_starts']:,}", f"{ours['starts']:,}", f"{ours['late_calls'] / ours['calls']:.2%}"]
        there = [f"{dollars:,.0f} ({dollars / PAPER[KPA][0]:.2f})", f"{cold_starts:,}", f"{violations}%"]
        rows.append([f"`{policy}`", *here, *there])
    paper_headings = ["Paper: cost $", "cold starts", "violations"]
    table(["Policy", "Cost $ (of the KPA's)", "Cold starts", "Starts", "Late", *paper_headings], rows, 1)

    def violations_and_cost(run: Future[list[Figures]]) -> list[str]:
        return [
            f"{first(run)['violating_minutes'] / first(run)['active_minutes']:.2%}",
            f"{first(run)['idle_usd']:.2f}",
        ]

    rows = [
        [f"`{policy}`", *violations_and_cost(learning[policy]), *violations_and_cost(learnt[policy]), f"{paper}%"]
        for policy, paper in HPAQT_PAPER.items()
    ]
    table(
        ["Policy", "First 12 h: violations", "idle $", "From 11d: violations", "idle $", "Paper: violations"], rows, 1
    )


def live_run(bench: Bench, policy: str) -> list[Figures]:
    trace = [str(bench.traces / "azure-sparse@8d..8d6h"), "--pick", "sample:60", "--policy", policy]
    # At the default of 1 s, which is also the slo, a call that queues behind another is on the edge of being late.
    trace += ["--duration", "500ms"]
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address, config = f"127.0.0.1:{probe.getsockname()[1]}", Path(folder, "preheat.toml")
        probe.close()
        stand_ins = subprocess.check_output([bench.program, "trace", "config", "--listen", address, *trace])
        config.write_bytes(b"state_folder = 'state'\n" + stand_ins)
        with subprocess.Popen([bench.program, "up", "--config", str(config)], stderr=subprocess.DEVNULL) as gateway:
            try:
                time.sleep(5)
                return bench.run(*trace, "--score-from", "1h", "--live", f"http://{address}")
            finally:
                gateway.terminate()


def live(bench: Bench) -> None:
    runs = {policy: bench.pool.submit(live_run, bench, policy) for policy in ("hprl-cas", "kpa")}
    rows = []
    for policy, run in runs.items():
        replayed, real = run.result()
        rows += [
            [f"`{policy}`", "replay", *cells(replayed)],
            ["", f"live, {real['refused_calls']} failed", *cells(real)],
        ]
        rows.append(["", "difference", *(f"{real[key] / max(replayed[key], 1e-12) - 1:+.1%}" for key in FIGURES)])
    table(["Policy", "", *FIGURES.values()], rows, 2)


TABLES: dict[str, Callable[[Bench], None]] = {
    make.__name__: make
    for make in (
        knative,
        people,
        targets,
        parking,
        limit,
        sidecar,
        budget,
        shadow,
        dqn,
        rivals,
        conditions,
        papers,
        live,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("traces", type=Path, help="the folder with " + ", ".join(SCORED_FROM))
    parser.add_argument("tables", nargs="+", choices=TABLES)
    given = parser.parse_args()
    shared = Bench(given.program, given.traces)
    try:
        for name in given.tables:
            TABLES[name](shared)
    except RuntimeError as error:
        for waiting in shared.runs.values():
            waiting.cancel()
        sys.exit(str(error))
