"""SMAC's maps in PettingZoo's registry. Nothing of SMAC is loaded until one is made."""

import tomllib
from importlib.resources import files
from typing import Any

import pettingzoo
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec


def register_smac() -> None:
    for name in tomllib.loads(files(__package__).joinpath("smac", "maps.toml").read_text("utf-8")):
        for family in ("smacsim", "smac"):
            pettingzoo.register("parallel", f"{family}/{name}", _parallel, kwargs={"name": f"{family}/{name}"})
            pettingzoo.register("aec", f"{family}/{name}", _aec, kwargs={"name": f"{family}/{name}"})


def _parallel(name: str, **args: Any) -> ParallelEnv:
    from .names import make

    return make(name, **args)


def _aec(name: str, **args: Any) -> AECEnv:
    return parallel_to_aec(_parallel(name, **args))
