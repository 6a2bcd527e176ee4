"""The settings, with their defaults and their help. Each is a keyword, a flag and a key of a TOML file."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_origin

from .wrappers.cores import GAMES, PYTHON_ENVS, SIMULATED_ENVS
from .wrappers.errors import UsageError, unknown
from .wrappers.teams import Teams, parse_teams
from .wrappers.watchdog import ENV_TIMEOUT

SETTINGS_FILE = "settings.toml"  # in a run's folder
DETERMINISTIC = False  # how `act` and `evaluate` choose actions, unless told
TASKS_AT_ONCE = 4  # environments or datasets in one update; with more, updates would be too few
# The defaults that differ where actions aim. A larger entropy bonus is spent on spreading the aim over targets.
AIMING = {"entropy": 0.002, "value_weight": 0.25, "epochs": 2}
# And those for a policy that has learned already, and for several environments.
FINE_TUNING = {"lr": 2e-3, "kind_entropy": 0.01, "max_kl": 0.01}
SEVERAL_ENVS = {"batch": 1024}
WARMUP_STEPS, EVAL_EPISODES = 16_384, 64
GAMMAS, LAMBDAS = (0.9, 0.99), (0.5, 0.8)  # under the shortest time limits, and under none
_KIND_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def setting(
    default: Any, help: str, least: float = 0, most: float = math.inf, parse: Callable[[Any], Any] | None = None
) -> Any:
    return field(default=default, metadata={"help": help, "least": least, "most": most, "parse": parse})


def kind_of(entry: Field) -> tuple[type, tuple[str, ...]]:
    """A setting's type, and its choices if it has any."""
    if get_origin(entry.type) is Literal:
        return str, get_args(entry.type)
    kind: Any = (get_args(entry.type) or [entry.type])[0]
    return kind, ()


@dataclass(frozen=True)
class Settings:
    """Checks its own fields, so that a keyword, a flag and a file are held to the same rules."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            if value is not None or entry.default is not None:
                object.__setattr__(self, entry.name, _checked(entry, value))

    @classmethod
    def names(cls) -> list[str]:
        return [entry.name for entry in fields(cls)]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            if name not in cls.names():
                raise unknown("setting", name, cls.names())
        return cls(**values)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that belong to this class."""
        return {name: values[name] for name in cls.names() if name in values}


def _checked(entry: Field, value: Any) -> Any:
    if entry.metadata["parse"]:
        return entry.metadata["parse"](value)
    kind, choices = kind_of(entry)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not {int: is_number and value % 1 == 0, float: is_number}.get(kind, isinstance(value, kind)):
        raise UsageError(f"{entry.name} must be {_KIND_NAMES[kind]}, not {value!r}")
    if choices and value not in choices:
        raise unknown(entry.name, value, choices)
    least, most = entry.metadata["least"], entry.metadata["most"]
    if is_number and not least <= value <= most:
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise UsageError(f"{entry.name} must be {allowed}, not {value!r}")
    return kind(value)


@dataclass(frozen=True)
class NetworkSettings(Settings):
    width: int = setting(64, "width of an agent's token", 2, 4096)


@dataclass(frozen=True)
class AttentionSettings(NetworkSettings):
    heads: int = setting(1, "attention heads", 1, 64)


@dataclass(frozen=True)
class ModelSettings(AttentionSettings):
    context: int = setting(4, "steps of its own history that an agent attends to, the present included", 1, 1024)
    entity_width: int = setting(32, "width of the layers that run once for each entity", 1, 4096)


@dataclass(frozen=True)
class MachineSettings(Settings):
    threads: int | None = setting(None, "threads that compute (default: one for each usable core)", 1, 1024)


@dataclass(frozen=True)
class TrainerSettings(MachineSettings):
    seed: int = setting(0, "seed of the weights, the environments and the sampling", 0, 2**63 - 1)
    device: str = setting("cpu", "cpu, cuda, cuda:1 and so on; or auto, for cuda where there is a GPU")
    bf16: bool | None = setting(
        None, "update in bfloat16 (default: on a GPU that has it, unless an action is continuous)"
    )
    optimiser: Literal["muon", "adam"] = setting("muon", "muon for weight matrices and Adam for the rest, or only Adam")
    lr: float = setting(3e-3, "the learning rate", 0, 1)
    lr_decay: bool = setting(True, "lower lr linearly to zero over the run")
    max_grad_norm: float = setting(1.0, "gradients are clipped to this norm")
    save_seconds: float = setting(30.0, "seconds between checkpoints")
    tensorboard: bool = setting(False, "also write the metrics for TensorBoard, in the run's folder")


@dataclass(frozen=True)
class TeamSettings(Settings):
    teams: Teams | None = setting(
        None,
        "split opponents by how their ids begin, as in adversary,agent or eve,alice+bob; or each; or all, "
        "for one team whatever the rewards (default: the policy's own)",
        parse=parse_teams,
    )


@dataclass(frozen=True)
class EnvSettings(TeamSettings):
    envs: int | None = setting(
        None,
        f"environments at once (default: {SIMULATED_ENVS} simulated, {GAMES} games, else {PYTHON_ENVS}, and more for "
        "many workers)",
        1,
        65536,
    )
    workers: int | None = setting(
        None,
        "processes that step the environments; 0 for none (default: one a game, one a core for PettingZoo's own)",
        0,
        1024,
    )
    team_reward: Literal["mean", "sum"] = setting(
        "mean", "how the agents' rewards make the team's; a policy plays with the one it learned by"
    )
    max_steps: int = setting(10_000, "outside training, an episode is cut off after this many steps", 1)
    env_timeout: float = setting(
        ENV_TIMEOUT, "seconds after which an environment that doesn't answer is taken to hang; 0 for never", 0, 10**6
    )


@dataclass(frozen=True)
class HappoSettings(EnvSettings, TrainerSettings):
    batch: int = setting(
        2048,
        f"steps in a rollout, over all copies and ranks; of each environment, and {SEVERAL_ENVS['batch']}, where "
        "there are several",
        1,
        2**24,
    )
    epochs: int = setting(3, f"passes over each rollout; {AIMING['epochs']} where actions aim", 1)
    minibatches: int = setting(4, "gradient steps in a pass", 1)
    sequential: bool = setting(False, "give each agent its own turn to update, as in textbook HAPPO")
    gamma: float | None = setting(
        None, "discount (default: {1}; down to {0} where every episode has a short time limit)".format(*GAMMAS), 0, 1
    )
    gae_lambda: float | None = setting(
        None,
        "GAE's lambda (default: {1}; down to {0} where every episode has a short time limit)".format(*LAMBDAS),
        0,
        1,
    )
    clip: float = setting(0.2, "how far an agent's probability ratio may leave 1", 0, 1)
    max_factor: float = setting(2.0, "the product of predecessors' ratios is clamped to this and its inverse", 1)
    max_kl: float = setting(
        0.05, "an update stops once an agent's mean KL divergence passes this, and lr is lowered; 0 for never"
    )
    entropy: float = setting(0.02, f"weight of the entropy bonus; {AIMING['entropy']} by default where actions aim")
    kind_entropy: float = setting(
        0.05, "where actions aim, the weight of a further bonus that counts all targets as one; it decays to zero"
    )
    rival_entropy: float = setting(
        0.2,
        "added to entropy with several teams, and decays to zero; self-play goes round in circles without it",
    )
    value_weight: float = setting(1.0, f"weight of the critic's loss; {AIMING['value_weight']} where actions aim")
    clip_values: bool = setting(False, "hold the critic within clip of its values in the rollout, as PPO's authors do")
    warmup: int = setting(
        0, f"steps in which only the critic learns; {WARMUP_STEPS:,} an environment if a trained policy gets a new one"
    )
    rest: bool = setting(True, "while every episode gets the best return, train only the critic")
    evals: int = setting(10, "evaluations, evenly spread over the run; 0 for none")
    eval_episodes: int | None = setting(
        None,
        f"episodes in each evaluation (default: {EVAL_EPISODES}, or as many as a fifth of the run's steps would cover)",
        1,
    )


_PPO = {
    "optimiser": "adam", "lr": 5e-4, "lr_decay": False, "max_grad_norm": 10.0, "batch": 3200, "minibatches": 1,
    "gamma": 0.99, "gae_lambda": 0.95, "max_factor": 1.0, "max_kl": 0.0, "entropy": 0.01,
    "value_weight": 0.5, "clip_values": True, "rest": False,
}  # fmt: skip
# The `HappoSettings` that each algorithm has otherwise. The baselines' are their authors', for SMAC.
ALGORITHMS: dict[str, dict[str, Any]] = {
    "timat": {},
    "mat": _PPO | {"envs": 32, "epochs": 15, "clip": 0.05},
    "mappo": _PPO | {"envs": 8, "epochs": 10, "clip": 0.2},
}


@dataclass(frozen=True)
class OfflineSettings(TrainerSettings):
    map: str | None = setting(
        None, "the SMAC map of other programs' files, if their paths and shapes don't tell; or maps, as in 3m,8m"
    )
    batch: int = setting(256, f"recorded steps of each task in a gradient step, of up to {TASKS_AT_ONCE}", 1, 2**24)
    best: float = setting(1.0, "train only on this share of each task's episodes, those with the best returns", 1e-6, 1)
    memory: float = setting(512.0, "megabytes of episodes that are held at once; more data stream through them", 1)
    held_out: float = setting(0.1, "share of the episodes kept out of training, to measure accuracy", 0, 0.9)
    evals: int = setting(10, "measurements on the held-out episodes, evenly spread over the run; 0 for none")


@dataclass(frozen=True)
class PlaySettings(Settings):
    seed: int = setting(0, "seed of the environments and the sampling", 0, 2**63 - 1)
    deterministic: bool = setting(DETERMINISTIC, "take each agent's likeliest action instead of sampling")


@dataclass(frozen=True)
class EvalSettings(EnvSettings, PlaySettings, MachineSettings):
    episodes: int = setting(256, "episodes to play", 1)


@dataclass(frozen=True)
class CollectSettings(EnvSettings, PlaySettings):
    episodes: int = setting(1000, "episodes in the whole dataset", 1)
    noise: float = setting(0.0, "the chance that an agent's action is replaced by a random legal one", 0, 1)
