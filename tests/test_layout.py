"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each may import those after it. Any other module is plumbing, which imports only the wrappers.
LAYERS = ["__main__", "cli", "collecting", "train", "watch", "loading", "policy", "team", "baselines", "model", "data"]


def imports():
    """By module, even those inside functions. The package's own `__init__` only gathers the public names."""
    files = {
        ("pettingtimat", *file.relative_to(ROOT).with_suffix("").parts): file for file in ROOT.glob("wrappers/**/*.py")
    }
    files |= {file.relative_to(ROOT).with_suffix("").parts: file for file in ROOT.glob("pettingtimat/**/*.py")}
    names = {".".join(parts).removesuffix(".__init__"): (".".join(parts[:-1]), file) for parts, file in files.items()}
    del names["pettingtimat"]
    found = {name: set() for name in names}
    for name, (package, file) in names.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                found[name] |= {source, *(f"{source}.{alias.name}" for alias in node.names)} & names.keys()
    return found


def depth(module):
    top = module.split(".")[1]
    return LAYERS.index(top) if top in LAYERS else len(LAYERS) + (top == "wrappers")


def test_imports_have_no_cycle_and_never_reach_up():
    found = imports()
    assert len(list(TopologicalSorter(found).static_order())) > 100
    assert not [(module, other) for module in found for other in found[module] if depth(other) < depth(module)]
