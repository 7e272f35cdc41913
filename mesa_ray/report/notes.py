"""Sections as Markdown, and the notes that are made of it."""

from collections.abc import Collection, Sequence

import pandas as pd

from mesa_ray.report import text
from mesa_ray.report.glossary import Glossary
from mesa_ray.report.sections import Block, Explorer, Part, Plot, Section, Shown


def _plot_markdown(plot: Plot) -> str:
    title = text.escape(plot.title)
    links = f"{text.link(plot.table)} · [PDF]({plot.file('pdf').path})"
    return f"![{title}]({plot.file('png').path})\n\n> **{title}.** {text.escape(plot.caption)} {links}"


def markdown(block: Block, figure_files: Collection[str]) -> str:
    """It is empty if the block has nothing to show, or only a page can show it."""
    if isinstance(block, Explorer):
        return ""
    if isinstance(block, Plot):
        return _plot_markdown(block) if block.file("png").path in figure_files else ""
    if isinstance(block, pd.DataFrame):
        return text.frame_table(block) if len(block) else ""
    return text.escape(block).strip()


def prose(block: Block, source: str) -> str:
    """All that a reader meets in a block with that Markdown."""
    return f"{source} {block.words}" if isinstance(block, Plot) else source


def note(part: Part, sections: Sequence[Section], title: str, figure_files: Collection[str], words: Glossary) -> bytes:
    paragraphs = [f"# {part.note_heading}: {text.escape(title)}"]
    for section in sections:
        body = [(block, paragraph) for block in section.blocks if (paragraph := markdown(block, figure_files))]
        if Shown.IN_THE_NOTE not in section.shown or not body:
            continue
        if section.heading:
            paragraphs.append(f"## {text.escape(section.heading)}")
        for block, paragraph in body:
            paragraphs.append(paragraph)
            if terms := words.new_in(prose(block, paragraph)):
                paragraphs.append(" ".join(f"<sub>{term.markdown}</sub>" for term in terms))
    if words.used:
        paragraphs += ["## Glossary", text.bullets(term.markdown for term in words.used)]
    return ("\n\n".join([*paragraphs, part.note_closing]) + "\n").encode()
