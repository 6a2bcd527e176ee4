"""Names of environments, and how each kind is built."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pettingzoo
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError
from pettingzoo.utils.conversions import aec_to_parallel

from .errors import UsageError, unknown
from .recipe import Recipe

_FORMS = "Names look like smacsim/3m, smac/3m, mpe/simple_spread-v4, package.module or package.module:function."
_RECIPE = "pettingtimat_recipe"


def make(name: str, /, **args: Any) -> ParallelEnv:
    """The PettingZoo parallel environment called `name`, built with the keyword arguments `args`."""
    family, _, rest = name.partition("/")
    if family.lower() == "smacsim" and rest.lower().endswith(".toml"):
        name = f"smacsim/{Path(rest).expanduser().absolute()}"  # so that a run finds it from any folder
    env = build(_factory(name), args, name)
    setattr(env, _RECIPE, Recipe(name, args))
    return env


def recipe_of(env: ParallelEnv) -> Recipe | None:
    """How `make` built this very object. A wrapper around it is another environment, and has none."""
    return vars(env).get(_RECIPE)


def is_import_path(name: str) -> bool:
    """Whether building `name` runs code of the name's own choosing."""
    return "/" not in name and ("." in name or ":" in name or name.isidentifier())


def build(factory: Callable[..., Any], args: Mapping[str, Any], label: str) -> ParallelEnv:
    try:
        env = factory(**args)
    except (TypeError, AssertionError) as error:
        if not args and "required" not in str(error):
            raise
        raise UsageError(f"{label} does not take the arguments {dict(args)}: {error}") from error
    return as_parallel(env, label)


def as_parallel(env: Any, label: str) -> ParallelEnv:
    if isinstance(env, ParallelEnv):
        return env
    if not isinstance(env, AECEnv):
        raise UsageError(f"{label} is a {type(env).__name__}, not a PettingZoo ParallelEnv")
    if not env.metadata.get("is_parallelizable"):
        raise UsageError(f"{label} is turn-based: only environments whose agents act together are supported")
    return aec_to_parallel(env)


def _factory(name: str) -> Callable[..., Any]:
    if is_import_path(name):
        return _imported(name)
    family, _, map_name = name.partition("/")
    if family.lower() in ("smac", "smacsim"):
        from .smac import SmacEnv  # loads Numba, which other environments can do without

        return partial(SmacEnv, map_name, simulated=family.lower() == "smacsim")
    if family == "mpe":
        _import("mpe2", "mpe/ environments need the mpe2 package: pip install mpe2")
    return partial(_registered, name)


def _registered(name: str, /, **args: Any) -> ParallelEnv | AECEnv:
    for kind in ("parallel", "aec"):
        try:
            return pettingzoo.make(kind, name, **args)
        except FailedToImport as error:
            raise UsageError(str(error)) from error
        except PettingZooRegistryError:
            continue
    from .smac.maps import standard_maps

    simulated = [f"smacsim/{map_name}" for map_name in standard_maps()]
    raise unknown("environment", name, [*pettingzoo.parallel_registry, *simulated], _FORMS)


def _imported(name: str) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    module = _import(module_name, f"unknown environment {name!r}: no module of that name. {_FORMS}")
    wanted = [attribute] if attribute else ["parallel_env", "env"]
    for candidate in wanted:
        factory = getattr(module, candidate, None)
        if callable(factory):
            return factory
    offered = [key for key, value in vars(module).items() if inspect.isroutine(value) or inspect.isclass(value)]
    raise unknown(f"function in {module_name}", wanted[0], offered or ["a module that defines one"])


def _import(module: str, message: str) -> Any:
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(message)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name and f"{module}.".startswith(f"{error.name}."):
            raise UsageError(message) from error
        raise UsageError(f"{module} needs the package {error.name}, which is not installed") from error
