"""The schemas that recipes save with their models. A file may name one at any time."""

from lamina.recipes.anomalies.inputs import AnomalySchema
from lamina.recipes.forecasting.inputs import ForecastSchema

COMMANDS: dict[type, str] = {AnomalySchema: "anomalies", ForecastSchema: "forecast"}
"""The command that applies a model of each."""
