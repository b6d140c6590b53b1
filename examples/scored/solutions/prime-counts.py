"""A run.py: fits x / count as a power of a straight line in ln x, choosing the power by the training error."""

import csv
import math
import os
from pathlib import Path
from statistics import linear_regression


def fitted(train, power):
    slope, intercept = linear_regression([math.log(x) for x, _ in train], [(x / n) ** (1 / power) for x, n in train])
    return lambda x: x / (slope * math.log(x) + intercept) ** power


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


for data in sorted(Path(os.environ["DATA_DIR"]).iterdir()):
    train = [(int(row["x"]), int(row["count"])) for row in rows(data / "train.csv")]
    model = min((fitted(train, power) for power in (1, 2)), key=lambda f: sum(abs(f(x) - n) for x, n in train))
    out = Path(os.environ["OUTPUT_DIR"]) / data.name
    out.mkdir(parents=True, exist_ok=True)
    lines = (f"{row['x']},{model(int(row['x']))}\n" for row in rows(data / "test.csv"))
    (out / "predictions.csv").write_text("x,count\n" + "".join(lines))
