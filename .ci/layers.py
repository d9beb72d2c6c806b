#!/usr/bin/env python3
"""Fails if the imports inside a crate form a cycle.

The files and folders directly under `src/` must have an order in which each imports only earlier ones. So must
sibling folders at any depth. Files inside one folder may refer to each other. A name counts as an import of the
module that defines it, whichever re-exports it came through.

Usage: .ci/layers.py [CRATE_FOLDER...]     (all of crates/ by default)
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|\b[bc]?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
TOKEN = re.compile(
    r"(?P<public>\bpub(?:\([^)]*\))?\s+)?\buse\s+(?P<tree>[\w:{][^;]*);|\bmod\s+(?P<inline>\w+)\s*\{"
    r"|(?P<path>\b\w+(?:::\w+)+)|[{}]"
)


def leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """Each name that a `use` tree binds, with its path."""
    groups: list[Name] = [()]
    for text, end in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = groups[-1] + tuple(re.findall(r"\w+", written))
        if end == "{":
            groups.append(path)
        elif written:
            path = path[:-1] if written == "self" else path
            yield alias or ("*" if written.endswith("*") else path[-1]), path
        if end == "}":
            groups.pop()


class Crate:
    """The modules under one `src/`, and the paths that each of them mentions."""

    def __init__(self, src: Path) -> None:
        self.src = src
        self.modules: set[Name] = set()
        self.bound: dict[Name, Name] = {}  # From a module and a name that it imports to the path that it wrote.
        self.mentions: list[tuple[Name, Name, str]] = []
        for file in sorted(src.rglob("*.rs")):
            module = file.relative_to(src).with_suffix("").parts
            if module[0] != "bin":
                self.read(file, module[:-1] if module[-1] == "mod" or module in [("lib",), ("main",)] else module)

    def read(self, file: Path, module: Name) -> None:
        code = NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), file.read_text(encoding="utf-8"))
        scopes = [module]
        for token in TOKEN.finditer(code):
            scope, line = scopes[-1], code.count("\n", 0, token.start()) + 1
            self.modules.add(scope)
            if token["tree"]:
                for name, path in leaves(token["tree"]):
                    self.bound[(*scope, name)] = path
                    if scope or not token["public"]:  # The crate's own exports are not imports.
                        self.mentions.append((scope, path, f"{file}:{line}"))
            elif token["path"]:
                self.mentions.append((scope, tuple(token["path"].split("::")), f"{file}:{line}"))
            elif token[0] == "}":
                scopes.pop()
            else:
                scopes.append((*scope, token["inline"]) if token["inline"] else scope)
        self.modules.add(module)

    def resolve(self, scope: Name, path: Name) -> Name | None:
        """The module that defines what `path` means in `scope`, or None if another crate does."""
        for index, part in enumerate(path):
            here = (*scope, part)
            if part in ("crate", "self", "super"):
                scope = {"crate": (), "self": scope, "super": scope[:-1]}[part]
            elif here in self.modules:
                scope = here
            elif here in self.bound and self.bound[here][0] != part:
                return self.resolve(scope, self.bound[here] + path[index + 1 :])
            else:
                return scope if index else None
        return scope

    def cycles(self) -> Iterator[str]:
        """A description of each cycle, with one import for each of its edges."""
        graph: dict[Name, dict[Name, str]] = {}
        for scope, path, place in self.mentions:
            target = self.resolve(scope, path)
            if target is None or target == scope:
                continue
            depth = next(n for n in range(len(scope) + 2) if scope[:n] != target[:n])
            ends = scope[:depth], target[:depth]
            if depth == 1 or all(len(end) == depth and self.src.joinpath(*end).is_dir() for end in ends):
                graph.setdefault(ends[0], {}).setdefault(ends[1], f"{place}: {'::'.join(path)}")
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return
            except CycleError as error:
                cycle: list[Name] = error.args[1][::-1]
            names = " -> ".join("/".join(module) or "the crate's root" for module in cycle)
            imports = "".join(f"\n    {graph[one].pop(other)}" for one, other in pairwise(cycle))
            yield f"{self.src}: {names}{imports}"


def main() -> int:
    crates = [Path(folder) for folder in sys.argv[1:]] or sorted(Path(__file__).parent.parent.glob("crates/*"))
    roots = [root for crate in crates for root in (crate / "src", *sorted(crate.glob("src/bin/*/")))]
    cycles = [cycle for root in roots for cycle in Crate(root).cycles()]
    for cycle in cycles:
        print(f"import cycle in {cycle}", file=sys.stderr)
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())
