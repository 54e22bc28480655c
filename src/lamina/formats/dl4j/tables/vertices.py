"""The vertices of a graph that are not layers."""

from typing import Any

from lamina.formats.dl4j.json_object import Json, JsonObject
from lamina.formats.dl4j.links import Link, choice, ignored, implied, key, keys, preferred
from lamina.formats.dl4j.tables.layer_table import IMAGE, LAYERS, SERIES, VECTOR
from lamina.formats.dl4j.tables.layer_table import LayerEntry as Entry
from lamina.layers import merging, rearranging, series
from lamina.layers.norms import L2Normalize
from lamina.layers.scaling import ScaleBy, ShiftBy

_JOINING = preferred(needs_all_masks=True)
OPERATIONS = {
    "Add": merging.Add,
    "Subtract": merging.Subtract,
    "Product": merging.Multiply,
    "Average": merging.Average,
    "Max": merging.Maximum,
}
# The key by which a vertex names the network input whose mask or length it uses.
NAMED_INPUT: dict[type, str] = {
    series.DuplicateToSeries: "inputName",
    series.LastStep: "maskArrayInputName",
    series.ReverseTime: "maskArrayInputName",
}


def _read_reversal(source: JsonObject) -> Json:
    return {"ignore_mask": not source.get("maskArrayInputName", None)}


def _merge_axis(layer: merging.Merge, inputs: Any, output: Any) -> Json:
    channels = 1 if output.channels_first else len(output)
    return {"mergeAxis": channels if layer.axis is None else layer.axis % (len(output) + 1)}


LAYERS.add(
    *(
        Entry("graph.ElementWiseVertex", part, _JOINING, when={"op": name})
        for name, part in OPERATIONS.items()
    ),
    Entry("graph.L2NormalizeVertex", L2Normalize, key("eps"), key("axes", "dimension", read=tuple)),
    Entry("graph.L2Vertex", merging.L2Distance, key("eps")),
    Entry(
        "graph.MergeVertex",
        merging.Merge,
        [key("axis", "mergeAxis", default=1), _JOINING, ignored(modified=True)],
        sized=_merge_axis,
    ),
    Entry("graph.PoolHelperVertex", rearranging.PoolHelper, ranks=IMAGE),
    Entry(
        "graph.ReshapeVertex",
        rearranging.ReshapeBatch,
        [key("shape", "newShape"), choice("order", "reshapeOrder", {"c": "C", "f": "F"}, "c")],
        ignored("maskShape"),
    ),
    Entry("graph.ScaleVertex", ScaleBy, key("factor", "scaleFactor")),
    Entry("graph.ShiftVertex", ShiftBy, key("offset", "shiftFactor")),
    Entry("graph.StackVertex", rearranging.Stack, _JOINING),
    Entry(
        "graph.SubsetVertex",
        rearranging.Subset,
        [key("start", "from"), key("stop", "to", None, lambda to: to + 1, lambda stop: stop - 1)],
        implied(axis=1),
    ),
    Entry("graph.UnstackVertex", rearranging.Unstack, keys(index="from", count="stackSize")),
    Entry("graph.rnn.DuplicateToTimeSeriesVertex", series.DuplicateToSeries, ranks=VECTOR),
    Entry("graph.rnn.LastTimeStepVertex", series.LastStep, ranks=SERIES),
    Entry(
        "graph.rnn.ReverseTimeSeriesVertex",
        series.ReverseTime,
        Link(("ignore_mask",), _read_reversal, lambda layer: {}),
        ranks=SERIES,
    ),
)
