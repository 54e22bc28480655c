"""The interface between data and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lamina.data.batch import Batch

if TYPE_CHECKING:
    from lamina.data.schema import Schema


class Dataset(ABC):
    """Examples that can be gone through in batches, any number of times.

    Attributes:
        schema: How the examples were made from raw data, or `None` for plain arrays.
    """

    schema: "Schema | None" = None

    @abstractmethod
    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        """One epoch's batches, less the first `skip`.

        They depend on the arguments alone, so that a run resumes exactly in mid-epoch.
        """

    def batch_count(self, batch_size: int) -> int | None:
        """The number of batches in an epoch, if it is known."""
        return None

    def encoded_by(self, schema: "Schema", labels: bool = True) -> "Dataset":
        """The same examples with the columns and codes of `schema`, and `labels` if wanted."""
        return self

    def __len__(self) -> int:
        raise TypeError("The number of examples in a stream of batches is not known.")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()
