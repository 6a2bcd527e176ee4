"""Stable-Baselines3's PPO on simple_spread, as SuperSuit's tutorial has it. It prints team steps a second.

python benchmarks/sb3_speed.py COPIES PROCESSES [SETTING=N ...]
"""

import sys
import time

import supersuit
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

if __name__ == "__main__":
    copies, processes = map(int, sys.argv[1:3])
    settings = {name: int(value) for name, value in (each.split("=") for each in sys.argv[3:])}
    one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    envs = supersuit.concat_vec_envs_v1(one, copies, num_cpus=processes, base_class="stable_baselines3")
    model = PPO("MlpPolicy", envs, device="cpu", **settings)  # type: ignore[arg-type]
    began = time.perf_counter()
    model.learn(3 * 16_000)
    print(model.num_timesteps / one.num_envs / (time.perf_counter() - began))
    envs.close()
