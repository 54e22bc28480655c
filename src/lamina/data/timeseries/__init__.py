"""Series that lie in one long table, with a row for each time.

`rows` reads the table and `times` its time column. `calendars` finds the step, `reading` puts the
values on that step as a `Panel`, and `windows` cuts them into examples.
"""
