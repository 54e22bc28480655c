"""`lm.anomalies`. `inputs` encodes rows or windows, and `recipe` trains on them and scores them."""

from lamina.recipes.anomalies.recipe import anomalies
from lamina.recipes.anomalies.result import Anomalies

__all__ = ["Anomalies", "anomalies"]
