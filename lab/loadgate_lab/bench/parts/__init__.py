"""One file for each thing that is measured. `catalog.py` lists the parts."""
