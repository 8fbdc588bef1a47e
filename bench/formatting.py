"""Write figures and tables as text."""

from collections.abc import Sequence

ABSENT = "-"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    if seconds >= 1:
        return f"{_three_digits(seconds)} s"
    if seconds >= 1e-3:
        return f"{_three_digits(seconds * 1e3)} ms"
    return f"{_three_digits(seconds * 1e6)} us"


def ratio(value: float | None) -> str:
    return ABSENT if value is None else f"{_three_digits(value)}x"


def size(count: int | None) -> str:
    return ABSENT if count is None else f"{count / 2**20:.1f} MiB"


def heading(title: str, *, markdown: bool) -> str:
    return f"### {title}" if markdown else f"== {title}"


def table(lines: Sequence[dict[str, str]], *, labels: int, markdown: bool) -> str:
    """Lay out dicts with equal keys. The first `labels` columns align left, the rest right."""
    grid = [list(lines[0]), *(list(line.values()) for line in lines)]
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    rule = [
        "-" * (width - 1) + (":" if markdown and column >= labels else "-")
        for column, width in enumerate(widths)
    ]
    grid.insert(1, rule)

    def render(cells: Sequence[str]) -> str:
        padded = [
            cell.ljust(widths[column]) if column < labels else cell.rjust(widths[column])
            for column, cell in enumerate(cells)
        ]
        return f"| {' | '.join(padded)} |" if markdown else "  ".join(padded)

    return "\n".join(map(render, grid))


def _three_digits(value: float) -> str:
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{decimals}f}"
