"""Adds the table of operators to the page on opening ONNX models."""

import onnx

from lamina.formats.onnx.reading import contrib
from lamina.layers.operators import families  # noqa: F401  (it fills the table)
from lamina.layers.operators.registry import OPERATORS

_FAMILIES = {
    "elementwise": "arithmetic and activations",
    "windows": "convolutions and pooling",
    "control": "control flow",
    "quantization": "quantisation",
}


def _table() -> str:
    rows: dict[str, list[str]] = {"shapes": ["CastLike", "Constant"]}
    for name, definitions in OPERATORS.items():
        module = definitions[-1].function.__module__.rpartition(".")[2]
        rows.setdefault(_FAMILIES.get(module, module), []).append(name)
    native = {name for names in rows.values() for name in names}
    rows[f"from `{contrib.DOMAIN}`"] = list(contrib.OPERATORS)
    others = {
        s.name: s for s in onnx.defs.get_all_schemas() if not s.domain and s.name not in native
    }
    bodies = [n for n, s in others.items() if s.has_function or s.has_context_dependent_function]
    rows["by the standard's definition, where that needs only the above"] = bodies
    rows["**not supported**"] = [name for name in others if name not in bodies]
    lines = [f"| {family} | {', '.join(sorted(names))} |" for family, names in rows.items()]
    return "\n".join(["", "| family | operators |", "|---|---|", *lines, ""])


def on_page_markdown(markdown: str, page, **_: object) -> str:
    return markdown + _table() if page.file.src_uri == "importing/onnx.md" else markdown
