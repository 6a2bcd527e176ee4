"""The real game, through oxwhirl/smac, and what it takes to run it safely."""

import importlib.util
from typing import Any

from ..errors import UsageError
from .maps import standard_maps
from .scenario import Scenario

_INSTALL = "pip install git+https://github.com/oxwhirl/smac.git"


def game_class(scenario: Scenario) -> Any:
    """SMAC's `StarCraft2Env`, or an error that says what is missing. The simulator never stands in."""
    name = scenario.name
    if standard_maps().get(name) != scenario:
        raise UsageError(f"StarCraft II has only SMAC's 23 maps, and {name} is none of them: use smacsim/ for it")
    try:
        from smac.env import StarCraft2Env
    except ImportError as error:
        if importlib.util.find_spec("smac") is None:
            raise UsageError(
                f"smac/{name} needs StarCraft II and oxwhirl/smac: {_INSTALL} "
                f"(smacsim/{name} is a simulator that needs neither)"
            ) from error
        if error.name and error.name.split(".")[0] != "smac":
            raise UsageError(f"the smac package is incomplete ({error}): pip uninstall smac; {_INSTALL}") from error
        raise UsageError(
            f"the installed smac is PyPI's unrelated optimiser, not SMAC: pip uninstall smac; {_INSTALL}"
        ) from error
    return StarCraft2Env


def launch(game: Any) -> None:
    """Start StarCraft II and its first episode. If that fails, no process is left behind."""
    try:
        game.reset()
    except BaseException as error:
        game.close()
        reason = " ".join(str(error).split())
        # By name, because pysc2 is importable only beside the real SMAC.
        if isinstance(error, FileNotFoundError) or type(error).__name__ == "SC2LaunchError":
            raise UsageError(
                f"StarCraft II was not found: install it in ~/StarCraftII, or set SC2PATH to its folder ({reason})"
            ) from error
        if isinstance(error, ValueError) and "not found in" in reason:
            raise UsageError(
                f"SMAC's maps are missing: copy SMAC_Maps from oxwhirl/smac into the game's Maps folder ({reason})"
            ) from error
        raise
    # While this count is 0, every reset launches one more game and adds to the divisor of the rewards.
    game._episode_count = max(getattr(game, "_episode_count", 0), 1)
