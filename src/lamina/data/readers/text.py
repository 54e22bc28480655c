"""Reading text from wherever it is kept, and choosing its tokenizer."""

import os
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.data.conversion import is_path
from lamina.data.examples import Examples
from lamina.data.readers.listing import Listing, walk
from lamina.data.schema import Schema, load_by_schema
from lamina.data.tables.grids.arrow import is_parquet_table
from lamina.data.tables.grids.text import TextFile
from lamina.data.tables.roles import Names, Task, as_names
from lamina.data.tables.sheet import Sheet
from lamina.data.texts.corpus import WINDOW, Corpus
from lamina.data.texts.items import Chat, as_texts, holds_texts
from lamina.data.texts.schema import StringSchema, TextSchema
from lamina.data.texts.tables import TextRoles, read_table
from lamina.data.texts.tokenizers import BOUNDARY, trained
from lamina.errors import ConfigError, DataError
from lamina.validation import Count, validate

SUFFIXES = frozenset({".md", ".rst", ".text", ".txt"})
LENGTH, VOCABULARY = 256, 4000
_TABLE_NAME = re.compile(
    r".*\.(csv|tsv|tab|psv|json|jsonl|ndjson|parquet|pq|xls[xmb]?|ods)(\.(gz|bz2|xz|zip))?", re.I
)
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ eos_token if loop.first }}{{ message.role }}:\n"
    "{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


def text(
    data: Any,
    label: Any = None,
    text: Names | None = None,
    *,
    schema: Schema | None = None,
    length: int | None = None,
    vocabulary: int | None = None,
    task: Task | None = None,
    **options: Any,
) -> Examples:
    """Read texts as tokens. Texts without labels are for a language model.

    Args:
        data: A table or frame, JSON lines, a folder with a subfolder for each class, a plain file
            or a folder of them, or a list of texts. A string is a path here.
        label: The column to predict. For a list of texts, their labels.
        text: The column of texts, or the two of pairs. By default, the one that holds text.
        schema: A model's `schema`, whose tokenizer is used. Without it, one is trained.
        length: The most tokens in an example: by default the model's, or else 256. A plain file is
            cut into windows of this many, by default 128.
        vocabulary: The most different tokens of a trained tokenizer; by default 4,000.
        task: As in `table`.
        **options: Those of `Sheet`, such as `sheet` and `encoding`.

    Returns:
        Examples of tokens, whose `schema` has the `vocabulary` and the `classes`.

    Example:
        >>> data = lm.data.text(["good film", "bad film", "good plot"], ["yes", "no", "yes"])
        >>> layers = [lm.Embedding(data.schema.vocabulary, 8), lm.GlobalAvgPool(), lm.Output(2)]
        >>> net = lm.Sequential(layers, input=lm.Tokens())
        >>> history = net.fit(data)
        >>> net.predict(["a good film"]).shape
        (1, 2)
    """
    length = validate(Count | None, length, "length")
    vocabulary = validate(Count | None, vocabulary, "vocabulary")
    if schema is not None and not isinstance(schema, TextSchema):
        raise ConfigError("schema must be that of a text model, which holds a tokenizer.")
    if schema is not None and vocabulary is not None:
        raise ConfigError("vocabulary is for a tokenizer that is trained, but schema has one.")
    if holds_texts(data) and not isinstance(data, str):
        per_token = _has_word_labels(data, label)
        corpus = Corpus(as_texts(data, per_token))
        corpus = corpus if label is None else corpus.with_labels(label, per_token)
    else:
        sheet = replace(Sheet.of(data), **options)
        corpus = read_corpus(sheet, schema, TextRoles(as_names(text), as_names(label), task))
    corpus = replace(corpus, length=length)
    if schema is None:
        schema = _trained_schema(corpus, length, vocabulary or VOCABULARY)
    elif length and length > schema.length:
        raise ConfigError(f"length is {length}, but the model takes {schema.length} tokens.")
    return corpus.examples(schema)


def _trained_schema(corpus: Corpus, length: int | None, vocabulary: int) -> TextSchema:
    continues, marked = corpus.labels is None, not corpus.running
    tokenizer = trained(corpus.strings(), vocabulary, lossless=continues, marked=marked)
    schema = TextSchema(tokenizer, length or (LENGTH if marked else WINDOW), next_token=continues)
    if continues and marked:
        schema = schema.with_fields(end_tokens=(0,), special_tokens={"eos_token": BOUNDARY})
    if any(isinstance(one, Chat) for one in corpus.texts):
        schema = schema.with_fields(
            chat_template=_CHAT_TEMPLATE, special_tokens={"eos_token": BOUNDARY}
        )
    return schema


def read_corpus(sheet: Sheet, schema: StringSchema | None, roles: TextRoles) -> Corpus:
    """The texts of a table, file or folder."""
    data = sheet.data
    if isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike):
        listing = Listing.of(data, SUFFIXES)
        return Corpus([_content(file, sheet) for file in listing.files], origin=listing)
    if is_path(data):
        path = Path(data).expanduser()
        if not path.exists():
            raise DataError(f"There is no {path}.")
        if path.is_dir() and not is_parquet_table(path):
            return _read_folder(path, sheet, schema, roles)
        may_be_plain = roles.optional and path.suffix.lower() in SUFFIXES
        has_columns = (roles.columns or roles.labels) and not may_be_plain
        if path.is_file() and not has_columns and not _TABLE_NAME.fullmatch(path.name):
            return Corpus([_content(path, sheet)], running=True)
    return read_table(sheet, roles, isinstance(schema, TextSchema) and schema.pairs)


def holds_documents(folder: Path) -> bool:
    """Whether most of a folder's files are plain text, in words and not in numbers."""
    files = list(walk(folder))
    plain = [file for file in files if file.suffix.lower() in {""} | SUFFIXES]
    if 2 * len(plain) <= len(files):
        return False
    starts = []
    for file in plain[:: 1 + len(plain) // 100]:
        with open(file, "rb") as stream:
            starts.append(stream.read(2000).replace(b"\0", b"").decode(errors="ignore"))
    letters, digits = (sum(map(kind, "".join(starts))) for kind in (str.isalpha, str.isdigit))
    return letters > 2 * digits


def _read_folder(path: Path, sheet: Sheet, schema: StringSchema | None, roles: TextRoles) -> Corpus:
    # Collections of posts and mails have files without a suffix.
    has_suffixes = any(file.suffix.lower() in SUFFIXES for file in walk(path))
    listing = Listing.of(path, SUFFIXES if has_suffixes else {""} | SUFFIXES)
    texts = [_content(file, sheet) for file in listing.files]
    continues = schema is not None and schema.is_language_model
    named = () if roles.optional and listing.label_table is None else tuple(roles.labels)
    learnt = {} if continues and not named else listing.learn_labels(named, roles.task)
    if not learnt:
        return Corpus(texts, running=continues or schema is None, origin=listing)
    return Corpus(texts, listing.labels(Schema(**learnt)), origin=listing, **learnt)


def _content(path: Path, sheet: Sheet) -> str:
    return re.sub("\r\n?", "\n", "".join(TextFile(path, sheet.encoding).lines()))


@load_by_schema.register
def _load(schema: StringSchema, source: Any, labels: bool) -> Examples:
    if holds_texts(source) and not isinstance(source, str):
        return Corpus(as_texts(source)).examples(schema, labels)
    targets = (schema.targets or ()) if labels else ()
    task: Task | None = "classification" if schema.classes and len(targets) == 1 else None
    roles = TextRoles(schema.columns or (), targets, task, optional=True)
    corpus = read_corpus(Sheet.of(source), schema, roles)
    if not labels or corpus.labels is None:
        return replace(corpus, labels=None).examples(schema, labels)
    examples = corpus.examples(schema)
    return examples.encoded_by(schema) if schema.classes else examples


def read_by(
    schema: StringSchema, x: Any, y: Any, labels: bool, per_token: bool
) -> tuple[Examples, Any]:
    """What a text model's methods are given, and the labels that are still to be joined to it.

    A string is a text. It is a path only where a text could not be meant: with the name of a column
    for its labels, or with none where some are needed.
    """
    if isinstance(y, str):
        if holds_texts(x) and not isinstance(x, str):
            raise DataError(f"y is {y!r:.60}, but a list of texts needs a list of labels.")
        corpus = read_corpus(Sheet.of(x), schema, TextRoles(schema.columns or (), (y,)))
        return corpus.examples(schema).encoded_by(schema), None
    needs_labels = labels and y is None
    lacks_labels = needs_labels and not schema.is_language_model
    is_name = isinstance(x, str) and (os.path.exists(x) or _TABLE_NAME.fullmatch(x[:255]))
    if not holds_texts(x) or (is_name and lacks_labels):
        return _load(schema, x, needs_labels), y
    if isinstance(x, str) and re.search(r"\w\.\w+$|\w/", x[:4096]) and os.path.exists(x):
        remedy = f"To read the file, give pathlib.Path({x!r}). For a text, give a list."
        if labels:
            raise DataError(f"{x!r} may be a text or a file. {remedy}")
        warnings.warn(f"{x!r} is taken as a text. {remedy}", stacklevel=2)
    per_token = (per_token and not getattr(schema, "next_token", False)) or _has_word_labels(x, y)
    corpus = Corpus(as_texts(x, per_token))
    if y is None or not per_token:
        return corpus.examples(schema, needs_labels), y
    corpus = replace(corpus.with_labels(y, True, schema), targets=schema.targets)
    return corpus.examples(schema), None


def _has_word_labels(x: Any, y: Any) -> bool:
    """Whether the texts are lists of words, each with a list of labels as long."""
    if not isinstance(x, list | tuple) or not isinstance(y, list | tuple):
        return False
    return all(
        isinstance(words, list) and isinstance(tags, list) and len(words) == len(tags)
        for words, tags in zip(x, y, strict=False)
    ) and any(
        len(words) != 2 or isinstance(tags[0], str) for words, tags in zip(x, y, strict=False)
    )
