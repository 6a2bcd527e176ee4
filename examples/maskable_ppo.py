"""sb3-contrib's MaskablePPO on the simulator's 3m, with one policy shared by the agents. Needs pettingtimat[sb3]."""

from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks

import pettingtimat as pt


def win_rate(model: MaskablePPO, episodes: int = 100) -> float:
    envs, played, won = pt.vec_env(pt.make("smacsim/3m", flat=True), copies=1, seed=1000), 0, 0
    observations = envs.reset()
    while played < episodes:
        actions, _ = model.predict(observations, action_masks=get_action_masks(envs))
        observations, _, done, infos = envs.step(actions)
        if done.all():
            played, won = played + 1, won + any(info.get("battle_won") for info in infos)
    return won / episodes


if __name__ == "__main__":
    envs = pt.vec_env(pt.make("smacsim/3m", flat=True), copies=16)
    model = MaskablePPO(
        "MlpPolicy", envs, n_steps=32, batch_size=256, n_epochs=5, learning_rate=3e-3, gamma=0.95, seed=0
    )
    print(f"simulator win rate before: {win_rate(model):.2f}")
    model.learn(100_000)  # SB3 counts a step for each agent
    print(f"simulator win rate after: {win_rate(model):.2f}")
