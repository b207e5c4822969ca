"""Rendering of results, given as plain data, to figures, tables, HTML and terminal output."""
