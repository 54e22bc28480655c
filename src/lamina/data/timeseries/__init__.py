"""Series that lie in one long table, with a row for each time.

`times` reads the time column, `calendars` finds its step, `reading` puts the values on that step as
a `Panel`, and `windows` cuts them into examples.
"""
