"""NDCMH: the estimator that users train."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from ndcmh.core import progress
from ndcmh.core.arrays import Bytes, Floats, Matrix
from ndcmh.core.codes import check_count, check_width
from ndcmh.core.labels import Labels, Positions, as_labels, distinct_rows
from ndcmh.core.matrices import varies
from ndcmh.core.query import Queries
from ndcmh.errors import FailedPreconditionError, InvalidInputError, TrainingError
from ndcmh.features.extractor import Extractor
from ndcmh.features.pretrained import Pretrained
from ndcmh.features.views import count_rows, fit_extractor
from ndcmh.hashing import learning, shrinking, solver, updating
from ndcmh.hashing.blas import THREADED_ROWS, one_blas_thread
from ndcmh.hashing.classes import matched, named
from ndcmh.hashing.codewords import fit_codebook
from ndcmh.hashing.correlation import detail_projections
from ndcmh.hashing.function import FeatureMap, HashFunction
from ndcmh.hashing.graph import neighbour_graph
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.model_file import MALFORMED, TRAINING, ModelFile, digest
from ndcmh.hashing.record import TrainingRecord, class_names, learned_codes
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.svm import EXACT_ROWS, fit_machine, is_exact
from ndcmh.hashing.tuning import SQUARED_HINGE, KernelSettings, Tuned, is_signal, tune

_SLACK = 256  # bytes by which a new version's header may be longer


class NDCMH(BaseEstimator):  # type: ignore[misc]
    """Nonlinear discrete cross-modal hashing (Zhong et al., IEEE Access, 2020).

    Args:
        n_bits: The length of the code that is trained on the labels.
        detail_bits: Further bits, from the views' correlation, that tell one class's items apart.
        trade_offs: The weights of the terms of Eq. 17.
        n_neighbours: The k of each view's neighbour graph.
        max_iter: The most iterations of Algorithm 1.
        kernel: SVM settings for all modalities, or for some by name. What is not given is
            chosen from the training rows.
        features: `pretrained` features by modality, in place of the built-in ones.
        random_state: The seed. The same seed and data give the same model.

    Attributes:
        model_: The HashModel that encodes, and that is published to the cloud.
        codes_: The learned codes of the rows last trained on, packed.
        classes_: The names of the label columns, or their `Positions` if they had none.
        objective_: Eq. 17 after each iteration.
        kernels_: The SVM settings of each modality.
        update_: What the last `partial_fit` brought, and whether encoding again would pay.
    """

    def __init__(
        self,
        n_bits: int = 32,
        *,
        detail_bits: int = 0,
        trade_offs: TradeOffs = TradeOffs(),  # noqa: B008 (immutable)
        n_neighbours: int = 5,
        max_iter: int = 50,
        kernel: KernelSettings | Mapping[str, KernelSettings] | None = None,
        features: Mapping[str, Extractor] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_bits, self.detail_bits = n_bits, detail_bits
        self.trade_offs, self.n_neighbours, self.max_iter = trade_offs, n_neighbours, max_iter
        self.kernel, self.features, self.random_state = kernel, features, random_state

    def fit(
        self, views: Mapping[str, Any], labels: Any = None, classes: Sequence[str] | None = None
    ) -> Self:
        """Learn the codes and each modality's hash functions, in a new code space.

        Args:
            views: Two or more modalities by name, each with a row per item: a dense or sparse
                matrix of features, or a list of texts, image files or sound files.
            labels: A name or number per item, a list of them per item, or a 0/1 matrix. Some
                or all items may be unlabelled.
            classes: The names of a matrix's columns. A data set's labels and a data frame have
                their own.

        Raises:
            InvalidInputError: The data or a setting is malformed.
            TrainingError: The codes collapsed, or ignore the labels.
        """
        self._check_settings(views)
        known = _checked_labels(views, labels, classes, least_rows=2)
        if len(distinct_rows(known.matrix[known.matrix.any(axis=1)])[0]) == 1:
            raise InvalidInputError(
                "every labelled item is of one class; give two or more, or no labels at all"
            )
        extractors, features = {}, {}
        for name, view in views.items():
            chosen = (self.features or {}).get(name)
            extractors[name], features[name] = fit_extractor(name, view, chosen)
            if not varies(features[name]):
                raise InvalidInputError(f"every item of the {name} view has the same features")
        with one_blas_thread(len(known.matrix) <= THREADED_ROWS):
            functions, record = self._train(extractors, features, known)
        self.__dict__.pop("update_", None)
        return self._assemble(functions, record, parent=None)

    def partial_fit(
        self,
        views: Mapping[str, Any],
        labels: Any = None,
        classes: Sequence[str] | None = None,
        *,
        model_classes: Sequence[str] | None = None,
    ) -> Self:
        """Learn from further items, which may bring new classes and words.

        The code space stays, so stored codes remain searchable. The earlier items are not needed,
        and the cost does not grow with their number. An untrained NDCMH is fitted instead.

        Args:
            views, labels, classes: As for `fit`. Named classes are matched by name, and columns
                without names by position, with new classes last.
            model_classes: Names for the columns of the label matrix that the model was trained
                on, if it had none. The new version keeps them.

        Raises:
            InvalidInputError: The data is malformed, or only one of the model and the labels
                names its classes.
        """
        if not hasattr(self, "model_"):
            return self.fit(views, labels, classes)
        old = named(self.classes_, model_classes)
        new = matched(old, _checked_labels(views, labels, classes, least_rows=1, known=old))
        rng = np.random.default_rng(self.random_state)
        functions, record, update = updating.update(self.model_, self._record, views, new, rng)
        self.update_ = update
        return self._assemble(functions, record, self.model_)

    def shrink(self, budget_bytes: int) -> Self:
        """Make what a fog node fetches, all modalities together, fit in `budget_bytes`.

        The result is a new version in the same code space, unless the model already fits.
        """
        model, record = self._model, self._record
        excess = model.fog_bytes() - check_count("the size budget", budget_bytes)
        if excess <= 0:
            return self
        taken = sum(shrinking.size_bytes(name, f) for name, f in model.functions.items())
        small = shrinking.within_budget(model.functions, record.counts, taken - excess - _SLACK)
        functions = {m: replace(f, machine=small[m].machine) for m, f in model.functions.items()}
        counts = {name: summary.counts for name, summary in small.items()}
        return self._assemble(functions, replace(record, counts=counts), model)

    def _check_settings(self, views: Mapping[str, Any]) -> None:
        check_width(check_width(self.n_bits) + check_count("detail_bits", self.detail_bits, 0))
        check_count("n_neighbours", self.n_neighbours, 0)
        check_count("max_iter", self.max_iter)
        weights = self.trade_offs
        if not isinstance(weights, TradeOffs) or not (
            all(isinstance(w, Real) and 0 <= w < np.inf for w in weights) and weights.ridge
        ):
            raise InvalidInputError(
                f"trade_offs must be TradeOffs of 0 or more, with a ridge above 0, not {weights!r}"
            )
        count_rows(views)
        for setting in (self.kernel, self.features):
            if isinstance(setting, Mapping) and (unknown := setting.keys() - views.keys()):
                raise InvalidInputError(f"a setting names {min(unknown)!r}, not one of {[*views]}")

    def _train(
        self,
        extractors: Mapping[str, Extractor | None],
        features: Mapping[str, Matrix],
        labels: Labels,
    ) -> tuple[dict[str, HashFunction], TrainingRecord]:
        rng = np.random.default_rng(self.random_state)
        codes, objective = self._learn_codes(list(features.values()), labels, rng)
        kernels, functions, mapped, counts = {}, {}, {}, {}
        for name, matrix in features.items():
            kernels[name] = self._tune(name, matrix, codes, rng)
            feature_map = FeatureMap.fit(kernels[name].feature_map, matrix)
            mapped[name] = feature_map(matrix)
            machine, counts[name] = _fit_svms(name, mapped[name], codes, kernels[name], rng)
            functions[name] = HashFunction(extractors[name], feature_map, machine)
        if self.detail_bits:
            details = detail_projections([*mapped.values()], self.detail_bits, rng)
            for name, detail in zip(mapped, details, strict=True):
                functions[name] = replace(functions[name], detail=detail)
        votes = [f.detail(mapped[name]) for name, f in functions.items() if f.detail]
        return functions, TrainingRecord(
            codes=learned_codes(codes, votes),
            class_names=class_names(labels.classes),
            codebook=fit_codebook(labels.matrix, codes),
            counts=counts,
            kernels={name: tuned._asdict() for name, tuned in kernels.items()},
            objective=np.array(objective),
            trade_offs={name: float(value) for name, value in self.trade_offs._asdict().items()},
            n_neighbours=int(self.n_neighbours),
            max_iter=int(self.max_iter),
            classes_are_named=not isinstance(labels.classes, Positions),
        )

    def _learn_codes(
        self, features: Sequence[Matrix], labels: Labels, rng: np.random.Generator
    ) -> tuple[Floats, list[float]]:
        advance = progress.stage("Learning the codes", 3)
        mapped = [FeatureMap.fit("plain", matrix)(matrix) for matrix in features]
        graphs = [neighbour_graph(view, self.n_neighbours, rng) for view in mapped]
        advance(1)
        start = learning.starting_codes(mapped, labels.matrix, self.n_bits, graphs, rng)
        problem = learning.build_problem(
            mapped, labels.matrix, self.n_bits, self.trade_offs, graphs
        )
        advance(1)
        solution, objective = solver.solve(problem, start, self.max_iter)
        learning.check_codes(solution.codes, start, labels.matrix, rng)
        advance(1)
        return solution.codes, objective

    def _tune(self, name: str, matrix: Matrix, codes: Floats, rng: np.random.Generator) -> Tuned:
        given = self.kernel.get(name) if isinstance(self.kernel, Mapping) else self.kernel
        advance = progress.stage(f"Choosing the {name} kernel", 1)
        tuned = tune(matrix, codes, given or KernelSettings(), rng)
        if tuned.agreement is not None and not is_signal(tuned.agreement, len(codes)):
            warnings.warn(
                f"the {name} features predict the codes of held-out items no better than chance; "
                "check that rows and labels line up, or give more items",
                stacklevel=4,
            )
        advance(1)
        return tuned

    def _assemble(
        self,
        functions: Mapping[str, HashFunction],
        record: TrainingRecord,
        parent: HashModel | None,
    ) -> Self:
        if parent is None:
            facts = {"n_bits": int(self.n_bits), "detail_bits": int(self.detail_bits), "parent": ""}
            facts["code_space"] = digest(ModelFile.of({}, functions).text)
        else:
            facts = {"n_bits": parent.n_bits, "detail_bits": parent.detail_bits}
            facts |= {"parent": parent.version, "code_space": parent.code_space}
        return self._adopt(HashModel(ModelFile.of(facts, {**functions, TRAINING: record})), record)

    def _adopt(self, model: HashModel, record: TrainingRecord) -> Self:
        self.model_, self._record = model, record
        self.codes_, self.objective_ = record.codes, record.objective.tolist()
        self.classes_ = record.classes
        self.kernels_ = {name: Tuned(**settings) for name, settings in record.kernels.items()}
        return self

    @property
    def _model(self) -> HashModel:
        if not hasattr(self, "model_"):
            raise FailedPreconditionError("this NDCMH is not trained yet; call fit() or load()")
        return self.model_

    @property
    def code_bits(self) -> int:
        """The whole length of a code: n_bits + detail_bits."""
        return self.n_bits + self.detail_bits

    def encode(self, modality: str, items: Any) -> Bytes:
        """Return packed codes, (n, ceil(code_bits / 8)) uint8. See `HashModel.encode`."""
        return self._model.encode(modality, items)

    def encode_queries(self, modality: str, items: Any) -> Queries:
        """Return weighted queries, which any search takes. See `HashModel.encode_queries`."""
        return self._model.encode_queries(modality, items)

    def to_bytes(self) -> bytes:
        """Return the contents of the model's file."""
        return self._model.to_bytes()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its feature settings, as one safetensors file."""
        self._model.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. A damaged or foreign file raises InvalidInputError."""
        model = HashModel.load(path)
        if TRAINING not in model.file.parts:
            raise InvalidInputError(f"{path} is a fog node's copy; open it with HashModel.load")
        extractors = {name: function.extractor for name, function in model.functions.items()}
        networks = {name: e for name, e in extractors.items() if isinstance(e, Pretrained)}
        try:
            record = model.file.part(TRAINING, [TrainingRecord])
            return cls(
                model.n_bits,
                detail_bits=model.detail_bits,
                trade_offs=TradeOffs(**record.trade_offs),
                n_neighbours=record.n_neighbours,
                max_iter=record.max_iter,
                features=networks or None,
            )._adopt(model, record)
        except MALFORMED as error:
            raise InvalidInputError(f"{path} is not a usable ndcmh model: {error!r}") from None


def _checked_labels(
    views: Mapping[str, Any],
    labels: Any,
    classes: Sequence[str] | None,
    least_rows: int,
    known: Sequence[str] = (),
) -> Labels:
    if (n_rows := count_rows(views)) < least_rows:
        raise InvalidInputError(f"training needs {least_rows} or more items, not {n_rows}")
    read = as_labels(np.zeros((n_rows, 0)) if labels is None else labels, classes, known)
    if len(read.matrix) != n_rows:
        raise InvalidInputError(f"there are {n_rows} items, but {len(read.matrix)} label rows")
    return read


def _fit_svms(
    name: str, mapped: Matrix, codes: Floats, tuned: Tuned, rng: np.random.Generator
) -> shrinking.Summary:
    exact = is_exact(codes, tuned.loss)
    if not exact and tuned.loss != SQUARED_HINGE:
        warnings.warn(
            f"the {name} SVMs use the squared hinge loss: the hinge loss that was asked for takes "
            f"at most {EXACT_ROWS:,} items",
            stacklevel=4,
        )
    machine = fit_machine(mapped, codes, tuned.gamma, tuned.c, rng, tuned.loss)
    sample = machine.margins(mapped[rng.permutation(len(codes))[:500]]) > 0
    if (sample == sample[0]).all():
        raise TrainingError(
            f"the SVMs give every {name} item the same code with {tuned}; check that its rows "
            "and the labels line up, and leave `kernel` unset so that it is chosen from them"
        )
    n_vectors = len(machine.coefficients)
    each = 1 if exact else len(codes) / n_vectors
    return shrinking.Summary(machine, np.full(n_vectors, each, np.float32))
