"""From a path or a shipped name to a policy. Nothing in the file is ever run."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .baselines.flat import input_size
from .policy import BLOCKS, POLICIES, POLICY_FILE, TIMAT, Policy
from .seeds import seeded_weights
from .storage import read_tensors
from .wrappers.contract import Features, StateFeatures, TeamSpec
from .wrappers.errors import MALFORMED, UsageError, unknown
from .wrappers.origin import Origin
from .wrappers.recipe import Recipe
from .wrappers.spaces.as_json import rebuild_roster

SMAC_BASE = "smac-base"
SHIPPED = {SMAC_BASE: Path(__file__).with_name(f"{SMAC_BASE}.safetensors")}


def policy_file(path: str | PathLike) -> Path:
    if full_name(path) in SHIPPED:
        return SHIPPED[full_name(path)]
    path = Path(path).expanduser()
    file = path / POLICY_FILE if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"no policy at {file}: give a run folder, a .safetensors file or {', '.join(SHIPPED)}")
    return file


def full_name(path: str | PathLike) -> str:
    """One that means the same policy in any folder."""
    is_shipped = isinstance(path, str) and path.lower() in SHIPPED  # a folder of that name is ./smac-base
    return str(path).lower() if is_shipped else str(Path(path).expanduser().resolve())


def load(
    path: str | PathLike, *, context: int | None = None, into: Policy | None = None, **blocks: nn.Module
) -> Policy:
    """The policy in a run folder or a file, or `smac-base`. TIMAT runs with any `context`, by default its own.

    A policy saved with blocks of your own needs them again, as in `load(path, encoder=MyEncoder(...))`,
    and a subclass of TIMAT needs an instance to load `into`.
    """
    file = policy_file(path)
    tensors, description = read_tensors(file)
    try:
        policy = _restore(tensors, description, into, blocks)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from error
    except MALFORMED as error:
        detail = " ".join(str(error).split())[:200]
        raise UsageError(f"{file} does not hold a policy that these classes can take: {detail}") from error
    if context is not None:
        policy.settings = policy.settings.of(asdict(policy.settings) | {"context": context})
    policy.loaded_from = full_name(path)
    return policy


def _restore(
    tensors: dict[str, Tensor], description: dict[str, Any], into: Policy | None, blocks: dict[str, nn.Module]
) -> Policy:
    kind = POLICIES[description["algo"]]
    settings = kind.settings_class.of(description["settings"])
    if into is not None:
        policy, policy.settings = into, settings
    elif description["class"]:
        raise UsageError(f"it is a subclass: load it in Python with pt.load(path, into={description['class']}(env))")
    else:
        for name, block_class in description["custom_blocks"].items():
            if name not in blocks:
                raise UsageError(
                    f"its {name} has a {block_class}: load it in Python with pt.load(path, {name}={block_class}(...))"
                )
        agents, entities, actions, aims = description["team"]
        spec = TeamSpec(agents, entities, actions, aims, Features(**description["features"]))
        inputs = 0 if kind is TIMAT else input_size(spec)
        stored = sum(tensor.numel() for tensor in tensors.values())
        if settings.width * max(settings.width, inputs) > stored and not blocks:
            raise UsageError(f"it describes a far larger network than its {stored:,} numbers")
        policy = kind.blank(spec, settings)
    if description["state_features"]:
        with seeded_weights(0, "critic"):
            policy.add_critic(StateFeatures(**description["state_features"]))
    for name, block in blocks.items():
        if name not in BLOCKS:
            raise unknown("block", name, BLOCKS)
        setattr(policy, name, block)
    policy.load_state_dict(tensors)
    rebuild_roster(description["roster"], policy.features)  # so that a fault shows now, and not in `bind`
    policy.described_roster, policy.team_reward = description["roster"], description["team_reward"]
    policy.masks_in_infos, env = description["masks_in_infos"], description["env"]
    policy.trained_on, policy.has_room = [Origin(*each) for each in description["trained_on"]], description["has_room"]
    policy.recipe = env and Recipe.from_json(env)
    return policy


def as_policy(policy: Policy | str | PathLike) -> Policy:
    if not isinstance(policy, Policy | str | PathLike):
        raise UsageError(f"the first argument is a policy or its path, not a {type(policy).__name__}")
    return policy if isinstance(policy, Policy) else load(policy)
