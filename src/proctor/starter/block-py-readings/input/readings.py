"""Summaries of sensor readings, in which None marks a gap."""


def _present(values):
    values = [value for value in values if value is not None]
    if not values:
        raise ValueError("no readings")
    return values


def median(values):
    values = _present(values)
    values.sort()
    return values[len(values) // 2]


def mean(values):
    values = _present(values)
    return sum(values) / len(values)


def variance(values):
    values = _present(values)
    total = 0
    for value in values:
        total += value * value
    return total / len(values) - mean(values) ** 2


def spread(values):
    values = _present(values)
    return max(values) - min(values)
