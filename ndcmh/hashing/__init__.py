"""NDCMH: learning the codes (`solver`), and the hash functions that reproduce them (`svm`)."""
