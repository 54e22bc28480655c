"""The report: one HTML file on a network and its training.

`recorder` gathers a run's curves, `charts` describes them for Plotly, `page` and `forecasts` choose
what to show, `layout` makes the HTML, and `listener` decides when to write it.
"""

from lamina.training.report.listener import Report

__all__ = ["Report"]
