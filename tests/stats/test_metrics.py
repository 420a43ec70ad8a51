import numpy as np
import pytest
from sklearn import metrics

import slopewise as sw


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_logistic_quality_matches_scikit_learn(weighted, ties, threshold):
    rng = np.random.default_rng(0)
    x = rng.normal(size=70_000).round(0 if ties else 12)
    y, weights = x + rng.logistic(size=len(x)) > 1, rng.uniform(0.1, 2, len(x)) if weighted else None
    model = sw.fit(x, y)
    chance, given = model.predict_proba(x)[:, 1], {"sample_weight": weights}
    called = model.predict(x, threshold=threshold)
    wanted = {
        "auc": metrics.roc_auc_score(y, chance, **given),
        "log_loss": metrics.log_loss(y, chance, **given),
        "brier": metrics.brier_score_loss(y, chance, **given),
        "accuracy": metrics.accuracy_score(y, chance > threshold, **given),
        "precision": metrics.precision_score(y, called, **given),
        "recall": metrics.recall_score(y, called, **given),
        "f1": metrics.f1_score(y, called, **given),
    }
    ours = model.evaluate(x, y, weights=weights, threshold=threshold)
    assert {name: ours[name] for name in wanted} == pytest.approx(wanted)
    np.testing.assert_allclose(ours["confusion"], metrics.confusion_matrix(y, called, **given))


def test_softmax_and_linear_quality_match_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70_000, 3))
    labels, amounts = (x + rng.gumbel(size=x.shape)).argmax(axis=1), 1e9 + x[:, 0] + rng.normal(size=len(x))
    softmax, linear = sw.fit(x, labels), sw.fit(x, amounts)
    assert softmax.to_dict()["f1"] == pytest.approx(
        metrics.f1_score(labels, softmax.predict(x), average="macro")
    )
    assert softmax.to_dict()["brier"] == pytest.approx(
        metrics.brier_score_loss(labels, softmax.predict_proba(x))
    )
    assert softmax.to_dict()["baseline_accuracy"] == np.bincount(labels).max() / len(x)
    assert linear.to_dict()["r2"] == pytest.approx(metrics.r2_score(amounts, linear.predict(x)))
    assert linear.to_dict()["mae"] == pytest.approx(metrics.mean_absolute_error(amounts, linear.predict(x)))


def test_the_auc_of_many_tied_rows_is_exact_on_several_threads():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, (120_000, 1))
    y = rng.random(len(x)) < 0.2 + x[:, 0] / 50
    assert sw.fit(x, y, threads=2).to_dict()["auc"] == pytest.approx(metrics.roc_auc_score(y, x), abs=1e-12)
