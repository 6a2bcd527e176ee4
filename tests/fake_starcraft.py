"""StarCraft II's process and controller, played by the simulator, under oxwhirl/smac's real `StarCraft2Env`."""

from types import SimpleNamespace

import numpy as np
from pysc2.lib import protocol
from s2clientprotocol import sc2api_pb2
from smac.env.starcraft2 import starcraft2

import pettingtimat as pt
from pettingtimat.wrappers.smac import SmacSim
from pettingtimat.wrappers.smac.layout import MOVES, type_orders

LADDER_IDS = {
    "colossus": 4, "baneling": 9, "marine": 48, "marauder": 51, "medivac": 54,
    "zealot": 73, "stalker": 74, "spine_crawler": 98, "zergling": 105, "hydralisk": 107,
}  # fmt: skip
FIRST_CUSTOM_ID, STOP_ABILITY, MOVE_ABILITY = 1970, 4, 16


def crash():
    raise protocol.ConnectionError("the game has gone")


class Controller:
    def __init__(self):
        self.crash_in, self.running, self.orders = None, True, None

    def create_game(self, request):
        self.seed = request.random_seed
        self.sim = SmacSim(request.local_map.map_path.rpartition("/")[2].removesuffix(".SC2Map"), seed=self.seed)
        self.sim.reset()

    def join_game(self, request):
        pass

    def game_info(self):
        info = sc2api_pb2.ResponseGameInfo()
        start = info.start_raw
        start.map_size.x = start.map_size.y = 32
        start.playable_area.p0.x = start.playable_area.p0.y = 2
        start.playable_area.p1.x = start.playable_area.p1.y = 30
        start.pathing_grid.bits_per_pixel = 1
        start.pathing_grid.data = np.packbits(self.sim._battles.terrain.levels > 0).tobytes()
        start.terrain_height.data = bytes(32 * 32)
        return info

    def actions(self, request):
        units = self.sim._battles.units[0]
        self.orders = [0] * self.sim.n_agents
        for command in (action.action_raw.unit_command for action in request.actions):
            slot = command.unit_tags[0] - 1
            if command.ability_id == STOP_ABILITY:
                self.orders[slot] = 1
            elif command.ability_id == MOVE_ABILITY:
                point = command.target_world_space_pos
                self.orders[slot] = 2 + MOVES.index(
                    tuple(round((getattr(point, k) - units[k][slot]) / 2) for k in "xy")
                )
            else:
                target = command.target_unit_tag - 1
                self.orders[slot] = 6 + target - self.sim.n_agents * (target >= self.sim.n_agents)

    def step(self, loops):
        if self.orders is None:
            return
        if self.crash_in is not None:
            self.crash_in -= 1
            if self.crash_in == 0:
                crash()
        self.sim.step(self.orders)
        self.orders = None

    def debug(self, kill_all_units):
        self.sim.reset()

    def observe(self):
        seen, orders = sc2api_pb2.ResponseObservation(), type_orders(self.sim.scenario)
        for slot, unit in enumerate(self.sim._battles.units[0]):
            if unit["alive"]:
                enemy, bit = bool(unit["enemy"]), int(unit["type_bit"])
                raw = seen.observation.raw_data.units.add(
                    tag=slot + 1,
                    owner=1 + enemy,
                    unit_type=LADDER_IDS[orders[1][bit].name] if enemy else FIRST_CUSTOM_ID + bit,
                    health=unit["life"],
                    health_max=unit["max_life"],
                    shield=unit["shield"],
                    shield_max=unit["max_shield"],
                    energy=unit["energy"],
                    weapon_cooldown=max(unit["cooldown"], 0),
                )
                raw.pos.x, raw.pos.y = unit["x"], unit["y"]
        return seen

    def save_replay(self):
        return b"replay"


class Installation:
    """Stands in for pysc2's run configuration."""

    def __init__(self):
        self.launched, self.replays = [], []

    def start(self, **_):
        controller = Controller()
        self.launched.append(controller)
        return SimpleNamespace(controller=controller, close=lambda: setattr(controller, "running", False))

    def map_data(self, path):
        return b""

    def save_replay(self, data, replay_dir, prefix):
        self.replays.append((replay_dir, prefix))


def real_env_in_this_process(name, **options):
    """For workers, which a test's monkeypatch doesn't reach."""
    installation = Installation()
    starcraft2.run_configs.get = lambda version=None: installation
    return pt.make(f"smac/{name}", **options)
