"""What the manual's reference promises to programs: signatures, named choices and flags.

Run this file to add what is new to the snapshot, and to write `docs/config.schema.json` again. It
refuses while anything in the snapshot is broken.
"""

import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import typer
import yaml

from lamina.cli.app import COMMANDS
from lamina.cli.config_schema import config_schema
from lamina.parts import families

SNAPSHOT = Path(__file__).with_name("released.json")
DOCS = Path(__file__).parents[2] / "docs"


class Entry(NamedTuple):
    """One object in the reference.

    A class that is only ever returned is shown without its constructor, and perhaps without its
    module. Those are then free to change.
    """

    name: str
    thing: object
    members: list[str]
    shows_signature: bool


def reference():
    for page in sorted((DOCS / "reference" / "api").glob("*.md")):
        for path, block in re.findall(
            r"^::: (\S+)\n((?:    .*\n)*)", page.read_text("utf-8"), re.M
        ):
            options = yaml.safe_load(block)["options"] if block else {}
            yield Entry(
                path if options.get("show_root_full_path", True) else path.rpartition(".")[2],
                pkgutil.resolve_name(path),
                options.get("members", []),
                options.get("merge_init_into_class", True),
            )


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


def member(cls, name):
    """A field without a default exists only as an annotation, and cannot be called."""
    annotated = any(name in inspect.get_annotations(base) for base in cls.__mro__)
    return None if annotated else signature(getattr(cls, name))


def described_attributes(thing):
    """Those under "Attributes:" in its docstring."""
    section = re.search(r"^Attributes:\n((?:    .*\n?)+)", inspect.getdoc(thing) or "", re.M)
    return re.findall(r"^    (\w+):", section[1], re.M) if section else []


def configurable_types(schema):
    """The names that a configuration file may give as a `type`."""
    if isinstance(schema, list):
        for one in schema:
            yield from configurable_types(one)
    elif isinstance(schema, dict):
        yield from schema.get("properties", {}).get("type", {}).get("enum", [])
        yield from configurable_types(list(schema.values()))


def flags(command):
    app = typer.Typer(add_completion=False)
    app.command()(command)
    for one in typer.main.get_command(app).params:
        default = "" if one.required else f"={one.default}"
        yield from (f"{name}{default}" for name in (*one.opts, *one.secondary_opts))


def surface():
    found, documented = {}, []
    for name, thing, members, shows_signature in reference():
        documented.append(thing)
        found[name] = signature(thing) if shows_signature else None
        arguments = {word.partition("=")[0] for word in found[name] or ()}
        found |= {f"{name}:{key}": None for key in {*described_attributes(thing)} - arguments}
        found |= {f"{name}:{key}": member(thing, key) for key in members}
    configurable = {*configurable_types(config_schema())}
    for family, base in families.items():
        for name, cls in base.members.items() if base.built_in else ():
            if cls in documented or name in configurable:
                found[f"{family} {name!r}"] = None if cls in documented else signature(cls)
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
    schema = subprocess.check_output([sys.executable, "-m", "lamina", "schema"])
    (DOCS / "config.schema.json").write_bytes(schema)
