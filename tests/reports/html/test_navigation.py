"""A comparison of three models, as a file, in a real browser."""

import pytest
from playwright.sync_api import expect

from proctor.analysis.causes import CAUSES

pytestmark = pytest.mark.xdist_group("navigation")


@pytest.fixture
def report(comparison):
    return comparison.figures


@pytest.fixture
def url(comparison):
    return comparison.url


def named(trial):
    return f"{trial['task']}/{trial['variant']}/{trial['repeat']}"


@pytest.mark.firefox
def test_the_front_page_shows_the_reports_own_figures(visit, url, report):
    page = visit(url)
    expect(page.locator(".lead")).to_have_text(report["verdict"])
    expect(page.get_by_role("note")).to_have_text(report["notes"])
    expect(page.locator("td strong")).to_have_text([f"{v['pass_rate']:.1%}" for v in report["variants"]])
    expect(page.locator(".pair strong")).to_have_text([f"{abs(p['difference']) * 100:+.1f}" for p in report["pairs"]])
    marks = page.locator(".grid .mark").evaluate_all("marks => marks.map((mark) => mark.classList[1])")
    assert marks == [trial["status"] for trial in report["trials"]]
    bars = page.locator(".bar").evaluate_all("bars => bars.map((bar) => [bar.title, Number(bar.textContent)])")
    assert dict(bars) == {f"{v['name']}: {CAUSES[c]}": n for v in report["variants"] for c, n in v["causes"].items()}
    assert set(page.requested) <= {url}


def test_the_chart_puts_each_variant_and_its_interval_in_its_place(visit, url, report):
    page = visit(url)
    # The models have no price, so the chart falls back on tokens.
    expect(page.locator("#axis-input")).to_have_attribute("aria-pressed", "true")
    page.click("#axis-output")
    floor, *_, ceiling = (rule.evaluate("e => e.getBBox().y") for rule in page.locator(".rule").all())
    left, scales = page.locator(".rule").first.evaluate("e => e.getBBox().x"), []
    for variant in report["variants"]:
        point = page.locator(".point", has_text=variant["name"])
        x, y = (float(point.locator("circle").get_attribute(name)) for name in ("cx", "cy"))
        ends = point.locator("path").last.evaluate("e => [e.getBBox().y + e.getBBox().height, e.getBBox().y]")
        drawn = [(floor - height) / (floor - ceiling) for height in (y, *ends)]
        assert drawn == pytest.approx([variant["pass_rate"], *variant["interval"]], abs=1e-3)
        scales.append((x - left) / variant["per_trial"]["output_tokens"])
    assert scales == pytest.approx([scales[0]] * 3)


def test_filters_narrow_the_list_and_live_in_the_address(visit, url, report):
    page = visit(url)
    page.click("#tab-trials")
    expect(page.locator(".open")).to_have_count(117)
    page.select_option("#choose-status", "passed")
    page.select_option("#choose-variant", "openai/bo")
    page.locator("#search").press_sequentially("FIX-")
    passes = (t["task"] for t in report["trials"] if (t["status"], t["variant"]) == ("passed", "openai/bo"))
    wanted = [task for task in passes if "fix-" in task]
    expect(page.locator(".open")).to_have_text(wanted)
    expect(visit(page.url).locator(".open")).to_have_text(wanted)
    page.fill("#search", "no such task")
    expect(page.locator(".empty")).to_have_text("No trial matches.")


def test_the_grid_can_be_filtered_and_paged_and_a_cause_opens_its_trials(visit, url, report):
    page = visit(f"{url}#rows=4")
    tasks = page.locator(".grid td:first-child")
    expect(tasks).to_have_count(4)
    page.click("#more-task")
    expect(tasks).to_have_count(12)
    page.select_option("#choose-show", "flaky")
    expect(tasks).to_have_text(sorted({task for variant in report["variants"] for task in variant["flaky"]}))
    bar = page.locator(".bar").first
    trials, cause = int(bar.inner_text()), bar.get_attribute("title").partition(": ")[2]
    bar.click()
    expect(page.locator("tbody tr:has(.open) td:nth-child(4)")).to_have_text([cause] * trials)


def test_a_flipped_task_opens_a_pass_beside_a_failure(visit, url):
    page = visit(url)
    page.click("#pair-0-title")
    page.locator(".flipped a").first.click()
    expect(page.locator("article h2 .badge")).to_have_text(["✓ passed", "✕ failed"])
    left, right = page.locator("article").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    expect(left.locator(".diff .added").first).to_be_visible()
    expect(right.locator(".grade p .failed")).to_be_visible()

    left.locator(".turn header a").last.click()
    expect(visit(page.url).locator(".transcript > [aria-current]")).to_be_in_viewport()
    page.evaluate("history.go(-2)")
    expect(page.locator(".lead")).to_be_visible()


@pytest.mark.firefox
def test_it_works_by_keyboard(visit, url, report):
    page = visit(url)
    for key in ("j", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".task")).to_have_text(report["trials"][9]["task"])
    expect(page.locator("article h2")).to_contain_text("repeat 1")
    page.keyboard.press("j")
    expect(page.locator("article h2")).to_contain_text("repeat 2")
    page.keyboard.press("c")
    expect(page.locator("article")).to_have_count(2)
    page.keyboard.press("e")
    expect(page.locator("article details:not([open])")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.locator(".grid .mark:focus")).to_have_attribute("id", "mark-trial-11")
    page.keyboard.press("2")
    expect(page.locator(".open")).to_have_count(117)
    page.keyboard.type("/fix-07")
    expect(page.locator(".open")).to_have_count(9)
    for key in ("Enter", "3", "?"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(page.locator("#tab-tables")).to_have_attribute("aria-current", "page")


@pytest.mark.firefox
def test_escape_empties_the_filter_box_and_the_filter(visit, url):
    page = visit(url)
    page.keyboard.press("2")
    expect(page.locator(".open")).to_have_count(117)
    page.keyboard.type("/fix-07")
    expect(page.locator(".open")).to_have_count(9)
    page.keyboard.press("Escape")
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator(".open")).to_have_count(117)
    for key, sign in (("1", ".lead"), ("2", "#choose-status"), ("3", ".tables")):
        page.keyboard.press(key)
        expect(page.locator(sign)).to_be_visible()


@pytest.mark.firefox
@pytest.mark.parametrize("way", ["Escape", "Back"])
def test_going_back_from_a_trial_keeps_the_readers_place(visit, url, way):
    page = visit(f"{url}#view=trials", color_scheme="dark")

    def there_and_back(link):
        link.scroll_into_view_if_needed()
        top, name = page.evaluate("scrollY"), link.get_attribute("id")
        link.click()
        expect(page.locator(".transcript")).to_be_visible()
        assert top > 0 and page.evaluate("scrollY") == 0
        page.keyboard.press("t")
        theme = page.locator("html").get_attribute("data-theme")
        page.keyboard.press("Escape") if way == "Escape" else page.evaluate("history.back()")
        expect(page.locator(f"#{name}")).to_be_focused()
        assert page.evaluate("scrollY") == top
        assert page.locator("html").get_attribute("data-theme") == theme and f"theme={theme}" in page.evaluate(
            "location.hash"
        )

    there_and_back(page.locator(".open").nth(100))
    page.keyboard.press("1")
    page.click("#pair-1-title")
    page.select_option("#choose-show", "flaky")
    page.fill("#search", "task")
    there_and_back(page.locator(".grid .mark").last)
    expect(page.locator("#pair-1")).to_have_attribute("open", "")
    expect(page.locator("#choose-show")).to_have_value("flaky")
    expect(page.locator(".grid tbody tr")).to_have_count(7)


def test_next_and_previous_go_on_from_the_row_after_a_look_at_a_sibling(visit, url, report):
    failures = [named(trial) for trial in report["trials"] if trial["status"] == "failed"]
    page = visit(f"{url}#view=trials&status=failed")
    page.locator(".open").nth(12).click()
    for key, row in (("j", 13), ("k", 12)):
        page.locator(".siblings .passed").first.click()
        expect(page.locator("article h2 .badge")).to_have_text("✓ passed")
        page.keyboard.press(key)
        expect(page.locator("article h2 .badge")).to_have_text("✕ failed")
        assert f"a={failures[row]}" in page.evaluate("location.hash")


def test_a_task_opens_a_failure_beside_another_variants_pass(visit, url):
    page = visit(url)
    page.get_by_role("link", name="task-00", exact=True).last.click()
    expect(page.locator("article h2 .badge")).to_have_text(["✓ passed", "✕ failed"])
    expect(page.locator("article h2 .variant")).to_have_text(["openai/bo", "openai/ada"])


def test_the_tables_count_failed_trials_and_link_to_each(visit, url, report):
    page = visit(f"{url}#view=tables&section=Failed trials&rows=5")
    expect(page.locator("section h3")).to_have_count(5)
    expect(page.locator("section > .caption")).to_contain_text(f"5 of {report['failed']} trials")
    page.locator("h3 a").first.click()
    expect(page.locator("article h2 .badge")).to_have_text("✕ failed")
    page.keyboard.press("Escape")
    expect(page.locator("section h3")).to_have_count(5)


def test_the_tables_hold_every_section_of_the_text_report(visit, url, comparison):
    lines = comparison("report", "out", "--markdown").stdout.splitlines()
    page = visit(f"{url}#view=tables")
    expect(page.locator(".tables nav a")).to_have_text(["Summary", *(x[3:] for x in lines if x.startswith("## "))])
    page.get_by_role("link", name="By task").click()
    expect(page.locator("tbody tr")).to_have_count(39)


def test_it_follows_the_systems_theme_until_told_otherwise(visit, url):
    page = visit(url, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")
    page.keyboard.press("t")
    page.click("#tab-trials")
    expect(page.locator(".open").first).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_narrow_window_never_scrolls_sideways(visit, url):
    page = visit(url, viewport={"width": 380, "height": 700})
    for link, sign in ((".grid td a", ".transcript"), ("#tab-tables", ".tables"), ("#tab-overview", ".lead")):
        page.locator(link).first.click()
        expect(page.locator(sign).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_wrong_link_gives_a_page_all_the_same(visit, url):
    expect(visit(f"{url}#view=trial&a=gone").locator(".empty")).to_have_text("This run has no such trial.")
    expect(visit(f"{url}#view=constructor&x=toString&show=%&rows=z").locator(".point")).to_have_count(3)


def test_without_javascript_the_verdict_and_notes_remain(browser, visit, url, report):
    if browser.browser_type.name == "firefox":
        pytest.skip("Playwright cannot turn off JavaScript in this browser")
    text = visit(url, java_script_enabled=False).locator("noscript p").all_text_contents()
    assert text[:-1] == [*report["notes"], report["verdict"]]


def test_a_file_that_is_short_of_room_keeps_failures_and_says_so(visit, comparison):
    comparison("export", "out", "--format", "html", "--out", "small.html", "--set", "trial_megabytes=0.12")
    page = visit((comparison.folder / "small.html").as_uri())
    expect(page.get_by_role("note").last).to_contain_text("no room for the transcripts")
    page.locator(".grid .failed").last.click()
    expect(page.locator(".transcript")).to_be_visible()
    page.evaluate("history.back()")
    page.locator(".grid .mark.passed").last.click()
    expect(page.locator(".empty")).to_contain_text("did not fit")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--html", "out/manifest.json"], "belongs to the run itself"),
        (["--html", "home"], "cannot be written"),
        (["--html", "x.html", "--json"], "Choose one of"),
    ],
)
def test_a_bad_target_is_refused(comparison, arguments, message):
    assert message in comparison("report", "out", *arguments, expect=2).stderr
