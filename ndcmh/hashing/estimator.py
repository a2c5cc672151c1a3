"""NDCMH: the estimator that users train."""

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from ndcmh.core.codes import check_count, check_width
from ndcmh.core.labels import Labels, as_labels, distinct_rows
from ndcmh.core.matrices import rows_differ
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.features.network_extractor import NetworkExtractor
from ndcmh.features.views import count_rows, fit_extractor
from ndcmh.hashing import shrinking, updating
from ndcmh.hashing.base_estimator import Hasher
from ndcmh.hashing.blas import MAX_UNTHREADED_ROWS, one_blas_thread
from ndcmh.hashing.class_matching import match_classes, name_classes
from ndcmh.hashing.hash_function import HashFunction
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.model_file import HEADER_ERRORS, TRAINING_PART, ModelFile, digest
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.training import TrainingSettings, train
from ndcmh.hashing.training_record import TrainingRecord
from ndcmh.hashing.tuning import KernelSettings, TunedKernel


class NDCMH(Hasher):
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
        codes_: The learned codes of the rows last trained on, (n, ceil(code_bits / 8)) uint8.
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
        self.n_bits = n_bits
        self.detail_bits = detail_bits
        self.trade_offs = trade_offs
        self.n_neighbours = n_neighbours
        self.max_iter = max_iter
        self.kernel = kernel
        self.features = features
        self.random_state = random_state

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
        settings = self._checked_settings(views)
        known = _checked_labels(views, labels, classes, min_rows=2)
        label_sets, _ = distinct_rows(known.matrix[known.matrix.any(axis=1)])
        if len(label_sets) == 1:
            raise InvalidInputError(
                "every labelled item is of one class; give two or more, or no labels at all"
            )
        extractors, features = {}, {}
        for name, view in views.items():
            chosen = (self.features or {}).get(name)
            extractors[name], features[name] = fit_extractor(name, view, chosen)
            if not rows_differ(features[name]):
                raise InvalidInputError(f"every item of the {name} view has the same features")
        rng = np.random.default_rng(self.random_state)
        with one_blas_thread(len(known.matrix) <= MAX_UNTHREADED_ROWS):
            functions, record = train(extractors, features, known, settings, rng)
        self.__dict__.pop("update_", None)
        return self._new_version(functions, record, parent=None)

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
        old_classes = name_classes(self.classes_, model_classes)
        given = _checked_labels(views, labels, classes, min_rows=1, known=old_classes)
        matched = match_classes(old_classes, given)
        rng = np.random.default_rng(self.random_state)
        functions, record, update = updating.update(self.model_, self._record, views, matched, rng)
        self.update_ = update
        return self._new_version(functions, record, self.model_)

    def shrink(self, budget_bytes: int) -> Self:
        """Make what a fog node fetches, all modalities together, fit in `budget_bytes`.

        The result is a new version in the same code space, unless the model already fits.

        Raises:
            FailedPreconditionError: The model is not trained.
            InvalidInputError: The budget is less than the parts that cannot shrink.
        """
        model = self._model
        excess_bytes = model.fog_bytes() - check_count("the size budget", budget_bytes)
        if excess_bytes <= 0:
            return self
        functions, record = shrinking.shrink(
            cast("Any", model.functions), self._record, excess_bytes
        )
        return self._new_version(functions, record, model)

    def _checked_settings(self, views: Mapping[str, Any]) -> TrainingSettings:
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
        kernels = {}
        for name in views:
            given = self.kernel.get(name) if isinstance(self.kernel, Mapping) else self.kernel
            kernels[name] = given or KernelSettings()
        return TrainingSettings(
            self.n_bits, self.detail_bits, weights, self.n_neighbours, self.max_iter, kernels
        )

    def _new_version(
        self,
        functions: Mapping[str, HashFunction],
        record: TrainingRecord,
        parent: HashModel | None,
    ) -> Self:
        """Become the model of these `functions`. Without a `parent`, it starts a code space."""
        if parent is None:
            metadata = {
                "n_bits": int(self.n_bits),
                "detail_bits": int(self.detail_bits),
                "parent": "",
                "code_space": digest(ModelFile.of({}, functions).text),
            }
        else:
            metadata = {
                "n_bits": parent.n_bits,
                "detail_bits": parent.detail_bits,
                "parent": parent.version,
                "code_space": parent.code_space,
            }
        file = ModelFile.of(metadata, {**functions, TRAINING_PART: record})
        return self._set_fitted(HashModel(file), record)

    def _set_fitted(self, model: HashModel, record: TrainingRecord) -> Self:
        self.model_ = model
        self._record = record
        self.codes_ = record.codes
        self.objective_ = record.objective.tolist()
        self.classes_ = record.classes
        self.kernels_ = {name: TunedKernel(**settings) for name, settings in record.kernels.items()}
        return self

    @property
    def code_bits(self) -> int:
        """The whole length of a code: n_bits + detail_bits."""
        return self.n_bits + self.detail_bits

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. A damaged or foreign file raises InvalidInputError."""
        model = HashModel.load(path)
        if model.is_embedding:
            raise InvalidInputError(
                f"{path} is an embedding model, which is refitted and not updated; "
                "open it with EmbeddingHasher.load, or run `ndcmh refit`"
            )
        if TRAINING_PART not in model.file.parts:
            raise InvalidInputError(f"{path} is a fog node's copy; open it with HashModel.load")
        extractors = {name: function.extractor for name, function in model.functions.items()}
        networks = {name: e for name, e in extractors.items() if isinstance(e, NetworkExtractor)}
        try:
            record = model.file.part(TRAINING_PART)
            return cls(
                model.n_bits,
                detail_bits=model.detail_bits,
                trade_offs=TradeOffs(**record.trade_offs),
                n_neighbours=record.n_neighbours,
                max_iter=record.max_iter,
                features=networks or None,
            )._set_fitted(model, record)
        except HEADER_ERRORS as error:
            raise InvalidInputError(f"{path} is not a usable ndcmh model: {error!r}") from None


def _checked_labels(
    views: Mapping[str, Any],
    labels: Any,
    classes: Sequence[str] | None,
    min_rows: int,
    known: Sequence[str] = (),
) -> Labels:
    n_rows = count_rows(views)
    if n_rows < min_rows:
        raise InvalidInputError(f"training needs {min_rows} or more items, not {n_rows}")
    read = as_labels(np.zeros((n_rows, 0)) if labels is None else labels, classes, known)
    if len(read.matrix) != n_rows:
        raise InvalidInputError(f"there are {n_rows} items, but {len(read.matrix)} label rows")
    return read
