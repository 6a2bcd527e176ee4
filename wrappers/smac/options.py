"""Which of `StarCraft2Env`'s options each back end can honour."""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, unknown
from .layout import FULL_RETURN, KILL_REWARD, LOOPS_PER_STEP, MOVE_CELLS, WIN_REWARD

# These change the flat vectors, or who acts; only SMAC's defaults are read.
_LAYOUT = {
    "obs_all_health": True,
    "obs_own_health": True,
    "obs_last_action": False,
    "obs_pathing_grid": False,
    "obs_terrain_height": False,
    "obs_instead_of_state": False,
    "obs_timestep_number": False,
    "state_last_action": True,
    "state_timestep_number": False,
    "heuristic_ai": False,
    "heuristic_rest": False,
}
# The game takes any value; the simulator plays SMAC's defaults.
_RULES = {
    "step_mul": LOOPS_PER_STEP,
    "move_amount": MOVE_CELLS,
    "difficulty": "7",
    "reward_sparse": False,
    "reward_only_positive": True,
    "reward_death_value": KILL_REWARD,
    "reward_win": WIN_REWARD,
    "reward_defeat": 0,
    "reward_negative_scale": 0.5,
    "reward_scale": True,
    "reward_scale_rate": FULL_RETURN,
}
_DIFFICULTIES = tuple("123456789A")
_NO_EFFECT_ON_PLAY = ("game_version", "replay_dir", "replay_prefix", "window_size_x", "window_size_y", "debug")


def checked_options(options: Mapping[str, Any], *, simulated: bool, others: tuple[str, ...] = ()) -> dict[str, Any]:
    """Refuse by name what would otherwise be ignored or misread. `others` are the caller's own options."""
    options = dict(options)
    if "difficulty" in options:  # SMAC wants text, and a flag gives a number
        options["difficulty"] = str(options["difficulty"])
        if options["difficulty"] not in _DIFFICULTIES:
            raise unknown("difficulty", options["difficulty"], _DIFFICULTIES)
    if not isinstance(options.get("game_version") or "", str):
        raise UsageError(f"game_version={options['game_version']!r} reads as a number: write it as in 4.10.0")
    fixed = _LAYOUT | _RULES if simulated else _LAYOUT
    known = [*_LAYOUT, *_RULES, *_NO_EFFECT_ON_PLAY, *others]
    for name, value in options.items():
        if name not in known:
            raise unknown("SMAC option", name, known)
        if name in fixed and value != fixed[name]:
            where = "the simulator" if simulated else "this wrapper"
            raise UsageError(f"{name}={value!r} is not supported: {where} works with {name}={fixed[name]!r}")
    return options
