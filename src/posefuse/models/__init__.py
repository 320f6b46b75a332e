"""The networks, one to a file, with the fusion block, the codecs, and saved models.

Start at `network.py` for what a network provides, and at `hourglass.py` for the paper's. `catalogue.py` finds the
user's own, and `conversion.py` makes an hourglass fast.
"""
