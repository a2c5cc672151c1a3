import pickle
import struct

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ndcmh import load_dataset
from ndcmh.core.matrices import dense
from ndcmh.errors import InvalidInputError


def save_v73(path, variables):
    """Write as MATLAB does with -v7.3: transposed, with cells as references into #refs#."""

    def put(group, name, value):
        if sparse.issparse(value):
            node, columns, kind = group.create_group(name), sparse.csc_array(value), "double"
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["jc"] = columns.indptr.astype(np.uint64)
            if columns.nnz:
                node["data"], node["ir"] = columns.data, columns.indices.astype(np.uint64)
        elif isinstance(value, str):
            units, kind = np.frombuffer(value.encode("utf-16le"), "<u2")[:, None], "char"
            node = group.create_dataset(name, data=units if value else np.zeros(2, np.uint64))
            node.attrs.update({} if value else {"MATLAB_empty": 1})
        elif value.dtype.kind in "OU":
            refs, kind = file.require_group("#refs#"), "cell"
            cells = [[put(refs, str(len(refs)), cell).ref] for cell in value.ravel().tolist()]
            node = group.create_dataset(name, data=np.array(cells, h5py.ref_dtype))
        else:
            node, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)


def save_hdf5(path, variables):
    with h5py.File(path, "w") as file:
        for name, value in variables.items():
            file[name] = value.astype(h5py.string_dtype()) if value.dtype.kind == "U" else value


def save_apart(path, variables):
    for name, value in variables.items():
        np.save(path.with_name(f"{name}.npy"), value)


def cell(*arrays):
    cells = np.empty((1, len(arrays)), object)
    for position, array in enumerate(arrays):
        cells[0, position] = array
    return cells


FORMATS = {
    "v5.mat": scipy.io.savemat,
    "v73.mat": save_v73,
    "set.h5": save_hdf5,
    "set.npz": lambda path, variables: np.savez(path, **variables),
    "apart": save_apart,
}
NAMINGS = [
    ("{}_{}", "ITL", ("tr", "te", "db")),
    ("{}{}", "XYL", ("Train", "Test", "Database")),
    ("{1}_{0}", ("img", "txt", "labels"), ("train", "query", "retrieval")),
]
LABEL_FORMS = {
    "from 0": lambda classes: classes,
    "from 1": lambda classes: classes[:, None] + 1.0,
    "one-hot": lambda classes: np.eye(3)[classes],
    "signs": lambda classes: 2 * np.eye(3, dtype=np.int8)[classes] - 1,
    "names": lambda classes: np.array(["art", "géo", "war 🙂"])[classes],
}


@given(
    st.sampled_from(NAMINGS),
    st.sampled_from(sorted(LABEL_FORMS)),
    st.lists(st.integers(4, 9), min_size=2, max_size=3, unique=True),
    st.tuples(st.integers(2, 9), st.integers(2, 9)),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
@pytest.mark.parametrize("file", FORMATS)
def test_a_split_set_comes_back_as_it_was_saved(
    tmp_path_factory, file, naming, label_form, counts, widths, transposed
):
    (pattern, roles, sides), rng = naming, np.random.default_rng(0)
    parts = [[*(rng.normal(size=(n, w)) for w in widths), np.arange(n) % 3] for n in counts]
    variables = {
        pattern.format(role, side): array.T if across else array
        for side, (*views, classes) in zip(sides, parts, strict=False)
        for role, array, across in zip(
            roles, (*views, LABEL_FORMS[label_form](classes)), transposed, strict=True
        )
    }
    path = tmp_path_factory.mktemp("set") / file
    FORMATS[file](path, variables)
    data = load_dataset(path if path.exists() else path.parent)
    for found, (image, text, classes) in zip((data.train, data.query, data.database), parts):  # noqa: B905
        np.testing.assert_array_equal(found.views["image"], image)
        np.testing.assert_array_equal(found.views["text"], text)
        np.testing.assert_array_equal(found.labels, np.eye(3)[classes])


@given(st.lists(st.integers(4, 6), min_size=2, max_size=4), st.booleans(), st.booleans())
@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
def test_a_cell_array_of_views_comes_back(tmp_path_factory, save, widths, is_sparse, across):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("set") / "views.mat"
    views = [rng.random((7, w)) * (rng.random((7, w)) < 0.4) for w in widths]
    labels = rng.random((7, 3)) < 0.5
    stored = [(sparse.csc_array if is_sparse else np.array)(v.T if across else v) for v in views]
    save(path, {"X": cell(*stored), "Y": labels * 1.0, "view_meaning": cell("colour", "shape")})
    items = load_dataset(path).items
    assert [sparse.issparse(view) for view in items.views.values()] == [is_sparse] * len(widths)
    for found, view in zip(items.views.values(), views, strict=True):
        np.testing.assert_array_equal(dense(found), view)
    np.testing.assert_array_equal(items.labels, labels)


X, Y = np.arange(24.0).reshape(6, 4), np.arange(18.0).reshape(6, 3) / 7
L = np.array([0, 1, 0, 1, 0, 1])


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(variables, **options):
        np.savez(tmp_path / "set.npz", **variables)
        return load_dataset(tmp_path / "set.npz", **options)

    return saved_and_loaded


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
def test_an_empty_cell_among_label_names_is_an_unlabelled_item(tmp_path, save):
    save(tmp_path / "set.mat", {"I": X, "T": Y, "L": cell("a", "b", "", "a", "b", "a")})
    assert load_dataset(tmp_path / "set.mat").items.labels.sum(axis=1).tolist() == [
        1,
        1,
        0,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize(
    "stray",
    [
        {"classes": np.array(["cat", "dog"])},
        {"class_names": np.array(["cat", "dog"])},
        {"gnd": L},
        {"S": np.outer(X[:, 0], X[:, 0])},
        {"B": np.sign(X - 9.5)},
        {"n": np.array(6)},
    ],
)
def test_stray_variables_are_left_alone_and_named(load, stray):
    data = load({"IAll": X, "YAll": Y, "LAll": L} | stray)
    assert (list(data.items.views), data.classes) == (["image", "text"], ("0", "1"))
    assert data.notes[-1] == f"variables not used: {next(iter(stray))}"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"X": X, "Y": np.eye(2)[L]}, "tags or labels"),
        ({"I": X, "T": Y, "L": L, "gnd": 1 - L}, "L or gnd could be the labels"),
        ({"I": X, "img": X + 1, "T": Y}, "could be the image"),
        ({"I": X, "T": Y[:5], "L": L}, r"number of items.*'T': \(5, 3\)"),
        ({"I": X, "T": Y, "L": L[:5]}, "number of items"),
        ({"I": X, "T": Y, "L": L / 3}, "labels in L.*whole number"),
        ({"I": X[:4], "T": X[2:], "L": L[:4]}, "items_in="),
        ({"I": X.T, "T": X.T, "L": np.eye(4)[L]}, "rows or columns of I.*items_in="),
        ({"I": np.where(X == 9, np.nan, X), "T": Y}, "I has NaN or infinity, first in row 2"),
        ({"I_tr": X, "I_te": X, "T_tr": Y, "L_tr": L, "L_te": L}, "same parts of the split"),
        ({"I_tr": X, "I_te": X, "T_tr": Y, "T_te": Y, "labels": np.tile(L, 2)}, "same parts"),
        ({"I_te": X, "I_test": X, "T_te": Y, "T_test": Y}, "one side"),
        ({"note": np.array(["hello", "there"])}, "no features were recognised"),
    ],
)
def test_what_is_ambiguous_or_inconsistent_names_its_cause(load, variables, message):
    with pytest.raises(InvalidInputError, match=f"set.npz: .*{message}"):
        load(variables)


def test_options_settle_what_conventions_cannot(load):
    variables = {"a": X[:4].T, "b": X[2:].T, "c": L[:4]}
    items = load(
        variables, views={"depth": "a", "sound": "b"}, labels="c", items_in="columns"
    ).items
    np.testing.assert_array_equal(items.views["depth"], X[:4])
    np.testing.assert_array_equal(items.views["sound"], X[2:])
    assert items.labels[:, 1].tolist() == [0, 1, 0, 1]
    with pytest.raises(InvalidInputError, match="no variable 'z'"):
        load(variables, views={"depth": "z"})


def test_unlabelled_views_of_one_width_are_turned_by_their_parts(load):
    data = load({"I_tr": X.T, "I_te": X[:2].T, "T_tr": X.T, "T_te": X[:2].T})
    assert (len(data.train), len(data.query)) == (6, 2)


def test_a_file_per_side_is_one_set_whichever_is_named(tmp_path):
    np.savez(tmp_path / "train.npz", image=X, text=Y, labels=L)
    np.savez(tmp_path / "test.npz", image=X[:2], text=Y[:2], labels=L[:2])
    np.savez(tmp_path / "all.npz", image=X, text=Y, labels=L)
    first, second = (load_dataset(tmp_path / name) for name in ("train.npz", "test.npz"))
    assert first.items.keys == second.items.keys
    assert first.sides.tolist() == second.sides.tolist() == [0] * 6 + [1] * 2


class Marker:
    """Unpickling this makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize("name", ["set.npy", "set.npz", "bare.npy", "set.pkl", "set.mat"])
def test_nothing_is_ever_unpickled(tmp_path, name):
    path, marker = tmp_path / name, np.array([Marker(tmp_path / "ran")])
    savers = {"set.npy": np.save, "set.npz": np.savez}
    savers.get(name, lambda path, value: path.write_bytes(pickle.dumps(value)))(path, marker)
    with pytest.raises(InvalidInputError, match=name):
        load_dataset(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("file", ["v5.mat", "v73.mat", "set.h5", "set.npz"])
def test_a_truncated_file_is_refused(tmp_path, file):
    FORMATS[file](tmp_path / file, {"I": X, "T": Y, "L": L})
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-20])
    with pytest.raises(InvalidInputError, match=f"{file} is damaged"):
        load_dataset(tmp_path / file)


def matlab_string(name):
    """Return a variable as MATLAB saves a `string`: an opaque object that points elsewhere."""

    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def flags(matlab_class):
        return element(6, struct.pack("<II", matlab_class, 0))

    pointer = flags(13) + element(5, struct.pack("<ii", 6, 1)) + element(1, b"")
    pointer += element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    names = b"".join(element(1, text) for text in (name.encode(), b"MCOS", b"string"))
    return element(14, flags(17) + names + element(14, pointer))


@pytest.mark.filterwarnings("error")
def test_matlab_s_strings_are_named_and_the_matrices_beside_them_are_read(tmp_path):
    scipy.io.savemat(path := tmp_path / "set.mat", {"I": X, "T": Y, "L": L})
    path.write_bytes(path.read_bytes() + matlab_string("title") + matlab_string("author"))
    data = load_dataset(path)
    np.testing.assert_array_equal(data.items.views["image"], X)
    assert [name for name, _ in data.skipped] == [f"{path}#title", f"{path}#author"]
    with pytest.raises(InvalidInputError, match=r"title is a MATLAB string.*cellstr"):
        load_dataset(path, labels="title")
