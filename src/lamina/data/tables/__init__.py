"""Tables, from the rows of a file as people save it to the arrays that a network takes.

`grid` finds the header and yields blocks of `cells`; `survey` decides each column's type; `columns`
encode cells by their type; `reader` joins these and holds the schema.
"""
