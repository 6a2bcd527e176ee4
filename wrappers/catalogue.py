"""What can be named, and what has to be installed for it."""

import contextlib
import importlib
import re
from collections import defaultdict
from difflib import get_close_matches

import gymnasium
import pettingzoo

from .errors import UsageError

FORMS = "Names look like smacsim/3m, mpe/simple_spread-v4, gym/CartPole-v1, package.module or package.module:function."
# Packages that register their environments only once they are imported, by how their names begin.
_REGISTRARS = {
    r"mpe/|mpe2\b": "mpe2", r"magent2\b": "magent2", "gym/Foraging": "lbforaging", "gym/rware": "rware",
    "gym/(ALE/|.*NoFrameskip)": "ale_py",
}  # fmt: skip
_DISTRIBUTIONS = {
    "Box2D": "box2d", "pygame": "pygame-ce", "cv2": "opencv-python", "PIL": "pillow", "yaml": "pyyaml",
    "pyspiel": "open_spiel", "sklearn": "scikit-learn", "skimage": "scikit-image",
}  # fmt: skip
_EXTRAS = ("sisl", "butterfly", "classic", "atari")
NEEDS = {
    "smacsim": "built in",
    "smac": "needs StarCraft II and oxwhirl/smac",
    "mpe": "pip install mpe2",
    **{family: f"pip install 'pettingzoo[{family}]'" for family in _EXTRAS},
    "gym": "more come with pip install lbforaging rware",
}


def load_family(name: str) -> None:
    for beginning, package in _REGISTRARS.items():
        if re.match(beginning, name):
            try:
                importlib.import_module(package)
            except ImportError as error:
                raise missing(name, error) from error


def known_names() -> dict[str, list[str]]:
    """The registered names, by family. A family that is not installed has none."""
    for package in set(_REGISTRARS.values()):
        with contextlib.suppress(ImportError):
            importlib.import_module(package)
    families: dict[str, list[str]] = defaultdict(list, {family: [] for family in NEEDS})
    from_gymnasium = [f"gym/{name}" for name in gymnasium.registry]
    for name in dict.fromkeys([*pettingzoo.parallel_registry, *pettingzoo.aec_registry, *from_gymnasium]):
        families[name.rpartition("/")[0].partition("/")[0] or "other"].append(name)
    return families


def unknown_name(name: str, remark: str = "") -> UsageError:
    """With the same environment in another version or family, or else the names that are spelt most alike."""
    known = [each for names in known_names().values() for each in names]
    family = name.partition("/")[0].lower()
    if family != "smac":  # the game is never suggested in place of something that runs here
        known = [each for each in known if not each.startswith("smac/")]
    by_stem = defaultdict(list)
    for each in known:
        by_stem[_stem(each)].append(each)
    stems = [_stem(name)] if _stem(name) in by_stem else get_close_matches(_stem(name), by_stem, cutoff=0.7)
    nearest = [each for stem in stems for each in by_stem[stem]][:3]
    hint = f" did you mean {' or '.join(nearest)}?" if nearest else ""
    parts = [f"unknown environment {name!r}:{hint}", remark, FORMS, "`pettingtimat envs` lists them."]
    return UsageError(" ".join(filter(None, parts)))


def missing(label: str, error: BaseException) -> UsageError:
    """The error for a package that `label` needs and that is not installed."""
    family = label.removeprefix("pettingzoo.").replace(".", "/").partition("/")[0]
    module = getattr(error, "name", None) or getattr(error.__cause__, "name", None)
    if family in _EXTRAS:
        return UsageError(f"{label} needs {module or 'more packages'}: {NEEDS[family]}")
    if not isinstance(error, ModuleNotFoundError) or not module:
        return UsageError(f"{label} can't be loaded: {error}")
    package = module.partition(".")[0]
    return UsageError(f"{label} needs the package {package}: pip install {_DISTRIBUTIONS.get(package, package)}")


def _stem(name: str) -> str:
    """Without its family, module and version."""
    last = re.split(r"[/.]", name.strip().partition(":")[0])[-1]
    return re.sub(r"[-_]v\d+$", "", last).lower()
