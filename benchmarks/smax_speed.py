"""SMAX's side of `sim_speed.py`, which runs it in SMAX's own environment: MAP BATCH SECONDS -> steps/s."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario
from stopwatch import calls_per_second

_STEPS_A_CALL = 16  # inside one compiled scan, as JaxMARL's own trainers step it


def main(name: str, size: int, seconds: float) -> None:
    env = HeuristicEnemySMAX(scenario=map_name_to_scenario(name))

    def step(carried: tuple[Any, Any], key: Any) -> tuple[tuple[Any, Any], None]:
        state = carried[1]
        legal, (choosing, stepping) = env.get_avail_actions(state), jax.random.split(key)
        masks = jnp.stack([legal[agent] for agent in env.agents])
        actions = jax.random.categorical(choosing, jnp.where(masks, 0.0, -jnp.inf))
        return env.step(stepping, state, dict(zip(env.agents, actions, strict=True)))[:2], None

    @jax.jit
    def advance(carried: Any, key: Any) -> tuple[Any, Any]:
        key, fresh = jax.random.split(key)
        return jax.lax.scan(jax.vmap(step), carried, jax.random.split(fresh, (_STEPS_A_CALL, size)))[0], key

    key = jax.random.PRNGKey(0)
    carried = jax.vmap(env.reset)(jax.random.split(key, size))

    def call() -> None:
        nonlocal carried, key
        carried, key = jax.block_until_ready(advance(carried, key))

    call()  # the first result's types differ from reset's, so the stopwatch's first call compiles again
    print(size * _STEPS_A_CALL * calls_per_second(call, seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
