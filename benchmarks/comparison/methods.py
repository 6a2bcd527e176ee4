"""The methods that are compared, their settings, and the environments to which each applies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pettingtimat.loading import SMAC_BASE, load
from pettingtimat.policy import POLICIES, Policy
from pettingtimat.settings import ALGORITHMS, HappoSettings, Settings, setting
from pettingtimat.wrappers.errors import UsageError, unknown
from pettingtimat.wrappers.recipe import Recipe
from pettingtimat.wrappers.task import Task
from pettingtimat.wrappers.toml_file import read_toml

SETTINGS_FILE = Path(__file__).with_name("settings.toml")
MASKABLE = "maskable-ppo"
TITLES = {"timat": "TIMAT", "mat": "MAT", "mappo": "MAPPO", MASKABLE: "MaskablePPO"}
# The comparison sets these, and the same for all.
COMMON = {
    "seed",
    "threads",
    "workers",
    "evals",
    "eval_episodes",
    "teams",
    "team_reward",
    "device",
    "max_steps",
    "deterministic",
}

# Tuning starts from all that TIMAT's own found, so that no gain of the trainer's is TIMAT's alone.
_TIMATS = {name: getattr(HappoSettings, name) for name in ALGORITHMS["mat"] if name != "max_factor"}  # still PPO


@dataclass(frozen=True)
class MaskableSettings(Settings):
    """sb3-contrib's own, under its names. Where one is left out, so is its keyword."""

    envs: int | None = setting(None, "copies of the environment", 1, 65536)
    lr_decay: bool = setting(False, "lower the learning rate linearly to zero")
    width: int | None = setting(None, "of both layers of the actor and the critic", 1, 4096)
    learning_rate: float = setting(3e-4, "", 0, 1)
    n_steps: int | None = setting(None, "", 2)
    batch_size: int | None = setting(None, "", 2)
    n_epochs: int | None = setting(None, "", 1)
    gamma: float | None = setting(None, "", 0, 1)
    gae_lambda: float | None = setting(None, "", 0, 1)
    clip_range: float | None = setting(None, "", 0, 1)
    ent_coef: float | None = setting(None, "")
    vf_coef: float | None = setting(None, "")
    max_grad_norm: float | None = setting(None, "")
    target_kl: float | None = setting(None, "")


class Method(NamedTuple):
    algo: str
    variant: str  # scratch or online; or a baseline's published or tuned
    changes: Mapping[str, Any] = {}  # the user's

    @property
    def name(self) -> str:
        return f"{self.algo}-{self.variant}"

    @property
    def is_baseline(self) -> bool:
        return self.algo != "timat"

    @property
    def title(self) -> str:
        variant = {"scratch": "from scratch", "online": "pre-trained"}.get(self.variant, self.variant)
        return f"{TITLES[self.algo]}, {variant}" + ", changed" * bool(self.changes)

    def settings(self, recipe: Recipe) -> dict[str, Any]:
        """Those in which it departs from its algorithm's defaults."""
        found = dict(_TIMATS) if self.variant == "tuned" and self.algo != MASKABLE else {}
        tables = read_toml(SETTINGS_FILE).get(self.algo.replace("-", "_"), {})
        for pattern, values in tables.get(self.variant, {}).items():
            found |= values if fnmatchcase(family_name(recipe), pattern) else {}
        return found | dict(self.changes)

    def changed(self, changes: Mapping[str, Any]) -> "Method":
        """Raises for a setting that it doesn't have, or can't take."""
        if common := COMMON & changes.keys():
            raise UsageError(f"{min(common)} is the same for all methods, so it can't be set for {self.name}")
        kinds: list[type[Settings]] = [MaskableSettings]
        if self.algo != MASKABLE:
            kinds = [HappoSettings, POLICIES[self.algo].settings_class]
        names = [name for kind in kinds for name in kind.names()]
        if foreign := changes.keys() - names:
            raise unknown(f"setting of {self.name}", min(foreign), names)
        for kind in kinds:
            kind.of(kind.pick(changes))
        return self._replace(changes={**self.changes, **changes})


METHODS = [
    Method("timat", "scratch"),
    Method("timat", "online"),
    *(Method(algo, variant) for algo in ("mat", "mappo", MASKABLE) for variant in ("published", "tuned")),
]


def methods_named(names: Sequence[str]) -> list[Method]:
    """An algorithm's name stands for both of its methods."""
    known = [*TITLES, *(method.name for method in METHODS)]
    wanted = [name.strip().lower().replace("_", "-") for text in names for name in text.split(",") if name.strip()]
    for name in wanted:
        if name not in known:
            raise unknown("method", name, known)
    return [method for method in METHODS if method.name in wanted or method.algo in wanted]


def family_name(recipe: Recipe) -> str:
    """One name for a map in the game and in the simulator, and for a task by its id and by its module."""
    return recipe.name.lower().replace("smacsim/", "smac/", 1).replace("mpe2.", "mpe/", 1)


def starting_policy(method: Method, recipe: Recipe, init: str | None) -> str | None:
    """The user's; or else the shipped one, for a SMAC map that it never saw."""
    if method.variant != "online":
        return None
    if init:
        return init
    if not recipe.is_smac:
        raise UsageError("it needs a pre-trained policy: give one with --init")
    if has_seen(SMAC_BASE, recipe):
        raise UsageError(f"{SMAC_BASE} was trained on this map: give it with --init to compare it all the same")
    return SMAC_BASE


def has_seen(policy: str, recipe: Recipe) -> bool:
    """In the game or in the simulator, and with any arguments."""
    return family_name(recipe) in {
        family_name(Recipe(each.name.partition(" ")[0], {})) for each in load(policy).trained_on
    }


def new_policy(method: Method, task: Task, settings: Mapping[str, Any], init: str | None) -> Policy:
    """Raises with the reason if the method doesn't apply to `task`."""
    if init is None:
        kind = POLICIES[method.algo]
        return kind(task, seed=settings["seed"], teams=settings["teams"], **kind.settings_class.pick(settings))
    policy = load(init)
    policy.adjust(settings)
    policy.fitted(task, settings["teams"])
    return policy


def reason_against(method: Method, task: Task, settings: Mapping[str, Any], init: str | None) -> str | None:
    try:
        if method.algo == MASKABLE:
            import_module("pettingtimat.wrappers.bridges.sb3")  # it says what to install
            import_module("comparison.maskable").check_task(task.split(settings["teams"]))
        else:
            assert task.recipe is not None
            new_policy(method, task, settings, starting_policy(method, task.recipe, init))
    except UsageError as error:
        return str(error)
    return None
