"""Measures a gateway with 2,000 Deployments on fake nodes, using the API audit log. Run `make bench-cluster`."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

DEPLOYMENTS = 2000
RUNNING = 200
NODES = 10
QUIET_SECONDS = 30
SAMPLES = 100
GATEWAY = ("127.0.0.1", 8080)
PROXY = "http://127.0.0.1:8001"
APPS = "/apis/apps/v1/namespaces/default/deployments"
CORE = "/api/v1/namespaces/default"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def api(method: str, path: str, body: object = None) -> Any:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    data = None if body is None else json.dumps(body).encode()
    with OPENER.open(urllib.request.Request(PROXY + path, data, {"Content-Type": kind}, method=method)) as answer:
        return json.load(answer)


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except urllib.error.URLError:
            pass
        time.sleep(0.1)
    raise TimeoutError


def fill_cluster() -> None:
    """Creates the nodes and the Deployments. The first `RUNNING` Deployments get a pod, which is marked as ready."""
    room = {"cpu": "64", "memory": "256Gi", "pods": "100"}
    for node in range(NODES):
        api("POST", "/api/v1/nodes", {"metadata": {"name": f"n{node}"}, "status": {"capacity": room}})
        api("PATCH", f"/api/v1/nodes/n{node}", {"spec": {"taints": None}})
    for index in range(DEPLOYMENTS):
        labels, metadata = {"app": f"f{index}"}, {"name": f"f{index}", "annotations": {"com.preheat.function": "true"}}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "none"}]}}
        spec = {"replicas": int(index < RUNNING), "selector": {"matchLabels": labels}, "template": template}
        api("POST", APPS, {"metadata": metadata, "spec": spec})
        service = {"clusterIP": "None", "selector": labels, "ports": [{"port": 8080}]}
        api("POST", f"{CORE}/services", {"metadata": {"name": f"f{index}"}, "spec": service})
    until(lambda: len(api("GET", f"{CORE}/pods")["items"]) == RUNNING)
    for index, pod in enumerate(api("GET", f"{CORE}/pods")["items"]):
        ready = [{"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "podIP": f"192.0.2.{10 + index}", "conditions": ready}
        api("PATCH", f"{CORE}/pods/{pod['metadata']['name']}/status", {"status": status})
    until(lambda: api("GET", f"{APPS}/f{DEPLOYMENTS - 1}").get("status", {}).get("observedGeneration"))
    time.sleep(10)


def audited() -> list[Any]:
    lines = (Path(os.environ["PREHEAT_CLUSTER"]) / "audit.log").read_text().splitlines()
    return [json.loads(line) for line in lines]


def by_gateway(verbs: set[str]) -> int:
    return sum(event["verb"] in verbs and "urllib" not in event.get("userAgent", "") for event in audited())


def time_scaling() -> dict[str, list[float]]:
    """Times scale requests to the API server, in ms: the gateway's after a cold call, and this script's own."""
    sent: dict[str, tuple[str, float]] = {}
    for index in range(RUNNING, RUNNING + 2 * SAMPLES, 2):
        with socket.create_connection(GATEWAY) as caller:
            sent[f"f{index}"] = ("After a cold call", time.time())
            caller.sendall(f"GET /function/f{index} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            time.sleep(0.25)
        sent[f"f{index + 1}"] = ("Sent by a script", time.time())
        api("PATCH", f"{APPS}/f{index + 1}/scale?dryRun=All", {"spec": {"replicas": 1}})
        time.sleep(0.05)
    delays: dict[str, list[float]] = {}
    for event in audited():
        if event.get("objectRef", {}).get("subresource") == "scale" and event["objectRef"]["name"] in sent:
            kind, began = sent.pop(event["objectRef"]["name"])
            received = datetime.fromisoformat(event["requestReceivedTimestamp"].replace("Z", "+00:00"))
            delays.setdefault(kind, []).append(1000 * (received.timestamp() - began))
    if sent:
        raise SystemExit(f"{len(sent)} Deployments were never scaled")
    return delays


def measure(preheat: str, folder: Path) -> None:
    kubeconfig = Path(os.environ["KUBECONFIG"]).read_text()
    (folder / "kubeconfig").write_text(kubeconfig.replace("current-context: admin", "current-context: audited"))
    (folder / "preheat.toml").write_text("state_folder = 'state'\n[kubernetes]\nkubeconfig = 'kubeconfig'\n")
    subprocess.Popen(["kubectl", "--kubeconfig", folder / "kubeconfig", "proxy"], stdout=subprocess.DEVNULL)
    until(lambda: api("GET", "/version"))
    fill_cluster()

    began = time.monotonic()
    gateway = subprocess.Popen([preheat, "gateway"], cwd=folder, stderr=subprocess.DEVNULL)
    until(lambda: OPENER.open(f"http://{GATEWAY[0]}:{GATEWAY[1]}/readyz"))
    print(f"{DEPLOYMENTS} Deployments, {RUNNING} with a pod: ready after {time.monotonic() - began:.1f} s.")
    time.sleep(QUIET_SECONDS)
    writes, reads = by_gateway({"create", "update", "patch", "delete"}), by_gateway({"get", "list"})
    print(f"From its start through {QUIET_SECONDS} quiet seconds: {writes} writes, and {reads} reads besides watches.")
    print("\n| Until the API server has the scale request | Median, ms | 99th percentile, ms |\n|---|--:|--:|")
    for kind, delays in time_scaling().items():
        print(f"| {kind} | {statistics.median(delays):.1f} | {statistics.quantiles(delays, n=100)[-1]:.1f} |")
    peak = next(line for line in Path(f"/proc/{gateway.pid}/status").read_text().splitlines() if "VmHWM" in line)
    print(f"\nThe gateway's peak memory: {int(peak.split()[1]) * 1024 / 1e6:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preheat", help="the path of the preheat program")
    with tempfile.TemporaryDirectory() as folder:
        measure(str(Path(parser.parse_args().preheat).resolve()), Path(folder))


if __name__ == "__main__":
    main()
