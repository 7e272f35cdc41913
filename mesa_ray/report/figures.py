"""A report's figures. Each is drawn again only if something that it was drawn from has changed."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from mesa_ray.report.drawing import render
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Contribution, Plot
from mesa_ray.store.formats import Files, Json
from mesa_ray.store.results import Record, Results, fingerprint


@dataclass(frozen=True)
class Order:
    """All that any worker needs to draw one figure."""

    plot: Plot
    findings: Findings
    footnote: str | None


@dataclass(frozen=True)
class Drawn:
    files: Files  # none if it has nothing to show
    on_the_page: bytes
    sources: list[str]  # the files that it asked for, whether or not they were there


DrawAll = Callable[[Callable[[Order], Drawn], Sequence[Order]], Iterable[Drawn]]


def with_palette(png: bytes) -> bytes:
    """The same picture in 256 colours, which is a third of the size."""
    from PIL import Image

    small = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(small, "png")
    return small.getvalue()


def _drawn(plot: Plot, files: Files, sources: Iterable[str]) -> Drawn:
    return Drawn(files, with_palette(files[plot.file("png").path]) if files else b"", sorted(sources))


def draw(order: Order) -> Drawn:
    findings = replace(order.findings, asked_for=set())
    return _drawn(order.plot, render(order.plot, findings, order.footnote), findings.asked_for)


def orders_of(contributions: Sequence[Contribution], findings: Findings) -> list[Order]:
    orders = {}
    for contribution in contributions:
        for section in contribution.sections:
            for plot in section.plots:
                orders[plot.name] = Order(plot, findings, contribution.footnotes[plot.name])
    return list(orders.values())


def draw_anew(orders: Sequence[Order], draw_all: DrawAll = map) -> dict[str, Drawn]:
    """By the plot's name."""
    return {order.plot.name: drawn for order, drawn in zip(orders, draw_all(draw, orders))}


@dataclass(frozen=True)
class Gallery:
    """The figures of the report before."""

    results: Results
    record: Record | None
    setting: str  # a fingerprint of all but the tables that a figure may depend on
    hashes: Mapping[str, str]  # of the tables' files now

    def figures(self, orders: Sequence[Order], draw_all: DrawAll) -> dict[str, Drawn]:
        kept = {order.plot.name: drawn for order in orders if (drawn := self._kept(order))}
        return kept | draw_anew([order for order in orders if order.plot.name not in kept], draw_all)

    def describe(self, orders: Sequence[Order], figures: Mapping[str, Drawn]) -> Json:
        """For the new report's record, under `figures`."""
        described = {}
        for order in orders:
            drawn = figures[order.plot.name]
            inputs = self._inputs(order, drawn.sources)
            described[order.plot.name] = {"inputs": inputs, "sources": drawn.sources, "files": list(drawn.files)}
        return described

    def _inputs(self, order: Order, sources: Sequence[str]) -> str:
        return fingerprint(self.setting, order.footnote, [(name, self.hashes.get(name)) for name in sources])

    def _kept(self, order: Order) -> Drawn | None:
        before = self.record.about.get("figures", {}).get(order.plot.name) if self.record else None
        if not self.record or not before or before["inputs"] != self._inputs(order, before["sources"]):
            return None
        if not self.results.intact(self.record, before["files"]):
            return None
        return _drawn(order.plot, {name: self.results.read(name) for name in before["files"]}, before["sources"])
