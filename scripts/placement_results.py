"""Prints the tables of docs/results.md. `make placement-results TRACES=FOLDER` runs it."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

OURS = "f-q-lito"
ABLATIONS = [
    "q-lito",
    *(
        f"{OURS}:{setting}"
        for setting in (
            "averaging=plain learned=0 energy=0 sketch=off lstm=on moves_per_minute=0 move_cost=0 images=off"
        ).split()
    ),
]
# Completion and SLA in per cent, energy in kWh, and migrations, from table 11 of the F-Q-LiTO paper.
PAPER = {
    OURS: "98.6 | 96.8 | 180.5 | 11",
    "binpack": "90.2 | 88.0 | 220.3 | 25",
    "best-fit": "88.3 | 86.5 | 225.4 | 21",
    "first-fit": "85.4 | 83.1 | 230.7 | 19",
    "random": "83.5 | 80.7 | 240.1 | 30",
    "deeprm": "91.8 | 89.3 | 210.6 | 16",
}

JOINT_TRACES = ["azure-sparse@8d..9d", "azure-day"]
# Each placer, and how long the autoscaler leaves an empty node.
JOINT_RUNS = [(f"{OURS}:plans={plans}", empty) for empty in ("1m", "10m") for plans in ("off", "on")]
JOINT_RUNS += [("binpack", "10m"), ("spread", "10m")]


def simulate(program: str, *arguments: str) -> str:
    return subprocess.run(
        [program, "place", "simulate", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def results(program: str, policies: list[str], *arguments: str) -> list[Any]:
    named = [word for policy in policies for word in ("--policy", policy)]
    return list(json.loads(simulate(program, "--json", *named, *arguments))["policies"])


def misses(result: Any) -> float:
    return 100 * (1 - float(result["sla_share"]))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def main(program: str, workloads: dict[str, list[str]]) -> None:
    print(simulate(program))
    for result in results(program, list(PAPER)):
        figures = (
            100 * result["completed_share"],
            100 * result["sla_share"],
            result["energy_kwh"],
            result["migrations"],
        )
        row(f"`{result['policy']}`", "{:.1f} | {:.1f} | {:.2f} | {:.0f}".format(*figures), PAPER[result["policy"]])
    print("\nEnergy to spread's and binpack's; misses of ours, spread and binpack; moves; p of the first two's misses")
    for name, arguments in workloads.items():
        ours, spread, binpack = results(program, [OURS, "spread", "binpack"], *arguments)
        energy = (f"{ours['energy_kwh'] / other['energy_kwh']:.3f}" for other in (spread, binpack))
        late = (f"{misses(one):.2f} ± {100 * one['margins']['sla_share']:.2f}" for one in (ours, spread, binpack))
        row(name, *energy, *late, f"{ours['migrations']:.0f}", f"{spread['sla_p_value'] or 1:.2f}")
    print("\nAblations: energy to the whole policy's and misses, for each workload; the papers' moves and violations")
    runs = [results(program, [OURS, *ABLATIONS], *arguments) for arguments in list(workloads.values())[:3]]
    for place, policy in enumerate([OURS, *ABLATIONS]):
        cells = (f"{run[place]['energy_kwh'] / run[0]['energy_kwh']:.3f} | {misses(run[place]):.2f}" for run in runs)
        row(f"`{policy}`", *cells, *(f"{runs[0][place][key]:.0f}" for key in ("migrations", "violations")))
    print("\nDisturbances: SLA of ours, spread and binpack; our dropped jobs and recovery")
    for scenario in ("failure", "burst", "spoofing"):
        three = results(program, [OURS, "spread", "binpack"], "--scenario", scenario)
        dropped, recovery = 100 * (1 - three[0]["completed_share"]), three[0]["recovery_seconds"]
        row(scenario, *(f"{100 - misses(one):.1f}" for one in three), f"{dropped:.2f}", f"{recovery:.1f}")
    print("\n" + simulate(program, "--convergence", "--policy", OURS, "--policy", "q-lito"))


def joint_replays(program: str, trace: Path) -> None:
    print(f"\n{trace.name} on a cluster: late calls and their range, cold starts, node-hours, boots and moves")
    for placer, empty_time in JOINT_RUNS:
        command = [program, "replay", str(trace), "--json", "--policy=hprl-cas", "--score-from=12h", "--nodes=20"]
        command += ["--placer", placer, "--empty-time", empty_time]
        runs = [json.loads(subprocess.check_output([*command, f"--seed={seed}"]))["policies"][0] for seed in range(5)]
        late = [run["late_calls"] for run in runs]
        means = (
            f"{mean(run[key] for run in runs):,.1f}" for key in ("cold_starts", "node_hours", "boots", "migrations")
        )
        row(f"`{placer}`", empty_time, f"{mean(late):,.0f} ({min(late):,} to {max(late):,})", *means)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("traces", type=Path, help="the folder with google-2011, alibaba-2018 and the Azure samples")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as export:
        replay = [given.program, "replay", given.traces / "azure-day", "--policy", "hprl-cas", "--export", export]
        subprocess.run(replay, check=True, stdout=subprocess.DEVNULL)
        traces = {name: ["--trace", str(given.traces / name)] for name in ("google-2011", "alibaba-2018")}
        main(given.program, {"The papers'": [], **traces, "azure-day's instances": ["--trace", export]})
    for name in JOINT_TRACES:
        joint_replays(given.program, given.traces / name)
