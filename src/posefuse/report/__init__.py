"""Tables, figures and the HTML page. Nothing here imports torch.

Start at `outputs.py`, which writes every file. `tables.py` has Tables I and II, and `figures.py` Figures 6 and 8.
"""
