import os

import pytest

from ndcmh.core.files import replacing
from ndcmh.errors import InvalidInputError


def test_a_private_file_stays_private_and_a_link_to_it_stays_a_link(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
    assert link.is_symlink()


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InvalidInputError, match="device"), replacing(pipe) as temporary:
        temporary.touch()
    assert pipe.is_fifo()
