"""Console logs and JSON Lines.

A line loses its prefixes (`line`), and its numbers are masked (`masking`). What remains is its
template (`template`), whose slots get their roles from a declaration (`declared/`) or from the
words around them (`naming`). The `learner` corrects those by how the numbers behave, and picks
the lines that give the loss. Once a template recurs, a generated regex reads it (`layout`).
"""

from monitor.formats.text.parser import TextParser

__all__ = ["TextParser"]
