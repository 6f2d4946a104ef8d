import json
from dataclasses import replace

import numpy as np
import pytest

from edgeport.evaluate import agreement
from edgeport.graph import Builder
from edgeport.heads import Classifier
from edgeport.heads.record import Extra
from edgeport.quantize import quantize
from tests.evaluate.harness import SIZE, always_finding, dense

WEIGHTS = np.random.default_rng(0).normal(size=(10, 16))
SAMPLES = [[x] for x in np.random.default_rng(1).normal(size=(40, 1, 16)).astype(np.float32)]
PICTURES = [[np.zeros((1, SIZE, SIZE, 3), np.float32)]]
BOXES = np.array([[12 * column, 12 * row, 12 * column + 10, 12 * row + 10] for row in range(5) for column in range(5)])
LASTS = [None, "SOFTMAX", "LOGISTIC"]


def classifier(count=10):
    return Classifier(names=tuple(map(str, range(count))))


@pytest.mark.parametrize("last", LASTS)
@pytest.mark.parametrize("gain", [1e-4, 1, 5])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_a_good_model_never_collapses(last, gain, count):
    graph = dense(gain * WEIGHTS, last)
    head = classifier() if last == "SOFTMAX" else None
    result = agreement(graph, quantize(graph, SAMPLES), head, SAMPLES[:count])
    assert not result.collapsed and not result.poor


def test_a_softmax_too_flat_for_int8_is_no_collapse():
    graph = dense(np.random.default_rng(2).normal(0, 0.02, (1000, 16)), "SOFTMAX")
    rounded_to_zero = dense(np.zeros((1000, 16)))
    result = agreement(graph, rounded_to_zero, classifier(1000), SAMPLES)
    assert min(result.snr.values()) < 1 and not result.collapsed
    assert not agreement(graph, quantize(graph, SAMPLES), classifier(1000), SAMPLES).collapsed


@pytest.mark.parametrize("last", LASTS)
@pytest.mark.parametrize("wrong", [WEIGHTS[::-1], WEIGHTS[:1].repeat(10, axis=0) * 1e-3])
@pytest.mark.parametrize("count", [2, 40])
def test_a_ruined_model_always_does(last, wrong, count):
    head = classifier() if last == "SOFTMAX" else None
    assert agreement(dense(WEIGHTS, last), quantize(dense(wrong, last), SAMPLES), head, SAMPLES[:count]).collapsed


def test_a_model_that_gives_only_its_biases_has_collapsed():
    graphs = [dense(WEIGHTS), dense(0 * WEIGHTS)]
    for graph in graphs:
        graph.ops[0].inputs[2].data = np.linspace(-12, 12, 10, dtype=np.float32)
    assert agreement(*graphs, None, SAMPLES).collapsed


def test_scores_lost_beside_boxes_are_a_collapse():
    b = Builder()
    y = b.dense(b.input("x", (1, 16)), WEIGHTS.astype(np.float32))
    graph = b.graph(b.concat([b.op("MUL", b.op("LOGISTIC", y), 640.0), b.op("LOGISTIC", y)]))
    result = agreement(graph, quantize(graph, SAMPLES), None, SAMPLES)
    assert result.value > 25 and result.collapsed


def test_signal_to_noise():
    result = agreement(dense(WEIGHTS), dense(1.01 * WEIGHTS), None, SAMPLES)
    assert result.value == pytest.approx(40, abs=0.01) and str(result) == "40.0 dB signal to noise (40 samples)"


def test_top1_agreement():
    other = WEIGHTS + np.random.default_rng(3).normal(0, 0.2, WEIGHTS.shape)
    same = sum((WEIGHTS @ x[0][0]).argmax() == (other @ x[0][0]).argmax() for x in SAMPLES)
    result = agreement(dense(WEIGHTS, "SOFTMAX"), dense(other, "SOFTMAX"), classifier(), SAMPLES)
    assert (result.measure, result.agreed, result.total) == ("top1", same, 40) and same < 40


def compare_detectors(scores, other_scores, other_boxes=BOXES):
    graph, head = always_finding(BOXES, np.reshape(scores, (-1, 1)))
    return agreement(graph, always_finding(other_boxes, np.reshape(other_scores, (-1, 1)))[0], head, PICTURES)


def test_detections_that_are_missed_or_invented_count_against():
    result = compare_detectors([0.9] * 12 + [0.26, 0.3, 0.1] + [0] * 10, [0.9] * 12 + [0.24, 0.1, 0.3] + [0] * 10)
    assert (result.measure, result.agreed, result.total, result.collapsed) == ("detections", 13, 15, False)


def test_a_detector_that_finds_nothing_has_not_collapsed():
    result = compare_detectors(np.linspace(0, 1e-3, 25), np.zeros(25))
    assert result.measure == "snr" and not result.collapsed


def test_a_detector_with_wrong_scores_or_boxes_has():
    scores = [0.1] * 3 + [0.001] * 22
    assert "scores" in compare_detectors(scores, scores[::-1]).ruin
    assert "boxes" in compare_detectors(scores, scores, BOXES + 4).ruin


def test_ruined_masks_are_a_collapse_though_boxes_agree():
    prototypes = np.random.default_rng(4).normal(size=(SIZE, SIZE, 1))
    graph, head = always_finding(BOXES[:1], [[0.9]], Extra("mask"), [[1]], prototypes)
    other, _ = always_finding(BOXES[:1], [[0.9]], Extra("mask"), [[1]], prototypes[::-1])
    result = agreement(graph, other, head, PICTURES)
    assert result.value == 100 and result.collapsed


def test_generated_samples_show_a_collapse_but_give_no_figure():
    result = agreement(dense(WEIGHTS), dense(-WEIGHTS), None, SAMPLES, generated=True)
    assert result.collapsed and result.value is None and str(result) == "not measured"
    assert "value" not in result.to_json() and "value" in json.loads(
        json.dumps(replace(result, measured=True).to_json())
    )
