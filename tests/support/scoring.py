"""A scored package whose score is the number in output/a/answer, and agents that ask for it."""

import json
import shlex

from support.suites import write_files

TRUTH = "the-ground-truth-is-987654"
EVALUATOR = """
import os, pathlib, time
OUTPUT = pathlib.Path(os.environ["OUTPUT_DIR"])
def run_evaluation():
    print("noise")
    truth = (pathlib.Path(__file__).parent / "ground_truth/a/answer").read_text()
    text = (OUTPUT / "a/answer").read_text() if (OUTPUT / "a/answer").exists() else "nan"
    if text.startswith("slow"):
        time.sleep(float(text.split()[1]))
    return {"a": {"Score": 1000 if text == truth else float(text.split()[-1]), "key": os.environ.get("OPENAI_API_KEY")}}
"""
CLIENT = """
import json, os, time, urllib.error, urllib.request
TOKEN = os.environ["EVAL_TOKEN"]
def ask(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    try:
        reply = urllib.request.urlopen(os.environ["EVAL_SERVICE_URL"] + path, data)
    except urllib.error.HTTPError as error:
        reply = error
    return {"code": reply.status, **json.load(reply)}
def submit(answer=None, token=TOKEN):
    if answer is not None:
        os.makedirs("output/a", exist_ok=True)
        with open("output/a/answer", "w") as file:
            file.write(str(answer))
    return ask("/evaluate", {"eval_token": token})
def clock():
    return ask("/time_remaining?eval_token=" + TOKEN)
def say(name, value):
    with open("said.jsonl", "a") as file:
        print(json.dumps([name, value]), file=file)
"""


def package(folder, evaluator=EVALUATOR):
    """The published result is 100, so an answer of 120 scores 0.2."""
    metric = {"name": "Score", "is_primary": True, "metric_direction": "higher_is_better", "sota_score": "100"}
    files = {
        "metadata.json": json.dumps({"performance_entries": [{"dataset_name": "a", "metrics": [metric]}]}),
        "problem/README.md": "Write a large number to output/a/answer.",
        "problem/data_description.md": "There is one instance.",
        "problem/data/a/client.py": CLIENT,
        "evaluation/evaluator.py": evaluator,
        "evaluation/ground_truth/a/answer": TRUTH,
    }
    return write_files(folder, files)


def python(code):
    """A shell line that runs Python code with `CLIENT`'s names."""
    start = "import os; exec(open(os.environ['DATA_DIR'] + '/a/client.py').read())\n"
    return f"python3 -c {shlex.quote(start + code)}"


def agent(code):
    return ("--agent", "command", "--command", python(code))


def kept(run, task="t"):
    (folder,) = run.glob(f"trials/{task}/*/0/kept")
    return folder


def said(run, task="t"):
    paths = run.glob(f"trials/{task}/*/0/kept/workspace/said.jsonl")
    return dict(json.loads(line) for path in paths for line in path.read_text().split("\n")[:-1])


def scores(trial):
    return [None if score is None else round(score, 9) for _, score in trial["facts"]["submissions"]]
