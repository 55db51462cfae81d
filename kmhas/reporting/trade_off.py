"""The table and the curve that `kmhas tune` shows."""

from collections.abc import Sequence

from kmhas.decision.operating_point import TradeOff
from kmhas.reporting.charts import Line, LineChart
from kmhas.reporting.grid import Best, Grid, number
from kmhas.reporting.templating import render

RECALLS_SHOWN = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def trade_off_grid(trade_off: TradeOff, chosen: int | None) -> Grid:
    points = set(map(trade_off.point_for_recall, RECALLS_SHOWN))
    columns = (trade_off.cuts, trade_off.precision, trade_off.recall)
    shares = trade_off.flagged / trade_off.flagged[-1]
    rows = []
    for point in sorted(points if chosen is None else points | {chosen}):
        cells = [*(number(column[point]) for column in columns), f"{shares[point]:.1%}"]
        rows.append([*map(Best, cells), "chosen"] if point == chosen else [*cells, ""])
    header = ["Score of harm over", "Precision", "Recall", "Flagged", ""]
    return Grid(f"Any harm, on {trade_off.flagged[-1]:,} rows", header, rows)


def trade_off_page(trade_off: TradeOff, chosen: int, notes: Sequence[str]) -> str:
    recall, precision = trade_off.recall, trade_off.precision
    lines = [
        Line.thinned("any harm", recall, precision),
        Line.thinned("chosen", recall[[chosen]], precision[[chosen]]),
    ]
    chart, grid = (
        LineChart("Precision against recall", "recall", lines),
        trade_off_grid(trade_off, chosen),
    )
    return render("tuning.html", title="Operating point", notes=notes, chart=chart, grid=grid)
