"""What a report says about where its costs came from."""

import pytest

import proctor
from proctor.core.conversation import Message, Reply, Usage
from proctor.core.variant import Model
from proctor.gateway import prices, providers

from support.inprocess import in_own_folder  # noqa: F401


@pytest.mark.parametrize(
    ("settings", "notes"),
    [
        ({"model": "openai/gpt-5.5"}, 1),
        ({"model": "openai/gpt-5.5", "price": {"input": 1, "output": 1}}, 0),
        ({"model": "openai/unlisted"}, 0),
    ],
)
def test_a_list_price_at_another_server_is_noted_once(model, suite, monkeypatch, settings, notes):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    report = proctor.run(suite, repeats=2, **settings).report
    assert report.passed == 2 and sum("the vendor's list price" in note for note in report.notes) == notes


def test_a_billed_cost_and_the_vendors_own_host_need_no_note():
    model, answer = Model(provider="openai", name="gpt-5.5"), Message.of("assistant", "Done.")
    replies = (Reply(message=answer, finish="stop", usage=Usage(input=1), billed_usd=usd) for usd in (None, 0, 0.5))
    assert [prices.is_at_list_price(model, reply) for reply in replies] == [True, False, False]
    for variables in ({}, {"OPENAI_BASE_URL": "https://api.openai.com:443/v1/"}):
        assert not providers.connect("openai", {}, variables).is_redirected
