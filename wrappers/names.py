"""Names of environments, and how each kind is built."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError
from pettingzoo.utils.conversions import aec_to_parallel
from pettingzoo.utils.deprecated_module import DeprecatedEnv

from .bridges.gym_agents import GymAgents
from .catalogue import load_family, missing, unknown_name
from .driver import Env, layers
from .errors import UsageError, unknown
from .recipe import Recipe, is_import_path
from .watchdog import watched

_RECIPE = "pettingtimat_recipe"


@watched
def make(name: str, /, **args: Any) -> Env:
    """The environment called `name`, built with `args`: a PettingZoo ParallelEnv, or an AECEnv if it is turn-based."""
    if file := Recipe(name, args).scenario_file:
        name = f"smacsim/{file.absolute()}"  # so that a run finds it from any folder
    env = build(_factory(name), args, name)
    setattr(env, _RECIPE, Recipe(name, args))
    return env


def recipe_of(env: Env) -> Recipe | None:
    """How `make` built this very object. A wrapper around it is another environment, and has none."""
    return vars(env).get(_RECIPE)


def build(factory: Callable[..., Any], args: Mapping[str, Any], label: str) -> Env:
    try:
        env = factory(**args)
    except (TypeError, AssertionError) as error:
        if not args and "required" not in str(error):
            raise
        raise UsageError(f"{label} can't be built with the arguments {dict(args)}: {error}") from error
    except (ImportError, FailedToImport, gymnasium.error.DependencyNotInstalled) as error:
        raise missing(label, error) from error
    except DeprecatedEnv as error:
        raise unknown_name(label) from error
    return as_pettingzoo(env, label)


def as_pettingzoo(env: Any, label: str) -> Env:
    if isinstance(env, ParallelEnv):
        return env
    if isinstance(env, AECEnv):
        # SuperSuit's AEC wrappers that have a memory update only the agent whose turn it is.
        remembers = any(type(layer).__name__ == "shared_wrapper_aec" for layer in layers(env))
        together = getattr(env, "metadata", {}).get("is_parallelizable") and not remembers
        return aec_to_parallel(env) if together else env
    if isinstance(env, gymnasium.Env):
        return GymAgents(env)
    raise UsageError(
        f"{label} is a {type(env).__name__}: derive it from PettingZoo's ParallelEnv or AECEnv, or from Gymnasium's Env"
    )


def _factory(name: str) -> Callable[..., Any]:
    family, _, rest = name.partition("/")
    if (file := Path(name.partition(":")[0])).suffix == ".py":
        raise UsageError(f"{name} is a file: in its folder, name it as a module, as in {file.stem}:YourEnv")
    if family == "gym" and rest:
        return partial(_from_gymnasium, rest)
    if is_import_path(name):
        return _imported(name)
    if family.lower() in ("smac", "smacsim"):
        from .smac import SmacEnv  # loads Numba, which other environments can do without

        return partial(SmacEnv, rest, simulated=family.lower() == "smacsim")
    return partial(_registered, name)


def _registered(name: str, /, **args: Any) -> Env:
    load_family(name)
    for kind in ("parallel", "aec"):
        try:
            spec = pettingzoo.spec(kind, name)
        except PettingZooRegistryError:
            continue
        return pettingzoo.make(kind, spec, **args)
    raise unknown_name(name)


def _from_gymnasium(gym_id: str, /, **args: Any) -> gymnasium.Env:
    module, _, bare_id = gym_id.rpartition(":")
    if module:
        _import(module, f"gym/{gym_id}")
    load_family(f"gym/{bare_id}")
    try:
        # Its checker warns of the list of rewards that multi-agent environments give.
        return gymnasium.make(bare_id, **{"disable_env_checker": True, **args})
    except gymnasium.error.DependencyNotInstalled:
        raise
    except gymnasium.error.Error as error:
        if bare_id in gymnasium.registry:
            raise UsageError(f"gym/{gym_id}: {error}") from error
        raise unknown_name(f"gym/{bare_id}") from error


def _imported(name: str) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    module = _import(module_name, name)
    wanted = [attribute] if attribute else ["parallel_env", "env"]
    for candidate in wanted:
        factory = getattr(module, candidate, None)
        if callable(factory):
            return factory
    offered = [key for key, value in vars(module).items() if inspect.isroutine(value) or inspect.isclass(value)]
    raise unknown(f"function in {module_name}", wanted[0], offered or ["a module that defines one"])


def _import(module: str, name: str) -> Any:
    if not all(part.isidentifier() for part in module.split(".")):
        raise unknown_name(name)
    load_family(module)
    if os.curdir not in sys.path:  # only now that the user has named code: this may be somebody else's folder
        sys.path.append(os.curdir)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # PettingZoo keeps the modules of families that have moved, only to raise an error in them.
        moved = error.name is None and module.startswith("pettingzoo.")
        if moved or (error.name and f"{module}.".startswith(f"{error.name}.")):
            raise unknown_name(name, "No module has that name either.") from error
        raise missing(module, error) from error
