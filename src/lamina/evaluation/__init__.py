"""Metrics, accumulated batch by batch."""

from lamina.evaluation.base import Evaluation
from lamina.evaluation.classification import Classification
from lamina.evaluation.multilabel import MultiLabel
from lamina.evaluation.regression import Regression
from lamina.evaluation.segmentation import Segmentation

__all__ = ["Classification", "Evaluation", "MultiLabel", "Regression", "Segmentation"]
