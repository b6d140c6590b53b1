"""Training data for OpenAI, TRL, Axolotl and LLaMA-Factory."""

from functools import partial

from proctor.reports.exports import Format
from proctor.reports.exports.training.dataset import TrainingOptions
from proctor.reports.exports.training.examples import Examples
from proctor.reports.exports.training.pairs import PairOptions, Pairs

FORMATS = {
    name: Format(partial(Examples.export, name), TrainingOptions) for name in ("openai", "trl", "axolotl", "sharegpt")
}
FORMATS["dpo"] = Format(partial(Pairs.export, "dpo"), PairOptions)
