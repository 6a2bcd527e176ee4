"""Taking off a copy of an environment what PettingZoo's own wrappers do for nothing, in a trainer's hands."""

from functools import partial

from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

from .driver import Env

_GUARDS = (OrderEnforcingWrapper, AssertOutOfBoundsWrapper)  # against mistakes that a `Driver` doesn't make


def make_lean(env: Env) -> None:
    """An AEC environment that was made parallel observes each agent twice a step, and throws the first away."""
    if type(env) is not aec_to_parallel_wrapper:
        return
    while type(env.aec_env) in _GUARDS:
        env.aec_env = env.aec_env.env
    vars(env.aec_env)["last"] = partial(env.aec_env.last, observe=False)
