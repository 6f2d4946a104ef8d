import errno
import os
import tempfile
import threading
from pathlib import Path

import pytest

from edgeport.errors import UsageError
from edgeport.files import check_destination, write_files

OLD = {"a.bin": b"old a", "b.bin": b"old b"}
NEW = {"a.bin": b"new a", "firmware/c.h": b"new c", "b.bin": b"new b"}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fail_on_call(monkeypatch, method, number, error):
    real, calls = getattr(Path, method), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == number:
            raise error
        return real(*arguments)

    monkeypatch.setattr(Path, method, failing)


def test_files_replace_earlier_ones_and_leave_others(tmp_path):
    write_files(tmp_path, OLD | {"mine.txt": b"keep"})
    write_files(tmp_path, NEW)
    assert contents(tmp_path) == NEW | {"mine.txt": b"keep"}


@pytest.mark.parametrize(("call", "code"), [(1, errno.EROFS), (2, errno.ENOSPC), (3, errno.ENOSPC)])
def test_a_full_or_read_only_disk_leaves_earlier_files(tmp_path, monkeypatch, call, code):
    write_files(tmp_path, OLD)
    fail_on_call(monkeypatch, "write_bytes", call, OSError(code, os.strerror(code)))
    with pytest.raises(UsageError, match=os.strerror(code)):
        write_files(tmp_path, NEW)
    assert contents(tmp_path) == OLD


@pytest.mark.parametrize("call", range(1, 6))
def test_an_interrupt_at_any_step_leaves_earlier_files(tmp_path, monkeypatch, call):
    write_files(tmp_path, OLD)
    fail_on_call(monkeypatch, "replace", call, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        write_files(tmp_path, NEW)
    assert contents(tmp_path) == OLD


def test_two_writers_never_mix_their_files(tmp_path):
    sets = [{f"{index}.bin": bytes([writer]) for index in range(40)} for writer in range(4)]
    threads = [threading.Thread(target=write_files, args=(tmp_path, files)) for files in sets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert contents(tmp_path) in sets


def test_lock_files_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in "abc":
        write_files(tmp_path / name, OLD)
    assert len(list(tmp_path.glob("*.lock"))) <= 1


def test_an_input_is_never_overwritten(tmp_path):
    write_files(tmp_path, OLD)
    with pytest.raises(UsageError, match="overwrite the input"):
        write_files(tmp_path, NEW, inputs=[tmp_path / "." / "b.bin"])
    assert contents(tmp_path) == OLD


def test_a_file_where_the_folder_should_be(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(UsageError, match="is a file"):
        write_files(tmp_path / "out", NEW)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_folder_is_refused_before_any_work(tmp_path):
    tmp_path.chmod(0o555)
    with pytest.raises(UsageError, match="read-only"):
        check_destination(tmp_path / "output", [])
