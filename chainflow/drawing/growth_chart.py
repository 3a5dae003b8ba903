"""Draw duration against volume or date as SVG. Like a graph, it has no script or style, and suits light and dark."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from chainflow.drawing.colours import BLUE, GREY, RED
from chainflow.drawing.svg_elements import add, attributes_of
from chainflow.protocols.formats import write_duration
from chainflow.protocols.text import shortened

_LEFT, _TOP = 64, 68
_MAX_TICKS = 6
_YEAR = 365.25 * 86_400
_ROUND_SECONDS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)

_Pair = tuple[float, float]


class ChartSize(NamedTuple):
    """A chart is drawn anew for a narrow screen, since shrinking it would shrink its text."""

    width: int
    height: int
    # On the axis across.
    most_ticks: int
    # Where the title and the legend begin.
    indent: int


WIDE, NARROW = ChartSize(720, 400, 6, _LEFT), ChartSize(320, 320, 3, 4)


@dataclass(frozen=True)
class VolumeAxis:
    """On this axis, a place is a volume."""

    label: str

    def tick(self, volume: float) -> str:
        return _format_volume(volume)

    def describe(self, volume: float) -> str:
        return f"at {volume:,.0f}"


@dataclass(frozen=True)
class DateAxis:
    """On this axis, a place is a number of days after the start."""

    start: datetime
    label: str = "planned date"

    def tick(self, days: float) -> str:
        return str((self.start + timedelta(days)).date())

    def describe(self, days: float) -> str:
        return f"on {self.tick(days)}"


@dataclass(frozen=True)
class GrowthChart:
    """This is the data of a chart. Each tuple is a place on the axis, then seconds."""

    title: str
    axis: VolumeAxis | DateAxis
    runs: Sequence[_Pair]
    # Low, likely and high, from left to right.
    curve: Sequence[tuple[float, float, float, float]]
    target: _Pair
    deadline: float | None = None


def as_svg(chart: GrowthChart, *, embedded: bool = False, size: ChartSize = WIDE) -> str:
    """Return the chart as SVG. Unless `embedded` in a page, it brings its own background."""
    frame = attributes_of(xmlns="http://www.w3.org/2000/svg", class_="growth-chart", role="img")
    frame |= attributes_of(viewBox=f"0 0 {size.width} {size.height}", width=size.width, height=size.height)
    svg = Element(
        "svg", frame | attributes_of(font_family="system-ui, sans-serif", font_size=12, fill="currentColor")
    )
    add(svg, "title", chart.title)
    if not embedded:
        svg.set("color", "#1f2328")
        add(svg, "rect", width="100%", height="100%", fill="#ffffff")
    # The end of a title says what the chart is of, and a page has the chain's name already.
    title = chart.title if size is WIDE else chart.title.rpartition(": ")[2].capitalize()
    add(svg, "text", title, x=size.indent, y=24, font_size=15, font_weight=600)
    plot = _Plot(svg, chart, size)
    plot.draw_axes()
    plot.draw_curve()
    plot.draw_marks()
    _draw_legend(svg, size.indent)
    return tostring(svg, encoding="unicode")


class _Plot:
    def __init__(self, svg: Element, chart: GrowthChart, size: ChartSize) -> None:
        self._svg, self._chart, self._size = svg, chart, size
        self._right, self._bottom = size.width - 24, size.height - 52
        self._max_place = chart.curve[-1][0]
        longest = max(chart.curve[-1][2], *(seconds for _, seconds in chart.runs), 0.01)
        # A range or a deadline that is far above the curve is cut off, lest it flatten everything else.
        self._max_seconds = max(longest * 1.1, min(chart.curve[-1][3], longest * 1.6))
        if chart.deadline and chart.deadline < 3 * self._max_seconds:
            self._max_seconds = max(self._max_seconds, chart.deadline * 1.1)

    def draw_axes(self) -> None:
        svg, least = self._svg, self._max_seconds / _MAX_TICKS
        if 10 < least <= _ROUND_SECONDS[-1]:
            step: float = next(seconds for seconds in _ROUND_SECONDS if seconds >= least)
        else:
            step = _round_step(least) if least <= 10 else _round_step(least / 86_400) * 86_400
        for seconds in _multiples(step, self._max_seconds):
            y = self._y(seconds)
            add(svg, "line", x1=_LEFT, x2=self._right, y1=y, y2=y, stroke=GREY, opacity=0.3 if seconds else 1)
            add(svg, "text", _format_seconds(seconds), x=_LEFT - 8, y=y + 4, text_anchor="end")
        for place in _multiples(
            max(1, _round_step(self._max_place / self._size.most_ticks)), self._max_place
        ):
            x = self._x(place)
            add(svg, "line", x1=x, x2=x, y1=self._bottom, y2=self._bottom + 4, stroke=GREY)
            add(
                svg,
                "text",
                self._chart.axis.tick(place),
                x=min(x, self._size.width - 38),  # Further right, it would be cut off.
                y=self._bottom + 18,
                text_anchor="middle",
            )
        width, height = self._size[:2]
        add(
            svg,
            "text",
            shortened(self._chart.axis.label, width // 7),
            x=width / 2,
            y=height - 12,
            text_anchor="middle",
        )

    def draw_curve(self) -> None:
        low, likely, high = ([(row[0], row[bound]) for row in self._chart.curve] for bound in (1, 2, 3))
        add(self._svg, "polygon", points=self._points(low + high[::-1]), fill=BLUE, opacity=0.2)
        add(self._svg, "polyline", points=self._points(likely), fill="none", stroke=BLUE, stroke_width=2)

    def draw_marks(self) -> None:
        svg, chart = self._svg, self._chart
        if chart.deadline:
            y, is_shown = self._y(chart.deadline), chart.deadline <= self._max_seconds
            label = f"deadline {_format_seconds(chart.deadline)}{'' if is_shown else ', far above'}"
            if is_shown:
                add(svg, "line", x1=_LEFT, x2=self._right, y1=y, y2=y, stroke=RED, stroke_dasharray="6 4")
            add(svg, "text", label, x=_LEFT + 6, y=y - 5, fill=RED, font_weight=600)
        for place, seconds in chart.runs:
            dot = add(svg, "circle", class_="run", cx=self._x(place), cy=self._y(seconds), r=3.5)
            add(dot, "title", self._label(place, seconds))
        place, seconds = chart.target
        x, y = self._x(place), self._y(seconds)
        add(svg, "circle", cx=x, cy=y, r=6, fill="none", stroke=BLUE, stroke_width=2)
        # It ends beside its point, unless it would then reach into the axis.
        end = max(x - 6, _LEFT + 6 + 7.5 * len(label := self._label(place, seconds)))
        is_covered = chart.deadline and abs(y - 7 - self._y(chart.deadline)) < 16
        add(svg, "text", label, x=end, y=y + 22 if is_covered else y - 12, text_anchor="end", font_weight=600)

    def _label(self, place: float, seconds: float) -> str:
        return f"{_format_seconds(seconds)} {self._chart.axis.describe(place)}"

    def _x(self, place: float) -> float:
        return _LEFT + (self._right - _LEFT) * place / self._max_place

    def _y(self, seconds: float) -> float:
        return self._bottom - (self._bottom - _TOP) * min(1, seconds / self._max_seconds)

    def _points(self, pairs: Sequence[_Pair]) -> str:
        return " ".join(f"{self._x(place):.1f},{self._y(seconds):.1f}" for place, seconds in pairs)


def _draw_legend(svg: Element, left: int) -> None:
    add(svg, "circle", cx=left + 4, cy=41, r=3.5)
    add(svg, "rect", x=left + 130, y=40, width=18, height=2, fill=BLUE)
    add(svg, "rect", x=left + 215, y=35, width=18, height=12, fill=BLUE, opacity=0.2)
    for offset, text in ((14, "successful runs"), (154, "likely"), (239, "range")):
        add(svg, "text", text, x=left + offset, y=45)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _multiples(step: float, most: float) -> list[float]:
    return [step * count for count in range(int(most / step) + 1)]


def _format_seconds(seconds: float) -> str:
    return f"{seconds / _YEAR:,.3g}y" if seconds > 10 * _YEAR else write_duration(timedelta(seconds=seconds))


def _format_volume(volume: float) -> str:
    size, unit = next(((s, u) for s, u in ((1e12, "T"), (1e9, "G"), (1e6, "M")) if volume >= s), (1, ""))
    return f"{volume / size:,g}{unit}"
