"""Forecasts beside AutoETS, and anomalies beside IsolationForest."""
