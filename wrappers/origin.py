"""Where experience came from, so that data and policies of different makes are never mixed unnoticed."""

from typing import NamedTuple

from .driver import Env
from .names import recipe_of

# Raise the first when the simulator's battles change, and the second when a SMAC feature changes its meaning.
SIMULATOR_VERSION, LAYOUT_VERSION = 1, 1


def family_of(env: Env) -> str | None:
    """The name that it gives itself, however it is wrapped."""
    return getattr(env.unwrapped, "metadata", {}).get("name")


class Origin(NamedTuple):
    name: str  # an environment's, with its arguments, or a dataset's
    simulator: int | None = None  # its version, for simulated battles
    layout: int | None = None  # its version, for any SMAC battles
    guessed_bounds: bool = False  # continuous actions were logged without theirs, and taken to lie in [-1, 1]

    @classmethod
    def of(cls, env: Env) -> "Origin":
        recipe, family = recipe_of(env), family_of(env)
        name = " ".join([recipe.name, *recipe.written_args()]) if recipe else family or "an unnamed environment"
        if recipe and recipe.scenario_file:  # a shared policy shouldn't tell paths
            name = f"smacsim/{recipe.scenario_file.name}"
        simulator = SIMULATOR_VERSION if family == "smacsim" else None
        return cls(name, simulator, LAYOUT_VERSION if family in ("smac", "smacsim") else None)

    @property
    def make(self) -> str:
        return f"version {self.simulator} of the simulator" if self.simulator else "outside the simulator"
