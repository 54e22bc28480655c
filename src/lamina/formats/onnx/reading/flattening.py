"""From ONNX's messages to one list of steps, with each function replaced by its body."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lamina.effort import spend
from lamina.errors import FormatError
from lamina.formats import limits
from lamina.formats.onnx.reading import contrib
from lamina.formats.onnx.reading.storage import Tensors, is_supported, onnx, type_code, type_name
from lamina.layers.operators.registry import PROVIDED
from lamina.layers.operators.steps import Step, definition_of

OLDEST_OPSET = 7

# Each level of graphs within graphs takes five levels of a native file's JSON.
_DEEPEST_GRAPH = 5
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_NO_NAMES = ("", "?", "*", "-1", "None", "none", "unknown")
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


class DeclaredInput(NamedTuple):
    """An input as the file declares it. A free size is its name, or None if it has none."""

    dtype: str
    sizes: tuple[int | str | None, ...]


@dataclass
class FlatGraph:
    """A model's computation. Every value has a name of its own.

    Attributes:
        outputs: The value behind each output's name.
        constants: The initializers, and the results of `Constant` nodes.
        initializers: Which of those are initializers.
        kinds: What PyTorch's exporter says that an initializer is, such as "PARAMETER".
        module_weights: The names of all the weights of the PyTorch module that it came from.
        titles: For a step's results, the name of its node.
    """

    inputs: dict[str, DeclaredInput] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    initializers: set[str] = field(default_factory=set)
    kinds: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    module_weights: list[str] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict)

    def unused(self, name: str) -> str:
        """A name like this one that no value has."""
        return name if name not in self.types else self.unused(f"{name}_{len(self.types)}")

    def add_constant(self, name: str, array: np.ndarray) -> str:
        name = self.unused(name)
        self.constants[name], self.types[name] = array, array.dtype.name
        return name


class _Scope(NamedTuple):
    """Where a node stands: in the model's graph, a graph within it, or a function's body.

    Attributes:
        names: What each name that is visible there is called in the flat graph.
        attributes: Those of the call, in a function.
    """

    names: MutableMapping[str, str]
    opsets: Mapping[str, int]
    steps: list[Step]
    attributes: Mapping[str, Any]
    prefix: str = ""
    calls: int = 0
    graphs: int = 0


def flatten(model: Any, tensors: Tensors) -> FlatGraph:
    """Raises a `FormatError` that lists all that is not supported."""
    return _Flattener(model, tensors).graph


def _opsets(imports: Iterable[Any]) -> dict[str, int]:
    return {"" if one.domain == "ai.onnx" else one.domain: one.version for one in imports}


class _Flattener:
    def __init__(self, model: Any, tensors: Tensors) -> None:
        self.graph, self._tensors = FlatGraph(), tensors
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._missing: dict[str, set[str]] = {}
        self._widened: set[str] = set()
        self._indices: set[str] = set()
        scope = _Scope({}, _opsets(model.opset_import), self.graph.steps, {})
        newest, opset = onnx.defs.onnx_opset_version(), scope.opsets.get("", OLDEST_OPSET)
        if not OLDEST_OPSET <= opset <= newest:
            remedy = "Upgrade the onnx package" if opset > newest else "Export it with a later one"
            raise FormatError(
                f"its opset is {opset}, not from {OLDEST_OPSET} to {newest}. {remedy}."
            )
        self._initializers(model.graph, scope)
        for value in model.graph.input:
            if value.name not in scope.names:
                self._input(value, scope)
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.initializer):
            if kind := {entry.key: entry.value for entry in value.metadata_props}.get(_KIND):
                self.graph.kinds[value.name] = kind
        self._nodes(model.graph.node, scope)
        self.graph.outputs = {y.name: self._value(y.name, scope) for y in model.graph.output}
        if self._missing:
            listed = (f"the {k} {', '.join(sorted(v))}" for k, v in sorted(self._missing.items()))
            raise FormatError(f"Lamina does not support {'; '.join(listed)}.")

    def _refuse(self, kind: str, name: str) -> None:
        self._missing.setdefault(kind, set()).add(name[:80])

    def _define(self, name: str, dtype: str, scope: _Scope) -> str:
        """An empty `dtype` follows from something that was refused already."""
        spend()
        if dtype and not is_supported(dtype):
            self._refuse("types", dtype.lower())
        scope.names[name] = unique = self.graph.unused(scope.prefix + name)
        self.graph.types[unique] = dtype
        return unique

    def _value(self, name: str, scope: _Scope) -> str:
        if name and name not in scope.names:
            raise FormatError(f"it uses {name!r:.80} before anything gives it. Use another copy.")
        if scope.names.get(name) in self._indices:
            self._refuse("operators", "MaxPool with indices")
        return name and scope.names[name]

    def _constant(self, name: str, tensor: Any, scope: _Scope) -> str:
        array, dtype = self._tensors.array(tensor)
        name = self._define(name, dtype, scope)
        if array is not None:
            self.graph.constants[name] = array
        if dtype != type_name(tensor.data_type):
            self._widened.add(name)
        return name

    def _initializers(self, graph: Any, scope: _Scope) -> None:
        self.graph.initializers |= {self._constant(t.name, t, scope) for t in graph.initializer}
        for sparse in graph.sparse_initializer:
            self._define(sparse.values.name, "sparse tensor", scope)

    def _input(self, value: Any, scope: _Scope) -> None:
        kind, tensor = value.type.WhichOneof("value") or "unknown", value.type.tensor_type
        dtype = type_name(tensor.elem_type) if kind == "tensor_type" else kind.removesuffix("_type")
        if kind == "tensor_type" and not tensor.HasField("shape"):
            raise FormatError(f"its input {value.name!r} has no shape. Declare one in the file.")
        sizes = tuple(
            size.dim_value
            if size.HasField("dim_value") and size.dim_value >= 0
            else (None if size.dim_param in _NO_NAMES else size.dim_param)
            for size in tensor.shape.dim
        )
        self.graph.inputs[self._define(value.name, dtype, scope)] = DeclaredInput(dtype, sizes)

    def _nodes(self, nodes: Iterable[Any], scope: _Scope) -> None:
        for node in nodes:
            spend()
            self._node(node, scope)

    def _node(self, node: Any, scope: _Scope) -> None:
        domain, name = "" if node.domain == "ai.onnx" else node.domain, node.op_type
        opset, inputs = scope.opsets.get(domain, 0), [self._value(x, scope) for x in node.input]
        attributes = {
            one.name: given
            for one in node.attribute
            if (given := scope.attributes.get(one.ref_attr_name) if one.ref_attr_name else one)
        }
        schema = (
            onnx.defs.get_schema(name, opset, domain)
            if onnx.defs.has(name, opset, domain)
            else None
        )
        if function := self._functions.get((node.domain, name, node.overload)):
            defaults = {one.name: one for one in function.attribute_proto}
            self._call(function, node, inputs, defaults | attributes, scope)
        elif domain == contrib.DOMAIN and (function := contrib.body(name, inputs, attributes)):
            self._call(function, node, inputs, {}, scope)
        elif schema and not domain and name == "Constant":
            (given,) = attributes.values()
            self._constant(node.output[0], _as_tensor(given), scope)
        elif schema and not domain and (name == "CastLike" or definition_of(name, opset)):
            self._step(schema, node, inputs, attributes, scope)
        elif schema and (function := self._body(schema, opset, node, inputs, attributes)):
            defaults = {
                k: v.default_value for k, v in schema.attributes.items() if v.default_value.type
            }
            self._call(function, node, inputs, defaults | attributes, scope)
        else:
            if not (schema and schema.has_context_dependent_function and not self._typed(inputs)):
                self._refuse("operators", f"{domain}.{name}" if domain else name)
            for graph in (one.g for one in attributes.values() if one.HasField("g")):
                self._subgraph(graph, scope)
            for output in node.output:
                self._define(output, "", scope)

    def _typed(self, names: Iterable[str]) -> bool:
        return all(is_supported(self.graph.types[name]) for name in names if name)

    def _body(
        self, schema: Any, opset: int, node: Any, inputs: list[str], attributes: Mapping[str, Any]
    ) -> Any:
        """The function that defines a standard operator, if one does."""
        if versions := [v for v in schema.function_opset_versions if v <= opset]:
            return onnx.FunctionProto.FromString(
                schema.get_function_with_opset_version(max(versions))
            )
        versions = [v for v in schema.context_dependent_function_opset_versions if v <= opset]
        if not versions or not self._typed(inputs):
            return None
        _check_arity(schema, node, inputs)
        call = onnx.NodeProto(op_type=node.op_type, input=inputs, output=node.output)
        for key, given in attributes.items():
            call.attribute.add().CopyFrom(given)
            call.attribute[-1].name = key
        types = [
            onnx.helper.make_tensor_type_proto(type_code(self.graph.types[x]), None)
            if x
            else onnx.TypeProto()
            for x in inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), call.SerializeToString(), [one.SerializeToString() for one in types]
        )
        return onnx.FunctionProto.FromString(body) if body else None

    def _call(
        self,
        function: Any,
        node: Any,
        inputs: list[str],
        attributes: Mapping[str, Any],
        scope: _Scope,
    ) -> None:
        limits.check_limit("it", scope.calls + 1, limits.MAX_DEPTH, "levels of functions")
        title = scope.prefix + (node.name or f"{node.op_type}_{len(self.graph.types)}")
        inner = scope._replace(
            names=dict.fromkeys(function.input, "")
            | dict(zip(function.input, inputs, strict=False)),
            opsets={**scope.opsets, **_opsets(function.opset_import)},
            attributes=attributes,
            prefix=f"{title[-200:]}/",
            calls=scope.calls + 1,
        )
        self._nodes(function.node, inner)
        results = [(y, own) for y, own in zip(node.output, function.output, strict=False) if y]
        scope.names.update((y, self._value(own, inner)) for y, own in results)
        if results and (first := scope.names[results[0][0]]) not in inputs:
            self.graph.titles[first] = title

    def _step(
        self, schema: Any, node: Any, inputs: list[str], given: Mapping[str, Any], scope: _Scope
    ) -> None:
        _check_arity(schema, node, inputs)
        attributes = {key: self._attribute(one, scope) for key, one in given.items()}
        names = list(node.output)
        while not names[-1]:
            names.pop()
        types = [self._result_type(schema, i, inputs, attributes) for i in range(len(names))]
        outputs = [
            y and self._define(y, dtype, scope) for y, dtype in zip(names, types, strict=True)
        ]
        operator, opset = node.op_type, scope.opsets[""]
        if operator != "DequantizeLinear" and self._widened.intersection(inputs):
            self._refuse("types", "int4")
        if operator == "CastLike":
            operator, inputs = "Cast", inputs[:1]
        attributes.pop("dtype", None)
        definition = definition_of(operator, opset)
        for key in attributes.keys() - (definition.arguments - PROVIDED if definition else set()):
            self._refuse("attributes", f"{operator}.{key}")
        if operator == "MaxPool":  # Exporters name the indices even if nothing reads them.
            self._indices.update(outputs[1:])
            outputs = outputs[:1]
        scope.steps.append(Step(operator, opset, inputs, outputs, attributes, types[0]))
        self.graph.titles |= dict.fromkeys(outputs, node.name and scope.prefix + node.name)

    def _result_type(
        self, schema: Any, index: int, inputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> str:
        types = self.graph.types
        if graph := attributes.get("body") or attributes.get("then_branch"):
            return types[graph["outputs"][index]]
        wanted = schema.outputs[min(index, len(schema.outputs) - 1)].type_str
        if code := next(filter(None, map(attributes.get, _TYPE_ATTRIBUTES)), None):
            return type_name(code)
        for i, name in enumerate(inputs):
            if name and schema.inputs[min(i, len(schema.inputs) - 1)].type_str == wanted:
                return types[name]
        if schema.name == "ConstantOfShape":
            return str(attributes["value"].dtype) if "value" in attributes else "float32"
        if schema.name in ("DequantizeLinear", "EyeLike"):
            return types[inputs[-1 if schema.name == "EyeLike" else 1]]
        constraints = {one.type_param_str: one.allowed_type_strs for one in schema.type_constraints}
        allowed = constraints.get(wanted, [wanted])
        only = "tensor(uint8)" if schema.name == "QuantizeLinear" else allowed[0]
        return type_name(onnx.TensorProto.DataType.Value(only[len("tensor(") : -1].upper()))

    def _attribute(self, attribute: Any, scope: _Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return self._subgraph(value, scope)
        if isinstance(value, onnx.TensorProto):
            array, dtype = self._tensors.array(value)
            if array is None:
                self._refuse("types", dtype.lower())
            return np.zeros(1) if array is None else array
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, bytes | int | float) for item in items):
            raise FormatError(f"its attribute {attribute.name!r:.80} is of an unknown kind.")
        spend(len(items) // 16)
        items = [item.decode() if isinstance(item, bytes) else item for item in items]
        return items if isinstance(value, list) else items[0]

    def _subgraph(self, graph: Any, scope: _Scope) -> dict[str, Any]:
        limits.check_limit("it", scope.graphs + 1, _DEEPEST_GRAPH, "levels of graphs within graphs")
        inner = scope._replace(names=ChainMap({}, scope.names), steps=[], graphs=scope.graphs + 1)
        self._initializers(graph, inner)
        types = [x.type.tensor_type.elem_type for x in graph.input]
        inputs = [
            self._define(x.name, type_name(code or onnx.TensorProto.FLOAT), inner)
            for x, code in zip(graph.input, types, strict=True)
        ]
        self._nodes(graph.node, inner)
        outputs = [self._value(y.name, inner) for y in graph.output]
        return {"inputs": inputs, "steps": inner.steps, "outputs": outputs}


def _check_arity(schema: Any, node: Any, inputs: Sequence[str]) -> None:
    required = [one.option == type(one.option).Single for one in schema.inputs]
    if (
        not schema.min_input <= len(inputs) <= schema.max_input
        or not all(name for name, needed in zip(inputs, required, strict=False) if needed)
        or not any(node.output)
        or len(node.output) > schema.max_output
    ):
        raise FormatError(
            f"its {node.op_type} node {node.name!r:.80} has the wrong number of inputs or outputs."
        )


def _as_tensor(attribute: Any) -> Any:
    """A `Constant` node's value, in whichever way it is spelled."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return value
    if attribute.name.startswith(("value_float", "value_int")):
        return onnx.numpy_helper.from_array(
            np.array(value, "f4" if "float" in attribute.name else "i8")
        )
    return onnx.TensorProto(data_type=onnx.TensorProto.STRING)
