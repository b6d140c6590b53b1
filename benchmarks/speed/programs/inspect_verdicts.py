"""inspect_verdicts.py LOGS: prints, as JSON, whether each sample of an Inspect AI log passed."""

import json
import sys
from pathlib import Path

from inspect_ai.log import read_eval_log_sample_summaries

[log] = Path(sys.argv[1]).glob("*.eval")
samples = read_eval_log_sample_summaries(str(log))
print(json.dumps({sample.id: sample.scores["same_file"].value == "C" for sample in samples if sample.scores}))
