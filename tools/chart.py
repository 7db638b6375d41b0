#!/usr/bin/env python3
"""Draws the ratios in docs/performance.md as docs/pictures/speed.svg. It needs matplotlib.

A table counts if it has the columns Workload and Ratio. Its peer is in the column Peer, or else names the first column
that ends in " ms". A row without a workload is another peer of the row above.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
FASTER, SLOWER = "#2b6cb0", "#dd6b20"
INCHES_PER_ROW = 0.21


class Bar(NamedTuple):
    section: str
    workload: str
    peer: str
    ratio: str  # as written, which keeps its precision


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().removeprefix("|").removesuffix("|").split("|")]


def read_table(section: str, lines: list[str]) -> Iterator[Bar]:
    header, _rule, *rows = map(cells, lines)
    if not {"Workload", "Ratio"} <= set(header):
        return
    peer = next((name.removesuffix(" ms") for name in header if name.endswith(" ms")), "")
    workload = ""
    for row in (dict(zip(header, row, strict=True)) for row in rows):
        workload = row["Workload"].split(" ")[0].strip("`") or workload
        if row["Ratio"]:
            yield Bar(section, workload, row.get("Peer", peer), row["Ratio"])


def read_bars(page: str) -> Iterator[Bar]:
    device = section = ""
    for is_table, lines in itertools.groupby(page.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            yield from read_table(section, list(lines))
            continue
        for line in lines:
            if line.startswith("## "):
                device = section = line.removeprefix("## ")
            elif line.startswith("### "):
                section = f"{device}: {line.removeprefix('### ')}"


def draw(bars: list[Bar]) -> Figure:
    rows = len(bars) + len({bar.section for bar in bars})
    figure = Figure(figsize=(8, 0.6 + INCHES_PER_ROW * rows), layout="constrained")
    axes = figure.subplots()
    margin = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    places = itertools.count()
    for section, members in itertools.groupby(bars, lambda bar: bar.section):
        axes.text(-0.01, next(places), section, weight="bold", **margin)
        for bar in members:
            y, ratio = next(places), float(bar.ratio)
            axes.text(-0.01, y, bar.workload, **margin)
            axes.barh(y, ratio - 1, left=1, height=0.7, color=FASTER if ratio >= 1 else SLOWER)
            axes.text(max(ratio, 1) * 1.04, y, f"{bar.ratio}  {bar.peer}", va="center")

    ratios = [float(bar.ratio) for bar in bars]
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xscale("log")
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlim=(min(*ratios, 1) / 1.1, max(ratios) * 3), ylim=(rows - 0.3, -0.7), yticks=[])
    axes.set_xlabel("The peer's time over ours: farattn is faster to the right of 1")
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "left", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--page", type=Path, default=DOCS / "performance.md")
    parser.add_argument("--out", type=Path, default=DOCS / "pictures" / "speed.svg", help="an .svg or .png file")
    options = parser.parse_args()

    # With a fixed salt and no date, the same figures give the same file.
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "farattn"})
    try:
        bars = list(read_bars(options.page.read_text(encoding="utf-8")))
        if not bars:
            raise ValueError(f"{options.page} has no table with the columns Workload and Ratio")
        draw(bars).savefig(options.out, metadata={"Date": None, "Creator": None})
    except (OSError, ValueError) as error:
        sys.exit(f"chart.py: {error}")


if __name__ == "__main__":
    main()
