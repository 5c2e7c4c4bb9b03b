"""Compares cold, parked and warm instances, as root and as an ordinary user. Run `make bench-parking`."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from results import table

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
IMAGE = "preheat-parking-bench"
CALLS = 15
ORDINARY_USER = 65534
PYTHON = Path(sys.executable).resolve()
# Each state has the settings that bring an unused instance to it, and the instances that there then are.
STATES = {
    "cold": ("idle = '1200ms'", {"ready": 0, "parked": 0, "leaving": 0}),
    "parked": ("idle = '200ms'\npark = true", {"parked": 1}),
    "warm": ("", {"ready": 1}),
}
WEB_APP = "from fastapi import FastAPI\napp = FastAPI()\napp.get('/')(lambda: {'hello': 'world'})\n"
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1, "stream": True}


@dataclass
class Subject:
    name: str
    keys: str
    path: str = "/function/f/"
    body: bytes | None = None
    # An instance counts as parked from when its parking begins, so a call must wait this long to find it finished.
    parking_seconds: float = 0.5


@dataclass
class Figures:
    first_byte_ms: float
    wait_ms: float
    memory_mb: dict[str, float]


def pack_python(folder: Path) -> bytes:
    """Returns a tar archive of this machine's Python and the example function, so that no registry is needed."""
    library = Path(sysconfig.get_path("stdlib"))
    linked = subprocess.check_output(["ldd", PYTHON, *library.glob("lib-dynload/*.so")], text=True)
    files = {str(PYTHON), str(library), str(folder / "hello.py"), *re.findall(r"(/\S+) \(0x", linked)}
    skipped = ["--exclude=site-packages", "--exclude=test", "--exclude=config-*", "--ignore-failed-read"]
    return subprocess.check_output(["tar", "-ch", *skipped, *files], stderr=subprocess.DEVNULL)


def prepare(folder: Path, preheat: str, llama: Path) -> list[Subject]:
    """Copies everything to where an ordinary user can read it."""
    fastapi = importlib.util.find_spec("fastapi")
    assert fastapi and fastapi.origin, "run this with a Python that has FastAPI and uvicorn"
    packages = Path(fastapi.origin).parents[1]
    copies = [Path(preheat), llama / "bin", llama / "lib", llama / "model.gguf", packages]
    subprocess.run(["cp", "-a", *copies, folder], check=True)
    (folder / "app.py").write_text(WEB_APP)
    hello = (Path(__file__).parents[1] / "examples/hello.py").read_text()
    (folder / "hello.py").write_text(
        hello.replace('"127.0.0.1"', '"0.0.0.0"').replace("sleep(START_SECONDS)", "sleep(0)")
    )
    archive, root = pack_python(folder), folder / "root"
    subprocess.run(["docker", "import", "-", IMAGE], input=archive, check=True, stdout=subprocess.DEVNULL)
    root.mkdir()
    subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    # The kernel does not reclaim pages that have yet to be written.
    os.sync()
    server = ["bin/llama-server", "--model", "model.gguf", "--port", "$PORT", "--ctx-size", "2048"]
    uvicorn = [f"{root}{PYTHON}", "-m", "uvicorn", "app:app", "--port", "$PORT"]
    paths = f"env.PYTHONPATH = '{packages.name}'\nenv.LD_LIBRARY_PATH = '{root}{sysconfig.get_config_var('LIBDIR')}'"
    chat, entrypoint = json.dumps(CHAT).encode(), [str(PYTHON), str(folder / "hello.py")]
    return [
        Subject("llama.cpp", f"command = {server}\nmodels = ['m']", "/v1/chat/completions", chat),
        Subject("FastAPI", f"command = {uvicorn}\n{paths}"),
        Subject("Container", f"image = '{IMAGE}'\nentrypoint = {entrypoint}", parking_seconds=2.5),
    ]


@contextlib.contextmanager
def gateway(folder: Path, state: Path, keys: str, user: int) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = f"listen = '{address}'\nstate_folder = '{state}'\n[functions.f]\nstop_timeout = '1s'\n{keys}"
    (folder / "preheat.toml").write_text(config)
    os.chown(state, user, user)
    command, docker = [str(folder / "preheat"), "gateway"], Path("/var/run/docker.sock").stat().st_gid
    environment = {"PATH": os.environ["PATH"], "HOME": str(state)}
    with subprocess.Popen(
        command, cwd=folder, env=environment, user=user, group=user, extra_groups=[docker], stderr=subprocess.DEVNULL
    ) as process:
        try:
            time.sleep(1)
            yield f"http://{address}"
        finally:
            process.terminate()


def series(url: str, name: str) -> dict[str, float]:
    """Returns a metric's values by their `state` label."""
    found = re.findall(rf'^{name}{{.*state="(\w+)"}} (\S+)', HTTP.open(f"{url}/metrics").read().decode(), re.MULTILINE)
    return {state: float(value) for state, value in found}


def measure(folder: Path, subject: Subject, state: str, user: int) -> Figures:
    settings, instances = STATES[state]
    with tempfile.TemporaryDirectory() as state_folder:
        with gateway(folder, Path(state_folder), f"{subject.keys}\n{settings}", user) as url:
            times = []
            for _ in range(1 + CALLS):
                began = time.perf_counter()
                with HTTP.open(url + subject.path, subject.body) as response:
                    response.read(1)
                    times.append(1000 * (time.perf_counter() - began))
                    response.read()
                while not instances.items() <= series(url, "preheat_instances").items():
                    time.sleep(0.05)
                time.sleep(subject.parking_seconds if state == "parked" else 0.1)
            memory = {state: size / 2**20 for state, size in series(url, "preheat_instance_memory_bytes").items()}
        with contextlib.closing(sqlite3.connect(Path(state_folder, "preheat.db"))) as database:
            waits = [wait / 1000 for (wait,) in database.execute("SELECT wait_us FROM invocations ORDER BY arrived_us")]
    return Figures(median(times[1:]), median(waits[1:]), memory)


def rows(folder: Path, subjects: list[Subject]) -> Iterator[list[str]]:
    for subject in subjects:
        for name, user in (("root", 0), ("ordinary", ORDINARY_USER)):
            cold, parked, warm = (measure(folder, subject, state, user) for state in STATES)
            times = [cold.first_byte_ms, parked.first_byte_ms, warm.first_byte_ms, parked.wait_ms]
            sizes = [parked.memory_mb["parked"], warm.memory_mb["running"]]
            ratio = f"{parked.first_byte_ms / cold.first_byte_ms:.3f}"
            yield [subject.name, name, *(f"{ms:,.1f}" for ms in times), ratio, *(f"{mb:.0f}" for mb in sizes)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama", type=Path, help="the folder that scripts/llama.sh prints")
    given = parser.parse_args()
    # /tmp may be in memory, from where nothing can be reclaimed.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        try:
            headings = ["Cold, ms", "Parked, ms", "Warm, ms", "Resume, ms", "Parked ÷ cold", "Parked, MB", "Warm, MB"]
            found = rows(Path(temporary), prepare(Path(temporary), given.program, given.llama))
            table(["Function", "User", *headings], found, 2)
        finally:
            subprocess.run(["docker", "rmi", "--force", IMAGE], stdout=subprocess.DEVNULL, check=False)
