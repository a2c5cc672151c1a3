"""`ndcmh browse`: a search page, with or without a deployment of its own. Start at `run`.

data_folder     where a folder's index is kept
folder_index    fitting a model to the folder, indexing it, and refitting
"""
