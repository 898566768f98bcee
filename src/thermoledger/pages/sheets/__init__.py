"""The results of tune, accept, compare and headroom, as a terminal and a page both show them."""
