"""A network's layers, shapes and counts as a table."""

from typing import Self

from lamina.evaluation.display import Table
from lamina.execution.feed import described
from lamina.network.blueprint import Blueprint


class Summary(str):
    """Text that also shows as a table at a prompt and in a notebook."""

    html: str

    @classmethod
    def of(cls, table: Table, footer: str) -> Self:
        summary = cls(f"{table.text()}\n{footer}")
        summary.html = f"<div>{table.html()}<p>{footer}</p></div>"
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summary(blueprint: Blueprint) -> Summary:
    rows = [
        [name, type(given).__name__, described(given.shape), "", "", ""]
        for name, given in blueprint.inputs.items()
    ]
    for node in blueprint.nodes:
        slots = blueprint.slots_of(node)
        keys = [f"{slot.key} {slot.param.shape}" for slot in slots] or [""]
        count, shape = f"{sum(slot.size for slot in slots):,}", blueprint.shapes[node.name]
        name = node.name if node.name == str(node.index) else f"{node.index} {node.name}"
        rows.append(
            [name, node.layer.title, described(shape), count, keys[0], ", ".join(node.sources)]
        )
        rows += [["", "", "", "", key, ""] for key in keys[1:]]
    header = ["layer", "type", "output", "parameters", "keys", "reads"][
        : 5 if blueprint.chain else 6
    ]
    frozen = sum(slot.size for slot in blueprint.slots if slot.param.frozen)
    statistics = sum(s.size for s in blueprint.slots if s.is_statistic and not s.param.frozen)
    counts = {
        "trainable": blueprint.size - frozen - statistics,
        "frozen": frozen,
        "statistics": statistics,
    }
    parts = ", ".join(f"{n:,} {kind}" for kind, n in counts.items() if n or kind == "trainable")
    table = Table(header, [row[: len(header)] for row in rows])
    return Summary.of(table, f"{blueprint.size:,} parameters: {parts}")
