"""Grids: a table's names and blocks of cells, from a text file, a workbook, Parquet or a frame."""
