import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mesa_ray.stats.costs import ranking, top_set, top_size

WITH_TIES = st.sampled_from([0, 1, -1, np.nan, np.inf, -np.inf]) | st.floats(-2, 2)


@given(arrays(float, st.tuples(st.integers(1, 3), st.integers(1, 40)), elements=WITH_TIES))
def test_the_top_set_is_the_head_of_the_ranking(means):
    for row, mask in zip(means, top_set(means)):
        head = ranking(row)[: top_size(len(row))]
        assert set(np.flatnonzero(mask)) == {neuron for neuron in head if np.isfinite(row[neuron])}
