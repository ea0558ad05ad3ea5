"""Spare a command the large packages that its libraries import only to see if they are there."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import MetaPathFinder


@contextmanager
def _hidden(package: str) -> Iterator[None]:
    class Hiding(MetaPathFinder):
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == package:
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, hiding := Hiding())
    try:
        yield
    finally:
        sys.meta_path.remove(hiding)


def spare_pandas() -> None:
    """Arrow looks once, to tell a list from a Series. `to_pandas` would look again."""
    import pyarrow as pa

    with _hidden("pandas"):
        pa.array([])


def spare_blas() -> None:
    """numba looks before its first kernel, for `np.convolve`. `np.dot` would look again."""
    import_module("numba")
    with _hidden("scipy.linalg"):
        import_module("numba.np.arraymath")
