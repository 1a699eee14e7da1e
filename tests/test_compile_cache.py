import os
from pathlib import Path

import pytest

from kernelsight import compile_cache

pytestmark = pytest.mark.skipif(os.name != "posix", reason="elsewhere Numba chooses")


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    """The folder chosen for a package that cannot be written to. Below a file, not even root can write."""
    (tmp_path / "file").touch()
    (tmp_path / "tmp").mkdir(0o700)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "file")})
    monkeypatch.setattr(compile_cache, "_temporary_places", lambda: [tmp_path / "tmp"])
    monkeypatch.setattr("numba.core.config.reload_config", lambda: None)

    def choose(package=tmp_path / "file", **variables):
        os.environ.pop("NUMBA_CACHE_DIR", None)
        os.environ.update({name: str(value) for name, value in variables.items()})
        compile_cache.prepare_cache(package)
        return Path(os.environ["NUMBA_CACHE_DIR"]) if "NUMBA_CACHE_DIR" in os.environ else None

    return choose


def test_a_writable_install_and_the_users_choice_are_left_alone(chosen, tmp_path):
    assert chosen(tmp_path) is None
    assert chosen(NUMBA_CACHE_DIR=tmp_path / "mine") == tmp_path / "mine"


def test_a_read_only_install_caches_in_the_home(chosen, tmp_path):
    assert chosen(HOME=tmp_path) == tmp_path / ".cache/kernelsight"


def test_a_read_only_home_gets_the_same_private_folder_each_time(chosen, tmp_path):
    folder = chosen()
    assert folder.parent == tmp_path / "tmp" and folder.stat().st_mode & 0o777 == 0o700
    assert chosen(NUMBA_CACHE_DIR=tmp_path / "file/unwritable") == folder


def test_a_place_that_others_can_write_is_passed_over(chosen, tmp_path):
    folder = chosen()
    folder.chmod(0o777)
    assert chosen() != folder and chosen().stat().st_mode & 0o777 == 0o700
    folder.rmdir()
    folder.symlink_to(tmp_path)
    assert chosen() not in (folder, tmp_path)
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    assert chosen(HOME=tmp_path / "open").parent == tmp_path / "tmp"
