"""Putting the experiments' sections together: figure files, the notes, and one self-contained page."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt

import mesa_ray
from mesa_ray.report import text
from mesa_ray.report.figures import Drawn
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Contribution, Part, Plot, Section, Shown
from mesa_ray.store import names
from mesa_ray.store.formats import Files

Pictures = Mapping[str, bytes]  # for the page, by the name of the figure's file


def _plot_markdown(plot: Plot) -> str:
    title = text.escape(plot.title)
    links = f"{text.link(plot.table)} · [PDF]({plot.file('pdf').path})"
    return f"![{title}]({plot.file('png').path})\n\n> **{title}.** {text.escape(plot.caption)} {links}"


def _block_markdown(block: Block, figures: Pictures) -> str:
    if isinstance(block, Plot):
        return _plot_markdown(block) if block.file("png").path in figures else ""
    if isinstance(block, pd.DataFrame):
        return text.frame_table(block) if len(block) else ""
    return text.escape(block).strip()


def _paragraphs(sections: Sequence[Section], place: Shown, heading_mark: str, figures: Pictures) -> list[str]:
    paragraphs = []
    for section in sections:
        body = [_block_markdown(block, figures) for block in (section.answer, *section.details)]
        if place in section.shown and any(body):
            if section.heading:
                paragraphs.append(f"{heading_mark} {text.escape(section.heading)}")
            paragraphs += filter(None, body)
    return paragraphs


def _data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _html(markdown: str, figures: Pictures) -> str:
    converter = MarkdownIt("commonmark", {"html": False}).enable("table")

    def inline_image(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
        source = converter.normalizeLinkText(tokens[index].attrs["src"])
        tokens[index].attrs["src"] = _data_uri(figures[source])
        return renderer.image(tokens, index, options, env)

    converter.add_render_rule("image", inline_image)
    # A wide table scrolls inside its own box on a narrow screen.
    converter.add_render_rule("table_open", lambda *_: '<div class="table"><table>\n')
    converter.add_render_rule("table_close", lambda *_: "</table></div>\n")
    return converter.render(markdown)


def _note(part: Part, sections: Sequence[Section], title: str, figures: Pictures) -> bytes:
    heading = f"# {part.note_heading}: {text.escape(title)}"
    body = _paragraphs(sections, Shown.IN_THE_NOTE, "##", figures)
    return ("\n\n".join([heading, *body, part.note_closing]) + "\n").encode()


def _page(
    parts: dict[Part, list[Section]], answers: dict[str, list[str]], findings: Findings, figures: Pictures
) -> bytes:
    paragraphs = []
    for part, sections in parts.items():
        paragraphs.append(f"## {part.heading}")
        paragraphs += _paragraphs(sections, Shown.ON_THE_PAGE, "###", figures) or [part.when_absent]
    templates = Environment(loader=PackageLoader("mesa_ray.report"), undefined=StrictUndefined, autoescape=True)
    templates.tests["folded"] = lambda line: isinstance(line, text.Folded)
    body = _html("\n\n".join(paragraphs), figures)
    page = templates.get_template("page.html")
    world = findings.world
    description = world.description or f"Protection breaks where policies start to follow {world.proxy_name}."
    values = {"title": findings.title, "description": description, "answers": answers, "body": body}
    return page.render(**values, version=mesa_ray.__version__).encode()


def _worded(section: Section, findings: Findings) -> Section:
    """A plot's caption is written before the world is known."""
    details = [
        replace(block, caption=findings.worded(block.caption)) if isinstance(block, Plot) else block
        for block in section.details
    ]
    return replace(section, details=details)


def build_report(
    contributions: Sequence[Contribution], findings: Findings, drawn: Iterable[Drawn]
) -> tuple[Files, list[str]]:
    """The files, and the lines that sum them up."""
    parts: dict[Part, list[Section]] = {}
    answers: dict[str, list[str]] = {}
    for contribution in contributions:
        parts.setdefault(contribution.part, []).extend(_worded(section, findings) for section in contribution.sections)
        for question, lines in contribution.answers.items():
            answers.setdefault(question, []).extend(lines)

    files: Files = {}
    figures: dict[str, bytes] = {}
    for figure in drawn:
        files |= figure.files
        figures |= dict.fromkeys(figure.files, figure.on_the_page)
    for part, sections in parts.items():
        if part.note_file and sections:
            files[part.note_file] = _note(part, sections, findings.title, figures)
    files[names.PAGE] = _page(parts, answers, findings, figures)
    summary = [line for lines in answers.values() for line in lines]
    return files, list(dict.fromkeys(summary))
