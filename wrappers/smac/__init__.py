"""SMAC as a PettingZoo parallel environment, on StarCraft II or on the built-in simulator."""

from .env import SmacEnv
from .sim.single import SmacSim

__all__ = ["SmacEnv", "SmacSim"]
