"""Calls one function on a timer through a real gateway, and shows its cold starts vanish as the scaler learns."""

from __future__ import annotations

import argparse
import json
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT_SECONDS = 170
LINGER_SECONDS = 60
SCALER_FAILED = re.compile("serving without pre-warming|the scaler restarts in")
CONVINCING_STREAK = 3
FUNCTIONS = ("preheat", "keep-alive", "always-on")
CONFIG = """
listen = "127.0.0.1:0"
state_folder = "../state" # in the temporary folder, so that the demo leaves nothing behind
[scaler]
slot = "1s"
[defaults]
command = {command}
idle = "3s"
memory_mb = 256 # so that all three copies have one price
[functions.preheat]
[functions.keep-alive]
policy = "keep-alive"
[functions.always-on]
policy = "keep-alive"
min = 1
"""
# Ignore any proxy in the environment, since the gateway is on this machine.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Counts:
    starts: float = 0
    cold_starts: float = 0
    idle_gb_seconds: float = 0


def get(url: str) -> str:
    with HTTP.open(url, timeout=30) as response:
        return str(response.read().decode())


def timed_call(url: str) -> float:
    began = time.monotonic()
    get(url)
    return time.monotonic() - began


def read_counts(gateway: str) -> dict[str, Counts]:
    metrics = dict(line.rsplit(" ", 1) for line in get(f"{gateway}/metrics").splitlines() if line.startswith("preheat"))
    names = ("starts", "cold_starts", "idle_gb_seconds")
    return {
        function: Counts(*(float(metrics[f'preheat_{name}_total{{function="{function}"}}']) for name in names))
        for function in FUNCTIONS
    }


def how_it_went(before: Counts, after: Counts) -> str:
    if after.cold_starts > before.cold_starts:
        return "COLD START"
    return "pre-warmed" if after.starts > before.starts else "kept warm"


def wait_until_up(process: subprocess.Popen[bytes], log: Path) -> str:
    """Returns the gateway's URL, once the scaler has logged which device it uses."""
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline and not SCALER_FAILED.search(log.read_text()):
        url, device = (re.search(pattern, log.read_text()) for pattern in (r"http://\S+", r"device: (\w+)"))
        if url and device:
            print(f"Gateway on {url[0]}, scaler on the {device[1]} device, slots of 1 s.")
            return url[0]
        time.sleep(0.1)
    sys.exit(f"Preheat did not start:\n{log.read_text()}")


def call_on_a_timer(gateway: str, period: int, deadline: float) -> bool:
    """Returns whether the scaler learnt to let the function sleep and still have it warm in time."""
    print(f"Three copies of one function, each called every {period} s. The scaler is not told the period.\n")
    print("   time" + "".join(f"   {function:<19}" for function in FUNCTIONS).rstrip())
    get(f"{gateway}/function/always-on/")
    # Calls at the edge of a slot would fall on either side of it at random, which takes longer to learn.
    time.sleep(1.5 - time.time() % 1)
    began, streak = time.monotonic(), 0
    history = [read_counts(gateway)]
    with ThreadPoolExecutor() as callers:
        for due in range(0, int(deadline - began), period):
            time.sleep(max(0.0, began + due - time.monotonic()))
            took = list(callers.map(timed_call, (f"{gateway}/function/{name}/" for name in FUNCTIONS)))
            history.append(read_counts(gateway))
            outcomes = [how_it_went(history[-2][name], history[-1][name]) for name in FUNCTIONS]
            cells = (f"   {1000 * took[column]:5.0f} ms {outcome:<10}" for column, outcome in enumerate(outcomes))
            print(f"{due:5} s" + "".join(cells).rstrip(), flush=True)
            streak = streak + 1 if outcomes[0] == "pre-warmed" else 0
            if streak == CONVINCING_STREAK:
                summarise(history[-1 - streak], history[-1])
                return True
    return False


def summarise(before: dict[str, Counts], after: dict[str, Counts]) -> None:
    print(f"\nOver the last {CONVINCING_STREAK} calls:")
    for name in FUNCTIONS:
        cold = after[name].cold_starts - before[name].cold_starts
        idle = after[name].idle_gb_seconds - before[name].idle_gb_seconds
        print(f"  {name:<11}{cold:2.0f} cold starts, {idle:5.1f} idle GB-seconds")


def main() -> None:
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the preheat program")
    parser.add_argument("--period", type=int, default=12, choices=range(10, 21), metavar="10..20", help="in seconds")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    with tempfile.TemporaryDirectory(prefix="preheat-demo-") as folder:
        config, log = Path(folder, "site", "preheat.toml"), Path(folder, "preheat.log")
        config.parent.mkdir()
        command = [sys.executable, str(Path(__file__).resolve().with_name("hello.py"))]
        config.write_text(CONFIG.format(command=json.dumps(command, ensure_ascii=False)), encoding="utf-8")
        with log.open("wb") as output:
            up = [arguments.program, "up", "--config", config]
            process = subprocess.Popen(up, stderr=output, start_new_session=True)
        try:
            gateway = wait_until_up(process, log)
            dashboard = subprocess.check_output([arguments.program, "dashboard", "--config", config], text=True)
            print(f"Dashboard on {dashboard.strip()}", flush=True)
            if not call_on_a_timer(gateway, arguments.period, deadline):
                sys.exit(f"\nThe scaler did not learn the period in time. Its log:\n{log.read_text()}")
            if sys.stdin.isatty() and sys.stdout.isatty():
                print(f"\nThe dashboard stays for {LINGER_SECONDS} s, or until you press Enter.")
                if select.select([sys.stdin], [], [], LINGER_SECONDS)[0]:
                    sys.stdin.readline()
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            process.terminate()
            process.wait()


if __name__ == "__main__":
    main()
