"""Summaries of sensor readings, in which None marks a gap."""


def _present(values):
    values = [value for value in values if value is not None]
    if not values:
        raise ValueError("no readings")
    return values


def median(values):
    ordered = sorted(_present(values))
    middle = len(ordered) // 2
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2


def mean(values):
    values = _present(values)
    return sum(values) / len(values)


def variance(values):
    values = _present(values)
    if len(values) < 2:
        raise ValueError("variance needs two readings")
    centre = mean(values)
    return sum((value - centre) ** 2 for value in values) / (len(values) - 1)


def spread(values):
    values = _present(values)
    return max(values) - min(values)
