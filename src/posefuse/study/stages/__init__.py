"""One short script for each stage, with a function `main(plans)`.

They run in the order plan, convert, describe, train, evaluate and report; start at `convert.py`. draw and compare are
for use by hand. So is check, which has no file: `launch.py` runs it through `plan.py`.
"""
