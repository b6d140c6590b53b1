"""Training data for OpenAI, TRL, Axolotl and LLaMA-Factory."""

from functools import partial

from proctor.reports.exports import Format
from proctor.reports.exports.training.dataset import TrainingOptions, write

FORMATS = {name: Format(partial(write, name), TrainingOptions) for name in ("openai", "trl", "axolotl", "sharegpt")}
