import numpy as np
import pytest

from mesa_ray.experiments.zoo import representations as zoo


def test_a_probe_reads_what_is_there_and_cannot_memorise_episodes():
    _, offset, episode = zoo.stimuli()
    assert zoo.probe_score(offset @ np.random.default_rng(0).normal(size=(2, 8))) > 0.999
    assert zoo.probe_score(np.eye(64)[episode]) < 0.05


def test_cka_ignores_rotation_and_scale():
    generator = np.random.default_rng(0)
    x, other = generator.normal(size=(2, 2000, 8))
    assert zoo.linear_cka(x, 3 * x @ np.linalg.qr(generator.normal(size=(8, 8)))[0] + 1) == pytest.approx(1)
    assert zoo.linear_cka(x, other) < 0.02
