"""The cache gives back exactly what it was given, or nothing."""

import errno
import os
import tempfile
from types import SimpleNamespace

import pytest

from engine import Options
from engine.compile import artifact_cache
from engine.compile.artifact_cache import ArtifactCache, key_of
from engine.compile.package import Package
from engine.system.memory_files import memory_file

PART = 100_000


@pytest.fixture
def version(tmp_path):
    """Makes a version's folder, and gives its key."""

    def make(name):
        (tmp_path / name / "variables").mkdir(parents=True)
        (tmp_path / name / "saved_model.pb").write_bytes(b"graph")
        (tmp_path / name / "variables" / "variables.index").write_bytes(b"first")
        return key_of(tmp_path / name, Options())

    return make


def package_of(*contents, second=tempfile.TemporaryFile):
    descriptors = []
    for make, content in zip((memory_file, second), contents, strict=True):
        with make() as file:
            file.write(content)
            descriptors.append(os.dup(file.fileno()))
    return Package(descriptors)


def any_package():
    return package_of(os.urandom(PART), os.urandom(PART))


def test_a_package_comes_back_whole_after_its_owner_has_gone(version):
    cache, key, parts = ArtifactCache(1 << 30), version("a"), [os.urandom(2_500_001), b"plans"]
    cache.put(key, package_of(*parts))
    for _ in range(2):
        package = cache.get(key)
        in_memory, on_disk = package.descriptors
        assert os.pread(in_memory, 1 << 22, 0) == parts[0]
        assert os.pread(on_disk, 5, 0) == parts[1]
        found = os.fstat(on_disk)
        assert (found.st_nlink, found.st_mode & 0o077) == (0, 0)


def overwrite_and_keep_the_time(folder):
    before = (file := folder / "variables" / "variables.index").stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # the kernel's clock is coarse
        file.write_bytes(b"other")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        overwrite_and_keep_the_time,
        lambda folder: (folder / "model.tflite").touch(),
        lambda folder: (folder / "saved_model.pb").unlink(),
    ],
    ids=["overwritten", "added", "removed"],
)
@pytest.mark.parametrize("are_variables_linked", [False, True])
def test_changed_files_are_compiled_again(version, tmp_path, change, are_variables_linked):
    cache, folder = ArtifactCache(1 << 30), version("a").directory
    if are_variables_linked:
        (folder / "variables").symlink_to((folder / "variables").rename(tmp_path / "elsewhere"))
    cache.put(key_of(folder, Options()), any_package())
    assert cache.get(key_of(folder, Options()))
    change(folder)
    assert cache.get(key_of(folder, Options())) is None
    assert cache.nbytes == 0


def test_a_moved_link_and_other_options_are_other_keys(version, tmp_path):
    first, second, link = version("a"), version("b"), tmp_path / "link"
    link.symlink_to(first.directory)
    before = key_of(link, Options())
    assert before == key_of(link, Options()) != key_of(link, Options(threads=3))
    link.unlink()
    assert key_of(link, Options()) is None
    link.symlink_to(second.directory)
    assert key_of(link, Options()) not in (before, None)


def test_the_least_recently_used_make_room(version):
    cache, (a, b, c, d) = ArtifactCache(5 * PART), map(version, "abcd")
    cache.put(a, any_package())
    cache.put(b, any_package())
    cache.get(a)
    cache.put(c, any_package())
    cache.put(d, package_of(bytes(5 * PART), b"past the bound"))
    assert [bool(cache.get(key)) for key in (a, b, c, d)] == [True, False, True, False]
    assert cache.nbytes == 4 * PART


def test_it_takes_few_of_the_open_files(version, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (16, 16))
    cache, keys = ArtifactCache(1 << 30), list(map(version, "abcd"))
    for key in keys:
        cache.put(key, any_package())
    assert [bool(cache.get(key)) for key in keys] == [False, False, True, True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: os.pwrite(file, bytes(8), 10),
        lambda file: os.pwrite(file, bytes(8), 2 * PART - 8),
        lambda file: os.ftruncate(file, PART + 1),
    ],
    ids=["plans", "weights", "cut"],
)
def test_a_damaged_copy_is_dropped(version, caplog, damage):
    cache, key = ArtifactCache(1 << 30), version("a")
    cache.put(key, package := any_package())
    damage(package.descriptors[1])
    assert cache.get(key) is None
    assert cache.nbytes == 0
    assert "compiled again" in caplog.text


def test_a_full_disk_leaves_the_package_as_it_was(version, monkeypatch, caplog):
    def fill(file, data, offset, write=os.pwrite):
        if offset > PART:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, data[:1000], offset)

    monkeypatch.setattr(os, "pwrite", fill)
    cache, key = ArtifactCache(1 << 30), version("a")
    for _ in range(2):
        cache.put(key, package := any_package())
    assert cache.get(key) is None
    assert os.fstat(package.descriptors[1]).st_size == PART
    assert caplog.text.count("No space left") == 1


def test_it_leaves_half_of_the_free_space(version, monkeypatch):
    disk = SimpleNamespace(f_blocks=100, f_bavail=3, f_frsize=PART)
    monkeypatch.setattr(os, "fstatvfs", lambda _: disk)
    cache, key = ArtifactCache(1 << 30), version("a")
    cache.put(key, any_package())
    assert cache.get(key) is None
    disk.f_bavail = 4
    cache.put(key, any_package())
    assert cache.get(key)


def test_it_stays_small_where_the_temporary_folder_is_memory(version, monkeypatch, caplog):
    monkeypatch.setattr(artifact_cache, "_MOST_BYTES_IN_MEMORY", 3 * PART)
    cache = ArtifactCache(1 << 30)
    for key in map(version, "ab"):
        cache.put(key, package_of(bytes(PART), bytes(PART), second=memory_file))
    assert cache.nbytes == 2 * PART
    assert "Set TMPDIR" in caplog.text
