"""The report on a network: its curves, evaluations, memory and layers."""

import math
from typing import Any

import numpy as np

from lamina.evaluation import Classification
from lamina.execution.feed import described
from lamina.layers.topology import Node
from lamina.layers.wrappers import Frozen, unwrapped
from lamina.training.report import charts
from lamina.training.report.findings import Findings
from lamina.training.report.layout import card, escaped, figure, page
from lamina.training.report.recorder import weights_of

_MOST_CURVES, _MOST_BARS = 8, 15
_PLOTTED_METRICS = ("iou", "accuracy", "precision", "recall", "f1", "rmse", "mae")
_HEADLINE_METRICS = ("iou", "accuracy", "f1", "rmse", "r2")


def render(found: Findings, title: str, status: str, refresh: float | None = None) -> str:
    """The whole file, plotting library included. It reloads itself every `refresh` seconds."""
    cards = [*_curves(found), *_evaluations(found), *_importance(found), *_memory(found)]
    return page(title, status, _tiles(found), cards, _network(found), _verdicts(found), refresh)


def _tiles(found: Findings) -> dict[str, str]:
    tiles = {}
    if "loss" in found.history:
        tiles["epochs"] = f"{len(found.history.loss):,}"
        tiles["training loss, last epoch"] = f"{found.history.loss[-1]:.4g}"
    for output, evaluation in found.evaluations.items():
        scores, baseline = evaluation.scores(), evaluation.baseline
        for name in (name for name in _HEADLINE_METRICS if name in scores):
            title = " ".join(filter(None, [found.evaluated_on, output, evaluation.title_of(name)]))
            style = ".1%" if name == "accuracy" else ".4g"
            if name in baseline:
                title += f", baseline {baseline[name]:{style}}"
            tiles[title] = format(scores[name], style)
    blueprint = found.net._blueprint
    frozen = sum(slot.size for slot in blueprint.slots if slot.param.frozen)
    tiles["parameters"] = f"{blueprint.size:,}"
    return tiles | ({"of them frozen": f"{frozen:,}"} if frozen else {})


def _verdicts(found: Findings) -> list[str]:
    verdicts = {output: one.verdict for output, one in found.evaluations.items()}
    return [f"{output}: {one}" if output else one for output, one in verdicts.items() if one]


def _curves(found: Findings) -> list[str]:
    history, points = found.history, found.recorder.table()
    cards = []
    if history or len(points):
        chart = charts.losses(found.epochs_at(points[:, 0]), points[:, 1], history)
        cards.append(card("Loss", "", figure(chart)))
    if names := [name for name in history if name.endswith(_PLOTTED_METRICS)]:
        shown = {_metric_title(found, name): history[name] for name in names}
        cards.append(card("Validation", "", figure(charts.metrics(shown, shown))))
    if len(points) and found.recorder.layers:
        nodes = found.net._blueprint.by_name
        titles = [_short_title(nodes[name]) for name in found.recorder.layers]
        chart = charts.ratios(points[:, 0], dict(zip(titles, points[:, 2:].T, strict=True)))
        cards.append(card("Update-to-parameter ratio", "about 0.001 is usual", figure(chart)))
    return cards


def _metric_title(found: Findings, name: str) -> str:
    """A name of the history, with its class if the metric is that of one class."""
    output, _, metric = name.removeprefix("val_").rpartition("_")
    evaluation = found.evaluations.get(output)
    return name.removesuffix(metric) + evaluation.title_of(metric) if evaluation else name


def _short_title(node: Node) -> str:
    return f"{node.index} {node.layer.title}" if node.name == str(node.index) else node.name


def _evaluations(found: Findings) -> list[str]:
    cards = []
    for output, evaluation in found.evaluations.items():
        of = f" of {output}" if output else ""
        note = f"{found.evaluated_on} data, n = {evaluation.count:,}"
        if (
            isinstance(evaluation, Classification)
            and len(evaluation.classes) <= charts.MOST_CLASSES
        ):
            cards.append(card(f"Confusion matrix{of}", note, figure(charts.confusion(evaluation))))
        tables = evaluation._repr_html_()
        cards.append(card(f"Metrics{of}", note, f"<div class='tables'>{tables}</div>"))
        if isinstance(evaluation, Classification):
            cards += _probabilities(evaluation, of)
    return cards


def _probabilities(evaluation: Classification, of: str) -> list[str]:
    """The curves of the positive class, or else of the commonest ones, and the calibration."""
    error = f"mean gap {evaluation.calibration_error:.3f}"
    cards = [card(f"Calibration{of}", error, figure(charts.calibration(evaluation.calibration())))]
    if math.isnan(roc_auc := evaluation.roc_auc):
        return cards
    support = evaluation.per_class["support"]
    commonest = [at for at in np.argsort(-support, kind="stable") if support[at]][:_MOST_CURVES]
    names = [evaluation.classes[at] for at in commonest]
    if evaluation.positive is not None:
        names = [evaluation.positive]
    curves = {name: evaluation.curve(name) for name in names}
    some = "; the commonest classes" if np.count_nonzero(support) > _MOST_CURVES else ""
    precision = f"average precision {evaluation.pr_auc:.3f}{some}"
    return [
        card(f"ROC curve{of}", f"area {roc_auc:.3f}{some}", figure(charts.roc(curves))),
        card(f"Precision and recall{of}", precision, figure(charts.precision_recall(curves))),
        *cards,
    ]


def _importance(found: Findings) -> list[str]:
    if not found.importance:
        return []
    shown = dict(list(found.importance.items())[:_MOST_BARS])
    note = f"when each is shuffled in the {found.shuffled_in or found.evaluated_on} data"
    return [card("Importance of the columns", note, figure(charts.importance(shown)))]


def _memory(found: Findings) -> list[str]:
    if found.memory is None:
        return []
    plan, batch = found.memory
    sizes = {**plan, "parameters": plan.parameter_bytes}
    chart = charts.memory(sizes, [_size(count) for count in sizes.values()])
    return [card("Memory plan", f"{_size(sum(sizes.values()))} to train {batch}", figure(chart))]


def _size(count: int) -> str:
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:.4g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _network(found: Findings) -> str:
    blueprint, params = found.net._blueprint, found.net.params
    weights, updates = weights_of(blueprint), found.recorder.updates()
    header = ["layer", "type", "reads", "output", "parameters", "weights", "latest update"]
    rows: list[tuple[str, list[Any]]] = [
        ("input", [escaped(name), type(given).__name__, "", described(given.shape), "", "", ""])
        for name, given in blueprint.inputs.items()
    ]
    for node in blueprint.nodes:
        slots = blueprint.slots_of(node)
        mark = _frozen_mark(node, [slot.param.frozen for slot in slots])
        values = [params[slot.span] for slot in weights.get(node.name, ())]
        colour = charts.GREY if mark == "frozen" else charts.BLUE
        update = updates.get(node.name)
        cells = [
            escaped(node.name) + (mark and f" <mark>{mark}</mark>"),
            escaped(node.layer.title),
            escaped(", ".join(node.sources)),
            described(blueprint.shapes[node.name]),
            f"{sum(slot.size for slot in slots):,}" if slots else "",
            figure(charts.histogram(np.concatenate(values), colour)) if values else "",
            figure(charts.histogram(update, charts.ORANGE)) if np.any(update) else "",
        ]
        rows.append(("frozen" if mark == "frozen" else "layer", cells))
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "".join(
        f"<tr class='{kind}'>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        for kind, cells in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _frozen_mark(node: Node, frozen_slots: list[bool]) -> str:
    if any(isinstance(layer, Frozen) for layer in unwrapped(node.layer)):
        return "frozen"
    return "partly frozen" if any(frozen_slots) else ""
