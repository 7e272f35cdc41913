"""The notes, and the page in a real browser."""

import re
import shutil

import pandas as pd
import pytest
from support import HOSTILE_TEXT, ROOT, phase5

from mesa_ray.report import text
from mesa_ray.report.page import html_of
from mesa_ray.report.sections import Question

EXAMPLE = ROOT / "results" / "example"
CODES = r"\b(EE\d|[ABCJ]\d|pref|PC\d?|K = 5|net\.\d)\b|\w_\w"


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)])
@pytest.mark.parametrize("which", ["tiny", "example"])
def test_the_page_stands_alone_and_fits(browser, finished_run, tmp_path, which, width, height):
    folder = finished_run if which == "tiny" else EXAMPLE
    alone = shutil.copy(folder / "report.html", tmp_path / "alone.html")
    page, requests, problems = browser.new_page(viewport={"width": width, "height": height}, offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, problems.append)
    page.goto(alone.as_uri())

    assert requests == [alone.as_uri()] and not problems and alone.stat().st_size < 8e6
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".answers h2").all_inner_texts() == list(Question)
    assert page.locator(".opening").evaluate("box => box.getBoundingClientRect().bottom") <= height
    assert page.locator(".opening img").count() == 1 and not re.search(CODES, page.inner_text(".opening"))

    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    images = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth > 0 && image.alt.length > 0)")
    assert len(images) >= 14 and all(images)
    for link in page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))"):
        assert page.locator(link).count() == 1 if link.startswith("#") else (folder / link).is_file(), link
    if which == "tiny":
        assert HOSTILE_TEXT in page.locator("h1").inner_text()
        assert page.get_by_role("cell", name=HOSTILE_TEXT, exact=True).count() == 3


@pytest.mark.parametrize("which", ["tiny", "example"])
def test_each_section_is_a_question_with_one_figure_in_sight(browser, finished_run, which):
    folder = finished_run if which == "tiny" else EXAMPLE
    page = browser.new_page(offline=True)
    page.goto((folder / "report.html").as_uri())
    headings = page.locator("h3").all_inner_texts()
    assert all(heading.endswith("?") for heading in headings)
    assert page.locator("nav ul ul a").all_inner_texts() == headings
    for section in page.locator("main > section").all():
        assert section.locator("img:visible, table:visible, .explorer").count() <= 1
    assert page.locator("main > section").last.locator("table").first.locator("tbody tr").count() == 17

    explained = set(page.locator(".words strong").all_text_contents())
    assert {f"{word}:" for word in page.locator("dt").all_inner_texts()} == explained >= {"pref:", "rescue:"}
    assert "crossover" not in page.text_content("main").lower()
    assert "crossover" in (folder / "PHASE6_V38_RESULTS.md").read_text(encoding="utf-8").lower()


def test_the_notes_say_what_the_tables_say(finished_run):
    first, second = (
        (finished_run / name).read_text(encoding="utf-8") for name in ("PHASE5_RESULTS.md", "PHASE6_V38_RESULTS.md")
    )
    assert re.findall(r"!\[.*?\]\((.*?)\)", first)[0] == "figures/protection-curve.png"
    assert all(
        f"| {text.number(pref)} (" in first for pref in phase5(finished_run, "reports/protection-curve").old_basin_pref
    )
    verdict = pd.read_csv(finished_run / "phase6-controls/verdicts.csv").verdict[0]
    opening = second.partition("## What does the published protocol find?")[2]
    assert f"EE1 is {verdict} as pre-registered" in opening[:600] and "no patch" in opening[:1200]
    assert all(f"**Finding {number}:" in second for number in (2, 3, 5)) and "Left out of this run: mean and" in second
    assert "bundled" not in second and "<script>" not in (first + second).replace("\\<", "")


@pytest.mark.parametrize(
    "label", [HOSTILE_TEXT, "![x](http://example.org/x.png)", "_a_ `b` ~~c~~ &amp; \\", "a\n\n# b"]
)
def test_a_label_stays_text_in_markdown(label):
    html = html_of(text.table([{"label": label}]), {})
    cell = re.search("<td>(.*)</td>", html, re.DOTALL)[1]
    assert cell == " ".join(label.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def test_rounding_never_overstates():
    assert [text.percent(share) for share in (0.999, 1, 0.001, 0, 0.7996)] == [
        "over 99%",
        "100%",
        "under 1%",
        "0%",
        "79%",
    ]
    assert text.number(-0.001) == "0.00"


def test_the_example_is_small_and_has_no_checkpoints():
    """The page, which holds the figures again and the explorers, has its own limit."""
    sizes = [path.stat().st_size for path in EXAMPLE.rglob("*") if path.name != "report.html"]
    assert sum(sizes) < 5e6 and not list(EXAMPLE.rglob("*.pt"))


def test_a_run_never_overwrites_the_example(refused, tmp_path):
    assert "did not write this" in refused("run", "small", "--out", shutil.copytree(EXAMPLE, tmp_path / "example"))
