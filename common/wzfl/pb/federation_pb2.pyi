from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientFrame(_message.Message):
    __slots__ = ("hello", "ready", "upload", "reply", "evaluation", "goodbye", "attachment_bytes", "chunk")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    ready: Ready
    upload: Upload
    reply: Reply
    evaluation: Evaluation
    goodbye: Goodbye
    attachment_bytes: int
    chunk: bytes
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., ready: _Optional[_Union[Ready, _Mapping]] = ..., upload: _Optional[_Union[Upload, _Mapping]] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., evaluation: _Optional[_Union[Evaluation, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., attachment_bytes: _Optional[int] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class ServerFrame(_message.Message):
    __slots__ = ("welcome", "upload_request", "train", "evaluate", "rejection", "finish", "model", "attachment_bytes", "chunk")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_REQUEST_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    upload_request: UploadRequest
    train: Train
    evaluate: Evaluate
    rejection: Rejection
    finish: Finish
    model: ModelUpdate
    attachment_bytes: int
    chunk: bytes
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., upload_request: _Optional[_Union[UploadRequest, _Mapping]] = ..., train: _Optional[_Union[Train, _Mapping]] = ..., evaluate: _Optional[_Union[Evaluate, _Mapping]] = ..., rejection: _Optional[_Union[Rejection, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., model: _Optional[_Union[ModelUpdate, _Mapping]] = ..., attachment_bytes: _Optional[int] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol_version", "name", "instance", "layout")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    name: str
    instance: int
    layout: Layout
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ..., instance: _Optional[int] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("tensors",)
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, tensors: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("name", "shape", "dtype", "role", "aliases", "checksum")
    class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TRAINED: _ClassVar[Tensor.Role]
        BUFFER: _ClassVar[Tensor.Role]
        FROZEN: _ClassVar[Tensor.Role]
    TRAINED: Tensor.Role
    BUFFER: Tensor.Role
    FROZEN: Tensor.Role
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: str
    role: Tensor.Role
    aliases: _containers.RepeatedScalarFieldContainer[str]
    checksum: int
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., role: _Optional[_Union[Tensor.Role, str]] = ..., aliases: _Optional[_Iterable[str]] = ..., checksum: _Optional[int] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("scheme", "scheme_options", "budget_bits", "seed", "compressed_downlink", "downlink_bits", "settings")
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    SCHEME_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    BUDGET_BITS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    COMPRESSED_DOWNLINK_FIELD_NUMBER: _ClassVar[int]
    DOWNLINK_BITS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    scheme: str
    scheme_options: str
    budget_bits: int
    seed: int
    compressed_downlink: bool
    downlink_bits: float
    settings: str
    def __init__(self, scheme: _Optional[str] = ..., scheme_options: _Optional[str] = ..., budget_bits: _Optional[int] = ..., seed: _Optional[int] = ..., compressed_downlink: bool = ..., downlink_bits: _Optional[float] = ..., settings: _Optional[str] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("model_checksum", "can_evaluate")
    MODEL_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    CAN_EVALUATE_FIELD_NUMBER: _ClassVar[int]
    model_checksum: int
    can_evaluate: bool
    def __init__(self, model_checksum: _Optional[int] = ..., can_evaluate: bool = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("roles",)
    ROLES_FIELD_NUMBER: _ClassVar[int]
    roles: _containers.RepeatedScalarFieldContainer[Tensor.Role]
    def __init__(self, roles: _Optional[_Iterable[_Union[Tensor.Role, str]]] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ModelUpdate(_message.Message):
    __slots__ = ("checksum", "whole", "steps")
    class Step(_message.Message):
        __slots__ = ("round", "attempt", "size")
        ROUND_FIELD_NUMBER: _ClassVar[int]
        ATTEMPT_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        round: int
        attempt: int
        size: int
        def __init__(self, round: _Optional[int] = ..., attempt: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    checksum: int
    whole: bool
    steps: _containers.RepeatedCompositeFieldContainer[ModelUpdate.Step]
    def __init__(self, checksum: _Optional[int] = ..., whole: bool = ..., steps: _Optional[_Iterable[_Union[ModelUpdate.Step, _Mapping]]] = ...) -> None: ...

class Train(_message.Message):
    __slots__ = ("round", "attempt", "client", "group", "parameters")
    class Group(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PLAIN: _ClassVar[Train.Group]
        SIDE: _ClassVar[Train.Group]
        WYNER_ZIV: _ClassVar[Train.Group]
    PLAIN: Train.Group
    SIDE: Train.Group
    WYNER_ZIV: Train.Group
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    round: int
    attempt: int
    client: int
    group: Train.Group
    parameters: bytes
    def __init__(self, round: _Optional[int] = ..., attempt: _Optional[int] = ..., client: _Optional[int] = ..., group: _Optional[_Union[Train.Group, str]] = ..., parameters: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("attempt", "weight", "metrics", "clipped", "buffer_bytes", "fault")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    CLIPPED_FIELD_NUMBER: _ClassVar[int]
    BUFFER_BYTES_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    weight: float
    metrics: _containers.ScalarMap[str, float]
    clipped: bool
    buffer_bytes: int
    fault: str
    def __init__(self, attempt: _Optional[int] = ..., weight: _Optional[float] = ..., metrics: _Optional[_Mapping[str, float]] = ..., clipped: bool = ..., buffer_bytes: _Optional[int] = ..., fault: _Optional[str] = ...) -> None: ...

class Evaluate(_message.Message):
    __slots__ = ("round",)
    ROUND_FIELD_NUMBER: _ClassVar[int]
    round: int
    def __init__(self, round: _Optional[int] = ...) -> None: ...

class Evaluation(_message.Message):
    __slots__ = ("weight", "metrics")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    weight: float
    metrics: _containers.ScalarMap[str, float]
    def __init__(self, weight: _Optional[float] = ..., metrics: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Rejection(_message.Message):
    __slots__ = ("round", "reason", "late")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    round: int
    reason: str
    late: bool
    def __init__(self, round: _Optional[int] = ..., reason: _Optional[str] = ..., late: bool = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
