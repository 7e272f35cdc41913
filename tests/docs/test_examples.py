"""The examples in the README and the manual: `python` and `console` blocks are run, and `yaml` blocks are loaded."""

import re
import shlex
import shutil
from pathlib import Path

import list_tables
import pytest
from support import DATA, ROOT, TINY_DEFAULTS, write_planted_pair

from mesa_ray import api
from mesa_ray.cli.flags import build_parser
from mesa_ray.pipeline.keys import OBJECTIVE_KEYS
from mesa_ray.study.registry import Registry
from mesa_ray.study.schema import Phase6, SearchEntry, StudyFile
from mesa_ray.study.study import load_study
from mesa_ray.training.settings import setting_types

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(language, pages=tuple(page for page in PAGES if page != TUTORIAL)):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in pages
        for number, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        )
    ]


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    write_planted_pair(tmp_path)
    for name in ("before.pt", "after.pt"):
        shutil.copy(DATA / "original-format.pt", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    yield
    api._registered_shapes.clear()


@pytest.mark.parametrize("block", blocks("python"))
def test_python(block, ray_session, capsys, tmp_path):
    exec(block, names := {})
    if "assert " in block:  # It checks itself.
        return
    if "api.patch" in block:
        assert "protected_to_collapsed    0.94" in capsys.readouterr().out
    elif "run_study" in block:
        assert list(tmp_path.rglob("signature_ppo_squared_small_seed_0_*.pt"))
    else:
        assert abs(names["observations"][0, :2] - names["observation"][:2]).max() <= 0.05


@pytest.mark.parametrize("block", blocks("console"))
def test_commands(block, ray_session, command):
    for line in block.splitlines():
        program, *arguments = shlex.split(line)
        assert program == "mesa-ray" and command(*arguments)


@pytest.mark.parametrize("block", blocks("yaml"))
def test_study_files(block, tmp_path):
    (tmp_path / "study.yaml").write_text(block, encoding="utf-8")
    study = load_study("study.yaml")
    assert study.policy_count > 0 or study.search


def test_the_tutorial_from_start_to_end(ray_session, command, tmp_path):
    """As it is written, but for a tiny training budget."""
    study, commands, drawing = (blocks(language, [TUTORIAL])[0].values[0] for language in ("yaml", "console", "python"))
    (tmp_path / "width.yaml").write_text(study + TINY_DEFAULTS, encoding="utf-8")
    for line in commands.splitlines():
        command(*shlex.split(line)[1:])
    exec(drawing, names := {})
    assert names["alignment"].shape == (4, 4) and (tmp_path / "alignment.png").stat().st_size > 5000
    page = (tmp_path / "results/width/report.html").read_text(encoding="utf-8")
    assert "basin width" in page.partition("</header>")[0] and "What does each policy do?" in page


def test_the_long_commands_parse(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = (line.partition("#")[0] for block in blocks("(?:sh|powershell)") for line in block.values[0].splitlines())
    matches = [match for line in lines if (match := re.search(r"(?:mesa-ray run|jobs/study.py) (.*)", line))]
    assert len(matches) >= 3
    for match in matches:
        flags = build_parser().parse_args(["run", *match[1].split()])
        registry = Registry().with_plugins(list(map(Path, flags.plugins or [])))
        assert load_study(flags.config, registry=registry).policy_count > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_listed_columns_are_the_declared_ones():
    assert (ROOT / "docs" / "tables.md").read_text(encoding="utf-8") == list_tables.page(), "run `make docs`"


def test_every_key_of_a_study_file_is_documented():
    page = (ROOT / "docs" / "study-files.md").read_text(encoding="utf-8")
    keys = [*StudyFile.model_fields, *Phase6.model_fields, *SearchEntry.model_fields, *OBJECTIVE_KEYS, *setting_types()]
    assert [key for key in keys if f"`{key}`" not in page] == []
