"""Validates a running gateway against its OpenAPI document, and the example configs against the JSON Schema."""

import base64
import json
import re
import sys
import urllib.request
from pathlib import Path

import tomllib
from jsonschema import Draft7Validator, Draft202012Validator

ROOT = Path(__file__).parents[2]
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
dashboard, gateway, password, schema_file = sys.argv[1:]
console, token = dashboard.split("/#token=")

document = json.load(HTTP.open(f"{console}/openapi.json"))
operations = [one["operationId"] for path in document["paths"].values() for one in path.values() if "responses" in one]
assert len(operations) == len(set(operations)) > 20, operations
basic = base64.b64encode(f"admin:{password}".encode()).decode()
for path, operations in document["paths"].items():
    if "get" in operations:
        server, login = (gateway, f"Basic {basic}") if path.startswith("/system") else (console, f"Bearer {token}")
        request = urllib.request.Request(server + path.format(name="shown") + "?name=shown&tail=1")
        request.add_header("Authorization", login)
        [content] = operations["get"]["responses"]["200"]["content"].values()
        validator = Draft202012Validator({**content["schema"], "components": document["components"]})
        print("GET", path)
        validator.validate(json.load(HTTP.open(request)))

schema = json.loads(Path(schema_file).read_text())
Draft7Validator.check_schema(schema)
configs = [path.read_text() for folder in ("examples", "deploy/compose") for path in (ROOT / folder).glob("*.toml")]
pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
configs += [block for page in pages for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
assert len(configs) > 5
for config in configs:
    Draft7Validator(schema).validate(tomllib.loads(config))
for mistake in ("lisen = 'x'", "scaler.mode = 'dark'", "functions.f.max = '3'", "functions.f.idle = 10"):
    assert not Draft7Validator(schema).is_valid(tomllib.loads(mistake)), mistake
