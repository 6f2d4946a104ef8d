import numpy as np
import pytest

from edgeport.graph.compare import same_result


@pytest.mark.parametrize("per_value", [False, True])
@pytest.mark.parametrize(
    ("expected", "actual", "same"),
    [([1, 2], [1, np.nan], False), ([1, np.nan], [1, 2], False), ([1, np.nan], [1, np.nan], False),
     ([1, -np.inf], [9, -np.inf], False), ([1, 2], [1, np.inf], False), ([1, -np.inf], [1.01, -np.inf], True),
     ([1, 1], [1], False), ([0, 0], [0, 0], True), ([], [], True)],
)  # fmt: skip
def test_nan_never_passes_and_infinity_matches_only_itself(expected, actual, same, per_value):
    assert same_result(np.float32(actual), np.float32(expected), 0.1, per_value=per_value) == same


def test_a_wrong_score_beside_large_coordinates_shows_value_by_value():
    expected, actual = np.float32([600, 0.9, 0.1, 0.2]), np.float32([600, 0.5, 0.1, 0.2])
    assert same_result(actual, expected, 1e-3)
    assert not same_result(actual, expected, 1e-3, per_value=True)


def test_the_mask_and_the_floor_excuse_only_what_they_name():
    expected, actual = np.float32([0, np.nan]), np.float32([0.005, 7])
    assert same_result(actual, expected, 0.1, floor=0.01, where=np.isfinite(expected))
    assert not same_result(actual, expected, 0.1, where=np.isfinite(expected))
    assert not same_result(actual, expected, 0.1, floor=0.01)
