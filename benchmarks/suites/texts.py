"""`lm.train` on a table of texts, beside scikit-learn's logistic regression on the same n-grams.

`--queries` names the table to train on. The one to test on has "test" for "train" in its name.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Row
from benchmarks.session import Session

QUICK_ROWS = 1000


def against_scikit_learn(session: Session) -> Iterator[Row]:
    if session.queries and not session.only:
        yield from session.worker("lamina").call(measure, session.queries, session.rounds < 7)


def measure(engine, table: Path, quick: bool) -> list[Row]:
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    import lamina as lm

    train, test = map(pd.read_csv, (table, table.with_name(table.name.replace("train", "test"))))
    train = train.sample(QUICK_ROWS, random_state=0) if quick else train
    options = {"min_df": 2, "sublinear_tf": True}
    words = TfidfVectorizer(ngram_range=(1, 2), **options)
    characters = TfidfVectorizer(analyzer="char", ngram_range=(2, 5), **options)
    peer = make_pipeline(make_union(words, characters), LogisticRegression(C=20, max_iter=300))

    start = time.perf_counter()
    net = lm.train(train, "category")
    middle = time.perf_counter()
    peer.fit(train.text, train.category)
    seconds = {"lamina": middle - start, "scikit-learn": time.perf_counter() - middle}
    own = net.evaluate(list(test.text), list(test.category)).accuracy
    other = peer.score(test.text, test.category)
    accuracies = {"lamina": own, "scikit-learn": other}
    return [
        Row("accuracy over 90.5%", own / 0.905, accuracies, "", at_least=1, loses=own < other),
        Row("time over a minute", seconds["lamina"] / 60, seconds, at_most=1),
    ]
