"""Real exports of scikit-learn pipelines, against scikit-learn's own predictions."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import onnxsmith
from tests.support.models import normal

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

TRAIN, TEST = normal(120, 6), normal(37, 6)
SIGNAL = TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2]
LABELS = {
    "two numbers": np.where(SIGNAL > 0, 7, 3),
    "four strings": np.array(["ant", "bee", "cat", "doe"])[np.digitize(SIGNAL, [-0.7, 0, 0.7])],
}
FEW = {"n_estimators": 7, "random_state": 0}


def run(estimator, x=TEST, **options):
    proto = to_onnx(estimator, None if options else x[:1], **options)
    return onnxsmith.compile(proto, target="reference").run({"X": x})


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "classifier",
    [
        DecisionTreeClassifier(max_depth=4, random_state=0),
        ensemble.RandomForestClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        make_pipeline(SelectKBest(k=3), preprocessing.Normalizer(), svm.SVC(probability=True)),
    ],
    ids=["tree", "forest", "boosting", "logistic", "svc"],
)
def test_labels_and_probabilities(classifier, labels):
    classifier.fit(TRAIN, LABELS[labels])
    label, maps = run(classifier)
    assert label.tolist() == classifier.predict(TEST).tolist()
    assert [list(row) for row in maps] == [classifier.classes_.tolist()] * len(TEST)
    probabilities = [list(row.values()) for row in maps]
    np.testing.assert_allclose(probabilities, classifier.predict_proba(TEST), atol=2e-5)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "classifier",
    [svm.LinearSVC(), *(svm.SVC(kernel=kernel) for kernel in ("linear", "poly", "sigmoid"))],
    ids=repr,
)
def test_labels_and_margins(classifier, labels):
    classifier.fit(TRAIN, LABELS[labels])
    label, scores = run(classifier)
    assert label.tolist() == classifier.predict(TEST).tolist()
    if isinstance(scores, list):
        scores = np.array([list(row.values()) for row in scores])
    margins = classifier.decision_function(TEST)
    np.testing.assert_allclose(scores[:, 0] if margins.ndim == 1 else scores, margins, atol=1e-4)


@pytest.mark.parametrize(
    ("regressor", "y"),
    [
        (linear_model.Ridge(), TRAIN[:, :2] * 3),
        (svm.SVR(), SIGNAL),
        (ensemble.ExtraTreesRegressor(**FEW), TRAIN[:, :2] * 3),
        (ensemble.GradientBoostingRegressor(**FEW), SIGNAL),
    ],
    ids=["ridge", "svr", "forest", "boosting"],
)
def test_regressors(regressor, y):
    (got,) = run(regressor.fit(TRAIN, y))
    np.testing.assert_allclose(got, regressor.predict(TEST).reshape(len(TEST), -1), atol=1e-5)


def test_one_class_svm():
    detector = svm.OneClassSVM().fit(TRAIN)
    label, score = run(detector)
    assert label.ravel().tolist() == detector.predict(TEST).tolist()
    np.testing.assert_allclose(score.ravel(), detector.decision_function(TEST), atol=1e-4)


@pytest.mark.parametrize(
    ("transformer", "prepare"),
    [
        (SimpleImputer(), lambda x: np.where(x > 1, np.nan, x)),
        (preprocessing.Binarizer(threshold=0.25), np.asarray),
        (preprocessing.RobustScaler(), np.asarray),
        (preprocessing.Normalizer("l1"), np.asarray),
        (preprocessing.OneHotEncoder(sparse_output=False), lambda x: np.sign(x).astype(np.int64)),
        (preprocessing.OrdinalEncoder(), lambda x: np.where(x > 0, "up", "down").astype(object)),
    ],
    ids=["imputer", "binarizer", "scaler", "normalizer", "one-hot", "ordinal"],
)
def test_transformers(transformer, prepare):
    transformer.fit(prepare(TRAIN))
    (got,) = run(transformer, prepare(TEST))
    np.testing.assert_allclose(got, transformer.transform(prepare(TEST)), atol=1e-6)


def test_dict_vectorizer():
    vectorizer = DictVectorizer(sparse=False).fit([{"a": 1.0, "c": 2.0}, {"b": 3.0}])
    kind = data_types.DictionaryType(
        data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    )
    row = {"c": 0.5, "a": 4.0, "unknown": 1.0}
    (got,) = run(vectorizer, row, initial_types=[("X", kind)])
    assert got.tolist() == vectorizer.transform([row]).tolist()


def test_text_vectorizer():
    vectorizer = TfidfVectorizer(ngram_range=(1, 2)).fit(["The cat sat.", "Cats? No, the dog sat"])
    texts = np.array(["the CAT, the dog sat", "nothing known", "no"], object)
    (got,) = run(vectorizer, texts, initial_types=[("X", data_types.StringTensorType([None]))])
    np.testing.assert_allclose(got, vectorizer.transform(texts).toarray(), atol=1e-6)
