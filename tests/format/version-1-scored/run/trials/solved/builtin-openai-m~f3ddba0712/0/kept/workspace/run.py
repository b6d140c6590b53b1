import json, os, pathlib, sys, urllib.error, urllib.request
pathlib.Path("output/a").mkdir(exist_ok=True)
pathlib.Path("output/a/answer").write_text(sys.argv[1])
body = json.dumps({"eval_token": os.environ["EVAL_TOKEN"]}).encode()
try:
    print(urllib.request.urlopen(os.environ["EVAL_SERVICE_URL"] + "/evaluate", body).read().decode())
except urllib.error.HTTPError as error:
    print(error.read().decode())
