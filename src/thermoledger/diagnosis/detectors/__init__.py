"""One module for each kind of finding. `diagnosis/kinds.py` lists them."""
