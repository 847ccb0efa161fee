"""Records, and the curves and summaries that are derived from them."""
