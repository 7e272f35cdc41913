"""A figure is drawn again only if what it was drawn from has changed."""

import pandas as pd
import pytest

from mesa_ray.report.drawing import panels
from mesa_ray.report.figures import Gallery, Order, draw_anew
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot
from mesa_ray.store.outputs import Table
from mesa_ray.store.results import Results

A, B, C = (Table(f"tables/{name}", "value") for name in "abc")


def line(*tables):
    def draw(findings):
        values = [value for table in tables for value in findings.table(table).value]
        if not values:
            return None
        figure, (panel,) = panels(1, 1)
        panel.plot(values)
        return figure

    return draw


PLOTS = [Plot("a", "", "", A, line(A)), Plot("a-and-b", "", "", A, line(A, B)), Plot("c", "", "", C, line(C))]


@pytest.fixture
def redrawn(tmp_path):
    """Publishes these tables and the figures, and gives the names of those that were drawn."""
    results = Results(tmp_path)

    def report(values, setting="", footnote=None):
        files = {}
        for table, value in values.items():
            files |= table.files(pd.DataFrame({"value": [0, value]}))
        hashes = results.publish("tables/all", "", files).hashes
        orders = [Order(plot, Findings(results, hashes), footnote) for plot in PLOTS]
        drawn = []

        def draw_all(draw, asked):
            drawn.extend(order.plot.name for order in asked)
            return map(draw, asked)

        gallery = Gallery(results, results.record("report/page"), setting, hashes)
        figures = gallery.figures(orders, draw_all)
        assert figures == draw_anew(orders)
        pictures = {name: data for figure in figures.values() for name, data in figure.files.items()}
        results.publish("report/page", "inputs", pictures, {"figures": gallery.describe(orders, figures)})
        return drawn

    return report


def test_only_what_changed_is_drawn_and_the_rest_is_as_if_it_were(redrawn, tmp_path):
    assert redrawn({A: 1, B: 1}) == ["a", "a-and-b", "c"]
    assert redrawn({A: 1, B: 1}) == []
    assert redrawn({A: 1, B: 2}) == ["a-and-b"]  # though B is not the table that it names
    assert redrawn({A: 1, B: 2, C: 1}) == ["c"]  # which had nothing to show
    (tmp_path / "figures/a.pdf").unlink()
    assert redrawn({A: 1, B: 2, C: 1}) == ["a"]
    assert redrawn({A: 1}) == ["a-and-b", "c"]
    assert len(redrawn({A: 1}, footnote="bundled")) == 3
    assert len(redrawn({A: 1}, footnote="bundled", setting="other code")) == 3
