"""The pages of each kind of result: factors, tests, real patches, takeover, scores, long trials and optimizations."""

import json

import pytest
from playwright.sync_api import expect

from support import needs, pages, scoring
from support.model import Say, ScriptedModel
from support.optimizing import MARK, World, write_project
from support.pages import LONG_TASK, Pages

pytestmark = pytest.mark.xdist_group("results")


@pytest.fixture(scope="session")
def matrix(tmp_path_factory):
    needs.bubblewrap()
    return pages.matrix(tmp_path_factory.mktemp("matrix"))


@pytest.fixture(scope="session")
def takeover(tmp_path_factory):
    return pages.takeover(tmp_path_factory.mktemp("takeover"))


@pytest.fixture(scope="session")
def long_trial(tmp_path_factory):
    return pages.long_trial(tmp_path_factory.mktemp("long"), 40)


@pytest.fixture(scope="session")
def scored(tmp_path_factory):
    """The agent submits the answers that its task's data lists. The published result is 100."""
    needs.bubblewrap()
    folder = tmp_path_factory.mktemp("scored")
    for task, answers in {"close": "90 words 100.38", "low": "50", "none": ""}.items():
        (scoring.package(folder / "suite" / task) / "problem/data/a/answers").write_text(answers)
    code = "for answer in open(os.environ['DATA_DIR'] + '/a/answers').read().split(): submit(answer)"
    return Pages(folder).make(None, "suite", *scoring.agent(code), "--skip-judge")


def test_effects_come_first_and_checks_and_tests_have_their_names(visit, matrix):
    page = visit(matrix.url)
    expect(page.locator("section > h2").nth(1)).to_have_text("Effect of each factor")
    expect(page.locator("section > .pair strong")).to_have_text(["+50.0", "0.0"])
    expect(page.locator(".by-check td:first-child")).to_have_text(["read before editing", "calc::test_add"])
    page.get_by_role("link", name="calc::test_add").click()
    expect(page.locator(".open")).to_have_text(["real"] * 2)
    page.locator(".open").first.click()
    expect(page.locator(".grade tr", has_text="calc::test_add")).to_contain_text("✕ failed")
    expect(page.locator(".grade summary")).to_have_text("Those that passed")
    page.click("#tab-overview")
    page.locator("section", has=page.get_by_role("heading", name="Checks", exact=True)).locator(".link").first.click()
    expect(page.locator(".open")).to_have_text(["real", LONG_TASK])


def test_a_difference_has_its_leader_first_as_in_the_verdict(visit, matrix):
    effect, page = matrix.figures["effects"][0], visit(matrix.url)
    assert (effect["a"], effect["difference"]) == ("off", -0.5)
    low, high = (f"{-end * 100:+.1f}" for end in reversed(effect["interval"]))
    expect(page.locator(".pair").first).to_contain_text(f"rules=on − rules=off+50.0 ({low} to {high})")
    dot, zero = (page.locator(f".pair .{name}").first.bounding_box()["x"] for name in ("dot", "zero"))
    assert dot > zero
    winners = page.locator(".flipped").all_text_contents()
    assert [text.endswith("rules=on did better onreal") for text in winners] == [True] * 4


def test_a_patch_stands_beside_the_real_one(visit, matrix):
    page = visit(matrix.url)
    expect(page.locator("section", has_text="Beside the real patch")).to_contain_text("NOTES.md")
    page.locator(".grid .passed").first.click()
    expect(page.locator(".real .added")).to_have_text("+    return a + b")
    own, real = (side.bounding_box() for side in page.locator(".patches > div").all())
    assert own["y"] == real["y"] and own["x"] < real["x"]
    expect(page.locator(".beside")).to_contain_text("3 lines, and the real patch 2. Only the agent changed NOTES.md.")


@pytest.mark.firefox
def test_a_diff_shows_blanks_and_knows_each_files_header(visit, matrix):
    page = visit(matrix.url)
    page.locator(".grid tr", has_text=LONG_TASK).locator(".mark").first.click()
    diff = page.locator(".grade .diff")
    headers = [f"{side}/{name}" for name in ("calc.py", "query.sql") for side in ("--- expected", "+++ found")]
    expect(diff.locator(".file")).to_have_text(headers)
    expect(diff.locator(".removed")).to_have_text(["-    return a + b", "--- new", "-SELECT 1;"])
    space, unusual = diff.locator(".blank").all()
    assert [blank.get_attribute("title") for blank in (space, unusual)] == ["1 space at the end", "U+00A0"]
    assert space.bounding_box()["width"] > 3 and space.evaluate("e => getComputedStyle(e).backgroundImage") != "none"


@pytest.mark.firefox
def test_long_names_stay_whole_and_push_nothing_out_of_view(visit, matrix):
    page = visit(matrix.url)
    labels = page.locator(".point text")
    assert sorted(labels.all_text_contents()) == sorted(variant["name"] for variant in matrix.figures["variants"])
    spans = labels.evaluate_all("all => all.map((one) => one.getBBox()).map((box) => [box.y, box.y + box.height])")
    assert sorted(ends := [end for span in spans for end in span]) == ends
    for view in ("overview", "trials"):
        page.click(f"#tab-{view}")
        box = page.locator(".scroll", has_text=LONG_TASK)
        expect(box.locator("tbody tr")).to_have_count(2 if view == "overview" else 8)
        assert box.evaluate("e => e.scrollWidth - e.clientWidth") == 0


def test_a_handoff_has_a_mark_a_filter_and_a_reason(visit, takeover):
    page = visit(takeover.url)
    expect(page.locator(".grid .handed")).to_have_count(3)
    funnel = page.locator("table", has_text="Funnel").locator(".link")
    expect(funnel).to_have_text(["4", "1", "3", "2"])
    for place, tasks in enumerate(["0123", "0", "123", "12"]):
        funnel.nth(place).click()
        expect(page.locator(".open")).to_have_text([f"task-{number}" for number in tasks])
        page.click("#tab-overview")
    page.click("#tab-trials")
    page.select_option("#choose-trigger", "loop")
    expect(page.locator("tbody .handoff")).to_have_count(2)
    page.locator(".open").first.click()
    expect(page.locator(".noted")).to_contain_text("The student repeated a call of read and got the same result")
    assert "{" not in page.inner_text(".noted") and page.locator(".withheld").count() == 0
    expect(page.locator(".turn.teacher").first).to_contain_text("Edited calc.py")


def test_a_withheld_reply_says_that_it_is(visit, takeover):
    page = visit(takeover.url)
    page.locator(".grid .handed").first.click()
    expect(page.locator(".withheld .prose")).to_have_text("Nothing is wrong.")
    expect(page.locator(".withheld")).to_contain_text("The agent never got this reply")
    titles = ["User", "Turn 1", "Handed off to the teacher", "Turn 2", "Turn 3"]
    expect(page.locator(".transcript header a")).to_have_text(titles)


def test_scores_keep_their_digits_and_each_submission_has_its_own_mark(visit, scored):
    assert [trial["cause"] for trial in scored.figures["trials"]] == [None, "low_score", "no_score"]
    page = visit(f"{scored.url}#view=trials")
    expect(page.locator("td:nth-child(4)")).to_have_text(["", "score below the published result", "no score"])
    expect(page.locator("td:nth-child(6)")).to_have_text(["+0.0038", "-0.5", "-"])
    page.click("#tab-overview")
    page.locator(".plots circle").first.click()
    expect(page.locator(".task")).to_have_text("close")
    tips = page.locator("article .plots :is(circle, .cross) title").all_text_contents()
    assert [tip.partition("submission ")[2] for tip in tips] == ["1: -0.1", "2: evaluation failed", "3: +0.0038"]
    page.keyboard.press("f")
    expect(page.locator(".transcript > [aria-current]")).to_contain_text("The evaluation failed")


def test_a_trial_without_model_calls_shows_its_prompt_and_says_if_nothing_was_submitted(visit, scored):
    page = visit(scored.url)
    expect(page.locator("figure", has_text="none")).to_contain_text("Nothing was submitted.")
    page.locator(".link", has_text="none").click()
    expect(page.locator("article .plots")).to_have_text("Nothing was submitted.")
    expect(page.get_by_text("No model call went through Proctor.")).to_be_visible()
    expect(page.locator("#a-prompt .prose")).to_be_visible()


@pytest.mark.firefox
def test_a_label_of_wide_letters_fits_into_the_chart(visit, scored):
    label = visit(scored.url).locator(".point text")
    expect(label).to_have_text("command")
    assert label.evaluate("e => e.getBBox().x + e.getBBox().width <= e.ownerSVGElement.viewBox.baseVal.width")


@pytest.mark.firefox
def test_moving_in_a_long_transcript_draws_nothing_again_and_finds_the_failed_calls(visit, long_trial):
    page = visit(long_trial.url)
    page.locator(".grid .mark").click()
    transcript, current = page.locator(".transcript").element_handle(), page.locator(".transcript > [aria-current]")
    expect(page.locator("#failure")).to_have_text("Next failed call (2)")
    for turn in (7, 40, 7):
        page.click("#failure")
        expect(current.locator("header a")).to_have_text(f"Turn {turn}")
        expect(current.locator(".refused")).to_be_in_viewport()
    page.get_by_role("link", name="Turn 20", exact=True).click()
    expect(current.locator("header a")).to_have_text("Turn 20")
    page.keyboard.type("tf")
    expect(current.locator("header a")).to_have_text("Turn 40")
    assert transcript.evaluate("e => e.isConnected")


@pytest.mark.parametrize("finds", [True, False], ids=["tested", "nothing found"])
def test_an_optimization_shows_its_candidates_above_its_test(visit, proctor, finds):
    new = f"{World.rule if finds else 'Try.'} <b id=bold>"

    def script(request):
        if request["model"] == "reflector":
            return Say(f"```\n{new}\n```")
        return Say(MARK if World.rule in json.dumps(request["messages"]) else "Done.")

    write_project(proctor.folder, 10)
    with ScriptedModel(script) as model:
        flags = "--target", "AGENTS.md", "--reflect-model", "openai/reflector", "--out", "out"
        proctor("optimize", "experiment.toml", *flags, env=model.env, expect=None)
    result = json.loads((proctor.folder / "out/result.json").read_text())
    page = visit((proctor.folder / "out/report.html").as_uri())
    expect(page.locator(".lead")).to_have_text(result["sentence"])
    candidates = page.locator("section", has=page.get_by_role("heading", name="Candidates"))
    expect(candidates.locator("tbody tr")).to_have_count(len(result["search"]["candidates"]))
    candidates.get_by_text("Candidate 1:").click()
    expect(candidates.locator("[open] .added")).to_have_text(f"+{new}")
    assert page.locator("#bold").count() == 0
    expect(page.locator("nav a")).to_have_count(3 if finds else 0)
    if finds:
        page.get_by_role("link", name=result["splits"]["test"][0], exact=True).last.click()
        expect(page.locator("article h2 .variant")).to_have_text(["best", "original"])
