"""scikit-learn's models, made to take the same data frames as ours."""

from typing import Any

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

_TEXT = make_column_selector(dtype_exclude="number")


def one_hot() -> Any:
    """Text becomes indicators. Numbers are standardised, with the mean for a missing one."""
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), _TEXT),
        remainder=make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()),
    )


def on_numbers(model: Any) -> Any:
    return make_pipeline(one_hot(), model)


def gradient_boosting(**settings: Any) -> Any:
    """Boosted trees on category codes, standing in for the papers' XGBoost."""
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=255)
    return make_pipeline(
        make_column_transformer((codes, _TEXT), remainder="passthrough"),
        HistGradientBoostingClassifier(random_state=0, **settings),
    )
