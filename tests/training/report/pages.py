"""Reading a report's file."""

import html
import json
import re


class Page:
    """Its markup without the scripts, and its cards by heading."""

    def __init__(self, content):
        self.markup = content[: content.index("<script>")]
        sections = re.findall(r"<section[^>]*><h2>([^<]*)(.*?)</section>", self.markup, re.DOTALL)
        self.cards = {html.unescape(title).strip(): body for title, body in sections}

    @classmethod
    def at(cls, path):
        return cls(path.read_text("utf-8"))

    def charts(self, card):
        found = re.findall("data-chart='([^']*)'", self.cards[card])
        return [json.loads(html.unescape(one)) for one in found]

    def traces(self, card):
        return {trace.get("name"): trace for trace in self.charts(card)[0]["data"]}

    def confusion_matrix(self, card="Confusion matrix"):
        return [[int(cell or 0) for cell in row] for row in self.traces(card)[None]["text"]]
