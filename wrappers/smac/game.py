"""The real game, through oxwhirl/smac."""

import os
from typing import Any

from ..errors import UsageError
from .maps import standard_maps

_INSTALL = "pip install git+https://github.com/oxwhirl/smac.git"


def game_class(map_name: str) -> Any:
    """SMAC's `StarCraft2Env`, or an error that says what is missing. The simulator never stands in."""
    instead = f"smacsim/{map_name} is a simulator that needs neither"
    if map_name not in standard_maps():
        raise UsageError(f"StarCraft II has no map {map_name!r}: new maps exist only as smacsim/{map_name}")
    try:
        from smac.env import StarCraft2Env
    except ImportError as error:
        raise UsageError(
            f"smac/{map_name} needs StarCraft II and oxwhirl/smac, which is not PyPI's smac: {_INSTALL} ({instead})"
        ) from error
    return StarCraft2Env


def start_episode(game: Any) -> None:
    """Reset the game, which launches it the first time."""
    try:
        game.reset()
    except Exception as error:
        # By name, because pysc2 is importable only beside the real SMAC.
        if type(error).__name__ != "SC2LaunchError":
            raise
        where = os.environ.get("SC2PATH", "its default folder")
        reason = " ".join(str(error).split())
        raise UsageError(
            f"StarCraft II did not start from {where}: install it with SMAC's maps, and set SC2PATH ({reason})"
        ) from error
