"""Putting the experiments' sections together: figure files, the notes, and the page."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mesa_ray.report.figures import Drawn
from mesa_ray.report.findings import Findings
from mesa_ray.report.glossary import Glossary
from mesa_ray.report.notes import note
from mesa_ray.report.page import page
from mesa_ray.report.sections import Answer, Block, Contribution, Part, Plot, Question, Section
from mesa_ray.store import names
from mesa_ray.store.formats import Files

_UNANSWERED = {
    Question.WHEN: "This folder cannot say: no setting was varied.",
    Question.LASTS: "This folder cannot say: it has no policies that were followed through their training.",
    Question.WHY: "This folder cannot say: what its policies earn was not measured.",
    Question.WHERE: "This folder cannot say: no collapsed policy was compared with a protected one, neuron by neuron.",
}


def _worded(section: Section, findings: Findings) -> Section:
    """A plot's caption is written before the world is known."""

    def worded(block: Block) -> Block:
        return replace(block, caption=findings.worded(block.caption)) if isinstance(block, Plot) else block

    return replace(section, figure=worded(section.figure), details=list(map(worded, section.details)))


def _answers(contributions: Sequence[Contribution], is_study: bool) -> list[Answer]:
    """The first answer to each question. A study's page asks our four, whether or not it can answer them."""
    given: dict[str, Answer] = {}
    for contribution in contributions:
        for answer in contribution.answers:
            given.setdefault(answer.question, answer)
    if is_study:
        given = {question: Answer(question, _UNANSWERED[question]) for question in Question} | given
    ours = [given.pop(question) for question in Question if question in given]
    return [*ours, *given.values()]


def build_report(
    contributions: Sequence[Contribution], findings: Findings, drawn: Iterable[Drawn]
) -> tuple[Files, list[str]]:
    """The files, and the lines that sum them up."""
    parts: dict[Part, list[Section]] = {}
    for contribution in contributions:
        parts.setdefault(contribution.part, []).extend(_worded(section, findings) for section in contribution.sections)
    answers = _answers(contributions, is_study=any(part.note_file for part in parts))
    terms = [
        replace(term, meaning=findings.worded(term.meaning))
        for contribution in contributions
        for term in contribution.terms
    ]

    files: Files = {}
    pictures: dict[str, bytes] = {}
    for figure in drawn:
        files |= figure.files
        pictures |= dict.fromkeys(figure.files, figure.on_the_page)
    for part, sections in parts.items():
        if part.note_file and sections:
            files[part.note_file] = note(part, sections, findings.title, pictures, Glossary(terms))
    files[names.PAGE] = page(parts, answers, findings, pictures, Glossary(terms))

    summary = list(dict.fromkeys(line for contribution in contributions for line in contribution.summary))
    # Where there is no saying how sure an answer is, the folder has none.
    return files, summary + [answer.line for answer in answers if answer.certainty]
