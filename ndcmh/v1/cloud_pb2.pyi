from ndcmh.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SearchRequest(_message.Message):
    __slots__ = ("collection", "modality", "codes", "code_bytes", "weights", "model", "options", "n_bits", "current_model", "like", "left_out", "or_other_if_empty", "fragment")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    CODE_BYTES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    N_BITS_FIELD_NUMBER: _ClassVar[int]
    CURRENT_MODEL_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    OR_OTHER_IF_EMPTY_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    codes: bytes
    code_bytes: int
    weights: bytes
    model: str
    options: _types_pb2.SearchOptions
    n_bits: int
    current_model: bool
    like: _types_pb2.Like
    left_out: bytes
    or_other_if_empty: bool
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., codes: _Optional[bytes] = ..., code_bytes: _Optional[int] = ..., weights: _Optional[bytes] = ..., model: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.SearchOptions, _Mapping]] = ..., n_bits: _Optional[int] = ..., current_model: _Optional[bool] = ..., like: _Optional[_Union[_types_pb2.Like, _Mapping]] = ..., left_out: _Optional[bytes] = ..., or_other_if_empty: _Optional[bool] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class SearchReply(_message.Message):
    __slots__ = ("hits", "error", "fragment")
    HITS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    hits: _types_pb2.Hits
    error: _types_pb2.Error
    fragment: _types_pb2.Fragment
    def __init__(self, hits: _Optional[_Union[_types_pb2.Hits, _Mapping]] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class Items(_message.Message):
    __slots__ = ("ids", "codes", "code_bytes", "keys", "payloads", "tags", "n_bits", "sources", "fields")
    IDS_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    CODE_BYTES_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    N_BITS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    ids: bytes
    codes: bytes
    code_bytes: int
    keys: _containers.RepeatedScalarFieldContainer[str]
    payloads: _containers.RepeatedCompositeFieldContainer[_types_pb2.Payload]
    tags: _containers.RepeatedCompositeFieldContainer[TaggedRows]
    n_bits: int
    sources: bytes
    fields: _containers.RepeatedCompositeFieldContainer[FieldColumn]
    def __init__(self, ids: _Optional[bytes] = ..., codes: _Optional[bytes] = ..., code_bytes: _Optional[int] = ..., keys: _Optional[_Iterable[str]] = ..., payloads: _Optional[_Iterable[_Union[_types_pb2.Payload, _Mapping]]] = ..., tags: _Optional[_Iterable[_Union[TaggedRows, _Mapping]]] = ..., n_bits: _Optional[int] = ..., sources: _Optional[bytes] = ..., fields: _Optional[_Iterable[_Union[FieldColumn, _Mapping]]] = ...) -> None: ...

class FieldColumn(_message.Message):
    __slots__ = ("name", "values", "rows")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: bytes
    rows: bytes
    def __init__(self, name: _Optional[str] = ..., values: _Optional[bytes] = ..., rows: _Optional[bytes] = ...) -> None: ...

class TaggedRows(_message.Message):
    __slots__ = ("tag", "rows")
    TAG_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    tag: str
    rows: bytes
    def __init__(self, tag: _Optional[str] = ..., rows: _Optional[bytes] = ...) -> None: ...

class UpsertRequest(_message.Message):
    __slots__ = ("collection", "modality", "items", "model", "current_model", "more_tables", "origin", "request_id", "fragment")
    class MoreTablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Items
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Items, _Mapping]] = ...) -> None: ...
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CURRENT_MODEL_FIELD_NUMBER: _ClassVar[int]
    MORE_TABLES_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    items: Items
    model: str
    current_model: bool
    more_tables: _containers.MessageMap[str, Items]
    origin: Origin
    request_id: str
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., items: _Optional[_Union[Items, _Mapping]] = ..., model: _Optional[str] = ..., current_model: _Optional[bool] = ..., more_tables: _Optional[_Mapping[str, Items]] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., request_id: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("digest", "skipped")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    digest: int
    skipped: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, digest: _Optional[int] = ..., skipped: _Optional[_Iterable[int]] = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("collection", "modality", "ids", "keys", "filter", "request_id", "fragment")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    ids: bytes
    keys: _containers.RepeatedScalarFieldContainer[str]
    filter: _types_pb2.TagFilter
    request_id: str
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., ids: _Optional[bytes] = ..., keys: _Optional[_Iterable[str]] = ..., filter: _Optional[_Union[_types_pb2.TagFilter, _Mapping]] = ..., request_id: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class EditRequest(_message.Message):
    __slots__ = ("collection", "modality", "ids", "keys", "filter", "clear_tags", "remove_tags", "add_tags", "remove_fields", "set_fields", "payload", "uri", "metadata_json", "request_id", "fragment")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    CLEAR_TAGS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_TAGS_FIELD_NUMBER: _ClassVar[int]
    ADD_TAGS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELDS_FIELD_NUMBER: _ClassVar[int]
    SET_FIELDS_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    URI_FIELD_NUMBER: _ClassVar[int]
    METADATA_JSON_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    ids: bytes
    keys: _containers.RepeatedScalarFieldContainer[str]
    filter: _types_pb2.TagFilter
    clear_tags: bool
    remove_tags: _containers.RepeatedScalarFieldContainer[str]
    add_tags: _containers.RepeatedScalarFieldContainer[str]
    remove_fields: _containers.RepeatedScalarFieldContainer[str]
    set_fields: _containers.RepeatedCompositeFieldContainer[_types_pb2.Field]
    payload: _types_pb2.Payload
    uri: str
    metadata_json: str
    request_id: str
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., ids: _Optional[bytes] = ..., keys: _Optional[_Iterable[str]] = ..., filter: _Optional[_Union[_types_pb2.TagFilter, _Mapping]] = ..., clear_tags: _Optional[bool] = ..., remove_tags: _Optional[_Iterable[str]] = ..., add_tags: _Optional[_Iterable[str]] = ..., remove_fields: _Optional[_Iterable[str]] = ..., set_fields: _Optional[_Iterable[_Union[_types_pb2.Field, _Mapping]]] = ..., payload: _Optional[_Union[_types_pb2.Payload, _Mapping]] = ..., uri: _Optional[str] = ..., metadata_json: _Optional[str] = ..., request_id: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("collection", "modality", "ids", "with_payloads", "keys")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    WITH_PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    ids: bytes
    with_payloads: bool
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., ids: _Optional[bytes] = ..., with_payloads: _Optional[bool] = ..., keys: _Optional[_Iterable[str]] = ...) -> None: ...

class ExportRequest(_message.Message):
    __slots__ = ("collection", "modality", "with_payloads", "filter")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    WITH_PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    with_payloads: bool
    filter: _types_pb2.TagFilter
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., with_payloads: _Optional[bool] = ..., filter: _Optional[_Union[_types_pb2.TagFilter, _Mapping]] = ...) -> None: ...

class ItemsReply(_message.Message):
    __slots__ = ("items", "fragment")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    items: Items
    fragment: _types_pb2.Fragment
    def __init__(self, items: _Optional[_Union[Items, _Mapping]] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ("collection", "sequence", "lineage", "run", "without_snapshots")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    sequence: int
    lineage: str
    run: str
    without_snapshots: bool
    def __init__(self, collection: _Optional[str] = ..., sequence: _Optional[int] = ..., lineage: _Optional[str] = ..., run: _Optional[str] = ..., without_snapshots: _Optional[bool] = ...) -> None: ...

class FollowReply(_message.Message):
    __slots__ = ("header", "starts_snapshot", "changes", "sequence", "clock_ms", "fragment")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    STARTS_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CLOCK_MS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    header: FollowHeader
    starts_snapshot: bool
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    sequence: int
    clock_ms: int
    fragment: _types_pb2.Fragment
    def __init__(self, header: _Optional[_Union[FollowHeader, _Mapping]] = ..., starts_snapshot: _Optional[bool] = ..., changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ..., sequence: _Optional[int] = ..., clock_ms: _Optional[int] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class FollowHeader(_message.Message):
    __slots__ = ("collection", "default_name", "epoch", "lineage", "run")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_NAME_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    collection: Collection
    default_name: str
    epoch: str
    lineage: str
    run: str
    def __init__(self, collection: _Optional[_Union[Collection, _Mapping]] = ..., default_name: _Optional[str] = ..., epoch: _Optional[str] = ..., lineage: _Optional[str] = ..., run: _Optional[str] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("sequence", "modality", "upserted", "deleted")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    UPSERTED_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    modality: str
    upserted: Items
    deleted: bytes
    def __init__(self, sequence: _Optional[int] = ..., modality: _Optional[str] = ..., upserted: _Optional[_Union[Items, _Mapping]] = ..., deleted: _Optional[bytes] = ...) -> None: ...

class CountRequest(_message.Message):
    __slots__ = ("collection", "modality", "filter")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    collection: str
    modality: str
    filter: _types_pb2.TagFilter
    def __init__(self, collection: _Optional[str] = ..., modality: _Optional[str] = ..., filter: _Optional[_Union[_types_pb2.TagFilter, _Mapping]] = ...) -> None: ...

class CountReply(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class CreateCollectionRequest(_message.Message):
    __slots__ = ("name", "n_bits", "model", "modalities", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    N_BITS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODALITIES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    n_bits: int
    model: str
    modalities: _containers.RepeatedScalarFieldContainer[str]
    request_id: str
    def __init__(self, name: _Optional[str] = ..., n_bits: _Optional[int] = ..., model: _Optional[str] = ..., modalities: _Optional[_Iterable[str]] = ..., request_id: _Optional[str] = ...) -> None: ...

class UpdateCollectionRequest(_message.Message):
    __slots__ = ("collection", "model", "read_only", "rename", "request_id")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    RENAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    collection: str
    model: str
    read_only: bool
    rename: str
    request_id: str
    def __init__(self, collection: _Optional[str] = ..., model: _Optional[str] = ..., read_only: _Optional[bool] = ..., rename: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class DropRequest(_message.Message):
    __slots__ = ("name", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class DescribeCollectionRequest(_message.Message):
    __slots__ = ("collection",)
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    collection: str
    def __init__(self, collection: _Optional[str] = ...) -> None: ...

class SetAliasRequest(_message.Message):
    __slots__ = ("alias", "collection", "force", "request_id")
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    alias: str
    collection: str
    force: bool
    request_id: str
    def __init__(self, alias: _Optional[str] = ..., collection: _Optional[str] = ..., force: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class Collection(_message.Message):
    __slots__ = ("name", "n_bits", "model", "counts", "aliases", "read_only", "uid", "rollout")
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    N_BITS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    name: str
    n_bits: int
    model: str
    counts: _containers.ScalarMap[str, int]
    aliases: _containers.RepeatedScalarFieldContainer[str]
    read_only: bool
    uid: str
    rollout: str
    def __init__(self, name: _Optional[str] = ..., n_bits: _Optional[int] = ..., model: _Optional[str] = ..., counts: _Optional[_Mapping[str, int]] = ..., aliases: _Optional[_Iterable[str]] = ..., read_only: _Optional[bool] = ..., uid: _Optional[str] = ..., rollout: _Optional[str] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("version", "parent", "code_bits", "modalities", "size_bytes")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    CODE_BITS_FIELD_NUMBER: _ClassVar[int]
    MODALITIES_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    version: str
    parent: str
    code_bits: int
    modalities: _containers.RepeatedScalarFieldContainer[str]
    size_bytes: int
    def __init__(self, version: _Optional[str] = ..., parent: _Optional[str] = ..., code_bits: _Optional[int] = ..., modalities: _Optional[_Iterable[str]] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Catalog(_message.Message):
    __slots__ = ("collections", "models", "default_name", "fragment")
    COLLECTIONS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_NAME_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collections: _containers.RepeatedCompositeFieldContainer[Collection]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    default_name: str
    fragment: _types_pb2.Fragment
    def __init__(self, collections: _Optional[_Iterable[_Union[Collection, _Mapping]]] = ..., models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., default_name: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class PublishModelRequest(_message.Message):
    __slots__ = ("file", "collection", "request_id", "fragment")
    FILE_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    collection: str
    request_id: str
    fragment: _types_pb2.Fragment
    def __init__(self, file: _Optional[bytes] = ..., collection: _Optional[str] = ..., request_id: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class FetchModelRequest(_message.Message):
    __slots__ = ("name", "modalities")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODALITIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    modalities: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., modalities: _Optional[_Iterable[str]] = ...) -> None: ...

class BeginRolloutRequest(_message.Message):
    __slots__ = ("collection", "file", "rollout", "request_id", "fragment")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    collection: str
    file: bytes
    rollout: str
    request_id: str
    fragment: _types_pb2.Fragment
    def __init__(self, collection: _Optional[str] = ..., file: _Optional[bytes] = ..., rollout: _Optional[str] = ..., request_id: _Optional[str] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...

class RenewRolloutRequest(_message.Message):
    __slots__ = ("rollout",)
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    rollout: str
    def __init__(self, rollout: _Optional[str] = ...) -> None: ...

class RenewRolloutReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class FreezeRolloutRequest(_message.Message):
    __slots__ = ("rollout", "request_id")
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    rollout: str
    request_id: str
    def __init__(self, rollout: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class FinishRolloutRequest(_message.Message):
    __slots__ = ("rollout", "left_out", "request_id")
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    rollout: str
    left_out: int
    request_id: str
    def __init__(self, rollout: _Optional[str] = ..., left_out: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class RollBackRequest(_message.Message):
    __slots__ = ("alias", "collection", "request_id")
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    alias: str
    collection: str
    request_id: str
    def __init__(self, alias: _Optional[str] = ..., collection: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class FileReply(_message.Message):
    __slots__ = ("data", "fragment")
    DATA_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    fragment: _types_pb2.Fragment
    def __init__(self, data: _Optional[bytes] = ..., fragment: _Optional[_Union[_types_pb2.Fragment, _Mapping]] = ...) -> None: ...
