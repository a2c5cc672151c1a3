from ndcmh.v1 import cloud_pb2 as _cloud_pb2
from ndcmh.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RawItem(_message.Message):
    __slots__ = ("text", "file", "vector", "code")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    VECTOR_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    text: str
    file: bytes
    vector: bytes
    code: bytes
    def __init__(self, text: _Optional[str] = ..., file: _Optional[bytes] = ..., vector: _Optional[bytes] = ..., code: _Optional[bytes] = ...) -> None: ...

class FogSearchRequest(_message.Message):
    __slots__ = ("collection", "modality", "target", "items", "options", "plain", "model", "with_cloud_bytes", "like", "current_model", "after", "max_age_s", "fragment")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WITH_CLOUD_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    CURRENT_MODEL_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    MAX_AGE_S_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    target: str
    items: _containers.RepeatedCompositeFieldContainer[RawItem]
    options: _types_pb2.SearchOptions
    plain: bool
    model: str
    with_cloud_bytes: bool
    like: _types_pb2.Like
    current_model: bool
    after: _types_pb2.State
    max_age_s: float
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., target: _Optional[str] = ..., items: _Optional[_Iterable[_Union[RawItem, _Mapping]]] = ..., options: _Optional[_Union[_types_pb2.SearchOptions, _Mapping]] = ..., plain: _Optional[bool] = ..., model: _Optional[str] = ..., with_cloud_bytes: _Optional[bool] = ..., like: _Optional[_Union[_types_pb2.Like, _Mapping]] = ..., current_model: _Optional[bool] = ..., after: _Optional[_Union[_types_pb2.State, _Mapping]] = ..., max_age_s: _Optional[float] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class FogSearchReply(_message.Message):
    __slots__ = ("hits", "item_errors", "ignored_words", "cloud_bytes", "error", "fragment")
    class ItemErrorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: _types_pb2.Error
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...
    class IgnoredWordsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Words
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Words, _Mapping]] = ...) -> None: ...
    HITS_FIELD_NUMBER: _ClassVar[int]
    ITEM_ERRORS_FIELD_NUMBER: _ClassVar[int]
    IGNORED_WORDS_FIELD_NUMBER: _ClassVar[int]
    CLOUD_BYTES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    hits: _types_pb2.Hits
    item_errors: _containers.MessageMap[int, _types_pb2.Error]
    ignored_words: _containers.MessageMap[int, Words]
    cloud_bytes: CloudBytes
    error: _types_pb2.Error
    fragment: _types_pb2.Fragment
    def __init__(self, hits: _Optional[_Union[_types_pb2.Hits, _Mapping]] = ..., item_errors: _Optional[_Mapping[int, _types_pb2.Error]] = ..., ignored_words: _Optional[_Mapping[int, Words]] = ..., cloud_bytes: _Optional[_Union[CloudBytes, _Mapping]] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class Words(_message.Message):
    __slots__ = ("words",)
    WORDS_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, words: _Optional[_Iterable[str]] = ...) -> None: ...

class CloudBytes(_message.Message):
    __slots__ = ("request", "reply")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    request: int
    reply: int
    def __init__(self, request: _Optional[int] = ..., reply: _Optional[int] = ...) -> None: ...

class IndexItem(_message.Message):
    __slots__ = ("key", "id", "raw", "tags", "payload", "modality", "fields", "source", "original")
    KEY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_FIELD_NUMBER: _ClassVar[int]
    key: str
    id: int
    raw: RawItem
    tags: _containers.RepeatedScalarFieldContainer[str]
    payload: _types_pb2.Payload
    modality: str
    fields: _containers.RepeatedCompositeFieldContainer[_types_pb2.Field]
    source: int
    original: RawItem
    def __init__(self, key: _Optional[str] = ..., id: _Optional[int] = ..., raw: _Optional[_Union[RawItem, _Mapping]] = ..., tags: _Optional[_Iterable[str]] = ..., payload: _Optional[_Union[_types_pb2.Payload, _Mapping]] = ..., modality: _Optional[str] = ..., fields: _Optional[_Iterable[_Union[_types_pb2.Field, _Mapping]]] = ..., source: _Optional[int] = ..., original: _Optional[_Union[RawItem, _Mapping]] = ...) -> None: ...

class IndexRequest(_message.Message):
    __slots__ = ("collection", "modality", "items", "store_items", "model", "current_model", "fingerprint", "request_id", "fragment")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    STORE_ITEMS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CURRENT_MODEL_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    items: _containers.RepeatedCompositeFieldContainer[IndexItem]
    store_items: bool
    model: str
    current_model: bool
    fingerprint: int
    request_id: str
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., items: _Optional[_Iterable[_Union[IndexItem, _Mapping]]] = ..., store_items: _Optional[bool] = ..., model: _Optional[str] = ..., current_model: _Optional[bool] = ..., fingerprint: _Optional[int] = ..., request_id: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class IndexReply(_message.Message):
    __slots__ = ("receipt", "item_errors")
    class ItemErrorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: _types_pb2.Error
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    ITEM_ERRORS_FIELD_NUMBER: _ClassVar[int]
    receipt: _types_pb2.Receipt
    item_errors: _containers.MessageMap[int, _types_pb2.Error]
    def __init__(self, receipt: _Optional[_Union[_types_pb2.Receipt, _Mapping]] = ..., item_errors: _Optional[_Mapping[int, _types_pb2.Error]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("collection",)
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    collection: str
    def __init__(self, collection: _Optional[str] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("collection", "model", "code_bits", "modalities", "targets", "uid", "weak_scores", "replica", "counts", "refit_advice", "vector_features")
    class ModalitiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class WeakScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class VectorFeaturesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CODE_BITS_FIELD_NUMBER: _ClassVar[int]
    MODALITIES_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    WEAK_SCORES_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    REFIT_ADVICE_FIELD_NUMBER: _ClassVar[int]
    VECTOR_FEATURES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    model: str
    code_bits: int
    modalities: _containers.ScalarMap[str, str]
    targets: _containers.RepeatedScalarFieldContainer[str]
    uid: str
    weak_scores: _containers.ScalarMap[str, float]
    replica: str
    counts: _containers.ScalarMap[str, int]
    refit_advice: str
    vector_features: _containers.ScalarMap[str, int]
    def __init__(self, collection: _Optional[str] = ..., model: _Optional[str] = ..., code_bits: _Optional[int] = ..., modalities: _Optional[_Mapping[str, str]] = ..., targets: _Optional[_Iterable[str]] = ..., uid: _Optional[str] = ..., weak_scores: _Optional[_Mapping[str, float]] = ..., replica: _Optional[str] = ..., counts: _Optional[_Mapping[str, int]] = ..., refit_advice: _Optional[str] = ..., vector_features: _Optional[_Mapping[str, int]] = ...) -> None: ...
