"""Seeing inside: explanations, graphs, tables, the HTML report and the command line."""
