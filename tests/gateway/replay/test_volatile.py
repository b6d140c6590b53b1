import pytest

from proctor.core.conversation import Message, ToolCall
from proctor.gateway.replay.volatile import swaps_between, with_swaps


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ("Today's date is 2031-01-05.", "Today's date is 2032-11-30."),
        ("Sun Jan  5 09:00:01 UTC 2031", "Tue Nov 30 23:59:59 UTC 2032"),
        ("The current month is January 2031.", "The current month is May 2032."),
        ("Today is Sunday, January 5, 2031", "Today is Tuesday, November 30, 2032"),
        ("-rw-r--r-- 1 a a 32 Jan  5 09:00 calc.py", "-rw-r--r-- 1 a a 32 Nov 30 23:59 calc.py"),
        ("2031-01-05T09:00:01,123456789+00:00", "2032-11-30T23:59:59,000000001+00:00"),
        ("3 passed in 0.12s", "3 passed in 11.50s"),
        ("[main 1234567] Fix", "[main 9fe01ab] Fix"),
        ("Chunk ID: 123456", "Chunk ID: ab12cd"),
        ("http://127.0.0.1:40001/v1", "http://127.0.0.1:5002/v1"),
        ("runs/20310105-090001-a1b2c3/state.md", "runs/20321130-235959-zz99yy/state.md"),
        ("/tmp/proctor-0123456789ab-a_cdefgh/tmpab_defg1/w", "/var/t/proctor-ba9876543210-12345678/tmp1234567_/w"),
        ("-tmp-proctor-0123456789ab-coscqrde-tmpq1o97n1u-w", "-tmp-proctor-ba9876543210-zzvk-ro1-tmpefdv-jcv-w"),
        ("<duration_ms>768</duration_ms>", "<duration_ms>31</duration_ms>"),
        ("KEY=proctor-" + "a-_B" * 8, "KEY=proctor-" + "Z9x-" * 8),
    ],
)
def test_volatile_text_matches(recorded, now):
    assert swaps_between(recorded, now) is not None


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ("3 passed in 0.12s", "2 passed in 0.12s"),
        ("total: 12345678", "total: 12345679"),
        ("/tmp/before.txt", "/tmp/after.txt"),
        ("mask 0xff", "mask 0xfe"),
        ("took 3s", "took "),
    ],
)
def test_a_changed_result_does_not(recorded, now):
    assert swaps_between(recorded, now) is None


def test_a_reply_gets_the_new_names_and_keeps_its_dates():
    def reply(command):
        return Message(role="assistant", parts=(ToolCall(id="1", name="bash", arguments=command),))

    swaps = swaps_between("abc1234 of 2031-01-05", "def5678 of 2032-11-30")

    assert with_swaps(reply(r"x\nabc1234 2031-01-05 abc12345"), swaps) == reply(r"x\ndef5678 2031-01-05 abc12345")
