"""The rules of a published model's `generation_config.json`, as transformers applies them."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from lamina.errors import ConfigError
from lamina.execution.generation.results import Continuation
from lamina.execution.generation.sampling import as_logits
from lamina.parts import Part, fields
from lamina.validation import Natural, Positive


class Decoding(Part, abstract=True):
    """What changes the scores before a token is chosen. The names are those of transformers."""

    repetition_penalty: Positive = 1.0
    no_repeat_ngram_size: Natural = 0
    min_length: Natural = 0
    min_new_tokens: Natural = 0
    bad_words_ids: tuple[tuple[Natural, ...], ...] = ()
    suppress_tokens: tuple[Natural, ...] = ()
    begin_suppress_tokens: tuple[Natural, ...] = ()

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From a schema's `decoding`. Those that cannot be followed are refused."""
        if unknown := [f"{k}={v!r:.60}" for k, v in settings.items() if k not in fields(cls)]:
            raise ConfigError(
                f"The model's generation_config.json sets {', '.join(unknown)}, which generate "
                "cannot follow. Remove that from the file, or set "
                "net.schema = net.schema.with_fields(decoding={})."
            )
        return cls(**settings)

    @property
    def needs_logits(self) -> bool:
        """Whether the sign of each logit matters, which probabilities do not show."""
        return self.repetition_penalty != 1

    def applied(self, scores: np.ndarray, row: Continuation, ends: Sequence[int]) -> np.ndarray:
        """The scores of the row's next token under these rules."""
        if not self.given():
            return scores
        logits, history, penalty = as_logits(scores), row.history, self.repetition_penalty
        seen = logits[history]
        logits[history] = np.where(seen < 0, seen * penalty, seen / penalty)
        logits[[token for token in self._banned(row, ends) if token < len(logits)]] = -np.inf
        return logits

    def _banned(self, row: Continuation, ends: Sequence[int]) -> list[int]:
        history, size = row.history, self.no_repeat_ngram_size
        banned = list(self.suppress_tokens)
        if len(history) == row.prompt_tokens:
            banned += self.begin_suppress_tokens
        least = row.prompt_tokens + self.min_new_tokens if self.min_new_tokens else self.min_length
        if len(history) < least:
            banned += ends
        phrases = [list(one) for one in self.bad_words_ids if one[1:] or set(one) - set(ends)]
        if size:
            phrases += (history[at : at + size] for at in range(len(history) - size + 1))
        return banned + [
            one[-1] for one in phrases if not one[1:] or history[1 - len(one) :] == one[:-1]
        ]
