"""Networks as scikit-learn estimators. They need the `sklearn` extra."""

from lamina.extras import require

require("sklearn", "sklearn")

from lamina.sklearn.outliers import OutlierDetector  # noqa: E402
from lamina.sklearn.supervised import Classifier, Regressor  # noqa: E402

__all__ = ["Classifier", "OutlierDetector", "Regressor"]
