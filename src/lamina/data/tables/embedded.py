"""The columns that a network looks up in embeddings: many categories, IDs and free text."""

import logging
import re

import numpy as np

from lamina.data.ngrams import Terms, is_free_text
from lamina.data.tables.columns import Category, Column, FreeText, IndexedCategory
from lamina.data.tables.survey import ID_NAME, Survey, in_order, spaced_key

# With more values than this, an index and an embedding take the place of a feature for each.
MOST_ONE_HOT = 32
VOCABULARY, MOST_PAIRS = 20_000, 128
_ENTITY = re.compile("(user|item|customer|product|store|account|patient|movie|song|book)(id)?")

logger = logging.getLogger("lamina")


def names_ids(name: str) -> bool:
    """Whether whole numbers in a column of this name stand for people or things."""
    key = spaced_key(name)
    return bool(ID_NAME.fullmatch(key) or _ENTITY.fullmatch(key))


def embedded(survey: Survey) -> Column | None:
    """The column as free text, or as categories if they are many or IDs, and recur. Else `None`."""
    ids = survey.numbers.count > 0 and survey.numbers.integers and names_ids(survey.name)
    if not (ids or survey.is_text):
        return None
    counts = survey.spellings
    filled = counts.total() - counts[""]
    if survey.is_text and len(counts) > max(MOST_ONE_HOT, filled / 4) and is_free_text([*counts]):
        logger.info("Column %r is read as free text.", survey.name)
        return as_text(survey)
    # Enough rows must share their value for it to say something about new rows.
    recurs = 2 * sum(count for text, count in counts.items() if text and count > 1) > filled
    if recurs and (len(counts) > MOST_ONE_HOT or (ids and len(counts) > 2)):
        return as_category(survey)
    return None


def as_category(survey: Survey) -> Category:
    """Categories of any number. Among many, one that occurs once counts as unknown."""
    counts = survey.categories
    if len(counts) <= MOST_ONE_HOT:
        return survey.category(keep_rare=True)
    return IndexedCategory(survey.name, in_order([value for value in counts if counts[value] > 1]))


def as_text(survey: Survey) -> FreeText:
    """Free text, with room for all the terms of most cells."""
    texts = list(survey.spellings)
    terms = Terms.of_texts(texts, VOCABULARY)
    sizes = [len(bag) for bag in terms.encode(texts[:: 1 + len(texts) // 500], MOST_PAIRS)]
    return FreeText(survey.name, terms, int(np.quantile(sizes, 0.9)))
