"""Draw a plan as a Gantt chart in SVG: a row for each run, with its bar, its slack and its deadline."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from xml.etree.ElementTree import Element, tostring

from chainflow.drawing.colours import AMBER, BLUE, GREEN, GREY, PATH, RED
from chainflow.drawing.svg_elements import add, attributes_of
from chainflow.drawing.time_scale import GanttRow, TimeScale
from chainflow.protocols.formats import write_signed_duration, zoned_time
from chainflow.protocols.text import shortened

_PLOT_WIDTH, _TOP, _ROW, _BAR, _MARGIN, _SLACK_WIDTH = 760, 100, 24, 14, 16, 96
# An average, at this size of font.
_CHARACTER = 6.8
_MAX_LABEL, _MAX_TICKS = 44, 10


def as_svg(title: str, rows: Sequence[GanttRow], now: datetime) -> str:
    """Return the chart, with its times in the zone of `now`."""
    left = _MARGIN + 14 + _CHARACTER * min(_MAX_LABEL, max((len(row.label) for row in rows), default=8))
    width, height = round(left + _PLOT_WIDTH + _SLACK_WIDTH), _TOP + _ROW * max(len(rows), 1) + _MARGIN
    frame = attributes_of(
        xmlns="http://www.w3.org/2000/svg", class_="gantt-chart", role="img", color="#1f2328"
    )
    frame |= attributes_of(viewBox=f"0 0 {width} {height}", width=width, height=height)
    svg = Element(
        "svg", frame | attributes_of(font_family="system-ui, sans-serif", font_size=12, fill="currentColor")
    )
    add(svg, "title", title)
    add(svg, "rect", width="100%", height="100%", fill="#ffffff")
    add(svg, "text", title, x=_MARGIN, y=24, font_size=15, font_weight=600)
    _draw_legend(svg)
    plot = _Plot(svg, rows, now, left)
    plot.draw_axis()
    for number, row in enumerate(rows):
        plot.draw_row(row, _TOP + _ROW * (number + 0.5))
    return tostring(svg, encoding="unicode")


class _Plot:
    def __init__(self, svg: Element, rows: Sequence[GanttRow], now: datetime, left: float) -> None:
        self._svg, self._now, self._left, self._bottom = svg, now, left, _TOP + _ROW * max(len(rows), 1)
        self._scale = TimeScale(rows, now)

    def draw_axis(self) -> None:
        svg, day = self._svg, None
        for moment, text in self._scale.ticks(_MAX_TICKS):
            x = self._x(moment)
            add(svg, "line", x1=x, x2=x, y1=_TOP - 4, y2=self._bottom, stroke=GREY, opacity=0.25)
            add(svg, "text", text, x=x, y=_TOP - 9, text_anchor="middle")
            if text != str(moment.date()) and day != (day := moment.date()):
                add(svg, "text", str(day), x=x, y=_TOP - 24, text_anchor="middle", fill=GREY, font_size=11)
        add(
            svg,
            "text",
            "slack",
            x=self._left + _PLOT_WIDTH + _SLACK_WIDTH - _MARGIN,
            y=_TOP - 9,
            text_anchor="end",
        )
        if self._scale.has(self._now):
            x = self._x(self._now)
            add(
                svg,
                "line",
                x1=x,
                x2=x,
                y1=_TOP - 4,
                y2=self._bottom,
                stroke="currentColor",
                stroke_dasharray="2 3",
            )
            add(svg, "text", "now", x=x, y=self._bottom + 11, text_anchor="middle", font_size=11)

    def draw_row(self, row: GanttRow, y: float) -> None:
        group = add(self._svg, "g", class_="run critical" if row.is_critical else "run")
        add(group, "title", "; ".join(row_facts(row)))
        label = shortened(row.label, _MAX_LABEL)
        add(group, "text", label, x=_MARGIN, y=y + 4, font_weight=700 if row.is_critical else None)
        add(
            group,
            "line",
            x1=self._left,
            x2=self._left + _PLOT_WIDTH,
            y1=y + _ROW / 2,
            y2=y + _ROW / 2,
            stroke=GREY,
            opacity=0.12,
        )
        if row.start and row.finish:
            self._draw_bar(group, row, self._x(row.start), self._x(row.finish), y)
        else:
            self._draw_note(group, row, y)
        if row.latest_start and self._scale.has(row.latest_start) and not row.is_done:
            draw_latest_start(group, self._x(row.latest_start), y)
        if row.deadline and self._scale.has(row.deadline):
            draw_deadline(group, self._x(row.deadline), y)
        if text := _slack_text(row):
            x = self._left + _PLOT_WIDTH + _SLACK_WIDTH - _MARGIN
            add(group, "text", text, x=x, y=y + 4, text_anchor="end", fill=RED if row.is_late else None)

    def _draw_bar(self, group: Element, row: GanttRow, begin: float, end: float, y: float) -> None:
        if row.finish and row.slack and row.slack > timedelta() and not row.is_done:
            add(group, "line", x1=end, x2=self._x(row.finish + row.slack), y1=y, y2=y, stroke=GREY)
        add(
            group,
            "rect",
            x=begin,
            y=y - _BAR / 2,
            width=max(end - begin, 2.0),
            height=_BAR,
            rx=2,
            fill=bar_colour(row),
        )

    def _draw_note(self, group: Element, row: GanttRow, y: float) -> None:
        """Mark how far the run has come, and write the note into the widest gap between the marks."""
        marks = (self._x(each) for each in (row.latest_start, row.deadline) if each and self._scale.has(each))
        taken = [(x, x) for x in (self._left, self._left + _PLOT_WIDTH, *marks)]
        if row.start:
            begin = self._x(row.start)
            taken.append((begin, max(self._x(self._now), begin + 12)))
            draw_unfinished(group, *taken[-1], y)
        room, x = max((after[0] - before[1], before[1]) for before, after in pairwise(sorted(taken)))
        most, colour = int((room - 20) / (_CHARACTER * 0.9)), RED if row.is_late else GREY
        note = shortened(row.note.removeprefix("unknown: "), max(most, 4))
        add(group, "text", note, x=x + 10, y=y + 4, font_size=11, font_style="italic", fill=colour)

    def _x(self, moment: datetime) -> float:
        return self._left + _PLOT_WIDTH * self._scale.share(moment)


def bar_colour(row: GanttRow) -> str:
    return RED if row.is_late else GREEN if row.is_done else PATH if row.is_critical else BLUE


def _slack_text(row: GanttRow) -> str:
    if row.slack is None:
        return "late" if row.is_late else "unknown" if row.deadline or row.latest_start else ""
    return write_signed_duration(row.slack)


def row_facts(row: GanttRow) -> Iterator[str]:
    yield row.label
    moments = {
        "start": row.start,
        "finish": row.finish,
        "latest start": row.latest_start,
        "deadline": row.deadline,
    }
    yield from (f"{name} {zoned_time(moment)}" for name, moment in moments.items() if moment)
    yield row.note


def draw_unfinished(parent: Element, begin: float, end: float, y: float) -> Element:
    style = {"rx": 2, "fill": "none", "stroke": AMBER, "stroke_dasharray": "3 2"}
    return add(parent, "rect", None, x=begin, y=y - _BAR / 2, width=end - begin, height=_BAR, **style)


def draw_latest_start(parent: Element, x: float, y: float) -> None:
    points = f"{x - 4:.1f},{y - 5} {x + 4:.1f},{y} {x - 4:.1f},{y + 5}"
    add(parent, "polygon", points=points, fill="#ffffff", stroke="currentColor")


def draw_deadline(parent: Element, x: float, y: float) -> None:
    points = f"{x:.1f},{y - 7} {x + 6:.1f},{y} {x:.1f},{y + 7} {x - 6:.1f},{y}"
    add(parent, "polygon", points=points, stroke="#ffffff")


def _draw_legend(svg: Element) -> None:
    x, y = float(_MARGIN), 45
    for text, colour in (
        ("critical path", PATH),
        ("other", BLUE),
        ("late", RED),
        ("done", GREEN),
        ("slack", GREY),
    ):
        height = 1 if colour == GREY else 10
        add(svg, "rect", x=x, y=y - height / 2, width=18, height=height, fill=colour)
        add(svg, "text", text, x=x + 24, y=y + 4)
        x += 42 + _CHARACTER * len(text)
    draw_unfinished(svg, x, x + 18, y)
    add(svg, "text", "no finish", x=x + 24, y=y + 4)
    x += 100
    for text, draw in (("latest start", draw_latest_start), ("deadline", draw_deadline)):
        draw(svg, x + 6, y)
        add(svg, "text", text, x=x + 18, y=y + 4)
        x += 30 + _CHARACTER * len(text)
