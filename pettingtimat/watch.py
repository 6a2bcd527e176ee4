"""One episode of a policy, as a GIF."""

import io
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from .atomic import write_atomically
from .policy import Policy
from .settings import PlaySettings
from .wrappers.driver import Driver, Env
from .wrappers.errors import UsageError
from .wrappers.watchdog import watched

_LAST_FRAME_MS = 1500


def record_gif(policy: Policy, env: Env, path: Path, play: PlaySettings, max_steps: int) -> int:
    """Play `env`, which renders to `rgb_array`, and close it. Returns the number of steps."""
    if path.suffix.lower() != ".gif":
        raise UsageError(f"{path} is not the name of a GIF: end it in .gif")
    with closing(env):
        team, driver = policy.bind(env, seed=play.seed), Driver(env)
        turn = driver.reset(play.seed)
        frames = [_frame(env)]
        while turn.playing and len(frames) <= max_steps:
            turn = driver.step(team.act(turn.seen, turn.infos, deterministic=play.deterministic))
            frames.append(_frame(env))
    durations = [max(1000 / env.metadata.get("render_fps", 10), 20)] * (len(frames) - 1) + [_LAST_FRAME_MS]
    gif = io.BytesIO()
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    write_atomically(path, gif.getvalue())
    return len(frames) - 1


@watched
def _frame(env: Env) -> Image.Image:
    try:
        pixels = env.render()
    except NotImplementedError:
        pixels = None
    if not isinstance(pixels, np.ndarray):
        raise UsageError("the environment drew nothing: its render() must return an RGB array in rgb_array mode")
    return Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE)
