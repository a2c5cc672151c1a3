"""NDCMH: the estimator that users train."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from ndcmh.core.codes import check_count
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
from ndcmh.hashing.hash_function import KernelFunction
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.model_file import HEADER_ERRORS, TRAINING_PART, ModelFile, digest
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.training import train
from ndcmh.hashing.training_record import TrainingRecord
from ndcmh.hashing.training_settings import TrainingSettings, checked_trade_offs, choose_lengths
from ndcmh.hashing.tuning import HINGE, KernelSettings, TunedKernel, check_kernel


class NDCMH(Hasher):
    """Nonlinear discrete cross-modal hashing (Zhong et al., IEEE Access, 2020).

    By default each modality's SVMs predict label scores, and discrete descent finds the code that
    stands for an item's scores. `paper=True` runs the method as published.

    Args:
        n_bits: The bits that are trained on the labels. By default 32 to 480, to suit the labels.
        detail_bits: Further bits, from the views' correlation, that tell one class's items apart.
            By default 32, but none if `n_bits` or `paper` is given.
        paper: Run Algorithm 1 from a random start, and train a hinge-loss SVM for each bit.
        trade_offs: The weights of the terms of Eq. 17. Giving them, or a loss in `kernel`, runs
            Algorithm 1 even without `paper`. The loss is then the squared hinge by default.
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
        objective_: Eq. 17 after each iteration; empty unless Algorithm 1 ran.
        moved_: The share of bits that Algorithm 1 changed from its start, if this object ran it.
        kernels_: The SVM settings of each modality.
        update_: What the last `partial_fit` brought, and whether encoding again would pay.
    """

    moved_: float | None = None

    def __init__(
        self,
        n_bits: int | None = None,
        *,
        detail_bits: int | None = None,
        paper: bool = False,
        trade_offs: TradeOffs | None = None,
        n_neighbours: int = 5,
        max_iter: int = 50,
        kernel: KernelSettings | Mapping[str, KernelSettings] | None = None,
        features: Mapping[str, Extractor] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_bits = n_bits
        self.detail_bits = detail_bits
        self.paper = paper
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
        known = _checked_labels(views, labels, classes, min_rows=2)
        settings = self._checked_settings(views, known)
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
            functions, record, moved = train(extractors, features, known, settings, rng)
        self.__dict__.pop("update_", None)
        self.moved_ = moved
        return self._new_version(functions, record, settings.n_bits, settings.detail_bits)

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
        functions, record, update = updating.update(
            self._functions, self._record, views, matched, rng
        )
        self.update_ = update
        return self._next_version(functions, record)

    def shrink(self, budget_bytes: int) -> Self:
        """Make what a fog node fetches, all modalities together, fit in `budget_bytes`.

        The result is a new version in the same code space, unless the model already fits.

        Raises:
            FailedPreconditionError: The model is not trained.
            InvalidInputError: The budget is less than the parts that cannot shrink.
        """
        excess_bytes = self._model.fog_bytes() - check_count("the size budget", budget_bytes)
        if excess_bytes <= 0:
            return self
        functions, record = shrinking.shrink(self._functions, self._record, excess_bytes)
        return self._next_version(functions, record)

    def _checked_settings(self, views: Mapping[str, Any], labels: Labels) -> TrainingSettings:
        for setting in (self.kernel, self.features):
            if isinstance(setting, Mapping) and (unknown := setting.keys() - views.keys()):
                raise InvalidInputError(f"a setting names {min(unknown)!r}, not one of {[*views]}")
        kernels = {}
        for name in views:
            given = self.kernel.get(name) if isinstance(self.kernel, Mapping) else self.kernel
            kernels[name] = given or KernelSettings()
            check_kernel(kernels[name])
        trade_offs = None
        if self.paper or self.trade_offs is not None or any(k.loss for k in kernels.values()):
            trade_offs = checked_trade_offs(self.trade_offs, views)
        if self.paper:
            kernels = {name: k._replace(loss=k.loss or HINGE) for name, k in kernels.items()}
        return TrainingSettings(
            *choose_lengths(self.n_bits, self.detail_bits, labels.matrix, paper=self.paper),
            trade_offs,
            check_count("n_neighbours", self.n_neighbours, 0),
            check_count("max_iter", self.max_iter),
            kernels,
        )

    def _new_version(
        self,
        functions: Mapping[str, KernelFunction],
        record: TrainingRecord,
        n_bits: int,
        detail_bits: int,
        parent: HashModel | None = None,
    ) -> Self:
        """Become the model of these `functions`. Without a `parent`, it starts a code space."""
        metadata = {
            "n_bits": int(n_bits),
            "detail_bits": int(detail_bits),
            "parent": parent.version if parent else "",
            "code_space": parent.code_space if parent else digest(ModelFile.of({}, functions).text),
        }
        file = ModelFile.of(metadata, {**functions, TRAINING_PART: record})
        return self._set_fitted(HashModel(file), record)

    def _next_version(
        self, functions: Mapping[str, KernelFunction], record: TrainingRecord
    ) -> Self:
        parent = self.model_
        return self._new_version(functions, record, parent.n_bits, parent.detail_bits, parent)

    @property
    def _functions(self) -> Mapping[str, KernelFunction]:
        return cast("Mapping[str, KernelFunction]", self.model_.functions)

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
        """The whole length of a code, with its detail bits. Without `n_bits`, `fit` sets it."""
        if self.n_bits is None or hasattr(self, "model_"):
            return self._model.code_bits
        return self.n_bits + (self.detail_bits or 0)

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
                paper=all(kernel["loss"] == HINGE for kernel in record.kernels.values()),
                trade_offs=TradeOffs(**record.trade_offs) if record.trade_offs else None,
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
