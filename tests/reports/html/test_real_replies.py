"""Transcripts made of the replies that vendors' models really gave."""

import json
import re

import pytest
from playwright.sync_api import expect

from proctor.core.conversation import Reasoning, Text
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


def test_a_page_shows_every_word_and_call_of_a_real_model(visit, recorded):
    run, page = RunDirectory(recorded.folder / "out"), visit(recorded.url)
    page.locator(".grid .mark").first.click()
    kinds = set()
    for place, row in enumerate(recorded.figures["trials"]):
        page.click(f"#a-trial-{place}")
        expect(page.locator("article h2 .variant")).to_have_text(row["variant"])
        record = next(record for record in run.records() if record.variant == row["variant"])
        calls = Transcript.from_events(run.last_attempt(record).events()).calls
        turns = page.locator("article > div > .transcript > .turn")
        expect(turns).to_have_count(len(calls))
        for call, turn in zip(calls, turns.all(), strict=True):
            parts, text = call.reply.parts if call.reply else (), turn.text_content()
            kinds.update(map(type, parts))
            assert [part for part in parts if isinstance(part, Text | Reasoning) and part.text not in text] == []
            names = [made.name for made in call.reply.tool_calls] if call.reply else []
            assert turn.locator(".tool code").all_text_contents() == names
        # Neither a reply that is sent back nor a tool's result shows a second time, as a message.
        assert "assistant" not in page.locator(".message header a").all_text_contents(), row["variant"]
        page.keyboard.press("e")
        assert "opaque" not in page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert {Text, Reasoning} < kinds
