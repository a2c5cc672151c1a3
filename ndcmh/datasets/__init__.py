"""From files to items with labels and a split. Start at `load.load_dataset`.

layouts/            a module for each way of laying out files; its docstring says how to add one
options, dataset    what goes in, and what comes out
roles               the words that mark a column, variable or file as images, labels and so on
walk, skipped       the files below a folder, and what is left out
readable            going on without the items whose files cannot be decoded
tables, variables   file formats: a table's columns, and a file's named arrays
table_items         a table's rows as items, which most layouts end with
joining, shards     several files as one data set
splits              training items and queries
"""
