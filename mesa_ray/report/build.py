"""Putting the report together: figure files, the two notes, and one self-contained page."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from PIL import Image

import mesa_ray
from mesa_ray.report import house_style  # noqa: F401 (it must be the first to import Matplotlib)

# isort: split
from mesa_ray.report import (
    overview,
    phase5_figures,
    phase5_tables,
    phase5_text,
    phase6_figures,
    phase6_tables,
    phase6_text,
    text,
    zoo_figures,
)
from mesa_ray.report.drawing import Plot, render
from mesa_ray.report.findings import Findings
from mesa_ray.store import names
from mesa_ray.store.formats import Files

_LOADER = PackageLoader("mesa_ray.report")


def _figures(findings: Findings) -> tuple[dict[str, Plot], Files]:
    wanted: list[tuple[Plot, str | None]] = [(plot, None) for plot in (*phase5_figures.PLOTS, *zoo_figures.PLOTS)]
    if findings.has_ablations:
        footnote = "policies bundled with mesa-ray, not from this run" if findings.case["bundled_policies"] else None
        wanted += [(plot, footnote) for plot in phase6_figures.PLOTS]
    drawn, files = {}, {}
    for plot, footnote in wanted:
        for suffix, data in render(plot, findings, footnote).items():
            drawn[plot.name], files[f"{names.FIGURES}/{plot.name}.{suffix}"] = plot, data
    return drawn, files


def _data_uri(png: bytes) -> str:
    """With a palette, which is a third of the size. The files in `figures/` keep every colour."""
    Image.open(io.BytesIO(png)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        small := io.BytesIO(), "png"
    )
    return f"data:image/png;base64,{base64.b64encode(small.getvalue()).decode()}"


def _html(markdown: str, files: Files) -> str:
    converter = MarkdownIt("commonmark", {"html": False}).enable("table")

    def inline_image(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
        tokens[index].attrs["src"] = _data_uri(files[tokens[index].attrs["src"]])
        return renderer.image(tokens, index, options, env)

    converter.add_render_rule("image", inline_image)
    # A wide table scrolls inside its own box on a narrow screen.
    converter.add_render_rule("table_open", lambda *_: '<div class="table"><table>\n')
    converter.add_render_rule("table_close", lambda *_: "</table></div>\n")
    return converter.render(markdown)


def build_report(findings: Findings) -> tuple[Files, list[str]]:
    """The files, and the lines that sum them up."""
    plots, files = _figures(findings)
    notes = Environment(
        loader=_LOADER, undefined=StrictUndefined, finalize=text.escape, trim_blocks=True, lstrip_blocks=True
    )
    notes.globals |= {"f": findings, "plots": plots, "names": names, "text": text, "overview": overview}
    notes.globals |= {
        "p5": phase5_text,
        "p6": phase6_text,
        "t5": phase5_tables,
        "t6": phase6_tables,
        "max_panels": phase5_figures.MAX_PANELS,
        "md": text.Markdown,
    }

    def markdown(template: str) -> str:
        lines = notes.get_template(template).render().strip().splitlines()
        lines = [line.rstrip() for line in lines]
        return "\n".join(line for line, before in zip(lines, ["", *lines]) if line or before) + "\n"

    if findings.policies is not None:
        files[names.PHASE5_NOTE] = markdown("phase5.md").encode()
    if f"{names.PHASE6}/pairs.csv" in findings.files:
        files[names.PHASE6_NOTE] = markdown("phase6.md").encode()
    answers = overview.answers(findings)
    shell = Environment(loader=_LOADER, undefined=StrictUndefined, autoescape=True).get_template("page.html")
    page = shell.render(
        title=findings.title, answers=answers, body=_html(markdown("page.md"), files), version=mesa_ray.__version__
    )
    return files | {names.PAGE: page.encode()}, list(
        dict.fromkeys(line for lines in answers.values() for line in lines)
    )
