import csv
import math
import os
from pathlib import Path

OUTPUT = Path(os.environ["OUTPUT_DIR"])
TRUTH = Path(__file__).parent / "ground_truth"


def counts(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {int(row["x"]): float(row["count"]) for row in csv.DictReader(file)}


def evaluate(instance):
    truth = counts(TRUTH / instance / "counts.csv")
    try:
        predicted = counts(OUTPUT / instance / "predictions.csv")
    except (OSError, ValueError, LookupError, TypeError, csv.Error):
        return {"MAE": None, "error": "predictions.csv is missing, or is no table of x and count"}
    if predicted.keys() != truth.keys() or not all(map(math.isfinite, predicted.values())):
        return {"MAE": None, "error": "predictions.csv needs a finite count for each x in test.csv"}
    return {"MAE": sum(abs(predicted[x] - count) for x, count in truth.items()) / len(truth)}


def run_evaluation():
    return {instance: evaluate(instance) for instance in ("primes", "twin_primes")}
