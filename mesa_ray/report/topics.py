"""How the page lays sections out: a question, its answer, one figure, and the rest folded away."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mesa_ray.report import text
from mesa_ray.report.sections import Block, Explorer, Part, Plot, Section, Shown


@dataclass
class Topic:
    heading: str
    in_sight: list[Block]
    folded: list[Block] = field(default_factory=list)
    more_questions: int = 0  # among the folded blocks


def _joined(sections: Sequence[Section]) -> list[Section]:
    """A section without a heading goes on under the one before."""
    joined: list[Section] = []
    for section in sections:
        if section.heading or not joined:
            joined.append(section)
        else:
            joined[-1] = joined[-1].with_details([*joined[-1].details, *section.blocks])
    return joined


def _topic(section: Section, has_content: Callable[[Block], bool]) -> Topic:
    details = [block for block in section.details if has_content(block)]
    in_sight = [block for block in (section.answer, section.figure) if has_content(block)]
    figures = [place for place, block in enumerate(details) if isinstance(block, Plot | Explorer)]
    if figures and not has_content(section.figure):
        in_sight.append(details.pop(figures[0]))
    return Topic(section.heading, in_sight, details) if in_sight else Topic(section.heading, details)


def topics_by_part(parts: dict[Part, list[Section]], has_content: Callable[[Block], bool]) -> dict[Part, list[Topic]]:
    laid_out = []
    for part, sections in parts.items():
        for section in _joined([section for section in sections if Shown.ON_THE_PAGE in section.shown]):
            if (topic := _topic(section, has_content)).in_sight:
                laid_out.append((part, section.within, topic))
    by_heading = {topic.heading: topic for _, _, topic in laid_out if topic.heading}
    topics: dict[Part, list[Topic]] = {part: [] for part in parts}
    for part, within, topic in laid_out:
        if within in by_heading:
            subheading = text.Markdown(f"#### {text.escape(topic.heading)}")
            by_heading[within].folded += [subheading, *topic.in_sight, *topic.folded]
            by_heading[within].more_questions += 1
        else:
            topics[part].append(topic)
    return topics
