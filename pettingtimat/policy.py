"""The network as users hold it: built for an environment, saved, and bound to a team."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pettingzoo import AECEnv

from . import ranks
from .baselines.flat import input_size
from .baselines.mappo import MappoNetwork
from .baselines.mat import MatNetwork
from .model.network import Network
from .model.timat import FITTED_BLOCKS, TimatNetwork
from .seeds import seeded_weights
from .settings import EnvSettings, NetworkSettings, TeamSettings
from .sources import Source, mismatches, needs_room, room_for, spec_for
from .storage import write_tensors
from .team import Team
from .wrappers.contract import StateFeatures, TeamSpec
from .wrappers.errors import UsageError
from .wrappers.names import as_pettingzoo
from .wrappers.origin import Origin
from .wrappers.recipe import Recipe
from .wrappers.roster import Roster, is_listed, largest
from .wrappers.spaces.as_json import describe_roster, rebuild_roster
from .wrappers.task import FLAT_SMAC, EnvLike, Envs, Task
from .wrappers.teams import Teams

if TYPE_CHECKING:
    from .data.opening import Paths

POLICY_FILE = "policy.safetensors"
BLOCKS = ("pictures", "entities", "obs_block", "encoder", "decoder", "critic")
_SIZES = {
    "own": "features an agent",
    "entity": "features an entity",
    "picture": "as its pictures' shape",
    "plain_actions": "untargeted actions",
    "choices": "choices in an action",
    "controls": "continuous values in an action",
}
_NEW_LAYERS = (
    "the features here are not the policy's. The Obs Block, the Obs Encoder and the Action Decoder's attention carry "
    "over. New layers: the input embedding and its normalisers, the action heads and tokens, and the Critic Block"
)


class Policy(Network):
    """A team policy for `env`: a name, an instance or a factory, or a list of them.

    `settings` are those of its `settings_class`. `teams` splits opponents, here or in a trainer. All teams share
    the one network.
    """

    algo: ClassVar[str]
    _usual_smac_form: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, env: Envs, *, seed: int = 0, teams: Any = None, **settings: Any) -> None:
        self._build_for([task.split(TeamSettings(teams).teams) for task in self.tasks_of(env)], seed, settings)

    @classmethod
    def for_datasets(cls, files: "Paths", *, map: str | None = None, seed: int = 0, **settings: Any) -> Self:
        """A policy for the spaces of recorded episodes, with no environment."""
        from .data.opening import open_datasets  # h5py and the simulator are slow to import

        policy = cls.__new__(cls)
        policy._build_for(open_datasets(files, map, cls._usual_smac_form), seed, settings)
        return policy

    @classmethod
    def blank(cls, spec: TeamSpec, settings: NetworkSettings) -> Self:
        """With no environment."""
        policy = cls.__new__(cls)
        policy._build(spec, settings, seed=0)
        return policy

    def _build_for(self, sources: Sequence[Source], seed: int, settings: Mapping[str, Any]) -> None:
        self._build(spec_for(sources), self.settings_class.of(settings), seed)
        self.has_room = needs_room(sources, self.features)
        self.adopt(sources[0])

    def _build(self, spec: TeamSpec, settings: NetworkSettings, seed: int) -> None:
        with seeded_weights(seed, "weights"):
            super().__init__(spec, settings)
        self.loaded_from: str | None = None  # until it is trained further
        self.team_reward = EnvSettings.team_reward
        self.masks_in_infos = False  # as seen in training
        self._told: set[str] = set()
        self.trained_on: list[Origin] = []
        self.has_room = False  # built for several environments, so that a smaller one is padded

    @property
    def has_learned(self) -> bool:
        return bool(self.trained_on) and not self.lacks_scales()

    @property
    def teams(self) -> Teams | None:
        return self.described_roster["teams"]

    @property
    def _is_listed(self) -> bool:
        """If not, its sizes have room to spare, and every environment's agents are found by playing."""
        return self.described_roster["room"] is None

    def task_of(self, env: EnvLike | Task) -> Task:
        return Task.of(env)

    def smac_form(self) -> Mapping[str, Any]:
        """The arguments under which SMAC gives the observations that this policy reads."""
        if self.recipe is None or not self.recipe.is_smac:
            return self._usual_smac_form
        return {name: value for name, value in self.recipe.args.items() if name in FLAT_SMAC}

    def tasks_of(self, env: Envs) -> list[Task]:
        envs: Any = env if isinstance(env, list | tuple) else [env]
        if not envs:
            raise UsageError("the list of environments is empty: name at least one")
        return [self.task_of(each) for each in envs]

    def fitted(self, env: EnvLike | Task, teams: Teams | None = None) -> Task:
        """`env` as this policy reads it, in `teams` or else in the policy's own."""
        task = self.task_of(env).split(teams or self.teams, self.features, listed=self._is_listed)
        self._check_fit(task.roster.spec)
        self._compare(task.roster, [task.origin])
        return task.padded(self.features) if self.has_room else task

    def reads(self, spec: TeamSpec) -> bool:
        try:
            self._check_fit(spec)
        except UsageError:
            return False
        return True

    def take_up(self, sources: Sequence[Source], seed: int) -> None:
        """Get ready to learn from `sources`."""
        for source in sources:
            self._check_fit(source.roster.spec)
            self._compare(source.roster, [source.origin, *(each.origin for each in sources)])
        self.hold_scales()

    def _compare(self, roster: Roster, origins: Sequence[Origin]) -> None:
        """With what the policy has learned from. The first of `origins` is the `roster`'s."""
        for text in mismatches([*self.trained_on, *origins], roster):
            self._tell(text)
        is_new = bool(origins) and self.has_learned and origins[0] not in self.trained_on
        if is_new and self.has_room and roster.listed and roster.spec.features != self.features:
            self._tell(f"{origins[0].name} has fewer features than the policy, and zeros stand for the rest")

    def _tell(self, text: str) -> None:
        """Once."""
        if text not in self._told and ranks.rank() == 0:
            print(f"note: {text}", file=sys.stderr)
        self._told.add(text)

    def adjust(self, settings: Mapping[str, Any]) -> None:
        """Take the context from `settings`. Any other of the network's must be as the weights have it."""
        wanted, own = self.settings.pick(settings), asdict(self.settings)
        if any(value != own[name] for name, value in wanted.items() if name != "context"):
            raise UsageError(f"{self.loaded_from or 'the policy'} has {own}, of which only the context can be changed")
        self.settings = replace(self.settings, **wanted)

    def adopt(self, source: Source) -> None:
        """Make `source` the environment that the checkpoint describes."""
        self.described_roster = describe_roster(source.roster)
        self.recipe = source.storable_recipe

    def _check_fit(self, spec: TeamSpec) -> None:
        theirs = spec.features
        if spec.aims and theirs.plain_actions == spec.actions:  # any of its actions may aim
            theirs = replace(theirs, plain_actions=self.features.plain_actions)
        if self.has_room or not self._is_listed:
            theirs = largest([theirs, self.features]) if room_for(self.features, spec) else theirs
        for name, meaning in _SIZES.items():
            if getattr(self.features, name) != getattr(theirs, name):
                raise UsageError(
                    f"the policy has {getattr(self.features, name)} {meaning}, but this environment has "
                    f"{getattr(theirs, name)}: use one like it was trained on, or train a new policy"
                )

    def bind(self, env: EnvLike | None = None, *, seed: int = 0) -> Team:
        """A team that plays `env`, or with no environment the spaces that the policy was last trained on."""
        if isinstance(env, str) or callable(env):
            return Team(self, self.fitted(env).roster, None, seed, self.masks_in_infos)
        playing = None if env is None else as_pettingzoo(env, "the environment")
        if playing is not None and self._is_listed and is_listed(playing):
            roster = Roster.of(playing, self.teams)
            self._check_fit(roster.spec)
            roster = roster.padded(self.features) if self.has_room else roster
        else:  # finding its agents would take resetting it
            roster = rebuild_roster(self.described_roster, self.features)
        self._compare(roster, [] if playing is None else [Origin.of(playing)])
        return Team(self, roster, env if isinstance(env, AECEnv) else playing, seed, self.masks_in_infos)

    def save(self, path: str | PathLike) -> None:
        """Write one safetensors file, from which `load` needs nothing else."""
        file = Path(path).expanduser()
        if file.is_dir():
            raise UsageError(f"{file} is a folder: give a file, such as {file / POLICY_FILE}")
        write_tensors(file, self.state_dict(), self.describe())

    def _custom_blocks(self) -> dict[str, str]:
        """The blocks in which any module is of another class than usual, and the first such class."""
        with seeded_weights(0, "comparison"):
            plain = POLICIES[self.algo].blank(self.spec, self.settings)
            plain.add_critic(self.state_features or StateFeatures())
        usual = {path: type(module) for path, module in plain.named_modules()}
        changed = [(path, type(module)) for path, module in self.named_modules() if type(module) is not usual.get(path)]
        blocks = ((path.partition(".")[0], kind.__name__) for path, kind in reversed(changed))
        return {block: kind for block, kind in blocks if block in BLOCKS}

    def describe(self) -> dict[str, Any]:
        """All that a checkpoint holds besides tensors."""
        return {
            "algo": self.algo,
            "settings": asdict(self.settings),
            "team": [self.spec.agents, self.spec.entities, self.spec.actions, self.spec.aims],
            "features": asdict(self.features),
            "state_features": self.state_features and asdict(self.state_features),
            "class": None if type(self) is POLICIES[self.algo] else type(self).__name__,
            "custom_blocks": self._custom_blocks(),
            "roster": self.described_roster,
            "masks_in_infos": self.masks_in_infos,
            "team_reward": self.team_reward,
            "trained_on": self.trained_on,
            "has_room": self.has_room,
            "env": self.recipe and self.recipe.as_json(),
        }


class TIMAT(Policy, TimatNetwork):
    """The Temporal Information Multi-Agent Transformer. See `Policy` for the arguments."""

    algo = "timat"

    def take_up(self, sources: Sequence[Source], seed: int) -> None:
        """With new layers, if their features are not the policy's."""
        fitting = all(self.reads(source.roster.spec) for source in sources)
        if not fitting and self._custom_blocks().keys().isdisjoint(FITTED_BLOCKS):
            had_learned = self.has_learned
            with seeded_weights(seed, "new layers"):
                self.refit(spec_for(sources))
            self.has_room = needs_room(sources, self.features)
            self.trained_on = [Origin(origin.name) for origin in self.trained_on]  # no layer now reads their features
            self.adopt(sources[0])
            if had_learned:
                self._tell(_NEW_LAYERS)
        super().take_up(sources, seed)


class _Baseline(Policy):
    """It plays only the team that it was built for, and takes SMAC in the flat form that its authors use."""

    _usual_smac_form = FLAT_SMAC

    def task_of(self, env: EnvLike | Task) -> Task:
        return Task.of(env).flattened()

    def _check_fit(self, spec: TeamSpec) -> None:
        ours, theirs = (
            f"{each.agents} agents, {input_size(each)} inputs and {each.actions} actions" for each in (self.spec, spec)
        )
        if ours != theirs:
            is_smac = self.recipe is not None and self.recipe.is_smac
            hint = f", built with {' and '.join(Recipe('', FLAT_SMAC).written_args())}" * is_smac
            raise UsageError(
                f"this {self.algo.upper()} policy has {ours}, and this environment gives it {theirs}: "
                f"use the one that it was trained on{hint}"
            )
        super()._check_fit(spec)


class MAT(_Baseline, MatNetwork):
    """The Multi-Agent Transformer, as a baseline. See `Policy` for the arguments."""

    algo = "mat"


class MAPPO(_Baseline, MappoNetwork):
    """Recurrent MAPPO, as a baseline. See `Policy` for the arguments."""

    algo = "mappo"


POLICIES: dict[str, type[Policy]] = {kind.algo: kind for kind in (TIMAT, MAT, MAPPO)}
