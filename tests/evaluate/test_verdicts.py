"""The verdict of a conversion: its measure, its evidence, and what counts as a collapse."""

import numpy as np
import pytest

from edgeport.evaluate.agreement import judge_agreement
from edgeport.evaluate.confidence import match_rate
from edgeport.graph import Builder
from edgeport.heads import Classifier
from edgeport.quantize import quantize
from tests.evaluate.harness import dense

WEIGHTS = np.random.default_rng(0).normal(size=(10, 16))
X = np.random.default_rng(1).normal(size=(100, 1, 16)).astype(np.float32)
HEAD = Classifier(names=tuple("0123456789"))


def judged(graph, other, x=X, head=None, held_out=12):
    samples = [[sample] for sample in x]
    return judge_agreement(graph, other, head, samples[:held_out], samples[held_out:])


def test_calibration_samples_decide_what_twelve_cannot():
    other = WEIGHTS + np.random.default_rng(3).normal(0, 0.4, WEIGHTS.shape)
    result = judged(dense(WEIGHTS, "SOFTMAX"), dense(other, "SOFTMAX"), head=HEAD)
    same = np.sum((X[:, 0] @ WEIGHTS.T).argmax(1) == (X[:, 0] @ other.T).argmax(1))
    assert result.poor and result.calibration_samples == result.samples - 12 > 0 and "12 held out" in result.certainty
    assert result.interval[0] < same < result.interval[1] < 75


def test_a_plain_verdict_needs_no_calibration_samples():
    result = judged(dense(WEIGHTS), dense(1.01 * WEIGHTS))
    assert result.value == pytest.approx(40, abs=0.01) and result.samples == 12


def test_the_interval_is_wilsons():
    assert match_rate("top1", [(1, 1)] * 20).interval == pytest.approx((83.89, 100), abs=0.01)


@pytest.mark.parametrize(("count", "head", "last"), [(10, HEAD, "SOFTMAX"), (2, None, None)])
def test_too_few_samples_give_no_figure(count, head, last):
    graph = dense(WEIGHTS, last)
    result = judged(graph, graph, X[:count], head, held_out=0)
    assert result.value is None and str(result).startswith("not measured: ") and "value" not in result.to_json()


def event_detector(gain=1.0):
    b = Builder()
    weights = np.zeros((1, 16), np.float32)
    weights[0, 0] = gain
    return b.graph(b.op("LOGISTIC", b.op("ADD", b.dense(b.input("x", (1, 16)), weights), -12.0)))


def with_events(count):
    x = X.copy()
    x[len(x) - count :, 0, 0] = 20
    return x


@pytest.mark.parametrize(("events", "value"), [(0, None), (3, None), (30, 100)])
def test_a_rare_event_is_judged_by_its_positives(events, value):
    graph, x = event_detector(), with_events(events)
    result = judged(graph, quantize(graph, [[sample] for sample in x]), x)
    assert result.value == value and not result.poor and not result.collapsed and "dB" not in str(result)


def test_losing_the_rare_event_is_a_collapse():
    assert judged(event_detector(), event_detector(0.1), with_events(3)).collapsed


def test_a_lost_rare_class_is_a_collapse():
    x = with_events(4)
    x[:, 0, 1] = 10
    weights = np.eye(16)[:2]
    lost = weights * [[0.3], [1]]
    result = judged(dense(weights, "SOFTMAX"), dense(lost, "SOFTMAX"), x, Classifier(names=("word", "noise")))
    assert result.collapsed


def per_position(shape):
    b = Builder()
    return b.graph(b.softmax(b.input("x", shape)))


def with_error(shape, error):
    b = Builder()
    return b.graph(b.softmax(b.op("ADD", b.input("x", shape), b.constant(np.float32(error)))))


def test_a_line_of_text_must_match_whole():
    """One symbol in ten is in doubt and flips, so nearly all positions agree, and no line does."""
    rng = np.random.default_rng(2)
    classes = rng.integers(3, 12, (40, 1, 40)) * (np.arange(40) % 4 == 0)
    logits, error = 10 * np.eye(12, dtype=np.float32)[classes], np.zeros((1, 40, 12))
    logits[:, :, 2, :3], error[0, 2, 2] = [0, 10, 9.8], 0.4
    result = judged(per_position((1, 40, 12)), with_error((1, 40, 12), error), logits)
    assert (result.measure, result.value, result.poor) == ("sequences", 0, True) and min(result.snr.values()) > 20


def test_background_does_not_hide_a_segmentation_that_differs():
    logits, error = np.zeros((40, 1, 16, 16, 3), np.float32), np.zeros((1, 16, 16, 3))
    logits[..., 0] = 8
    logits[:, :, :2, :5] = [0, 8, 0]
    logits[:, :, 2:4, :5], error[:, 2:4, :5, 2] = [0, 8, 7.8], 0.4
    result = judged(per_position((1, 16, 16, 3)), with_error((1, 16, 16, 3), error), logits)
    assert (result.measure, result.value, result.poor) == ("positions", 50, True)


def test_a_mask_of_gains_is_a_signal():
    graph = dense(np.random.default_rng(4).normal(0, 0.3, (64, 16)), "LOGISTIC")
    assert judged(graph, quantize(graph, [[sample] for sample in X])).measure == "snr"


def test_one_constant_output_among_several_is_a_collapse():
    """The second is 1000 plus a small reading, so it has over 50 dB without the reading."""
    b = Builder()
    x = b.input("x", (1, 16))
    level = b.op("ADD", b.dense(x, np.float32(WEIGHTS[:1] / 10)), 1000.0, name="level")
    graph = b.graph(b.dense(x, np.float32(WEIGHTS)), level)
    b = Builder()
    x = b.input("x", (1, 16))
    stuck = b.graph(b.dense(x, np.float32(WEIGHTS)), b.op("ADD", b.dense(x, np.zeros((1, 16), np.float32)), 1000.0))
    result = judged(graph, stuck, 4 * X)
    assert "`level` is constant" in result.ruin and result.snr["level"] > 50


def test_a_wild_sample_does_not_hide_a_constant_output():
    x = X.copy()
    x[50] = 9999
    b = Builder()
    dead_zone = b.graph(b.dense(b.op("RELU", b.op("ADD", b.input("x", (1, 16)), -50.0)), np.float32(WEIGHTS)))
    assert "constant" in judged(dense(WEIGHTS), dead_zone, x).ruin
