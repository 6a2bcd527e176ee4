"""The network: one file for each box of the paper's figures, and `timat`, which joins them."""
