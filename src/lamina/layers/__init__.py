"""The layers, one family per file. `lamina` exports them."""
