"""`lamina generate`."""

import io
import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

import lamina as lm
from lamina.cli import options
from lamina.cli.output import tell
from lamina.evaluation.display import printable


def generate(
    model: options.Model,
    prompt: Annotated[
        str, Argument(metavar="PROMPT", help="The text to answer or continue, or - to read it.")
    ],
    tokens: Annotated[int, Option(min=0, metavar="N", help="The most new tokens.")] = 256,
    temperature: Annotated[
        float | None, Option(min=0, metavar="T", help="Sample. 0 takes the likeliest token.")
    ] = None,
    top_k: Annotated[
        int | None, Option(min=1, metavar="K", help="Sample among the K likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", help="Sample among the likeliest that add up to P.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Makes sampling repeat.")] = None,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End before this text; may be repeated.")
    ] = None,
    chat: Annotated[
        bool, Option("--chat", help="Send the prompt as a user's message, by the chat template.")
    ] = False,
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system message, which implies --chat.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Print a language model's continuation of a prompt, as it comes."""
    net = options.load(model, None, None)
    if prompt == "-" and isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    given: Any = sys.stdin.read().removesuffix("\n") if prompt == "-" else prompt
    if chat or system is not None:
        given = [{"role": "user", "content": given}]
        given = given if system is None else [{"role": "system", "content": system}, *given]
    sampling: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    pieces = net.generate(given, tokens, seed=seed, stop=stop or (), stream=True, **sampling)
    for piece in pieces:
        if not as_json:
            # What a model writes must not steer the terminal.
            print(printable(piece, keep="\t\n"), end="", flush=True)
    text: lm.Generated = pieces.result
    if as_json:
        counts = {"prompt_tokens": text.prompt_tokens, "tokens": len(text.tokens)}
        print(json.dumps({"text": text, **counts, "finish_reason": text.finish_reason}))
        return
    print()
    if isinstance(given, str) and getattr(net.schema, "chat_template", None):
        tell("note: This model has a chat template. For an answer to the prompt, add --chat.")
