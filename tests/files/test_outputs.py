"""The mechanism through which every result is written."""

import errno
import os
import stat
import sys
import threading
from pathlib import Path

import pytest

import plait as P
from plait._src.base.outputs import current_versions, replacing, replacing_indexed, replacing_together
from support.failures import check_all_or_nothing
from support.processes import run_script

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes, and no pipes among its files")
SET = ["first", "second", "deep/third"]


def save_one(version, path="one"):
    with replacing(path) as file:
        file.write(b"%d" % version)


def save_set(version):
    with replacing_together() as files:
        for name in SET:
            with files.open(name) as file:
                file.write(b"%d" % version)


def test_one_file(tmp_path):
    check_all_or_nothing(tmp_path, save_one, Path("one").read_bytes)


def test_a_set_is_found_whole(tmp_path):
    check_all_or_nothing(tmp_path, save_set, lambda: [path.read_bytes() for path in current_versions(SET)])


def test_other_programs_never_find_a_set_mixed(tmp_path):
    def read():
        return {name: Path(name).read_bytes() for name in SET if Path(name).exists()}

    def is_unmixed(found, old, new):
        return "first" in found and (found.items() <= old.items() or found.items() <= new.items())

    check_all_or_nothing(tmp_path, save_set, read, is_unmixed)


@pytest.mark.parametrize("may_link", [True, False])
def test_an_index_always_refers_to_its_own_data(may_link, tmp_path):
    def save(version):
        with replacing_indexed("data", "index", lambda name: f"{version} {name}".encode(), may_link=may_link) as file:
            file.write(b"%d" % version)

    def read():
        version, name = Path("index").read_text().split()
        return version, Path(name).read_text()

    check_all_or_nothing(tmp_path, save, read)


def test_a_set_that_the_last_release_left_half_renamed_is_found(tmp_path):
    for name, text in {"model": "new", "model.ckp": "old", ".model.ckp.pending": "new"}.items():
        (tmp_path / name).write_text(text)
    found = current_versions([tmp_path / "model", tmp_path / "model.ckp"])
    assert [path.read_text() for path in found] == ["new", "new"]


def test_writers_of_one_file_leave_each_other_alone(tmp_path):
    with replacing(tmp_path / "one") as slow:
        slow.write(b"slow")
        save_one(1, tmp_path / "one")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]


def test_long_names_that_start_alike(tmp_path):
    names = [tmp_path / ("x" * 60 + ending) for ending in "ab"]
    with replacing_together() as files:
        for name in names:
            with files.open(name) as file:
                file.write(name.name.encode())
    assert [name.read_text() for name in names] == [name.name for name in names]


def test_a_name_given_twice_is_refused(tmp_path):
    with pytest.raises(P.DataError, match="both be saved"), replacing_together() as files:
        for _ in range(2):
            with files.open(tmp_path / "same"):
                pass
    assert not list(tmp_path.iterdir())


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*result"), replacing(tmp_path / "result"):
        raise OSError(errno.ENOSPC, "No space left on device")


@posix_only
def test_a_private_file_is_private_while_it_is_written(tmp_path):
    (tmp_path / "one").touch(0o600)
    with replacing(tmp_path / "one"):
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


@posix_only
def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=save_one, args=(7, pipe))
    writer.start()
    assert pipe.read_bytes() == b"7"
    writer.join()
    assert list(tmp_path.iterdir()) == [pipe] and pipe.is_fifo()


@posix_only
def test_standard_output_that_goes_to_a_file_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier ")
    run_script(f"""
        import os
        from plait._src.base.outputs import replacing
        os.dup2(os.open({str(log)!r}, os.O_WRONLY | os.O_APPEND), 1)
        with replacing("/dev/stdout") as file:
            file.write(b"later")
    """)
    assert log.read_text() == "earlier later"
