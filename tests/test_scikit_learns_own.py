"""scikit-learn's own tests of its SGD classes, with ours in their place."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.conftest import SHARED

# Each reason, with the tests that fail for it. {0} is the class, and {1} is its form for sparse X.
EXPECTED_FAILURES = {
    "SGDRegressor": {
        "they pin an intercept that moves slowly on sparse data": [
            "test_late_onset_averaging_reached[{1}]",
            "test_sgd_averaged_computed_correctly[{1}]",
            "test_sgd_averaged_partial_fit[{1}]",
            "test_average_sparse[{1}]",
        ],
        "they accept the model of a run that has diverged": [
            "test_warm_start[optimal-{0}]",
            "test_warm_start[optimal-{1}]",
            "test_partial_fit_equal_fit[optimal-{0}]",
            "test_partial_fit_equal_fit[optimal-{1}]",
        ],
        "they expect one of scikit-learn's deprecation warnings": [
            "test_power_t_limits[{0}]",
            "test_power_t_limits[{1}]",
        ],
        "it expects one epoch not to converge": ["test_sgd_random_state[42-{0}]"],
    },
    "SGDClassifier": {
        "they pin an intercept that moves slowly on sparse data": [
            "test_late_onset_averaging_reached[{1}]",
            "test_average_binary_computed_correctly[{1}]",
            "test_sgd_multiclass_average[{1}]",
        ],
        "they expect one of scikit-learn's deprecation warnings": [
            "test_power_t_limits[{0}]",
            "test_power_t_limits[{1}]",
        ],
        "they expect partial_fit to refuse balanced classes": [
            "test_partial_fit_weight_class_balanced[{0}]",
            "test_partial_fit_weight_class_balanced[{1}]",
        ],
        "they read scikit-learn's internals": [
            "test_sgd_predict_proba_method_access[{0}]",
            "test_sgd_predict_proba_method_access[{1}]",
            "test_validation_mask_correctly_subsets",
        ],
        "it ranks two classes that both have a probability of 0": ["test_sgd_proba[{1}]"],
        "they expect the scale of sample weights to matter": [
            "test_weights_multiplied[{0}]",
            "test_weights_multiplied[{1}]",
        ],
        "they expect a poor fit to unbalanced classes": [
            "test_balanced_weight[{0}]",
            "test_balanced_weight[{1}]",
        ],
        "they pin the words of an error": [
            "test_underflow_or_overflow",
            "test_sgd_error_on_zero_validation_weight",
        ],
        "it expects the optimum to take over 100 epochs": [
            "test_multi_thread_multi_class_and_early_stopping"
        ],
        "it expects the default fit to depend on the seed": ["test_sgd_random_state[42-{0}]"],
    },
}


@pytest.mark.parametrize(("name", "n_passing"), [("SGDRegressor", 60), ("SGDClassifier", 110)])
def test_only_the_expected_ones_fail(shared, tmp_path, name, n_passing):
    options = ["-p", "swap_sgd", "-p", "no:cacheprovider", "--junitxml", "report.xml"]
    options += ["--pyargs", "sklearn.linear_model.tests.test_sgd"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        env=os.environ | {"PYTHONPATH": str(SHARED.parent / "tools"), "SWAP": name},
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    failed = {case.get("name") for case in cases if {"failure", "error"} & {e.tag for e in case}}
    expected = (test for tests in EXPECTED_FAILURES[name].values() for test in tests)
    present = {case.get("name") for case in cases}  # releases drop some
    assert failed == present & {test.format(name, f"Sparse{name}") for test in expected}
    assert len(cases) - len(failed) >= n_passing
