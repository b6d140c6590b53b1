"""stream_client.py COUNT PAUSE_MARK URL...: times streamed 100 KB requests to each URL in turn, and prints JSON."""

import json
import os
import statistics
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

WARM_UP = 10
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
HISTORY = [
    {"role": ("user", "assistant")[n % 2], "content": f"line {n:03} of a long file\n" * 40 + "." * 5}
    for n in range(100)
]


def ask(connection: HTTPConnection, url: str, text: str) -> tuple[float, float]:
    """Seconds to the reply's first word, and to its end."""
    messages = [*HISTORY, {"role": "user", "content": text}]
    body = json.dumps({"model": "loop", "stream": True, "messages": messages}).encode()
    started = time.perf_counter()
    connection.request("POST", f"{urlsplit(url).path}/chat/completions", body, HEADERS)
    response = connection.getresponse()
    received = b""
    while b"word " not in received and (piece := response.read1()):
        received += piece
    first = time.perf_counter()
    received += response.read()
    ended = time.perf_counter()
    if received.count(b"word ") != 20 or b"[DONE]" not in received:
        sys.exit(f"{url} answered {response.status}: {received[:500]!r}")
    return first - started, ended - started


def main(count: str, pause_mark: str, *urls: str) -> None:
    connections = {url: HTTPConnection(urlsplit(url).netloc, timeout=120) for url in urls}
    rounds = [{url: ask(connections[url], url, f"Question {n}") for url in urls} for n in range(WARM_UP + int(count))]
    first, end = ask(connections[urls[0]], urls[0], pause_mark)
    medians = [[statistics.median(times[url][at] for times in rounds[WARM_UP:]) for at in (0, 1)] for url in urls]
    print(json.dumps({"medians": medians, "pause_seen": end - first}))


main(*sys.argv[1:])
