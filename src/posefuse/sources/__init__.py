"""Getting data in: finding a data set's files, one reader for each format, the split, and writing the store.

`study/stages/convert.py` shows the order. `locate.py` finds the files, and `readers.py` reads them into the `Person` of
`annotations.py`. `convert.py` then writes the store, after `roster.py` has matched people with photos and `division.py`
has given each a fold.
"""
