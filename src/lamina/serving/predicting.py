"""POST /predict."""

from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from lamina.data.texts.schema import TextSchema
from lamina.execution.outputs import unwrap_single
from lamina.layers.signal import ExampleShape
from lamina.serving.encoders import JsonSchema, TextEncoder
from lamina.serving.limits import RequestError
from lamina.serving.page import documented
from lamina.serving.parsing import parsed_object
from lamina.serving.runner import Job
from lamina.serving.service import Service


def add_routes(router: APIRouter, service: Service) -> None:
    blueprint, encoder, schema = service.blueprint, service.encoder, service.schema
    classes = {"classes": schema.classes} if schema and schema.classes else {}
    shapes = {name: blueprint.shapes[name] for name in blueprint.outputs}
    per_token = isinstance(encoder, TextEncoder) and any(one.series for one in shapes.values())
    tokenizer = schema if per_token and isinstance(schema, TextSchema) else None

    def read(body: bytes) -> Job:
        fields = parsed_object(body)
        if unknown := fields.keys() - {"inputs"}:
            raise RequestError(min(unknown), 'This field is not supported. Send {"inputs": [...]}.')
        return Job(encoder.encode(fields.get("inputs"), "inputs"), "inputs")

    def write(job: Job, outputs: list[dict[str, np.ndarray]]) -> dict[str, Any]:
        rows = [{name: y.tolist() for name, y in one.items()} for one in outputs]
        answer = {"outputs": [unwrap_single(row) for row in rows], **classes}
        if tokenizer is None:
            return answer
        ids = (next(iter(example.values())) for example in job.examples)
        return answer | {"tokens": list(map(tokenizer.names_of, ids))}

    item = encoder.json_schema() | {"description": encoder.description}
    inputs = {"type": "array", "items": item, "minItems": 1, "maxItems": service.limits.batch}
    row = {name: _array_schema(shape) for name, shape in shapes.items()}
    output = unwrap_single(row) if len(row) == 1 else {"type": "object", "properties": row}
    answer = {"outputs": {"type": "array", "items": output}}
    if classes:
        answer["classes"] = {
            "type": "array",
            "items": {"type": "string", "enum": classes["classes"]},
        }
    if tokenizer:
        answer["tokens"] = {"type": "array", "description": "Each text's tokens, one for each step"}
    sample = encoder.sample()
    extra = documented(
        {"type": "object", "properties": {"inputs": inputs}, "required": ["inputs"]},
        {"inputs": [] if sample is None else [sample]},
        {"type": "object", "properties": answer},
    )

    @router.post("/predict", openapi_extra=extra)
    async def predict(request: Request) -> Response:
        """The model's outputs, with a row for each example."""
        job = await service.decoded(read, request.scope["body"])
        outputs = await service.batcher.outputs(job)
        values = sum(y.size for one in outputs for y in one.values())
        return await service.response(lambda: write(job, outputs), values)


def _array_schema(shape: ExampleShape) -> JsonSchema:
    schema: JsonSchema = {"type": "number"}
    for size in reversed(shape.outside):
        schema = {"type": "array", "items": schema}
        schema |= {"minItems": size, "maxItems": size} if size else {}
    return schema
