"""What every other part shares: skeletons, geometry, photos, crops, splits, and the zarr store of cropped people.

Start at `geometry.py` for the one convention of coordinates, and then at `store.py`.
"""
