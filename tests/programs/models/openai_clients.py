"""Uses three llama.cpp servers through the gateway with OpenAI's own client, and watches their memory meanwhile."""

import contextlib
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

url, folder, limit_mb = sys.argv[1], Path(sys.argv[2]).resolve(), int(sys.argv[3])
MODELS = ["org/one", "three", "two"]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
# A retry would hide a failed call.
client = openai.OpenAI(base_url=f"{url}/v1", api_key="sesame", max_retries=0)


def servers_mb():
    """Returns the resident memory of each server that runs in the folder."""
    sizes = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text() == "llama-server\n" and (process / "cwd").readlink() == folder:
                sizes.append(int((process / "statm").read_text().split()[1]) * 4096 / 2**20)
    return sizes


def watch(totals, done):
    while not done.wait(0.01):
        totals.append(sum(servers_mb()))


def converse(caller):
    for turn in range(3):
        request = {"model": MODELS[(caller + turn) % 3], "messages": QUESTION, "max_tokens": 12, "temperature": 0}
        if (caller + turn) % 2:
            answer = client.chat.completions.create(**request).choices[0].message.content
        else:
            chunks = client.chat.completions.create(**request, stream=True)
            pieces = [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]
            assert len(pieces) > 3, pieces
            answer = "".join(pieces)
        assert "Paris" in answer, answer


def running_calls():
    metrics = urllib.request.urlopen(f"{url}/metrics").read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in metrics if line.startswith("preheat_running_calls"))


def check_cancelling():
    """A caller who leaves ends a generation that would otherwise take minutes."""
    endless = {"model": "two", "prompt": "Once", "max_tokens": 100_000, "extra_body": {"ignore_eos": True}}
    with client.completions.create(**endless, stream=True) as stream:
        next(stream)
    with contextlib.suppress(openai.APITimeoutError):
        client.with_options(timeout=1).completions.create(**endless)
    deadline = time.monotonic() + 15
    while running_calls():
        assert time.monotonic() < deadline, "a cancelled call is still running"
        time.sleep(0.1)


def check_error(kind, code, call):
    try:
        call()
    except kind as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"no {code}")


assert [model.id for model in client.models.list()] == MODELS
assert client.models.retrieve("org/one").id == "org/one"
check_error(openai.NotFoundError, "model_not_found", lambda: client.chat.completions.create(model="x", messages=[]))
check_error(openai.AuthenticationError, "invalid_api_key", client.with_options(api_key="wrong").models.list)
assert not servers_mb(), "a server was started without a call"

totals, done = [], threading.Event()
threading.Thread(target=watch, args=(totals, done), daemon=True).start()
with ThreadPoolExecutor(8) as callers:
    list(callers.map(converse, range(8)))
check_cancelling()
done.set()
print(f"24 calls; the servers held at most {max(totals):.0f} MB of {limit_mb}")
assert limit_mb / 2 < max(totals) <= limit_mb
