"""Other libraries' models, with their defaults. Each gives its predictions for the test rows."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

MOST_BOOSTED_CATEGORIES = 255


def _text_columns(x: Any) -> list[str]:
    return [name for name in x if x[name].dtype.kind not in "biuf"]


def _predicted(model: Any, x: Any, y: Any, test: Any, classifies: bool) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, y)
        return model.predict_proba(test) if classifies else model.predict(test)


def linear(x: Any, y: Any, test: Any, classifies: bool) -> np.ndarray:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    text = _text_columns(x)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text),
        remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
    )
    model = (
        LogisticRegressionCV(scoring="neg_log_loss", max_iter=200)
        if classifies
        else RidgeCV(np.logspace(-3, 4, 15))
    )
    return _predicted(make_pipeline(columns, model), x, y, test, classifies)


def _categorical(x: Any, test: Any, most: int | None = None) -> tuple[Any, Any]:
    import pandas as pd

    x, test = x.copy(), test.copy()
    for name in _text_columns(x):
        known = x[name].value_counts().index[:most]
        for part in x, test:
            part[name] = pd.Categorical(part[name].where(part[name].isin(known)), known)
    return x, test


def boosting(x: Any, y: Any, test: Any, classifies: bool, early_stopping: bool) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    x, test = _categorical(x, test, MOST_BOOSTED_CATEGORIES)
    return _predicted(kind(early_stopping=early_stopping, random_state=0), x, y, test, classifies)


def lightgbm(x: Any, y: Any, test: Any, classifies: bool) -> np.ndarray:
    from lightgbm import LGBMClassifier, LGBMRegressor

    x, test = _categorical(x, test)
    model = (LGBMClassifier if classifies else LGBMRegressor)(verbose=-1)
    return _predicted(model, x, y, test, classifies)


def catboost(x: Any, y: Any, test: Any, classifies: bool) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = _text_columns(x)
    x, test = (part.fillna(dict.fromkeys(text, "")) for part in (x, test))
    kind = CatBoostClassifier if classifies else CatBoostRegressor
    model = kind(cat_features=text, verbose=False, allow_writing_files=False, thread_count=1)
    return _predicted(model, x, y, test, classifies)


Peer = Callable[[Any, Any, Any, bool], np.ndarray]

# The best of these on each table's test rows is the reference.
SCIKIT_LEARN: dict[str, Peer] = {
    "linear": linear,
    "boosting": partial(boosting, early_stopping=False),
    "boosting, stopped": partial(boosting, early_stopping=True),
}
PEERS: dict[str, Peer] = SCIKIT_LEARN | {"LightGBM": lightgbm, "CatBoost": catboost}
