"""Figures as text. What is unknown is never shown as 0."""

UNKNOWN = "-"


def number(value: float | None, places: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{places}f}"


def percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else f"{rate:.1%}"


def pass_rates(rate: float | None, with_errors: float | None) -> str:
    """Show a pass rate, and beside it the one with errors counted as failures, where that differs."""
    return percent(rate) if with_errors == rate else f"{percent(rate)} ({percent(with_errors)} with errors)"


def points(difference: float) -> str:
    return f"{difference * 100:.1f}"


def share(part: int, whole: int) -> str:
    return percent(part / whole if whole else None)


def span(interval: tuple[float, float] | None) -> str:
    return UNKNOWN if interval is None else f"{interval[0] * 100:.0f}-{interval[1]:.0%}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < 0.00005 else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.1f}s" if value < 600 else f"{value / 60:.0f}m" if value < 7200 else f"{value / 3600:.1f}h"
