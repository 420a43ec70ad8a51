import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, linear_model
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.FindingWarning")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [sw.LinearRegression(), sw.LogisticRegression()], ids=str)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_breast_cancer])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_c_gives_scikit_learns_model(load, class_weight):
    x, y = load(return_X_y=True)
    shared, weights = {"C": 0.5, "class_weight": class_weight}, 1 + np.arange(len(y)) % 3
    ours = sw.LogisticRegression(**shared).fit(x, y, weights)
    theirs = linear_model.LogisticRegression(**shared, solver="newton-cholesky", tol=1e-12).fit(x, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    np.testing.assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=1e-6)


def test_pipelines_and_grid_searches():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), sw.LogisticRegression()), {"logisticregression__alpha": [0.01, 100]}
    ).fit(*datasets.load_wine(return_X_y=True))
    assert search.best_params_ == {"logisticregression__alpha": 0.01}
    assert search.best_score_ > 0.95


def test_findings_are_warnings_in_the_users_names():
    x = pd.DataFrame({"a": [1, 2, 4, 7], "twice": [2, 4, 8, 14]})
    with pytest.warns(sw.FindingWarning, match=r"twice = 2 \* a"):
        assert sw.LinearRegression().fit(x, [1, 2, 4, 7]).coef_ == pytest.approx([1, 0])


@pytest.mark.parametrize("alpha", [0.0, 100.0])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused_even_under_a_zero_coefficient(alpha, bad):
    x, y = datasets.load_diabetes(return_X_y=True)
    fitted = sw.LinearRegression(alpha, l1_ratio=1).fit(x, y)
    x[7, 3] = bad
    with pytest.raises(sw.InputError, match=r"NaN|infinity"):
        fitted.predict(x)


def test_a_refit_on_an_array_forgets_the_names_of_a_frame():
    x, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
    fitted = sw.LinearRegression().fit(x, y).fit(x.to_numpy()[:, :3], y.to_numpy())
    assert (hasattr(fitted, "feature_names_in_"), fitted.n_features_in_) == (False, 3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_come_back_in_native_byte_order(n_classes):
    y = (np.arange(30) % n_classes).astype(">i4")
    assert sw.LogisticRegression(alpha=1).fit(np.arange(30.0)[:, None], y).classes_.dtype == np.int32


def test_select_from_model_keeps_what_a_lasso_keeps():
    x, y = datasets.load_diabetes(return_X_y=True)
    lassos = sw.LinearRegression(0.1, l1_ratio=1, standardize=False), linear_model.Lasso(0.1)
    ours, theirs = (SelectFromModel(lasso).fit(x, y).get_support().tolist() for lasso in lassos)
    assert ours == theirs


def test_class_weights_may_name_a_class_that_a_fold_lacks():
    x, y = (part[50:] for part in datasets.load_iris(return_X_y=True))
    spare, exact = ({1: 1, 2: 3} | more for more in ({0: 9}, {}))
    ours, theirs = (sw.LogisticRegression(class_weight=given).fit(x, y).coef_ for given in (spare, exact))
    np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(sw.InputError, match="has no value '0'"):
        sw.LogisticRegression(class_weight={0: 9, 1: 1}).fit(x, y)


def test_a_permutation_test_may_shuffle_a_series():
    x, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
    with pytest.warns(sw.FindingWarning, match="pandas indexes"):
        ours = permutation_test_score(sw.LinearRegression(), x, y, n_permutations=2)
    theirs = permutation_test_score(linear_model.LinearRegression(), x, y, n_permutations=2)
    np.testing.assert_allclose(ours[1], theirs[1])
