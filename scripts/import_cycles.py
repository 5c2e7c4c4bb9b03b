"""Fails if sibling modules of a crate import each other in a circle. `make lint` runs it.

A module may use what its parent defines, since the two are one unit. A name that the parent only re-exports counts as
belonging to the module that defines it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

# A function's settings name its policy, and a policy is built from those settings.
ALLOWED = {("core", ("settings",), ("policy",))}


def expand(tree: str) -> Iterator[Module]:
    """Turns `a::{b, c::d}` into the paths `a::b` and `a::c::d`."""
    innermost = re.compile(r"([\w:]*)\{([^{}]*)\}")
    while match := innermost.search(tree):
        items = (match[1] + item.strip() for item in match[2].split(",") if item.strip())
        tree = tree[: match.start()] + ",".join(items) + tree[match.end() :]
    return (tuple(path.split()[0].split("::")) for path in tree.split(",") if path.strip())


def absolute(module: Module, path: Module) -> Module:
    if path[0] == "crate":
        return path[1:]
    if path[0] == "super":
        return absolute(module[:-1], path[1:]) if len(path) > 1 else module[:-1]
    return module + (path[1:] if path[0] == "self" else path)


def find_cycle(source: Path) -> list[Module] | None:
    imports: dict[Module, list[Module]] = {}
    for file in sorted(source.rglob("*.rs")):
        module = tuple(part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib"))
        code = re.split(r"^#\[(?:cfg\(test\)\]\n.*\{|test|tokio::test)", file.read_text(), flags=re.MULTILINE)[0]
        code = re.sub(r"//.*", "", code)
        trees = re.findall(r"^(?:pub\S* )?use ([^;]+);", code, flags=re.MULTILINE)
        trees += re.findall(r"\b(?:crate|super)(?:::\w+)+", code)
        imports[() if module == ("main",) else module] = [path for tree in trees for path in expand(tree)]

    def owner(path: Module) -> Module:
        module = max((path[:length] for length in range(len(path) + 1) if path[:length] in imports), key=len)
        name = path[len(module) : len(module) + 1]
        for imported in imports[module]:
            target = absolute(module, imported)
            if imported[-1:] == name and target != path and target[: len(module) + 1] in imports:
                return owner(target)
        return module

    graph: TopologicalSorter[Module] = TopologicalSorter()
    for module, paths in imports.items():
        for target in (owner(absolute(module, path)) for path in paths):
            depth = next((at + 1 for at, (ours, theirs) in enumerate(zip(module, target)) if ours != theirs), None)
            if depth is not None and (source.parent.name, module, target[:1]) not in ALLOWED:
                graph.add(module[:depth], target[:depth])
    try:
        graph.prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


if __name__ == "__main__":
    root = Path(__file__).parent.parent
    cycles = {source: find_cycle(source) for source in [root / "src", *root.glob("*/src")]}
    for source, cycle in cycles.items():
        if cycle:
            print(f"{source.relative_to(root)}: " + " imports ".join("::".join(module) for module in cycle))
    sys.exit(any(cycles.values()))
