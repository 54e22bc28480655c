"""The default model for each kind of data. `choosing.RECIPES` is the table of them."""
