"""Writes vaults.zip with flashbax (0.1.3), from the arrays beside them. It needs no pettingtimat.

`battles.npz` is five simulated episodes of 3m and the start of a sixth, and `robots.npz` random numbers in MAMuJoCo's
shapes.
"""

import shutil
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flashbax.buffers.trajectory_buffer import TrajectoryBufferState
from flashbax.vault import Vault

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder:
    for source, name in {"battles": "3m.vlt", "robots": "2halfcheetah.vlt"}.items():
        experience = {key: jnp.asarray(array)[None] for key, array in np.load(HERE / f"{source}.npz").items()}
        if "legals" in experience:
            experience["infos"] = {"legals": experience.pop("legals")}
        steps = experience["actions"].shape[1]
        vault = Vault(name, experience, rel_dir=folder, vault_uid="Good")
        vault.write(TrajectoryBufferState(experience=experience, current_index=steps, is_full=True), (0, steps))
    shutil.make_archive(str(HERE / "vaults"), "zip", folder)
