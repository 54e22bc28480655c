"""Models from the Hugging Face hub: all-MiniLM-L6-v2 and SmolLM2-135M-Instruct.

Lamina's times include tokenizing. The peers get their batches tokenized and sorted by length.
"""

from collections.abc import Iterator

from benchmarks.results import Row
from benchmarks.session import Session
from benchmarks.suites.pretrained import embedding, generation, loading, tuning


def text_models(session: Session) -> Iterator[Row]:
    if session.only:
        return
    session.close()  # An earlier suite's peak memory would count as fine-tuning's.
    for part in tuning, embedding, generation, loading:
        with session.attempt(part.__name__):
            yield from part.rows(session)
        session.close()  # Or every engine's models would stay in memory.
