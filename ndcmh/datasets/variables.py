"""The named arrays in a MATLAB, HDF5, NumPy or text file. Nothing is ever unpickled."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from scipy import sparse

from ndcmh.datasets.text_matrices import TEXT_SUFFIXES, read_text_matrix
from ndcmh.errors import InvalidInputError

SUFFIXES = (".mat", ".h5", ".hdf5", ".hdf", ".npz", ".npy")
_SAVE_AS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet"), "CSV"),
    **dict.fromkeys((".pkl", ".pt", ".pth"), ".npz"),
}

Named = Iterator[tuple[str, Any]]


def check_format(path: Path) -> None:
    """Refuse a kind of file that people keep data in, but that is not read."""
    if remedy := _SAVE_AS.get(path.suffix.lower()):
        raise InvalidInputError(f"{path}: {path.suffix} files are not read; save it as {remedy}")


def read_variables(path: Path, encoding: str | None = None) -> dict[str, Any]:
    """Return a file's vectors and matrices. Cells are named X{1}, and members group/name."""
    check_format(path)
    if path.suffix.lower() in TEXT_SUFFIXES:
        return {path.stem: read_text_matrix(path, encoding)}
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return dict(_from_hdf5("", file))
        if path.suffix.lower() in (".npy", ".npz"):
            return dict(_from_numpy(path))
        contents = scipy.io.loadmat(path, spmatrix=False)
        named = (_from_matlab(name, value) for name, value in contents.items() if name[:2] != "__")
        return {name: value for each in named for name, value in each}
    except InvalidInputError:
        raise
    except Exception as error:  # each library fails in its own way on a damaged file
        raise InvalidInputError(
            f"{path} is damaged, or not a {path.suffix} file: {error}"
        ) from None


def _from_numpy(path: Path) -> Named:
    name = path.stem
    try:
        contents = np.load(path, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            yield name, _decoded(contents)
            return
        with contents:
            if {"format", "shape", "data"} <= set(contents):
                yield name, _checked(sparse.load_npz(path))
                return
            for name in contents:
                yield name, _decoded(contents[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InvalidInputError(
            f"{path}: {name!r} is pickled or not an array, and unpickling could run code; "
            "save plain numeric or string arrays"
        ) from None


def _decoded(array: np.ndarray) -> np.ndarray:
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _checked(matrix: Any) -> Any:
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy's loops trust the indices
    return sparse.csr_array(matrix)


def _from_matlab(name: str, value: Any) -> Named:
    if sparse.issparse(value):
        yield name, _checked(value)
    elif value.dtype.names:
        for member in value.dtype.names if value.size == 1 else ():
            yield from _from_matlab(f"{name}/{member}", value[member].item())
    elif value.dtype == object:
        yield from _from_cell(name, [dict(_from_matlab("", cell)) for cell in value.ravel("F")])
    else:
        yield name, value


def _from_cell(name: str, cells: list[dict[str, Any]]) -> Named:
    """Yield a cell array of strings or of single numbers as one vector, and others cell by cell."""
    singles = [v for cell in cells if isinstance(v := cell.get(""), np.ndarray) and v.size <= 1]
    if len(singles) < len(cells) or not cells:
        for number, cell in enumerate(cells, 1):
            yield from ((f"{name}{{{number}}}{inner}", value) for inner, value in cell.items())
    else:
        blank = "" if any(value.dtype.kind == "U" for value in singles) else np.nan
        yield name, np.array([value.item() if value.size else blank for value in singles])


def _from_hdf5(name: str, node: Any) -> Named:
    if "MATLAB_sparse" in node.attrs:
        yield name, _matlab_sparse(node)
    elif isinstance(node, h5py.Group):
        for member in node:
            if member[0] != "#" and isinstance(node.get(member, getlink=True), h5py.HardLink):
                yield from _from_hdf5(f"{name}/{member}".lstrip("/"), node[member])
    elif isinstance(node, h5py.Dataset) and node.ndim <= 2:
        if node.external or node.is_virtual:
            raise InvalidInputError(f"{node.file.filename}: {name!r} is stored in another file")
        yield from _from_dataset(name, node)


def _matlab_sparse(node: Any) -> Any:
    starts = node["jc"][()].astype(np.int64)
    values, rows = (node[key][()] if key in node else np.empty(0, int) for key in ("data", "ir"))
    shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
    return _checked(sparse.csc_array((values, rows.astype(np.int64), starts), shape))


def _from_dataset(name: str, node: Any) -> Named:
    """MATLAB stores its arrays transposed, and text as UTF-16 numbers."""
    matlab_class = np.asarray(node.attrs.get("MATLAB_class", ""), str).item()
    if "MATLAB_empty" in node.attrs:
        yield name, np.empty(0, str if matlab_class == "char" else float)
    elif matlab_class == "cell":
        yield from _from_cell(name, [dict(_from_hdf5("", node.file[r])) for r in node[()].ravel()])
    elif matlab_class == "char":
        yield name, np.array([row.astype("<u2").tobytes().decode("utf-16le") for row in node[()].T])
    elif h5py.check_string_dtype(node.dtype):
        yield name, np.array(node.asstr("utf-8")[()], str)
    elif "MATLAB_object_decode" not in node.attrs:  # an object's numbers only point to its contents
        yield name, np.asarray(node[()]).T if matlab_class else np.asarray(node[()])
