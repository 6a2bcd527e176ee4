"""The network as users hold it: built for an environment, saved, loaded and bound to a team."""

from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .model.timat import BLOCKS, Network
from .seeds import seeded_weights
from .settings import ModelSettings
from .storage import read_tensors, write_tensors
from .team import Team
from .wrappers.contract import Features, StateFeatures, TeamSpec
from .wrappers.errors import UsageError, unknown
from .wrappers.names import as_parallel
from .wrappers.recipe import Recipe
from .wrappers.space_json import describe_team, rebuild_team
from .wrappers.spaces import TeamSpaces
from .wrappers.task import EnvLike, Task

POLICY_FILE = "policy.safetensors"


class TIMAT(Network):
    """A team policy for `env`: a name, an instance or a factory. `settings` are those of `ModelSettings`."""

    def __init__(self, env: EnvLike | Task, *, seed: int = 0, **settings: Any) -> None:
        task = Task.of(env)
        self._build(task.team.spec.features, ModelSettings.of(settings), seed)
        self.adopt(task)

    def _build(self, features: Features, settings: ModelSettings, seed: int) -> None:
        with seeded_weights(seed, "weights"):
            super().__init__(features, settings)
        self.loaded_from: Path | None = None  # until it is trained further
        self.team_reward = "mean"

    def adopt(self, task: Task) -> None:
        """Make `task` the environment that the checkpoint describes."""
        self.check_fit(task.team.spec)
        self._described_team = describe_team(task.team)
        self.recipe = task.recipe if task.recipe and task.recipe.is_literal() else None

    def check_fit(self, spec: TeamSpec) -> None:
        mine, theirs = self.features, spec.features
        if (mine.own, mine.entity) != (theirs.own, theirs.entity):
            raise UsageError(
                f"the policy reads {mine.own} features an agent and {mine.entity} an entity, but this environment "
                f"has {theirs.own} and {theirs.entity}: use one like it was trained on, or train a new policy"
            )
        if not mine.entity and mine.plain_actions != theirs.plain_actions:
            raise UsageError(
                f"the policy has {mine.plain_actions} actions, but this environment has {theirs.plain_actions}: "
                "use one like it was trained on, or train a new policy"
            )

    def bind(self, env: EnvLike | None = None, *, seed: int = 0) -> Team:
        """A team that plays `env`, or with no environment the spaces that the policy was last trained on."""
        if env is None:
            return Team(self, rebuild_team(self._described_team), None, seed)
        named = isinstance(env, str) or callable(env)
        spaces = Task(env).team if named else TeamSpaces.of(as_parallel(env, "the environment"))
        self.check_fit(spaces.spec)
        return Team(self, spaces, None if named else env, seed)

    def save(self, path: str | PathLike) -> None:
        """Write one safetensors file, from which `load` needs nothing else."""
        if Path(path).is_dir():
            raise UsageError(f"{path} is a folder: give a file, such as {Path(path, POLICY_FILE)}")
        write_tensors(Path(path), self.state_dict(), self.describe())

    def describe(self) -> dict[str, Any]:
        """All that a checkpoint holds besides tensors."""
        own = {name: type(getattr(self, name)) for name in BLOCKS if getattr(self, name) is not None}
        return {
            "settings": asdict(self.settings),
            "features": asdict(self.features),
            "state_features": self.state_features and asdict(self.state_features),
            "class": None if type(self) is TIMAT else type(self).__name__,
            "custom_blocks": {name: kind.__name__ for name, kind in own.items() if kind is not BLOCKS[name]},
            "team": self._described_team,
            "team_reward": self.team_reward,
            "env": self.recipe and {"name": self.recipe.name, "args": self.recipe.written_args()},
        }


def load(path: str | PathLike, *, context: int | None = None, cls: type[TIMAT] = TIMAT, **blocks: nn.Module) -> TIMAT:
    """The policy in a run folder or a file. It runs with any `context`, by default its own.

    A policy saved with blocks of your own needs them again, as in `load(path, encoder=MyEncoder(...))`,
    and a subclass of TIMAT needs `cls`.
    """
    file = Path(path, POLICY_FILE) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UsageError(f"no policy at {file}: give a run folder that train or pretrain wrote, or a .safetensors file")
    tensors, description = read_tensors(file)
    try:
        policy = _restore(tensors, description, cls, blocks)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from error
    except (KeyError, TypeError, RuntimeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise UsageError(f"{file} does not hold a policy that these classes can take: {detail}") from error
    if context is not None:
        policy.settings = replace(policy.settings, context=context)
    policy.loaded_from = Path(path).resolve()
    return policy


def _restore(
    tensors: dict[str, Tensor], description: dict[str, Any], cls: type[TIMAT], blocks: dict[str, nn.Module]
) -> TIMAT:
    if description["class"] and cls is TIMAT:
        raise UsageError(f"it was saved from a subclass: load it with cls={description['class']}")
    for name, kind in description["custom_blocks"].items():
        if name not in blocks:
            raise UsageError(f"its {name} is a {kind}: load it in Python with pt.load(path, {name}={kind}(...))")
    policy = cls.__new__(cls)
    policy._build(Features(**description["features"]), ModelSettings.of(description["settings"]), seed=0)
    if description["state_features"]:
        with seeded_weights(0, "critic"):
            policy.add_critic(StateFeatures(**description["state_features"]))
    for name, block in blocks.items():
        if name not in BLOCKS:
            raise unknown("block", name, BLOCKS)
        setattr(policy, name, block)
    policy.load_state_dict(tensors)
    policy._described_team, policy.team_reward = description["team"], description["team_reward"]
    env = description["env"]
    policy.recipe = env and Recipe.parse(env["name"], env["args"])
    return policy


def as_policy(policy: TIMAT | str | PathLike) -> TIMAT:
    return policy if isinstance(policy, TIMAT) else load(policy)
