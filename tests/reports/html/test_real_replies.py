"""Transcripts made of the replies that vendors' models really gave."""

import json
import re

import pytest
from playwright.sync_api import expect

from proctor.core.conversation import Reasoning, Text, ToolCall
from proctor.core.transcript import Transcript
from proctor.store.directory import RunDirectory

from support import needs
from support.pages import Pages
from support.raw import RawServer, reply_in
from support.suites import TASK, write_files

pytestmark = pytest.mark.xdist_group("real replies")


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Each recording is a variant, whose model gives the recorded replies in order."""
    paths = (path for path in needs.sample("providers").glob("*.json") if path.stem != "errors")
    left = {path.stem: json.loads(path.read_text())["exchanges"] for path in sorted(paths)}
    protocols = {name: exchanges[0]["protocol"] for name, exchanges in left.items()}

    def answer(request):
        name = request.body.get("model") or re.search("models/(.+):", request.path)[1]
        if not left[name]:
            return reply_in(protocols[name])
        exchange = left[name].pop(0)
        body = exchange["body"].encode() if isinstance(exchange["body"], str) else exchange["body"]
        return exchange["status"], body, {"Content-Type": exchange["content_type"], "Retry-After": "0"}

    folder = tmp_path_factory.mktemp("recorded")
    with RawServer(answer) as server:
        lines = ["suite = 'suite'", f"model = {[f'{protocol}/{name}' for name, protocol in protocols.items()]}"]
        for protocol in set(protocols.values()):
            lines.append(f"providers.{protocol} = {{ base_url = '{server.url}', protocol = '{protocol}' }}")
        write_files(folder, {"experiment.toml": "\n".join(lines)})
        write_files(folder / "suite/task", TASK)
        return Pages(folder).make(None, "experiment.toml", "--tools", "read,replace", expect=None)


READ_TURNS = """
(turns) => turns.map((turn) => {
  const texts = (selector) => [...turn.querySelectorAll(selector)].map((one) => one.textContent);
  const words = [":scope > :is(.prose, pre)", ":scope > details > blockquote"].map((where) => texts(where).join(""));
  return [...words, texts(".tool code")];
})
"""


def expected_turn(reply):
    parts = reply.parts if reply else ()
    words = ("".join(part.text for part in parts if isinstance(part, kind)) for kind in (Text, Reasoning))
    return [*words, [part.name for part in parts if isinstance(part, ToolCall)]]


def test_a_page_shows_a_real_models_words_reasoning_and_calls_apart(visit, recorded):
    run, page = RunDirectory(recorded.folder / "out"), visit(recorded.url)
    every_turn = []
    for record in run.records():
        page.evaluate("(trial) => location.hash = `view=trial&a=${trial}`", "/".join(map(str, record.key)))
        expect(page.locator(".task, article h2 .variant")).to_have_text([record.task, record.variant])
        calls = Transcript.from_events(run.last_attempt(record).events()).calls
        turns = page.locator("article > div > .transcript > .turn").evaluate_all(READ_TURNS)
        assert turns == [expected_turn(call.reply) for call in calls], record.variant
        # The recordings' signatures start with this word.
        assert "opaque" not in page.text_content("main")
        every_turn += turns
    assert all(map(any, zip(*every_turn, strict=True)))


def test_a_call_that_the_server_refused_has_no_usage_and_the_gateways_words_are_not_the_models(visit, recorded):
    page = visit(f"{recorded.url}#view=trial&a=task/chat/groq-tool-use-failed-stream/0")
    expect(page.locator(".turn").first).to_contain_text("usage unknown")
    titles = ["User", "Turn 1", "Assistant message in the next request", "User", "Turn 2", "Turn 3"]
    expect(page.locator(".transcript header a")).to_have_text(titles)
