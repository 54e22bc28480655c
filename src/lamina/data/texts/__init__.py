"""Text: tokenizers, chat templates, and the schema that turns strings into a network's input."""
