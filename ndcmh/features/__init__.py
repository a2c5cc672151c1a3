"""Turning raw images, texts and sounds into the vectors that hash functions take."""
