"""`pettingtimat info`: what a dataset or a policy holds."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset, Index
from ..data.opening import open_datasets
from ..data.pool import by_task
from ..loading import SHIPPED, policy_file
from ..policy import POLICY_FILE
from ..storage import read_tensors
from ..train.metrics import last_row
from ..wrappers.contract import Features
from ..wrappers.errors import MALFORMED, UsageError
from ..wrappers.origin import Origin
from ..wrappers.roster import Roster
from ..wrappers.spaces.as_json import rebuild_roster
from .options import InfoOptions

Facts = dict[str, Any]


def run_info(options: dict[str, Any]) -> None:
    chosen = InfoOptions.of(InfoOptions.pick(options))
    every = [_policy(name) for name in options["files"] if _is_policy(name)]
    if paths := [name for name in options["files"] if not _is_policy(name)]:
        every += map(_task, by_task(open_datasets(paths, chosen.map)))
    if chosen.json:
        print(json.dumps(every))
    else:
        print("\n\n".join("\n".join(_line(*fact) for fact in facts.items() if fact[1] is not None) for facts in every))


def _is_policy(name: str) -> bool:
    path = Path(name).expanduser()
    return name.lower() in SHIPPED or path.suffix == ".safetensors" or (path / POLICY_FILE).is_file()


def _policy(name: str) -> Facts:
    """From the file alone, so that one with a researcher's own blocks can be described too."""
    file = policy_file(name)
    tensors, stored = read_tensors(file)
    last = last_row(file.parent) if file.name == POLICY_FILE else stored  # the best policy has its own step
    try:
        origins = [Origin(*each) for each in stored["trained_on"]]
        return {
            "policy": name,
            "algo": stored["algo"],
            "settings": stored["settings"],
            "own_classes": ([stored["class"]] if stored["class"] else list(stored["custom_blocks"].values())) or None,
            "numbers": sum(tensor.numel() for tensor in tensors.values()),
            "megabytes": file.stat().st_size / 1e6,
            "has_critic": stored["state_features"] is not None,
            "env": stored["env"] and " ".join([stored["env"]["name"], *stored["env"]["args"]]),
            "trained_on": list(dict.fromkeys(origin.name for origin in origins)),
            "battles_from": sorted({origin.make for origin in origins if origin.layout}) or None,
            **{figure: last[figure] for figure in ("step", "seconds") if figure in last},
            **_spaces(rebuild_roster(stored["roster"], Features(**stored["features"]))),
        }
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from error
    except MALFORMED as error:
        raise UsageError(f"{file} holds no policy: give a run folder or its {POLICY_FILE}") from error


def _task(datasets: Sequence[Dataset]) -> Facts:
    """It reads every step, so that it finds any fault that `pretrain` would."""
    for dataset in datasets:
        for block in dataset.index.blocks:
            dataset.read(block).check(dataset.roster.spec, dataset.path)
    first, index = datasets[0], Index.joined([dataset.index for dataset in datasets])
    mean_return = index.mean_return()
    return {
        "dataset": [str(dataset.path) for dataset in datasets],
        "format": sorted({dataset.format for dataset in datasets}),
        "env": first.origin.name,
        "battles_from": first.origin.make if first.origin.layout else None,
        "player": sorted({dataset.player for dataset in datasets if dataset.player}) or None,
        "episodes": len(index.lengths),
        "steps": int(index.lengths.sum()),
        "mean_return": mean_return,
        "return_range": None if mean_return is None else [np.nanmin(index.returns), np.nanmax(index.returns)],
        "win_rate": index.win_rate(),
        **_spaces(first.roster),
    }


def _spaces(roster: Roster) -> Facts:
    kinds = Counter((str(member.observation), str(member.action)) for member in roster.members.values())
    sizes = {name: size for name, size in asdict(roster.spec.features).items() if np.any(size)}
    return {
        "agents": len(roster.seats),
        "features": sizes,
        "observation_space": [" ".join(seen.split()) for seen, _ in kinds],
        "action_space": list(dict.fromkeys(action for _, action in kinds)),
    }


def _line(name: str, value: Any) -> str:
    return f"{name.replace('_', ' '):<19}{f'{value:.1%}' if name == 'win_rate' else _written(value)}"


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_written(part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(map(_written, value)) or "nothing"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value % 1 == 0 else f"{value:,.2f}"
    return str(value)
