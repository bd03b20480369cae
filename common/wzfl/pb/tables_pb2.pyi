from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class TableRequest(_message.Message):
    __slots__ = ("protocol_version", "name", "summary")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    name: str
    summary: str
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ..., summary: _Optional[str] = ...) -> None: ...

class TableAnswer(_message.Message):
    __slots__ = ("task", "schema")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    task: str
    schema: str
    def __init__(self, task: _Optional[str] = ..., schema: _Optional[str] = ...) -> None: ...
