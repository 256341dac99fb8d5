"""The figures as a Markdown table, and the target of each."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.compare.planes import ITEMS, PLANES, RELEASE
from benchmarks.compare.stack import LENGTHS
from benchmarks.compare.trial import KOPF, LIMIT, OURS, Figures


class Row(NamedTuple):
    measure: str
    cells: tuple[str, ...]
    target: str = ""
    met: bool = True


def compared(figures: Mapping[str, Figures], count: int) -> list[Row]:
    ours, kopf, limit = figures[OURS], figures[KOPF], figures[LIMIT]
    ratio = {key: ours[key] / kopf[key] if kopf[key] else math.nan for key in ours}
    of_limit, of_edit = ours["wall"] / limit["wall"], ours["restore"] / ours["edit"]

    def row(measure: str, key: str, form: str, target: str, met: bool, versus: str = "") -> Row:
        cells = [_cell(each.get(key), form) for each in (ours, kopf, limit)]
        return Row(measure, (*cells, versus.format(f"{ratio[key]:.2f} × kopf")), target, met)

    return [
        row("Cold converge, writes", "writes", "{:,.0f}", f"at most {5 * count:,}", ours["writes"] <= 5 * count),
        row("Cold converge, GETs and dry runs", "gets", "{:,.0f}", "none per object", ours["gets"] < count / 100),
        row("Cold converge, CPU", "cpu", "{:.2f} s", "at most 0.7 × kopf", ratio["cpu"] <= 0.7, "{}"),
        row(
            "Cold converge, wall",
            "wall",
            "{:.1f} s",
            "at most 1.0 × kopf, and 1.2 × limit",
            ratio["wall"] <= 1.0 and of_limit <= 1.2,
            f"{{}}; {of_limit:.2f} × limit",
        ),
        row("Peak memory", "memory", "{:.0f} MiB", "at most 0.67 × kopf", ratio["memory"] <= 0.67, "{}"),
        row("Restart, writes", "restart_writes", "{:,.0f}", "0", ours["restart_writes"] == 0),
        row(
            "Restart, until a fresh edit is served",
            "restart_edit",
            "{:.2f} s",
            "at most 0.29 × kopf",
            ratio["restart_edit"] <= 0.29,
            "{}",
        ),
        row("Edit to status", "edit", "{:.1f} ms", "at most 0.7 × kopf", ratio["edit"] <= 0.7, "{}"),
        row(
            "Deleted child restored",
            "restore",
            "{:.1f} ms",
            "at most 1.5 × an edit",
            of_edit <= 1.5,
            f"{of_edit:.2f} × an edit",
        ),
    ]


def scaled(small: Figures, large: Figures, count: int, large_count: int) -> list[Row]:
    cpu = (large["cpu"] / large_count) / (small["cpu"] / count)
    further = (large["memory"] - small["memory"]) * 1024 / (large_count - count)
    per_owner = f"CPU per owner {cpu:.2f} × that at {count:,}; {further:.1f} KiB per further owner"
    return [
        Row(
            f"{large_count:,} Widgets", (*cost(large), per_owner), "at most 1.2 ×; 14 KiB", cpu <= 1.2 and further <= 14
        )
    ]


def control_planes(ours: Mapping[str, Figures], release: Mapping[str, Figures]) -> list[Row]:
    ratio = {phase: ours[phase]["cpu"] / release[phase]["cpu"] for phase in ours}
    cells = {
        phase: (*cost(ours[phase]), f"{ratio[phase]:.2f} × the CPU of {RELEASE}, {release[phase]['cpu']:.1f} s")
        for phase in ours
    }
    return [
        Row(f"{PLANES} ControlPlanes, cold", cells["cold"], "at most 0.6 ×", ratio["cold"] <= 0.6),
        Row("One Blueprint edit across them", cells["edit"]),
    ]


def loop(feature: str, short: float, long: float) -> Row:
    cells = ("", f"{long:.2f} s", "", "", f"{long / short:.1f} × the CPU of {ITEMS[0]} items")
    return Row(f"`forEach` of {ITEMS[1]:,} with `{feature}`", cells, "at most 11 ×", long <= 11 * short)


def chain(link: str, short: float, long: float) -> Row:
    few, many = LENGTHS[link]
    cells = ("", f"{long:.2f} s", "", "", f"{long / short:.1f} × the CPU of a chain of {few}")
    return Row(f"A chain of {many} {link}", cells, "at most 11 ×", long <= 11 * short)


def cost(figures: Figures) -> tuple[str, ...]:
    requests = f"{figures['writes']:,.0f} writes" if "writes" in figures else f"{figures['calls']:,.0f} EC2 calls"
    return f"{figures['wall']:.1f} s", f"{figures['cpu']:.1f} s", f"{figures['memory']:.0f} MiB", requests


def table(headings: tuple[str, ...], rows: list[Row]) -> str:
    lines = [headings, ("---",) * len(headings), *((row.measure, *row.cells) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: float | None, form: str) -> str:
    return "" if value is None else "never" if math.isinf(value) else form.format(value)
