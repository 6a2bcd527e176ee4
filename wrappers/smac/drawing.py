"""A picture of a battle, drawn from SMAC's global state."""

from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .entities import STATE_ROW, EntityFormat, nature
from .layout import PLAYABLE
from .units import UNITS, UnitType

_SIZE, _FINE = 672, 2  # drawn at twice the size and reduced, for smooth edges
_CELL = _SIZE * _FINE // PLAYABLE
_GROUND = {"#": (17, 19, 24), ".": (46, 51, 59), "/": (66, 70, 74), "^": (88, 90, 88)}
_BODY = {False: (52, 120, 220), True: (208, 66, 58)}
_SHOT = {False: (150, 205, 255), True: (255, 176, 120)}
_LIFE, _SHIELD, _HEAL, _EMPTY, _TEXT = ((90, 215, 100), (110, 225, 245), (130, 255, 150), (8, 8, 8), (240, 240, 240))


class _Figure(NamedTuple):
    kind: UnitType
    enemy: bool
    x: float
    y: float
    life: float
    shield: float


def draw_battle(form: EntityFormat, state: np.ndarray, shots: list[tuple[int, int]], caption: str) -> np.ndarray:
    """An RGB image. `form` has no padding, and `shots` are (shooter, target) with allies numbered first."""
    rows = np.roll(form.state(state[None])[0], form.layout.allies, axis=0)
    figures = {slot: _figure(row) for slot, row in enumerate(rows) if row.any()}
    image = _ground(form.scenario.terrain).copy()
    pen = ImageDraw.Draw(image)
    for figure in sorted(figures.values(), key=lambda figure: (figure.kind.flies, figure.kind.strides)):
        _draw_body(pen, figure)
    for shooter, target in shots:
        if shooter in figures and target in figures:
            _draw_shot(pen, figures[shooter], figures[target])
    for figure in figures.values():
        _draw_bars(pen, figure)
    kinds = sorted({figure.kind for figure in figures.values()})
    legend = "   ".join(f"{kind.code} {kind.name}" for kind in kinds)
    pen.text((_CELL / 2, _CELL / 2), caption, _TEXT, _font(0.7))
    pen.text((_CELL / 2, image.height - _CELL), f"agents blue, enemy red   {legend}", _TEXT, _font(0.55))
    return np.array(image.reduce(_FINE))


def _figure(row: np.ndarray) -> _Figure:
    value = dict(zip(STATE_ROW, row.tolist(), strict=True))
    kind = min(UNITS.values(), key=lambda unit: np.abs(row[STATE_ROW.index("max_life") :] - nature(unit)).sum())
    x, y = ((0.5 + offset) * PLAYABLE * _CELL for offset in (value["x"], -value["y"]))
    return _Figure(kind, value["enemy"] > 0, x, y, value["life"], value["shield"])


@cache
def _font(cells: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(cells * _CELL)


@cache
def _ground(terrain: tuple[str, ...]) -> Image.Image:
    colours = np.array([[_GROUND[mark] for mark in row] for row in terrain], np.uint8)
    return Image.fromarray(colours).resize((_SIZE * _FINE,) * 2, Image.Resampling.NEAREST)


def _draw_shot(pen: ImageDraw.ImageDraw, shooter: _Figure, target: _Figure) -> None:
    """A line, with an arrowhead at the target's edge."""
    colour = _HEAL if shooter.kind.heals else _SHOT[shooter.enemy]
    start, end = complex(shooter.x, shooter.y), complex(target.x, target.y)
    direction = (end - start) / (abs(end - start) or 1)
    tip = end - direction * target.kind.radius * _CELL
    start += direction * 0.7 * shooter.kind.radius * _CELL
    barbs = [tip - direction * complex(0.4, side) * _CELL for side in (0.14, -0.14)]
    pen.line([(start.real, start.imag), (tip.real, tip.imag)], colour, width=_FINE)
    pen.polygon([(point.real, point.imag) for point in (tip, *barbs)], colour)


def _draw_body(pen: ImageDraw.ImageDraw, figure: _Figure) -> None:
    radius, colour = figure.kind.radius * _CELL, _BODY[figure.enemy]
    box = (figure.x - radius, figure.y - radius, figure.x + radius, figure.y + radius)
    if figure.kind.flies or figure.kind.strides:  # a ring, so that the units below stay visible
        pen.ellipse(box, outline=tuple(min(part + 60, 255) for part in colour), width=3 * _FINE)
    else:
        pen.ellipse(box, colour, outline=_EMPTY, width=_FINE)
    pen.text((figure.x, figure.y), figure.kind.code, _TEXT, _font(0.48), anchor="mm")


def _draw_bars(pen: ImageDraw.ImageDraw, figure: _Figure) -> None:
    radius, height = figure.kind.radius * _CELL, 3 * _FINE
    left, width, top = figure.x - 0.9 * radius, 1.8 * radius, figure.y - radius
    for share, colour in [(figure.life, _LIFE)] + [(figure.shield, _SHIELD)] * (figure.kind.shield > 0):
        pen.rectangle((left, top, left + width, top + height), _EMPTY)
        if share > 0:
            pen.rectangle((left, top + 1, left + width * share, top + height - 1), colour)
        top -= height
