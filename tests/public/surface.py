"""What Lamina offers to programs: signatures, named choices and command-line flags.

Run this file to add what is new to the snapshot. It refuses while anything in there is broken.
"""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import typer

from lamina.cli.app import COMMANDS
from lamina.execution import inference, stream
from lamina.inspection import footprint, profiling, summary, view
from lamina.network import options
from lamina.parts import Part, families
from lamina.training import history

SNAPSHOT = Path(__file__).with_name("released.json")
MODULES = (
    "activations backends.native data dl4j evaluation initializers losses memory noise sklearn"
)
RETURNED = [
    footprint.MemoryPlan,
    history.History,
    inference.Predictor,
    profiling.Profile,
    stream.Stream,
    summary.Summary,
    view.LayerView,
]
INTERNAL = {"Layer": {"apply"}, "Schema": {"load"}, "Examples": {"rows", "source"}}
PAGES = (
    page
    for page in (Path(__file__).parents[2] / "docs").rglob("*.md")
    if page.stem != "architecture"
)
MANUAL = "\n".join(page.read_text() for page in PAGES)


def signature(thing):
    """As in Python, such as "x, y=None, *, mask=None". What cannot be called gives None."""
    if not (inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing)):
        return None
    if inspect.isclass(thing) and issubclass(thing, BaseException):
        return None
    listed = []
    for one in inspect.signature(thing).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(word[0] == "*" for word in listed):
            listed.append("*")
        listed.append(str(one.replace(annotation=one.empty)))
    return listed


def members(cls):
    """Those that the manual names, in the class that first has them."""
    if issubclass(cls, Part) and cls not in families.values():
        return
    for name in {*vars(cls)} - INTERNAL.get(cls.__name__, set()):
        inherited = any(hasattr(base, name) for base in cls.__bases__)
        named = re.search(rf"(\.|`|def ){name}\b", MANUAL) and not name.startswith("_")
        if (
            named and not inherited and name not in getattr(cls, "_fields", ())
        ) or name == "__call__":
            yield name, signature(getattr(cls, name))


def flags(command):
    app = typer.Typer(add_completion=False)
    app.command()(command)
    for one in typer.main.get_command(app).params:
        default = "" if one.required else f"={one.default}"
        yield from (f"{name}{default}" for name in (*one.opts, *one.secondary_opts))


def surface():
    found, exported = {"options of a network": signature(options.Options)}, []
    for module in ["lamina", *(f"lamina.{name}" for name in MODULES.split())]:
        for name in importlib.import_module(module).__all__:
            thing = getattr(sys.modules[module], name)
            found[f"{module}.{name}"] = signature(thing)
            if inspect.isclass(thing):
                exported.append(thing)
                found |= {f"{module}.{name}:{key}": value for key, value in members(thing)}
    for cls in RETURNED:
        found |= {f"{cls.__name__}:{key}": value for key, value in members(cls)}
    for family, base in families.items():
        if base.built_in:
            for name, cls in base.members.items():
                found[f"{family} {name!r}"] = None if cls in exported else signature(cls)
    for command in COMMANDS:
        listed = list(flags(command))
        arguments = [word for word in listed if word[0] != "-"]
        found[f"$ lamina {command.__name__}"] = [*arguments, "*", *sorted({*listed} - {*arguments})]
    return found


def accepts_calls_to(new, old):
    """Whether every call that `old` took means the same to `new`."""
    if old is None or new is None:
        return old is new
    count = next((i for i, word in enumerate(old) if word[0] == "*"), len(old))
    added = [word for word in new if word not in old and word[0] != "*"]
    return (
        new[:count] == old[:count]
        and all(word in new or word == "*" for word in old)
        and all("=" in word for word in added)
    )


def broken(released, current):
    return [
        f"{name}: {old} is now {current.get(name, 'gone')}"
        for name, old in released.items()
        if name not in current or not accepts_calls_to(current[name], old)
    ]


if __name__ == "__main__":
    current = surface()
    if faults := broken(json.loads(SNAPSHOT.read_text()), current):
        sys.exit("\n".join(faults))
    lines = (f"{json.dumps(name)}: {json.dumps(current[name])}" for name in sorted(current))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
