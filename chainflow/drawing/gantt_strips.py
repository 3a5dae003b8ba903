"""Draw a Gantt chart as one strip of SVG for each row of a page's table.

Places are in per cent and sizes in pixels, so that a strip fits any width, and its text and marks never shrink.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from xml.etree.ElementTree import Element, tostring

from chainflow.drawing.colours import GREY
from chainflow.drawing.gantt_chart import (
    bar_colour,
    draw_deadline,
    draw_latest_start,
    draw_unfinished,
    row_facts,
)
from chainflow.drawing.svg_elements import add, attributes_of
from chainflow.drawing.time_scale import GanttRow, TimeScale

_HEIGHT, _BAR, _AXIS_HEIGHT = 24, 14, 32
# As many as have room on a phone.
_MAX_TICKS = 6
_ONE_NIGHT = timedelta(hours=30)


def scale_for(rows: Sequence[GanttRow], now: datetime) -> TimeScale:
    """Cover the rows that start within about a day of the nearest, lest a month's close squeeze tonight into a line."""
    nearest = min((row.start for row in rows if row.start), key=lambda start: abs(start - now), default=now)
    return TimeScale([row for row in rows if not row.start or abs(row.start - nearest) <= _ONE_NIGHT], now)


def axis_strip(scale: TimeScale) -> str:
    svg, day = _strip(_AXIS_HEIGHT), None
    svg.attrib |= attributes_of(text_anchor="middle", font_size=12, fill="currentColor")
    for moment, text in scale.ticks(_MAX_TICKS):
        x, is_day = _place(scale, moment), text == str(moment.date())
        add(svg, "text", f"{moment:%b %d}" if is_day else text, x=x, y=_AXIS_HEIGHT - 3)
        if not is_day and day != (day := moment.date()):
            add(svg, "text", f"{moment:%b %d}", x=x, y=12, font_weight=400)
    return tostring(svg, encoding="unicode")


def row_strip(scale: TimeScale, row: GanttRow) -> str:
    svg, middle = _strip(_HEIGHT), _HEIGHT / 2
    add(svg, "title", "; ".join(row_facts(row)))
    for moment, _ in scale.ticks(_MAX_TICKS):
        _draw_upright(svg, _place(scale, moment), stroke=GREY, opacity=0.25)
    if scale.has(scale.now):
        _draw_upright(svg, _place(scale, scale.now), stroke="currentColor", stroke_dasharray="2 3")
    if row.start and _is_outside(scale, row.start, row.finish or max(row.start, scale.now)):
        is_later = scale.share(row.start) > 0
        text, x, side = ("later →", "100%", "end") if is_later else ("← earlier", "0", "start")
        add(svg, "text", text, x=x, y=middle + 4, text_anchor=side, font_size=12, fill="currentColor")
    elif row.start:
        _draw_bar(svg, scale, row, row.start)
    marks = (None if row.is_done else row.latest_start, draw_latest_start), (row.deadline, draw_deadline)
    for marked, draw in marks:
        if marked and scale.has(marked):
            draw(add(svg, "svg", x=_place(scale, marked), overflow="visible", fill="currentColor"), 0, middle)
    return tostring(svg, encoding="unicode")


def _draw_bar(svg: Element, scale: TimeScale, row: GanttRow, start: datetime) -> None:
    begin, middle = scale.share(start), _HEIGHT / 2
    if row.finish and row.slack and row.slack > timedelta() and not row.is_done:
        ends = _place(scale, row.finish), _place(scale, row.finish + row.slack)
        add(svg, "line", x1=ends[0], x2=ends[1], y1=middle, y2=middle, stroke=GREY)
    if row.finish:
        bar = add(svg, "rect", y=middle - _BAR / 2, height=_BAR, rx=2, fill=bar_colour(row))
    else:
        bar = draw_unfinished(svg, 0, 0, middle)
    width = max(scale.share(row.finish or scale.now) - begin, 0.006 if row.finish else 0.03)
    bar.attrib |= attributes_of(class_="bar", x=f"{begin:.2%}", width=f"{width:.2%}")


def _is_outside(scale: TimeScale, start: datetime, end: datetime) -> bool:
    return not scale.has(start) and scale.share(start) == scale.share(end)


def _strip(height: int) -> Element:
    return Element("svg", attributes_of(width="100%", height=height, overflow="visible", aria_hidden="true"))


def _draw_upright(svg: Element, x: str, **style: object) -> None:
    add(svg, "line", None, x1=x, x2=x, y1=0, y2=_HEIGHT, **style)


def _place(scale: TimeScale, moment: datetime) -> str:
    return f"{scale.share(moment):.2%}"
