"""Compares decision times with Kubernetes' rule, and agent memory with kube-scheduler. Run `make bench-placement`."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from cluster_bench import CORE, api, until
from placement_results import OURS, results, row

PODS = 110
SECONDS = 60
REQUEST = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
CONFIG = """[placer]
interval = "200ms"
aggregator = "127.0.0.1:9095"
tls = { certificate = "own.crt", key = "own.key", ca_file = "ca.crt" }
"""


def time_decisions(preheat: str) -> None:
    print("| Nodes | p95, ms | `spread`'s | Ratio | Per 1,000 nodes |\n|--:|--:|--:|--:|--:|")
    for nodes in (100, 1000, 10_000):
        run = results(preheat, [OURS, "spread"], "--seed", "0", "--nodes", str(nodes))
        ours, spread = (float(result["decision_p95_ms"]) for result in run)
        row(str(nodes), f"{ours:.3f}", f"{spread:.3f}", f"{ours / spread:.1f}", f"{1000 * ours / nodes:.3f}")


def megabytes(pid: int, field: str) -> float:
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def weigh_agent(preheat: str, folder: Path) -> None:
    subprocess.Popen(["kubectl", "proxy"], stdout=subprocess.DEVNULL)
    until(lambda: api("GET", "/version"))
    api("POST", "/api/v1/nodes", {"metadata": {"name": "n"}, "status": {"capacity": {"cpu": "2", "pods": "110"}}})
    for index in range(PODS):
        spec = {"nodeName": "n", "containers": [{"name": "web", "image": "none"}]}
        api("POST", f"{CORE}/pods", {"metadata": {"name": f"p{index}"}, "spec": spec})
    names = "subjectAltName=DNS:aggregator.preheat,DNS:agent.default.preheat"
    signed = f"-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext {names}"
    for name, more in (("ca", ""), ("own", signed)):
        command = f"{REQUEST} -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        subprocess.run(command.split(), cwd=folder, check=True, stderr=subprocess.DEVNULL)
    (folder / "preheat.toml").write_text(CONFIG)
    subprocess.Popen([preheat, "place", "aggregator"], cwd=folder, stderr=subprocess.DEVNULL)
    agent = subprocess.Popen([preheat, "place", "agent", "--node", "n"], cwd=folder)
    time.sleep(SECONDS)
    peak, heap = megabytes(agent.pid, "VmHWM"), megabytes(agent.pid, "RssAnon")
    peer = megabytes(int(subprocess.check_output(["pidof", "kube-scheduler"])), "VmHWM")
    print(f"\nAn agent with {PODS} pods, after {SECONDS} s at 25 times the usual pace: at most {peak:.1f} MB,")
    print(f"{heap:.1f} of them its own and the rest its program's. That is {peak / peer:.2f} of kube-scheduler's.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preheat", help="the path of the preheat program")
    program = str(Path(parser.parse_args().preheat).resolve())
    os.environ["RAYON_NUM_THREADS"] = "1"
    time_decisions(program)
    with tempfile.TemporaryDirectory() as place:
        weigh_agent(program, Path(place))
