"""Tells Griffe, which reads the source for the reference, what it cannot see there."""

import inspect
import sys

import griffe

import lamina
from lamina.parts import Part

_LAYER_OPTIONS = inspect.signature(lamina.Layer).parameters


class Examples(griffe.Extension):
    """Griffe takes a section for code only if it is headed in the plural."""

    def on_object(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


class Constructors(griffe.Extension):
    """A part's constructor is made from its fields at run time."""

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        live = getattr(sys.modules.get(cls.module.path), cls.name, None)
        if not (inspect.isclass(live) and issubclass(live, Part)):
            return
        is_layer = issubclass(live, lamina.Layer) and live is not lamina.Layer
        parameters = [
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[one.kind.name.lower()],
                default=None if one.default is one.empty else repr(one.default),
            )
            for name, one in inspect.signature(live).parameters.items()
            if not (is_layer and one == _LAYER_OPTIONS.get(name))
        ]
        if is_layer:
            parameters.append(griffe.Parameter("options", kind=griffe.ParameterKind.var_keyword))
        receiver = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
        constructor = griffe.Function(
            "__init__", parameters=griffe.Parameters(receiver, *parameters)
        )
        cls.set_member("__init__", constructor)
