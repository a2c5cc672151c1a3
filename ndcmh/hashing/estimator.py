"""NDCMH: the estimator that users train."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from ndcmh import progress
from ndcmh.arrays import Bytes, Floats, Matrix
from ndcmh.codes import check_count, check_width
from ndcmh.errors import FailedPreconditionError, InvalidInputError, TrainingError
from ndcmh.features.extractor import Extractor
from ndcmh.features.views import count_rows, fit_extractor
from ndcmh.hashing import learning, solver
from ndcmh.hashing.correlation import shared_bits
from ndcmh.hashing.function import FeatureMap, HashFunction
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.model_file import TRAINING, ModelFile, digest
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.svm import fit_machine
from ndcmh.hashing.tuning import KernelSettings, Tuned, is_signal, tune
from ndcmh.labels import Labels, as_labels
from ndcmh.matrices import varies
from ndcmh.query import Queries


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
        features: Extractors by modality, in place of the built-in ones.
        random_state: The seed. The same seed and data give the same model.

    Attributes:
        model_: The HashModel that encodes, and that is published to the cloud.
        codes_: The learned codes of the rows last trained on, packed.
        classes_: The names of the label columns.
        objective_: Eq. 17 after each iteration.
        kernels_: The SVM settings of each modality.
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
            labels: A name or number per item, a list of them per item, or a 0/1 matrix whose
                columns `classes` may name. Some or all items may be unlabelled.

        Raises:
            InvalidInputError: The data or a setting is malformed.
            TrainingError: The codes collapsed, or ignore the labels.
        """
        known = self._checked(views, labels, classes)
        if known.matrix.any() and len(np.unique(known.matrix[known.matrix.any(1)], axis=0)) < 2:
            raise InvalidInputError(
                "every labelled item is of one class; give two or more, or no labels at all"
            )
        rng = np.random.default_rng(self.random_state)
        extractors, features = {}, {}
        for name, view in views.items():
            chosen = (self.features or {}).get(name)
            extractors[name], features[name] = fit_extractor(name, view, chosen)
            if not varies(features[name]):
                raise InvalidInputError(f"every item of the {name} view has the same features")
        codes = self._learn_codes(list(features.values()), known, rng)
        self.kernels_, functions, mapped = {}, {}, {}
        for name, matrix in features.items():
            tuned = self.kernels_[name] = self._tune(name, matrix, codes, rng)
            feature_map = FeatureMap.fit(tuned.feature_map, matrix)
            mapped[name] = feature_map(matrix)
            machine = fit_machine(mapped[name], codes, tuned.gamma, tuned.c, rng, tuned.loss)
            sample = machine.margins(mapped[name][:: 1 + len(codes) // 500]) > 0
            if (sample == sample[0]).all():
                raise TrainingError(
                    f"the SVMs give every {name} item the same code with {tuned}; "
                    "leave `kernel` unset, so that it is chosen from the training rows"
                )
            functions[name] = HashFunction(extractors[name], feature_map, machine)
        if self.detail_bits:
            details = dict(
                zip(mapped, shared_bits([*mapped.values()], self.detail_bits, rng), strict=True)
            )
            functions = {name: replace(f, detail=details[name]) for name, f in functions.items()}
            codes = np.hstack([codes, sum(details[name](mapped[name]) for name in mapped)])
        self.classes_, self.codes_ = known.classes, np.packbits(codes > 0, axis=1)
        self._assemble(functions, digest(ModelFile.of({}, functions).text.encode()), parent="")
        return self

    def _checked(
        self, views: Mapping[str, Any], labels: Any, classes: Sequence[str] | None
    ) -> Labels:
        check_width(check_width(self.n_bits) + check_count("detail_bits", self.detail_bits, 0))
        check_count("n_neighbours", self.n_neighbours, 0)
        check_count("max_iter", self.max_iter)
        if not all(0 <= weight < np.inf for weight in self.trade_offs) or not self.trade_offs.ridge:
            raise InvalidInputError(
                f"trade-offs must be 0 or more, and ridge more: {self.trade_offs}"
            )
        n_rows = count_rows(views)
        for setting in (self.kernel, self.features):
            if isinstance(setting, Mapping) and (unknown := setting.keys() - views.keys()):
                raise InvalidInputError(f"a setting names {min(unknown)!r}, not one of {[*views]}")
        if n_rows < 2:
            raise InvalidInputError(f"training needs at least 2 items, but there are {n_rows}")
        known = as_labels(np.zeros((n_rows, 0)) if labels is None else labels, classes)
        if len(known.matrix) != n_rows:
            raise InvalidInputError(f"there are {n_rows} items, but {len(known.matrix)} label rows")
        return known

    def _learn_codes(
        self, features: Sequence[Matrix], labels: Labels, rng: np.random.Generator
    ) -> Floats:
        advance = progress.stage("Learning the codes", 3)
        mapped = [FeatureMap.fit("plain", matrix)(matrix) for matrix in features]
        graphs = learning.neighbour_graphs(mapped, self.n_neighbours, rng)
        advance(1)
        start = learning.starting_codes(mapped, labels.matrix, self.n_bits, graphs, rng)
        problem = learning.build_problem(
            mapped, labels.matrix, self.n_bits, self.trade_offs, graphs
        )
        advance(1)
        solution, self.objective_ = solver.solve(problem, start, self.max_iter)
        learning.check_codes(solution.codes, start, labels.matrix, rng)
        advance(1)
        return solution.codes

    def _tune(self, name: str, matrix: Matrix, codes: Floats, rng: np.random.Generator) -> Tuned:
        given = self.kernel.get(name) if isinstance(self.kernel, Mapping) else self.kernel
        advance = progress.stage(f"Choosing the {name} kernel", 1)
        tuned = tune(matrix, codes, given or KernelSettings(), rng)
        if tuned.agreement is not None and not is_signal(tuned.agreement, len(codes)):
            warnings.warn(
                f"the {name} features predict the codes of held-out items no better than chance; "
                "check that rows and labels line up, or give more items",
                stacklevel=3,
            )
        advance(1)
        return tuned

    def _assemble(
        self, functions: Mapping[str, HashFunction], code_space: str, parent: str
    ) -> None:
        widths = {"n_bits": int(self.n_bits), "detail_bits": int(self.detail_bits)}
        training = {
            "codes": self.codes_,
            "classes": self.classes_,
            "objective": self.objective_,
            "kernels": self.kernels_,
            "trade_offs": [float(weight) for weight in self.trade_offs],
            "n_neighbours": int(self.n_neighbours),
            "max_iter": int(self.max_iter),
        }
        facts = {**widths, "code_space": code_space, "parent": parent}
        self.model_ = HashModel(ModelFile.of(facts, {**functions, TRAINING: training}))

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
        training = model.file.part(TRAINING)
        self = cls(
            model.n_bits,
            detail_bits=model.detail_bits,
            trade_offs=TradeOffs(*training["trade_offs"]),
            n_neighbours=training["n_neighbours"],
            max_iter=training["max_iter"],
        )
        self.model_, self.codes_, self.objective_ = model, training["codes"], training["objective"]
        self.classes_ = tuple(training["classes"])
        self.kernels_ = {name: Tuned(*values) for name, values in training["kernels"].items()}
        return self
