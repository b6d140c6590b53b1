import os, pathlib
def run_evaluation():
    return {"a": {"Score": float(pathlib.Path(os.environ["OUTPUT_DIR"], "a/answer").read_text())}}
