"""The named arrays in a MATLAB, HDF5, NumPy or text file. Nothing is ever unpickled."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from scipy import sparse

from ndcmh.datasets.parquet import PARQUET
from ndcmh.datasets.text_matrices import TEXT_SUFFIXES, read_text_matrix
from ndcmh.errors import InvalidInputError

NUMPY_SUFFIXES = (".npz", ".npy")
SUFFIXES = (".mat", ".h5", ".hdf5", ".hdf", *NUMPY_SUFFIXES)
MATLAB_OBJECT = np.array(None)  # stands for a variable in a format that only MATLAB knows
MATLAB_OBJECT_REASON = (
    "a MATLAB string or object, which is not read; save it with cellstr or double"
)

_UNNAMED = "None"  # what SciPy calls every such variable
_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save it as CSV"),
    **dict.fromkeys((".pkl", ".pt", ".pth", ".safetensors"), "save it as .npz"),
    **dict.fromkeys((".arrow", ".feather"), "save it as Parquet"),
    **dict.fromkeys((".zip", ".7z", ".rar", ".bz2", ".xz", ".zst"), "unpack it"),
}

NamedArrays = Iterator[tuple[str, Any]]


def check_format(path: Path) -> None:
    """Refuse a kind of file that people keep data in, but that is not read."""
    if remedy := _REMEDIES.get(path.suffix.lower()):
        raise InvalidInputError(f"{path}: {path.suffix} files are not read; {remedy}")


def read_variables(path: Path, encoding: str | None = None) -> dict[str, Any]:
    """Return a file's vectors and matrices, dense or sparse, by name.

    MATLAB's cells are named X{1}, and the members of a struct or an HDF5 group group/name. Its
    strings, tables and other objects are given as MATLAB_OBJECT. Arrays such as (n, 1, d) lose
    their spare axes.

    Raises:
        InvalidInputError: The file is damaged, pickled, or of a format that holds no arrays.
    """
    check_format(path)
    if path.suffix.lower() == PARQUET:
        raise InvalidInputError(f"{path}: Parquet is read as a manifest only; save arrays as .npz")
    if path.suffix.lower() in TEXT_SUFFIXES:
        return {path.stem: read_text_matrix(path, encoding)}
    try:
        return {name: _as_flat_as_can_be(array) for name, array in _named_arrays(path)}
    except InvalidInputError:
        raise
    except Exception as error:  # each library fails in its own way on a damaged file
        raise InvalidInputError(
            f"{path} is damaged, or not a {path.suffix} file: {error}"
        ) from None


def _named_arrays(path: Path) -> NamedArrays:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            yield from _from_hdf5("", file)
    elif path.suffix.lower() in NUMPY_SUFFIXES:
        yield from _from_numpy(path)
    else:
        yield from _from_mat_file(path)


def _as_flat_as_can_be(array: Any) -> Any:
    if array.ndim <= 2 or not _has_two_long_axes_at_most(array.shape):
        return array
    if math.prod(array.shape[1:]) == max(array.shape[1:]):
        return array.reshape(len(array), max(array.shape[1:]))  # so that (1, 1, d) is one row
    return array.squeeze()


def _has_two_long_axes_at_most(shape: tuple[int, ...]) -> bool:
    return len(shape) - shape.count(1) <= 2


def _from_mat_file(path: Path) -> NamedArrays:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f'Duplicate variable name "{_UNNAMED}"')
        variables = scipy.io.loadmat(path, spmatrix=False)
    if isinstance(variables.get(_UNNAMED), scipy.io.matlab.MatlabOpaque):
        del variables[_UNNAMED]
        with path.open("rb") as file:
            pieces = scipy.io.matlab.varmats_from_mat(file)
        for name, piece in pieces:
            if name == _UNNAMED:
                yield scipy.io.loadmat(piece)[_UNNAMED][0][0].decode(), MATLAB_OBJECT
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from _from_matlab(name, value)


def _from_numpy(path: Path) -> NamedArrays:
    name = path.stem
    try:
        contents = np.load(path, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            yield name, _decoded(contents)
            return
        with contents:
            if {"format", "shape", "data"} <= set(contents):
                yield name, _as_valid_csr(sparse.load_npz(path))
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


def _as_valid_csr(matrix: Any) -> Any:
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy's loops trust the indices
    return sparse.csr_array(matrix)


def _from_matlab(name: str, value: Any) -> NamedArrays:
    if sparse.issparse(value):
        yield name, _as_valid_csr(value)
    elif isinstance(value, scipy.io.matlab.MatlabOpaque | scipy.io.matlab.MatlabFunction):
        yield name, MATLAB_OBJECT
    elif value.dtype.names:
        if value.size == 1:  # a struct, and not an array of them
            for member in value.dtype.names:
                yield from _from_matlab(f"{name}/{member}", value[member].item())
    elif value.dtype == object:
        yield from _from_cell(name, [dict(_from_matlab("", cell)) for cell in value.ravel("F")])
    else:
        yield name, value


def _from_cell(name: str, cells: list[dict[str, Any]]) -> NamedArrays:
    """Yield a cell array of strings or of single numbers as one vector, and others cell by cell."""
    values: list[Any] = [cell.get("") for cell in cells]
    are_single = cells and all(isinstance(each, np.ndarray) and each.size <= 1 for each in values)
    if are_single and any(value is MATLAB_OBJECT for value in values):
        yield name, MATLAB_OBJECT
        return
    if are_single:
        blank = "" if any(value.dtype.kind == "U" for value in values) else np.nan
        yield name, np.array([value.item() if value.size else blank for value in values])
        return
    for number, cell in enumerate(cells, 1):
        for inner_name, value in cell.items():
            yield f"{name}{{{number}}}{inner_name}", value


def _from_hdf5(name: str, node: Any) -> NamedArrays:
    if "MATLAB_sparse" in node.attrs:
        yield name, _matlab_sparse(node)
    elif isinstance(node, h5py.Group):
        for member in node:
            if member[0] != "#" and isinstance(node.get(member, getlink=True), h5py.HardLink):
                yield from _from_hdf5(f"{name}/{member}".lstrip("/"), node[member])
    elif isinstance(node, h5py.Dataset) and _has_two_long_axes_at_most(node.shape or ()):
        if node.external or node.is_virtual:
            raise InvalidInputError(f"{node.file.filename}: {name!r} is stored in another file")
        yield from _from_dataset(name, node)


def _matlab_sparse(node: Any) -> Any:
    starts = node["jc"][()].astype(np.int64)
    values, rows = (node[key][()] if key in node else np.empty(0, int) for key in ("data", "ir"))
    shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
    return _as_valid_csr(sparse.csc_array((values, rows.astype(np.int64), starts), shape))


def _from_dataset(name: str, node: Any) -> NamedArrays:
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
    elif "MATLAB_object_decode" in node.attrs:  # its numbers only point to its contents
        yield name, MATLAB_OBJECT
    else:
        yield name, np.asarray(node[()]).T if matlab_class else np.asarray(node[()])
