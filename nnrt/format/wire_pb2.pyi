from nnrt.format import model_pb2 as _model_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PackedData(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("network", "optimizer")
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    network: _containers.RepeatedCompositeFieldContainer[Network]
    optimizer: _containers.RepeatedCompositeFieldContainer[Optimizer]
    def __init__(self, network: _Optional[_Iterable[_Union[Network, _Mapping]]] = ..., optimizer: _Optional[_Iterable[_Union[Optimizer, _Mapping]]] = ...) -> None: ...

class Network(_message.Message):
    __slots__ = ("variable", "function")
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    variable: _containers.RepeatedCompositeFieldContainer[_model_pb2.Variable]
    function: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, variable: _Optional[_Iterable[_Union[_model_pb2.Variable, _Mapping]]] = ..., function: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Optimizer(_message.Message):
    __slots__ = ("solver",)
    SOLVER_FIELD_NUMBER: _ClassVar[int]
    solver: bytes
    def __init__(self, solver: _Optional[bytes] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("name", "type", "repeat_id", "context", "input", "output", "repeat_param", "recurrent_param")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_ID_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    REPEAT_PARAM_FIELD_NUMBER: _ClassVar[int]
    RECURRENT_PARAM_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    repeat_id: _containers.RepeatedScalarFieldContainer[str]
    context: bytes
    input: _containers.RepeatedScalarFieldContainer[str]
    output: _containers.RepeatedScalarFieldContainer[str]
    repeat_param: bytes
    recurrent_param: bytes
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., repeat_id: _Optional[_Iterable[str]] = ..., context: _Optional[bytes] = ..., input: _Optional[_Iterable[str]] = ..., output: _Optional[_Iterable[str]] = ..., repeat_param: _Optional[bytes] = ..., recurrent_param: _Optional[bytes] = ...) -> None: ...

class Solver(_message.Message):
    __slots__ = ("type", "context", "weight_decay", "lr_decay", "lr_decay_interval", "states", "lr_scheduler_type", "polynomial_scheduler_param", "cosine_scheduler_param", "exponential_scheduler_param", "step_scheduler_param", "custom_scheduler_param", "lr_warmup_scheduler_type", "linear_warmup_scheduler_param")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    LR_DECAY_FIELD_NUMBER: _ClassVar[int]
    LR_DECAY_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    LR_SCHEDULER_TYPE_FIELD_NUMBER: _ClassVar[int]
    POLYNOMIAL_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    COSINE_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    EXPONENTIAL_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    STEP_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    LR_WARMUP_SCHEDULER_TYPE_FIELD_NUMBER: _ClassVar[int]
    LINEAR_WARMUP_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    type: str
    context: bytes
    weight_decay: float
    lr_decay: float
    lr_decay_interval: int
    states: _containers.RepeatedScalarFieldContainer[bytes]
    lr_scheduler_type: str
    polynomial_scheduler_param: bytes
    cosine_scheduler_param: bytes
    exponential_scheduler_param: bytes
    step_scheduler_param: bytes
    custom_scheduler_param: bytes
    lr_warmup_scheduler_type: str
    linear_warmup_scheduler_param: bytes
    def __init__(self, type: _Optional[str] = ..., context: _Optional[bytes] = ..., weight_decay: _Optional[float] = ..., lr_decay: _Optional[float] = ..., lr_decay_interval: _Optional[int] = ..., states: _Optional[_Iterable[bytes]] = ..., lr_scheduler_type: _Optional[str] = ..., polynomial_scheduler_param: _Optional[bytes] = ..., cosine_scheduler_param: _Optional[bytes] = ..., exponential_scheduler_param: _Optional[bytes] = ..., step_scheduler_param: _Optional[bytes] = ..., custom_scheduler_param: _Optional[bytes] = ..., lr_warmup_scheduler_type: _Optional[str] = ..., linear_warmup_scheduler_param: _Optional[bytes] = ...) -> None: ...

class RandomShiftBefore117(_message.Message):
    __slots__ = ("base_axis", "seed")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    seed: int
    def __init__(self, base_axis: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class Entries(_message.Message):
    __slots__ = ("entries",)
    class EntriesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.ScalarMap[str, bytes]
    def __init__(self, entries: _Optional[_Mapping[str, bytes]] = ...) -> None: ...
