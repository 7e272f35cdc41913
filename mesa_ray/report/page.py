"""The report as one self-contained page."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt

import mesa_ray
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.glossary import Glossary
from mesa_ray.report.notes import markdown, prose
from mesa_ray.report.sections import Answer, Block, Explorer, Part, Plot, Section, Shown
from mesa_ray.report.topics import Topic, topics_by_part

Pictures = Mapping[str, bytes]  # by the name of the figure's file

_ANY_WORLD = "Policies are trained to reach a goal, and some go to {proxy} instead."


@dataclass(frozen=True)
class _Piece:
    """One block of the page, with the terms that it is the first to use."""

    html: str
    words_html: list[str]
    explorer: Explorer | None


def _data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def html_of(source: str, pictures: Pictures) -> str:
    converter = MarkdownIt("commonmark", {"html": False}).enable("table")

    def inline_image(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
        file = converter.normalizeLinkText(tokens[index].attrs["src"])
        tokens[index].attrs["src"] = _data_uri(pictures[file])
        return renderer.image(tokens, index, options, env)

    converter.add_render_rule("image", inline_image)
    # A wide table scrolls inside its own box on a narrow screen.
    converter.add_render_rule("table_open", lambda *_: '<div class="table" tabindex="0"><table>\n')
    converter.add_render_rule("table_close", lambda *_: "</table></div>\n")
    return converter.render(source)


def _pieces(blocks: Sequence[Block], pictures: Pictures, words: Glossary, is_folded: bool) -> list[_Piece]:
    pieces = []
    for block in blocks:
        explorer = block if isinstance(block, Explorer) else None
        source = f"> {text.escape(explorer.caption)}" if explorer else markdown(block, pictures)
        terms = [html_of(term.markdown, {}) for term in words.new_in(prose(block, source), is_folded)]
        pieces.append(_Piece(html_of(source, pictures), terms, explorer))
    return pieces


def _laid_out(topic: Topic, pictures: Pictures, words: Glossary) -> dict[str, Any]:
    return {
        "heading": topic.heading,
        "more_questions": topic.more_questions,
        "in_sight": _pieces(topic.in_sight, pictures, words, is_folded=False),
        "folded": _pieces(topic.folded, pictures, words, is_folded=True),
    }


def _top_picture(parts: dict[Part, list[Section]], pictures: Pictures) -> dict[str, str] | None:
    """The first that is offered and has something to show."""
    for section in (section for sections in parts.values() for section in sections if Shown.ON_TOP in section.shown):
        plot = section.figure
        if isinstance(plot, Plot) and plot.file("png").path in pictures:
            uri = _data_uri(pictures[plot.file("png").path])
            return {"uri": uri, "title": plot.title, "caption": f"{section.answer} {plot.caption}".strip()}
    return None


def page(
    parts: dict[Part, list[Section]], answers: Sequence[Answer], findings: Findings, pictures: Pictures, words: Glossary
) -> bytes:
    topics = topics_by_part(parts, lambda block: isinstance(block, Explorer) or bool(markdown(block, pictures)))
    body = {part: [_laid_out(topic, pictures, words) for topic in own] for part, own in topics.items()}
    templates = Environment(loader=PackageLoader("mesa_ray.report"), undefined=StrictUndefined, autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = templates.get_template("explorer.js").render()
    has_explorer = any(
        isinstance(block, Explorer) for own in topics.values() for topic in own for block in topic.in_sight
    )
    rendered = templates.get_template("page.html").render(
        title=findings.title,
        description=findings.world.description or findings.worded(_ANY_WORLD),
        proxy=findings.world.proxy_name,
        picture=_top_picture(parts, pictures),
        answers=answers,
        parts=[(part, own) for part, own in body.items() if own or part.when_absent],
        glossary=words.used,
        script=script if has_explorer else "",
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=mesa_ray.__version__,
    )
    return rendered.encode()
