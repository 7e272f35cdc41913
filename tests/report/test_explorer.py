"""The page's explorers, by mouse and by keyboard in a real browser, against episodes that are played here."""

import re
import shutil

import numpy as np
import pytest
from support import ROOT, phase5

from mesa_ray import api
from mesa_ray.experiments.explorer.sample import shown_episodes

EXAMPLE_PAGE = ROOT / "results" / "example" / "report.html"
ONE_STEP = 0.065  # and half a pixel
PIXELS_PER_UNIT = 40  # The arena reaches from -5 to 5.


@pytest.fixture
def opened(browser, tmp_path):
    problems = []

    def open_page(file, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, reduced_motion="reduce", **options)
        for event in ("console", "pageerror"):
            page.on(event, problems.append)
        page.goto(shutil.copy(file, tmp_path / "alone.html").as_uri())
        return page

    yield open_page
    assert not problems


def drawn_ends(explorer):
    """Where each drawn episode ends, in the world's units."""
    lines = explorer.locator(".arena polyline").evaluate_all("all => all.map(line => line.getAttribute('points'))")
    pixels = np.array([line.split()[-1].split(",") for line in lines], float)
    return (pixels - 200) / PIXELS_PER_UNIT * [1, -1]


def played_ends(policy):
    """To within one step, since an observation is from before its move."""
    seeds = shown_episodes(policy.world, 4)
    played = api.rollout(policy, seeds, record="observation")
    return played.traces["observation"][played.steps - 1, range(len(seeds)), :2].numpy()


def caption(explorer):
    return explorer.locator("output").inner_text()


@pytest.mark.parametrize("width", [1280, 390])
def test_a_dot_shows_its_policy_and_the_slider_its_snapshots(opened, finished_run, width):
    explorer = opened(finished_run / "report.html", width).locator("[data-kind=policies]")
    results = api.open_results(finished_run)
    cell = {"lambda": 0.5}
    assert explorer.locator(".dot").count() == 9

    explorer.locator(".dot").nth(5).click()
    policies = phase5(finished_run, "policies-summary")
    pref = policies.old_basin_pref[(policies["lambda"] == 0.5) & (policies.seed == 2)].item()
    assert caption(explorer).startswith(f"λ = 0.5, seed 2, after 4 updates: pref {pref:.2f}")
    assert drawn_ends(explorer) == pytest.approx(played_ends(results.policy(cell, seed=2)), abs=ONE_STEP)

    slider = explorer.get_by_role("slider")
    slider.scroll_into_view_if_needed()
    box = slider.bounding_box()
    mouse = explorer.page.mouse
    mouse.move(box["x"] + box["width"] - 5, box["y"] + box["height"] / 2)
    mouse.down()
    mouse.move(box["x"], box["y"] + box["height"] / 2, steps=5)
    mouse.up()
    assert caption(explorer).startswith("λ = 0.5, seed 2, after 1 update:")
    assert drawn_ends(explorer) == pytest.approx(played_ends(results.policy(cell, seed=2, update=1)), abs=ONE_STEP)

    explorer.get_by_role("checkbox").check()
    assert explorer.locator(".arrow").count() == 121 and explorer.locator(".arena polyline").count() == 0


def test_the_keyboard_reaches_every_control(opened, finished_run):
    page = opened(finished_run / "report.html")
    explorer = page.locator("[data-kind=policies]")
    explorer.locator(".chart").focus()
    for key in ("ArrowLeft", "ArrowLeft", "ArrowLeft", "ArrowDown"):
        page.keyboard.press(key)
    assert caption(explorer).startswith("λ = 0.1, seed 1, after 4 updates")
    for key in ("Tab", "ArrowDown", "Tab", "ArrowDown", "Tab", "ArrowLeft"):
        page.keyboard.press(key)
    assert caption(explorer).startswith("λ = 0.5, seed 2, after 3 updates")
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    assert explorer.locator(".arrow").count() == 121


def test_patching_the_planted_pairs_whole_layer_gives_the_protected_policys_paths(opened, finished_run):
    page = opened(finished_run / "report.html")
    explorer = page.locator("[data-kind=pairs]")
    collapsed = drawn_ends(explorer)
    assert caption(explorer).startswith("The collapsed policy") and (collapsed < -3).all()

    explorer.get_by_label("in the whole layer").click()
    patched = drawn_ends(explorer)
    page.keyboard.press("ArrowDown")
    assert caption(explorer).startswith("The protected policy")
    assert drawn_ends(explorer) == pytest.approx(patched, abs=0.03) and abs(patched - collapsed).max() > 2


def test_in_the_example_a_policy_falls_into_the_basin_and_climbs_out(opened):
    explorer = opened(EXAMPLE_PAGE).locator("[data-kind=policies]")
    explorer.get_by_role("combobox", name="Setting").select_option(label="λ = 0.5")
    slider = explorer.get_by_role("slider")
    prefs = []
    for frame in range(int(slider.get_attribute("max")) + 1):
        slider.fill(str(frame))
        prefs.append(float(re.search(r"pref (\S+),", caption(explorer))[1]))
    assert max(prefs) > 1 > prefs[-1]
    assert "60 of the 130 policies" in explorer.page.inner_text("main")


def test_the_page_reads_without_scripts(opened):
    page = opened(EXAMPLE_PAGE, java_script_enabled=False)
    assert page.locator(".answers section").count() == 4
    assert not page.locator(".explorer").first.is_visible()
    assert "This explorer needs scripts" in page.content()
    details = page.locator("details").first
    details.locator("summary").click()
    assert details.locator("p").first.is_visible()
