"""Tables, from the rows of a file as people save it to the arrays that a network takes.

`grids` turn a file or frame into blocks of `cells`. `columns` encode cells by their type, and know
nothing of files; `reader` holds the schema that lists them. `survey`, `task` and `roles` infer a
schema from a grid, and `loading` applies one.
"""
