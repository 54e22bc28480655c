"""What `generate` gives, and how tokens become text as they come."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from lamina.data.texts.schema import TextSchema

FinishReason = Literal["stop", "length"]

# A token's text may depend on those before it, as its leading space does.
_LOOK_BACK = 8


class Generated(str):
    """A continuation: a string that also tells how it came about.

    Attributes:
        tokens: The new tokens, with the end token if there was one.
        prompt_tokens: The number of tokens in the prompt.
        finish_reason: "stop" at an end token or a `stop` text, and "length" at the limit of
            `tokens` or of the model's context.
    """

    tokens: tuple[int, ...]
    prompt_tokens: int
    finish_reason: FinishReason

    def __new__(
        cls,
        text: str,
        tokens: Sequence[int] = (),
        prompt_tokens: int = 0,
        finish_reason: FinishReason = "stop",
    ) -> Self:
        self = super().__new__(cls, text)
        self.tokens, self.prompt_tokens = tuple(tokens), prompt_tokens
        self.finish_reason = finish_reason
        return self


class Continuation:
    """One prompt, and what has been made of it so far. Without a `schema` it has no text."""

    def __init__(self, prompt: Sequence[int], schema: TextSchema | None, stops: Sequence[str]):
        self.history, self.prompt_tokens = list(prompt), len(prompt)
        self.finish_reason: FinishReason | None = None
        self._schema, self._stops = schema, stops
        self._text, self._taken = "", 0
        # The tokens from `_known` on are not in the text yet.
        self._start, self._known = max(0, len(prompt) - _LOOK_BACK), len(prompt)

    @property
    def tokens(self) -> list[int]:
        """The new tokens."""
        return self.history[self.prompt_tokens :]

    def add(self, token: int, is_end: bool) -> None:
        self.history.append(token)
        if is_end:
            self.finish_reason = "stop"
        elif self._schema is not None:
            self._decode(self._schema)

    def _decode(self, schema: TextSchema) -> None:
        before = schema.decode(self.history[self._start : self._known])
        text = schema.decode(self.history[self._start :])
        # A token may end within a character, whose other bytes are still to come.
        if len(text) <= len(before) or text.endswith("\ufffd"):
            return
        self._text += text[len(before) :]
        self._start, self._known = self._known, len(self.history)
        found = [at for stop in self._stops if (at := self._text.find(stop, self._taken)) >= 0]
        if found:
            self._text, self.finish_reason = self._text[: min(found)], "stop"

    def take(self) -> str:
        """The text since the last call, but for an end that may be the start of a `stop` text."""
        end = len(self._text)
        if self.finish_reason is None:
            starts = (
                at
                for stop in self._stops
                for at in range(max(self._taken, end - len(stop) + 1), end)
                if stop.startswith(self._text[at:])
            )
            end = min(starts, default=end)
        piece, self._taken = self._text[self._taken : end], end
        return piece

    def result(self) -> Any:
        if self._schema is None:
            return self.tokens
        assert self.finish_reason is not None
        return Generated(self._text, self.tokens, self.prompt_tokens, self.finish_reason)


class Generation:
    """An iterator over a continuation's pieces of text. It computes only as it is read.

    Attributes:
        prompt_tokens: The number of tokens in the prompt.
        result: The whole `Generated`, once the last piece has been read; until then `None`.
    """

    def __init__(self, continuation: Continuation, steps: Iterator[None], as_text: bool) -> None:
        self.prompt_tokens = continuation.prompt_tokens
        self.result: Any = None
        self._continuation = continuation
        pieces = (continuation.take() if as_text else continuation.history[-1] for _ in steps)
        self._pieces: Iterator[Any] = (piece for piece in pieces if piece != "")

    @property
    def new_tokens(self) -> int:
        """The number of tokens made so far."""
        return len(self._continuation.tokens)

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Any:
        try:
            return next(self._pieces)
        except StopIteration:
            if self._continuation.finish_reason is not None:
                self.result = self._continuation.result()
            raise
