"""Writing a file or folder so that it is either whole or absent."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A temporary path of the same name, on the same disk. An error of the disk is reported for `path`."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    try:
        with TemporaryDirectory(dir=path.resolve().parent, prefix=".scimpeller-") as folder:
            yield Path(folder, path.name)
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(f"Cannot write {path}: {os.strerror(error.errno)}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` if the block ends without an error. A link is followed."""
    with beside(path) as new:
        yield new
        old, aside = path.resolve(), new.with_name(f"{new.name}.replaced")
        if old.exists() and old.is_dir() == new.is_dir():
            _copy_permissions(old, new)
        try:
            if new.is_dir() and old.exists():  # a folder cannot be renamed onto another
                old.rename(aside)
            new.replace(old)
        finally:
            if aside.exists() and not old.exists():
                aside.rename(old)


def _copy_permissions(old: Path, new: Path) -> None:
    """Within a folder, files take those of one of its old files."""
    old_file = next((entry for entry in old.iterdir() if entry.is_file()), old) if old.is_dir() else old
    for entry in (*new.rglob("*"), new):
        model = old if entry.is_dir() else old_file
        if hasattr(os, "chown"):
            for owner in ((-1, model.stat().st_gid), (model.stat().st_uid, -1)):
                with suppress(OSError):  # only some users may give a file away
                    os.chown(entry, *owner)
        with suppress(OSError):  # some shared drives have no permissions
            shutil.copymode(model, entry)
