"""Keeping a collection in step with files. Start at `run.index_paths`.

reading             the paths as data sets of items
rows, file_cache    an item as the rows that it should have in the cloud
stored              the rows that the cloud has
changes, updating   what must change for the two to agree, and the passes that change it
editing             changes that need no encoding
seen                the keys that a run has met
pruning, moves      rows that the data no longer has, and rows of files that have moved
options, summary    what goes in, and what comes out
"""
