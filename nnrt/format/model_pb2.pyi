from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NNablaProtoBuf(_message.Message):
    __slots__ = ("version", "global_config", "training_config", "network", "parameter", "dataset", "optimizer", "monitor", "executor")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_CONFIG_FIELD_NUMBER: _ClassVar[int]
    TRAINING_CONFIG_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    PARAMETER_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    version: str
    global_config: GlobalConfig
    training_config: TrainingConfig
    network: _containers.RepeatedCompositeFieldContainer[Network]
    parameter: _containers.RepeatedCompositeFieldContainer[Parameter]
    dataset: _containers.RepeatedCompositeFieldContainer[Dataset]
    optimizer: _containers.RepeatedCompositeFieldContainer[Optimizer]
    monitor: _containers.RepeatedCompositeFieldContainer[Monitor]
    executor: _containers.RepeatedCompositeFieldContainer[Executor]
    def __init__(self, version: _Optional[str] = ..., global_config: _Optional[_Union[GlobalConfig, _Mapping]] = ..., training_config: _Optional[_Union[TrainingConfig, _Mapping]] = ..., network: _Optional[_Iterable[_Union[Network, _Mapping]]] = ..., parameter: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ..., dataset: _Optional[_Iterable[_Union[Dataset, _Mapping]]] = ..., optimizer: _Optional[_Iterable[_Union[Optimizer, _Mapping]]] = ..., monitor: _Optional[_Iterable[_Union[Monitor, _Mapping]]] = ..., executor: _Optional[_Iterable[_Union[Executor, _Mapping]]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("dim",)
    DIM_FIELD_NUMBER: _ClassVar[int]
    dim: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dim: _Optional[_Iterable[int]] = ...) -> None: ...

class Communicator(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Context(_message.Message):
    __slots__ = ("backends", "array_class", "device_id", "backend", "compute_backend")
    BACKENDS_FIELD_NUMBER: _ClassVar[int]
    ARRAY_CLASS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_BACKEND_FIELD_NUMBER: _ClassVar[int]
    backends: _containers.RepeatedScalarFieldContainer[str]
    array_class: str
    device_id: str
    backend: str
    compute_backend: str
    def __init__(self, backends: _Optional[_Iterable[str]] = ..., array_class: _Optional[str] = ..., device_id: _Optional[str] = ..., backend: _Optional[str] = ..., compute_backend: _Optional[str] = ...) -> None: ...

class GlobalConfig(_message.Message):
    __slots__ = ("default_context",)
    DEFAULT_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    default_context: Context
    def __init__(self, default_context: _Optional[_Union[Context, _Mapping]] = ...) -> None: ...

class TrainingConfig(_message.Message):
    __slots__ = ("max_epoch", "iter_per_epoch", "save_best", "monitor_interval")
    MAX_EPOCH_FIELD_NUMBER: _ClassVar[int]
    ITER_PER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    SAVE_BEST_FIELD_NUMBER: _ClassVar[int]
    MONITOR_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    max_epoch: int
    iter_per_epoch: int
    save_best: bool
    monitor_interval: int
    def __init__(self, max_epoch: _Optional[int] = ..., iter_per_epoch: _Optional[int] = ..., save_best: bool = ..., monitor_interval: _Optional[int] = ...) -> None: ...

class Network(_message.Message):
    __slots__ = ("name", "batch_size", "repeat_info", "variable", "function")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_INFO_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    name: str
    batch_size: int
    repeat_info: _containers.RepeatedCompositeFieldContainer[RepeatInfo]
    variable: _containers.RepeatedCompositeFieldContainer[Variable]
    function: _containers.RepeatedCompositeFieldContainer[Function]
    def __init__(self, name: _Optional[str] = ..., batch_size: _Optional[int] = ..., repeat_info: _Optional[_Iterable[_Union[RepeatInfo, _Mapping]]] = ..., variable: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., function: _Optional[_Iterable[_Union[Function, _Mapping]]] = ...) -> None: ...

class RepeatInfo(_message.Message):
    __slots__ = ("id", "times")
    ID_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    id: str
    times: int
    def __init__(self, id: _Optional[str] = ..., times: _Optional[int] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ("name", "type", "repeat_id", "shape", "initializer")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_ID_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    repeat_id: _containers.RepeatedScalarFieldContainer[str]
    shape: Shape
    initializer: Initializer
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., repeat_id: _Optional[_Iterable[str]] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., initializer: _Optional[_Union[Initializer, _Mapping]] = ...) -> None: ...

class Initializer(_message.Message):
    __slots__ = ("type", "multiplier")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    type: str
    multiplier: float
    def __init__(self, type: _Optional[str] = ..., multiplier: _Optional[float] = ...) -> None: ...

class Parameter(_message.Message):
    __slots__ = ("variable_name", "shape", "data", "need_grad")
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    NEED_GRAD_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    shape: Shape
    data: _containers.RepeatedScalarFieldContainer[float]
    need_grad: bool
    def __init__(self, variable_name: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., data: _Optional[_Iterable[float]] = ..., need_grad: bool = ...) -> None: ...

class Dataset(_message.Message):
    __slots__ = ("name", "type", "uri", "batch_size", "cache_dir", "overwrite_cache", "create_cache_explicitly", "shuffle", "no_image_normalization", "variable")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    URI_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    CACHE_DIR_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_CACHE_FIELD_NUMBER: _ClassVar[int]
    CREATE_CACHE_EXPLICITLY_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    NO_IMAGE_NORMALIZATION_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    uri: str
    batch_size: int
    cache_dir: str
    overwrite_cache: bool
    create_cache_explicitly: bool
    shuffle: bool
    no_image_normalization: bool
    variable: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., uri: _Optional[str] = ..., batch_size: _Optional[int] = ..., cache_dir: _Optional[str] = ..., overwrite_cache: bool = ..., create_cache_explicitly: bool = ..., shuffle: bool = ..., no_image_normalization: bool = ..., variable: _Optional[_Iterable[str]] = ...) -> None: ...

class Optimizer(_message.Message):
    __slots__ = ("name", "order", "network_name", "dataset_name", "solver", "update_interval", "data_variable", "generator_variable", "loss_variable", "parameter_variable", "start_iter", "end_iter")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    NETWORK_NAME_FIELD_NUMBER: _ClassVar[int]
    DATASET_NAME_FIELD_NUMBER: _ClassVar[int]
    SOLVER_FIELD_NUMBER: _ClassVar[int]
    UPDATE_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    DATA_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    LOSS_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    PARAMETER_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    START_ITER_FIELD_NUMBER: _ClassVar[int]
    END_ITER_FIELD_NUMBER: _ClassVar[int]
    name: str
    order: int
    network_name: str
    dataset_name: _containers.RepeatedScalarFieldContainer[str]
    solver: Solver
    update_interval: int
    data_variable: _containers.RepeatedCompositeFieldContainer[DataVariable]
    generator_variable: _containers.RepeatedCompositeFieldContainer[GeneratorVariable]
    loss_variable: _containers.RepeatedCompositeFieldContainer[LossVariable]
    parameter_variable: _containers.RepeatedCompositeFieldContainer[ParameterVariable]
    start_iter: int
    end_iter: int
    def __init__(self, name: _Optional[str] = ..., order: _Optional[int] = ..., network_name: _Optional[str] = ..., dataset_name: _Optional[_Iterable[str]] = ..., solver: _Optional[_Union[Solver, _Mapping]] = ..., update_interval: _Optional[int] = ..., data_variable: _Optional[_Iterable[_Union[DataVariable, _Mapping]]] = ..., generator_variable: _Optional[_Iterable[_Union[GeneratorVariable, _Mapping]]] = ..., loss_variable: _Optional[_Iterable[_Union[LossVariable, _Mapping]]] = ..., parameter_variable: _Optional[_Iterable[_Union[ParameterVariable, _Mapping]]] = ..., start_iter: _Optional[int] = ..., end_iter: _Optional[int] = ...) -> None: ...

class SolverStateParameter(_message.Message):
    __slots__ = ("shape", "data")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    data: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., data: _Optional[_Iterable[float]] = ...) -> None: ...

class SolverState(_message.Message):
    __slots__ = ("t", "state_parameter")
    class StateParameterEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SolverStateParameter
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SolverStateParameter, _Mapping]] = ...) -> None: ...
    T_FIELD_NUMBER: _ClassVar[int]
    STATE_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    t: int
    state_parameter: _containers.MessageMap[str, SolverStateParameter]
    def __init__(self, t: _Optional[int] = ..., state_parameter: _Optional[_Mapping[str, SolverStateParameter]] = ...) -> None: ...

class Solver(_message.Message):
    __slots__ = ("type", "context", "weight_decay", "states", "sgd_param", "sgdw_param", "momentum_param", "lars_param", "nesterov_param", "adadelta_param", "adagrad_param", "adabelief_param", "rmsprop_param", "rmsprop_graves_param", "adam_param", "adamw_param", "adabound_param", "adamax_param", "amsgrad_param", "amsbound_param", "lamb_param", "lion_param", "lr_scheduler_type", "polynomial_scheduler_param", "cosine_scheduler_param", "exponential_scheduler_param", "step_scheduler_param", "custom_scheduler_param", "lr_warmup_scheduler_type", "linear_warmup_scheduler_param", "lr_decay", "lr_decay_interval")
    class StatesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SolverState
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SolverState, _Mapping]] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    SGD_PARAM_FIELD_NUMBER: _ClassVar[int]
    SGDW_PARAM_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_PARAM_FIELD_NUMBER: _ClassVar[int]
    LARS_PARAM_FIELD_NUMBER: _ClassVar[int]
    NESTEROV_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADADELTA_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADAGRAD_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADABELIEF_PARAM_FIELD_NUMBER: _ClassVar[int]
    RMSPROP_PARAM_FIELD_NUMBER: _ClassVar[int]
    RMSPROP_GRAVES_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADAM_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADAMW_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADABOUND_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADAMAX_PARAM_FIELD_NUMBER: _ClassVar[int]
    AMSGRAD_PARAM_FIELD_NUMBER: _ClassVar[int]
    AMSBOUND_PARAM_FIELD_NUMBER: _ClassVar[int]
    LAMB_PARAM_FIELD_NUMBER: _ClassVar[int]
    LION_PARAM_FIELD_NUMBER: _ClassVar[int]
    LR_SCHEDULER_TYPE_FIELD_NUMBER: _ClassVar[int]
    POLYNOMIAL_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    COSINE_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    EXPONENTIAL_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    STEP_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    LR_WARMUP_SCHEDULER_TYPE_FIELD_NUMBER: _ClassVar[int]
    LINEAR_WARMUP_SCHEDULER_PARAM_FIELD_NUMBER: _ClassVar[int]
    LR_DECAY_FIELD_NUMBER: _ClassVar[int]
    LR_DECAY_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    type: str
    context: Context
    weight_decay: float
    states: _containers.MessageMap[str, SolverState]
    sgd_param: SgdParameter
    sgdw_param: SgdWParameter
    momentum_param: MomentumParameter
    lars_param: LarsParameter
    nesterov_param: NesterovParameter
    adadelta_param: AdadeltaParameter
    adagrad_param: AdagradParameter
    adabelief_param: AdaBeliefParameter
    rmsprop_param: RMSpropParameter
    rmsprop_graves_param: RMSpropGravesParameter
    adam_param: AdamParameter
    adamw_param: AdamWParameter
    adabound_param: AdaBoundParameter
    adamax_param: AdamaxParameter
    amsgrad_param: AMSGRADParameter
    amsbound_param: AMSBoundParameter
    lamb_param: LambParameter
    lion_param: LionParameter
    lr_scheduler_type: str
    polynomial_scheduler_param: PolynomialSchedulerParameter
    cosine_scheduler_param: CosineSchedulerParameter
    exponential_scheduler_param: ExponentialSchedulerParameter
    step_scheduler_param: StepSchedulerParameter
    custom_scheduler_param: CustomSchedulerParameter
    lr_warmup_scheduler_type: str
    linear_warmup_scheduler_param: LinearWarmupSchedulerParameter
    lr_decay: float
    lr_decay_interval: int
    def __init__(self, type: _Optional[str] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., weight_decay: _Optional[float] = ..., states: _Optional[_Mapping[str, SolverState]] = ..., sgd_param: _Optional[_Union[SgdParameter, _Mapping]] = ..., sgdw_param: _Optional[_Union[SgdWParameter, _Mapping]] = ..., momentum_param: _Optional[_Union[MomentumParameter, _Mapping]] = ..., lars_param: _Optional[_Union[LarsParameter, _Mapping]] = ..., nesterov_param: _Optional[_Union[NesterovParameter, _Mapping]] = ..., adadelta_param: _Optional[_Union[AdadeltaParameter, _Mapping]] = ..., adagrad_param: _Optional[_Union[AdagradParameter, _Mapping]] = ..., adabelief_param: _Optional[_Union[AdaBeliefParameter, _Mapping]] = ..., rmsprop_param: _Optional[_Union[RMSpropParameter, _Mapping]] = ..., rmsprop_graves_param: _Optional[_Union[RMSpropGravesParameter, _Mapping]] = ..., adam_param: _Optional[_Union[AdamParameter, _Mapping]] = ..., adamw_param: _Optional[_Union[AdamWParameter, _Mapping]] = ..., adabound_param: _Optional[_Union[AdaBoundParameter, _Mapping]] = ..., adamax_param: _Optional[_Union[AdamaxParameter, _Mapping]] = ..., amsgrad_param: _Optional[_Union[AMSGRADParameter, _Mapping]] = ..., amsbound_param: _Optional[_Union[AMSBoundParameter, _Mapping]] = ..., lamb_param: _Optional[_Union[LambParameter, _Mapping]] = ..., lion_param: _Optional[_Union[LionParameter, _Mapping]] = ..., lr_scheduler_type: _Optional[str] = ..., polynomial_scheduler_param: _Optional[_Union[PolynomialSchedulerParameter, _Mapping]] = ..., cosine_scheduler_param: _Optional[_Union[CosineSchedulerParameter, _Mapping]] = ..., exponential_scheduler_param: _Optional[_Union[ExponentialSchedulerParameter, _Mapping]] = ..., step_scheduler_param: _Optional[_Union[StepSchedulerParameter, _Mapping]] = ..., custom_scheduler_param: _Optional[_Union[CustomSchedulerParameter, _Mapping]] = ..., lr_warmup_scheduler_type: _Optional[str] = ..., linear_warmup_scheduler_param: _Optional[_Union[LinearWarmupSchedulerParameter, _Mapping]] = ..., lr_decay: _Optional[float] = ..., lr_decay_interval: _Optional[int] = ...) -> None: ...

class DataVariable(_message.Message):
    __slots__ = ("variable_name", "data_name")
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_NAME_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    data_name: str
    def __init__(self, variable_name: _Optional[str] = ..., data_name: _Optional[str] = ...) -> None: ...

class GeneratorVariable(_message.Message):
    __slots__ = ("variable_name", "type", "multiplier")
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    type: str
    multiplier: float
    def __init__(self, variable_name: _Optional[str] = ..., type: _Optional[str] = ..., multiplier: _Optional[float] = ...) -> None: ...

class LossVariable(_message.Message):
    __slots__ = ("variable_name",)
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    def __init__(self, variable_name: _Optional[str] = ...) -> None: ...

class ParameterVariable(_message.Message):
    __slots__ = ("variable_name", "learning_rate_multiplier")
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    learning_rate_multiplier: float
    def __init__(self, variable_name: _Optional[str] = ..., learning_rate_multiplier: _Optional[float] = ...) -> None: ...

class Monitor(_message.Message):
    __slots__ = ("name", "network_name", "dataset_name", "data_variable", "generator_variable", "monitor_variable")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NETWORK_NAME_FIELD_NUMBER: _ClassVar[int]
    DATASET_NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    MONITOR_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    network_name: str
    dataset_name: _containers.RepeatedScalarFieldContainer[str]
    data_variable: _containers.RepeatedCompositeFieldContainer[DataVariable]
    generator_variable: _containers.RepeatedCompositeFieldContainer[GeneratorVariable]
    monitor_variable: _containers.RepeatedCompositeFieldContainer[MonitorVariable]
    def __init__(self, name: _Optional[str] = ..., network_name: _Optional[str] = ..., dataset_name: _Optional[_Iterable[str]] = ..., data_variable: _Optional[_Iterable[_Union[DataVariable, _Mapping]]] = ..., generator_variable: _Optional[_Iterable[_Union[GeneratorVariable, _Mapping]]] = ..., monitor_variable: _Optional[_Iterable[_Union[MonitorVariable, _Mapping]]] = ...) -> None: ...

class MonitorVariable(_message.Message):
    __slots__ = ("variable_name", "type", "data_name", "multiplier")
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_NAME_FIELD_NUMBER: _ClassVar[int]
    MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    type: str
    data_name: str
    multiplier: float
    def __init__(self, variable_name: _Optional[str] = ..., type: _Optional[str] = ..., data_name: _Optional[str] = ..., multiplier: _Optional[float] = ...) -> None: ...

class Executor(_message.Message):
    __slots__ = ("name", "network_name", "num_evaluations", "repeat_evaluation_type", "need_back_propagation", "data_variable", "generator_variable", "loss_variable", "output_variable", "parameter_variable", "no_image_normalization")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NETWORK_NAME_FIELD_NUMBER: _ClassVar[int]
    NUM_EVALUATIONS_FIELD_NUMBER: _ClassVar[int]
    REPEAT_EVALUATION_TYPE_FIELD_NUMBER: _ClassVar[int]
    NEED_BACK_PROPAGATION_FIELD_NUMBER: _ClassVar[int]
    DATA_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    LOSS_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    PARAMETER_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    NO_IMAGE_NORMALIZATION_FIELD_NUMBER: _ClassVar[int]
    name: str
    network_name: str
    num_evaluations: int
    repeat_evaluation_type: str
    need_back_propagation: bool
    data_variable: _containers.RepeatedCompositeFieldContainer[DataVariable]
    generator_variable: _containers.RepeatedCompositeFieldContainer[GeneratorVariable]
    loss_variable: _containers.RepeatedCompositeFieldContainer[LossVariable]
    output_variable: _containers.RepeatedCompositeFieldContainer[OutputVariable]
    parameter_variable: _containers.RepeatedCompositeFieldContainer[ParameterVariable]
    no_image_normalization: bool
    def __init__(self, name: _Optional[str] = ..., network_name: _Optional[str] = ..., num_evaluations: _Optional[int] = ..., repeat_evaluation_type: _Optional[str] = ..., need_back_propagation: bool = ..., data_variable: _Optional[_Iterable[_Union[DataVariable, _Mapping]]] = ..., generator_variable: _Optional[_Iterable[_Union[GeneratorVariable, _Mapping]]] = ..., loss_variable: _Optional[_Iterable[_Union[LossVariable, _Mapping]]] = ..., output_variable: _Optional[_Iterable[_Union[OutputVariable, _Mapping]]] = ..., parameter_variable: _Optional[_Iterable[_Union[ParameterVariable, _Mapping]]] = ..., no_image_normalization: bool = ...) -> None: ...

class OutputVariable(_message.Message):
    __slots__ = ("variable_name", "type", "data_name")
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_NAME_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    type: str
    data_name: str
    def __init__(self, variable_name: _Optional[str] = ..., type: _Optional[str] = ..., data_name: _Optional[str] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("name", "type", "repeat_id", "context", "input", "output", "affine_param", "rnn_param", "lstm_param", "gru_param", "convolution_param", "fused_convolution_param", "depthwise_convolution_param", "deconvolution_param", "depthwise_deconvolution_param", "deformable_convolution_param", "max_pooling_param", "average_pooling_param", "sum_pooling_param", "unpooling_param", "roi_align_param", "relu_param", "leaky_relu_param", "softmax_param", "log_softmax_param", "elu_param", "selu_param", "crelu_param", "celu_param", "prelu_param", "softplus_param", "fused_batch_normalization_param", "batch_normalization_param", "group_normalization_param", "instance_normalization_param", "layer_normalization_param", "norm_normalization_param", "sync_batch_normalization_param", "tensor_normalization_param", "weight_normalization_param", "weight_standardization_param", "spectral_norm_param", "mean_subtraction_param", "clip_grad_by_norm_param", "sum_param", "cumsum_param", "mean_param", "max_param", "min_param", "norm_param", "prod_param", "cumprod_param", "add2_param", "bc_add2_param", "sub2_param", "mul2_param", "div2_param", "pow2_param", "add_scalar_param", "mul_scalar_param", "pow_scalar_param", "r_sub_scalar_param", "r_div_scalar_param", "r_pow_scalar_param", "sign_param", "minimum_scalar_param", "maximum_scalar_param", "searchsorted_param", "logical_and_scalar_param", "logical_or_scalar_param", "logical_xor_scalar_param", "equal_scalar_param", "not_equal_scalar_param", "greater_equal_scalar_param", "greater_scalar_param", "less_equal_scalar_param", "less_scalar_param", "reset_nan_param", "reset_inf_param", "constant_param", "arange_param", "linspace_param", "batch_matmul_param", "round_param", "ceil_param", "floor_param", "concatenate_param", "split_param", "stack_param", "slice_param", "pad_param", "transpose_param", "broadcast_param", "broadcast_to_param", "tile_param", "one_hot_param", "flip_param", "shift_param", "sort_param", "reshape_param", "shape_param", "trilu_param", "meshgrid_param", "batch_cholesky_param", "gather_param", "scatter_nd_param", "scatter_add_param", "bool_fill_param", "pack_padded_sequence_param", "pad_packed_sequence_param", "interpolate_param", "onnx_resize_param", "fft_param", "ifft_param", "stft_param", "istft_param", "dropout_param", "top_k_data_param", "top_k_grad_param", "rand_param", "randint_param", "randn_param", "rand_binomial_param", "rand_beta_param", "rand_gamma_param", "random_choice_param", "random_crop_param", "random_flip_param", "random_shift_param", "random_erase_param", "image_augmentation_param", "softmax_cross_entropy_param", "categorical_cross_entropy_param", "huber_loss_param", "epsilon_insensitive_loss_param", "kl_multinomial_param", "affine_grid_param", "warp_by_grid_param", "binary_connect_affine_param", "binary_connect_convolution_param", "binary_weight_affine_param", "binary_weight_convolution_param", "inq_affine_param", "inq_convolution_param", "fixed_point_quantize_param", "min_max_quantize_param", "pow2_quantize_param", "prune_param", "quantize_linear_param", "top_n_error_param", "confusion_matrix_param", "vat_noise_param", "sink_param", "nms_detection2d_param", "onnx_non_max_suppression_param", "max_pooling_backward_param", "patch_correlation_param", "unique_param", "eye_like_param", "mod2_param", "bit_shift_param", "einsum_param", "repeat_param", "recurrent_param")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_ID_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    AFFINE_PARAM_FIELD_NUMBER: _ClassVar[int]
    RNN_PARAM_FIELD_NUMBER: _ClassVar[int]
    LSTM_PARAM_FIELD_NUMBER: _ClassVar[int]
    GRU_PARAM_FIELD_NUMBER: _ClassVar[int]
    CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    FUSED_CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    DEPTHWISE_CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    DECONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    DEPTHWISE_DECONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    DEFORMABLE_CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    MAX_POOLING_PARAM_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_POOLING_PARAM_FIELD_NUMBER: _ClassVar[int]
    SUM_POOLING_PARAM_FIELD_NUMBER: _ClassVar[int]
    UNPOOLING_PARAM_FIELD_NUMBER: _ClassVar[int]
    ROI_ALIGN_PARAM_FIELD_NUMBER: _ClassVar[int]
    RELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    LEAKY_RELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_PARAM_FIELD_NUMBER: _ClassVar[int]
    LOG_SOFTMAX_PARAM_FIELD_NUMBER: _ClassVar[int]
    ELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    SELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    CRELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    CELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    PRELU_PARAM_FIELD_NUMBER: _ClassVar[int]
    SOFTPLUS_PARAM_FIELD_NUMBER: _ClassVar[int]
    FUSED_BATCH_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    BATCH_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    LAYER_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    NORM_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    SYNC_BATCH_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    TENSOR_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_NORMALIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_STANDARDIZATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    SPECTRAL_NORM_PARAM_FIELD_NUMBER: _ClassVar[int]
    MEAN_SUBTRACTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    CLIP_GRAD_BY_NORM_PARAM_FIELD_NUMBER: _ClassVar[int]
    SUM_PARAM_FIELD_NUMBER: _ClassVar[int]
    CUMSUM_PARAM_FIELD_NUMBER: _ClassVar[int]
    MEAN_PARAM_FIELD_NUMBER: _ClassVar[int]
    MAX_PARAM_FIELD_NUMBER: _ClassVar[int]
    MIN_PARAM_FIELD_NUMBER: _ClassVar[int]
    NORM_PARAM_FIELD_NUMBER: _ClassVar[int]
    PROD_PARAM_FIELD_NUMBER: _ClassVar[int]
    CUMPROD_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADD2_PARAM_FIELD_NUMBER: _ClassVar[int]
    BC_ADD2_PARAM_FIELD_NUMBER: _ClassVar[int]
    SUB2_PARAM_FIELD_NUMBER: _ClassVar[int]
    MUL2_PARAM_FIELD_NUMBER: _ClassVar[int]
    DIV2_PARAM_FIELD_NUMBER: _ClassVar[int]
    POW2_PARAM_FIELD_NUMBER: _ClassVar[int]
    ADD_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    MUL_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    POW_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    R_SUB_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    R_DIV_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    R_POW_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    SIGN_PARAM_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    MAXIMUM_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    SEARCHSORTED_PARAM_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_AND_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_OR_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_XOR_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    EQUAL_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    NOT_EQUAL_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    GREATER_EQUAL_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    GREATER_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    LESS_EQUAL_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    LESS_SCALAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    RESET_NAN_PARAM_FIELD_NUMBER: _ClassVar[int]
    RESET_INF_PARAM_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_PARAM_FIELD_NUMBER: _ClassVar[int]
    ARANGE_PARAM_FIELD_NUMBER: _ClassVar[int]
    LINSPACE_PARAM_FIELD_NUMBER: _ClassVar[int]
    BATCH_MATMUL_PARAM_FIELD_NUMBER: _ClassVar[int]
    ROUND_PARAM_FIELD_NUMBER: _ClassVar[int]
    CEIL_PARAM_FIELD_NUMBER: _ClassVar[int]
    FLOOR_PARAM_FIELD_NUMBER: _ClassVar[int]
    CONCATENATE_PARAM_FIELD_NUMBER: _ClassVar[int]
    SPLIT_PARAM_FIELD_NUMBER: _ClassVar[int]
    STACK_PARAM_FIELD_NUMBER: _ClassVar[int]
    SLICE_PARAM_FIELD_NUMBER: _ClassVar[int]
    PAD_PARAM_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_PARAM_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_PARAM_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_TO_PARAM_FIELD_NUMBER: _ClassVar[int]
    TILE_PARAM_FIELD_NUMBER: _ClassVar[int]
    ONE_HOT_PARAM_FIELD_NUMBER: _ClassVar[int]
    FLIP_PARAM_FIELD_NUMBER: _ClassVar[int]
    SHIFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    SORT_PARAM_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_PARAM_FIELD_NUMBER: _ClassVar[int]
    SHAPE_PARAM_FIELD_NUMBER: _ClassVar[int]
    TRILU_PARAM_FIELD_NUMBER: _ClassVar[int]
    MESHGRID_PARAM_FIELD_NUMBER: _ClassVar[int]
    BATCH_CHOLESKY_PARAM_FIELD_NUMBER: _ClassVar[int]
    GATHER_PARAM_FIELD_NUMBER: _ClassVar[int]
    SCATTER_ND_PARAM_FIELD_NUMBER: _ClassVar[int]
    SCATTER_ADD_PARAM_FIELD_NUMBER: _ClassVar[int]
    BOOL_FILL_PARAM_FIELD_NUMBER: _ClassVar[int]
    PACK_PADDED_SEQUENCE_PARAM_FIELD_NUMBER: _ClassVar[int]
    PAD_PACKED_SEQUENCE_PARAM_FIELD_NUMBER: _ClassVar[int]
    INTERPOLATE_PARAM_FIELD_NUMBER: _ClassVar[int]
    ONNX_RESIZE_PARAM_FIELD_NUMBER: _ClassVar[int]
    FFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    IFFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    STFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    ISTFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_PARAM_FIELD_NUMBER: _ClassVar[int]
    TOP_K_DATA_PARAM_FIELD_NUMBER: _ClassVar[int]
    TOP_K_GRAD_PARAM_FIELD_NUMBER: _ClassVar[int]
    RAND_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDINT_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDN_PARAM_FIELD_NUMBER: _ClassVar[int]
    RAND_BINOMIAL_PARAM_FIELD_NUMBER: _ClassVar[int]
    RAND_BETA_PARAM_FIELD_NUMBER: _ClassVar[int]
    RAND_GAMMA_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CHOICE_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CROP_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDOM_FLIP_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SHIFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ERASE_PARAM_FIELD_NUMBER: _ClassVar[int]
    IMAGE_AUGMENTATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_CROSS_ENTROPY_PARAM_FIELD_NUMBER: _ClassVar[int]
    CATEGORICAL_CROSS_ENTROPY_PARAM_FIELD_NUMBER: _ClassVar[int]
    HUBER_LOSS_PARAM_FIELD_NUMBER: _ClassVar[int]
    EPSILON_INSENSITIVE_LOSS_PARAM_FIELD_NUMBER: _ClassVar[int]
    KL_MULTINOMIAL_PARAM_FIELD_NUMBER: _ClassVar[int]
    AFFINE_GRID_PARAM_FIELD_NUMBER: _ClassVar[int]
    WARP_BY_GRID_PARAM_FIELD_NUMBER: _ClassVar[int]
    BINARY_CONNECT_AFFINE_PARAM_FIELD_NUMBER: _ClassVar[int]
    BINARY_CONNECT_CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    BINARY_WEIGHT_AFFINE_PARAM_FIELD_NUMBER: _ClassVar[int]
    BINARY_WEIGHT_CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    INQ_AFFINE_PARAM_FIELD_NUMBER: _ClassVar[int]
    INQ_CONVOLUTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    FIXED_POINT_QUANTIZE_PARAM_FIELD_NUMBER: _ClassVar[int]
    MIN_MAX_QUANTIZE_PARAM_FIELD_NUMBER: _ClassVar[int]
    POW2_QUANTIZE_PARAM_FIELD_NUMBER: _ClassVar[int]
    PRUNE_PARAM_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_LINEAR_PARAM_FIELD_NUMBER: _ClassVar[int]
    TOP_N_ERROR_PARAM_FIELD_NUMBER: _ClassVar[int]
    CONFUSION_MATRIX_PARAM_FIELD_NUMBER: _ClassVar[int]
    VAT_NOISE_PARAM_FIELD_NUMBER: _ClassVar[int]
    SINK_PARAM_FIELD_NUMBER: _ClassVar[int]
    NMS_DETECTION2D_PARAM_FIELD_NUMBER: _ClassVar[int]
    ONNX_NON_MAX_SUPPRESSION_PARAM_FIELD_NUMBER: _ClassVar[int]
    MAX_POOLING_BACKWARD_PARAM_FIELD_NUMBER: _ClassVar[int]
    PATCH_CORRELATION_PARAM_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_PARAM_FIELD_NUMBER: _ClassVar[int]
    EYE_LIKE_PARAM_FIELD_NUMBER: _ClassVar[int]
    MOD2_PARAM_FIELD_NUMBER: _ClassVar[int]
    BIT_SHIFT_PARAM_FIELD_NUMBER: _ClassVar[int]
    EINSUM_PARAM_FIELD_NUMBER: _ClassVar[int]
    REPEAT_PARAM_FIELD_NUMBER: _ClassVar[int]
    RECURRENT_PARAM_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    repeat_id: _containers.RepeatedScalarFieldContainer[str]
    context: Context
    input: _containers.RepeatedScalarFieldContainer[str]
    output: _containers.RepeatedScalarFieldContainer[str]
    affine_param: AffineParameter
    rnn_param: RNNParameter
    lstm_param: LSTMParameter
    gru_param: GRUParameter
    convolution_param: ConvolutionParameter
    fused_convolution_param: FusedConvolutionParameter
    depthwise_convolution_param: DepthwiseConvolutionParameter
    deconvolution_param: DeconvolutionParameter
    depthwise_deconvolution_param: DepthwiseDeconvolutionParameter
    deformable_convolution_param: DeformableConvolutionParameter
    max_pooling_param: MaxPoolingParameter
    average_pooling_param: AveragePoolingParameter
    sum_pooling_param: SumPoolingParameter
    unpooling_param: UnpoolingParameter
    roi_align_param: RoiAlignParameter
    relu_param: ReLUParameter
    leaky_relu_param: LeakyReLUParameter
    softmax_param: SoftmaxParameter
    log_softmax_param: LogSoftmaxParameter
    elu_param: ELUParameter
    selu_param: SELUParameter
    crelu_param: CReLUParameter
    celu_param: CELUParameter
    prelu_param: PReLUParameter
    softplus_param: SoftPlusParameter
    fused_batch_normalization_param: FusedBatchNormalizationParameter
    batch_normalization_param: BatchNormalizationParameter
    group_normalization_param: GroupNormalizationParameter
    instance_normalization_param: InstanceNormalizationParameter
    layer_normalization_param: LayerNormalizationParameter
    norm_normalization_param: NormNormalizationParameter
    sync_batch_normalization_param: SyncBatchNormalizationParameter
    tensor_normalization_param: TensorNormalizationParameter
    weight_normalization_param: WeightNormalizationParameter
    weight_standardization_param: WeightStandardizationParameter
    spectral_norm_param: SpectralNormParameter
    mean_subtraction_param: MeanSubtractionParameter
    clip_grad_by_norm_param: ClipGradByNormParameter
    sum_param: SumParameter
    cumsum_param: CumSumParameter
    mean_param: MeanParameter
    max_param: MaxParameter
    min_param: MinParameter
    norm_param: NormParameter
    prod_param: ProdParameter
    cumprod_param: CumProdParameter
    add2_param: Add2Parameter
    bc_add2_param: BcAdd2Parameter
    sub2_param: Sub2Parameter
    mul2_param: Mul2Parameter
    div2_param: Div2Parameter
    pow2_param: Pow2Parameter
    add_scalar_param: AddScalarParameter
    mul_scalar_param: MulScalarParameter
    pow_scalar_param: PowScalarParameter
    r_sub_scalar_param: RSubScalarParameter
    r_div_scalar_param: RDivScalarParameter
    r_pow_scalar_param: RPowScalarParameter
    sign_param: SignParameter
    minimum_scalar_param: MinimumScalarParameter
    maximum_scalar_param: MaximumScalarParameter
    searchsorted_param: SearchSortedParameter
    logical_and_scalar_param: LogicalAndScalarParameter
    logical_or_scalar_param: LogicalOrScalarParameter
    logical_xor_scalar_param: LogicalXorScalarParameter
    equal_scalar_param: EqualScalarParameter
    not_equal_scalar_param: NotEqualScalarParameter
    greater_equal_scalar_param: GreaterEqualScalarParameter
    greater_scalar_param: GreaterScalarParameter
    less_equal_scalar_param: LessEqualScalarParameter
    less_scalar_param: LessScalarParameter
    reset_nan_param: ResetNaNParameter
    reset_inf_param: ResetInfParameter
    constant_param: ConstantParameter
    arange_param: ArangeParameter
    linspace_param: LinspaceParameter
    batch_matmul_param: BatchMatmulParameter
    round_param: RoundParameter
    ceil_param: CeilParameter
    floor_param: FloorParameter
    concatenate_param: ConcatenateParameter
    split_param: SplitParameter
    stack_param: StackParameter
    slice_param: SliceParameter
    pad_param: PadParameter
    transpose_param: TransposeParameter
    broadcast_param: BroadcastParameter
    broadcast_to_param: BroadcastToParameter
    tile_param: TileParameter
    one_hot_param: OneHotParameter
    flip_param: FlipParameter
    shift_param: ShiftParameter
    sort_param: SortParameter
    reshape_param: ReshapeParameter
    shape_param: ShapeParameter
    trilu_param: TriluParameter
    meshgrid_param: MeshgridParameter
    batch_cholesky_param: BatchCholeskyParameter
    gather_param: GatherParameter
    scatter_nd_param: ScatterNdParameter
    scatter_add_param: ScatterAddParameter
    bool_fill_param: BoolFillParameter
    pack_padded_sequence_param: PackPaddedSequenceParameter
    pad_packed_sequence_param: PadPackedSequenceParameter
    interpolate_param: InterpolateParameter
    onnx_resize_param: ONNXResizeParameter
    fft_param: FFTParameter
    ifft_param: IFFTParameter
    stft_param: STFTParameter
    istft_param: ISTFTParameter
    dropout_param: DropoutParameter
    top_k_data_param: TopKDataParameter
    top_k_grad_param: TopKGradParameter
    rand_param: RandParameter
    randint_param: RandintParameter
    randn_param: RandnParameter
    rand_binomial_param: RandBinomialParameter
    rand_beta_param: RandBetaParameter
    rand_gamma_param: RandGammaParameter
    random_choice_param: RandomChoiceParameter
    random_crop_param: RandomCropParameter
    random_flip_param: RandomFlipParameter
    random_shift_param: RandomShiftParameter
    random_erase_param: RandomEraseParameter
    image_augmentation_param: ImageAugmentationParameter
    softmax_cross_entropy_param: SoftmaxCrossEntropyParameter
    categorical_cross_entropy_param: CategoricalCrossEntropyParameter
    huber_loss_param: HuberLossParameter
    epsilon_insensitive_loss_param: EpsilonInsensitiveLossParameter
    kl_multinomial_param: KLMultinomialParameter
    affine_grid_param: AffineGridParameter
    warp_by_grid_param: WarpByGridParameter
    binary_connect_affine_param: BinaryConnectAffineParameter
    binary_connect_convolution_param: BinaryConnectConvolutionParameter
    binary_weight_affine_param: BinaryWeightAffineParameter
    binary_weight_convolution_param: BinaryWeightConvolutionParameter
    inq_affine_param: INQAffineParameter
    inq_convolution_param: INQConvolutionParameter
    fixed_point_quantize_param: FixedPointQuantizeParameter
    min_max_quantize_param: MinMaxQuantizeParameter
    pow2_quantize_param: Pow2QuantizeParameter
    prune_param: PruneParameter
    quantize_linear_param: QuantizeLinearParameter
    top_n_error_param: TopNErrorParameter
    confusion_matrix_param: ConfusionMatrixParameter
    vat_noise_param: VATNoiseParameter
    sink_param: SinkParameter
    nms_detection2d_param: NmsDetection2dParameter
    onnx_non_max_suppression_param: ONNXNonMaxSuppressionParameter
    max_pooling_backward_param: MaxPoolingBackwardParameter
    patch_correlation_param: PatchCorrelationParameter
    unique_param: UniqueParameter
    eye_like_param: EyeLikeParameter
    mod2_param: Mod2Parameter
    bit_shift_param: BitShiftParameter
    einsum_param: EinsumParameter
    repeat_param: RepeatParameter
    recurrent_param: RecurrentParameter
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., repeat_id: _Optional[_Iterable[str]] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., input: _Optional[_Iterable[str]] = ..., output: _Optional[_Iterable[str]] = ..., affine_param: _Optional[_Union[AffineParameter, _Mapping]] = ..., rnn_param: _Optional[_Union[RNNParameter, _Mapping]] = ..., lstm_param: _Optional[_Union[LSTMParameter, _Mapping]] = ..., gru_param: _Optional[_Union[GRUParameter, _Mapping]] = ..., convolution_param: _Optional[_Union[ConvolutionParameter, _Mapping]] = ..., fused_convolution_param: _Optional[_Union[FusedConvolutionParameter, _Mapping]] = ..., depthwise_convolution_param: _Optional[_Union[DepthwiseConvolutionParameter, _Mapping]] = ..., deconvolution_param: _Optional[_Union[DeconvolutionParameter, _Mapping]] = ..., depthwise_deconvolution_param: _Optional[_Union[DepthwiseDeconvolutionParameter, _Mapping]] = ..., deformable_convolution_param: _Optional[_Union[DeformableConvolutionParameter, _Mapping]] = ..., max_pooling_param: _Optional[_Union[MaxPoolingParameter, _Mapping]] = ..., average_pooling_param: _Optional[_Union[AveragePoolingParameter, _Mapping]] = ..., sum_pooling_param: _Optional[_Union[SumPoolingParameter, _Mapping]] = ..., unpooling_param: _Optional[_Union[UnpoolingParameter, _Mapping]] = ..., roi_align_param: _Optional[_Union[RoiAlignParameter, _Mapping]] = ..., relu_param: _Optional[_Union[ReLUParameter, _Mapping]] = ..., leaky_relu_param: _Optional[_Union[LeakyReLUParameter, _Mapping]] = ..., softmax_param: _Optional[_Union[SoftmaxParameter, _Mapping]] = ..., log_softmax_param: _Optional[_Union[LogSoftmaxParameter, _Mapping]] = ..., elu_param: _Optional[_Union[ELUParameter, _Mapping]] = ..., selu_param: _Optional[_Union[SELUParameter, _Mapping]] = ..., crelu_param: _Optional[_Union[CReLUParameter, _Mapping]] = ..., celu_param: _Optional[_Union[CELUParameter, _Mapping]] = ..., prelu_param: _Optional[_Union[PReLUParameter, _Mapping]] = ..., softplus_param: _Optional[_Union[SoftPlusParameter, _Mapping]] = ..., fused_batch_normalization_param: _Optional[_Union[FusedBatchNormalizationParameter, _Mapping]] = ..., batch_normalization_param: _Optional[_Union[BatchNormalizationParameter, _Mapping]] = ..., group_normalization_param: _Optional[_Union[GroupNormalizationParameter, _Mapping]] = ..., instance_normalization_param: _Optional[_Union[InstanceNormalizationParameter, _Mapping]] = ..., layer_normalization_param: _Optional[_Union[LayerNormalizationParameter, _Mapping]] = ..., norm_normalization_param: _Optional[_Union[NormNormalizationParameter, _Mapping]] = ..., sync_batch_normalization_param: _Optional[_Union[SyncBatchNormalizationParameter, _Mapping]] = ..., tensor_normalization_param: _Optional[_Union[TensorNormalizationParameter, _Mapping]] = ..., weight_normalization_param: _Optional[_Union[WeightNormalizationParameter, _Mapping]] = ..., weight_standardization_param: _Optional[_Union[WeightStandardizationParameter, _Mapping]] = ..., spectral_norm_param: _Optional[_Union[SpectralNormParameter, _Mapping]] = ..., mean_subtraction_param: _Optional[_Union[MeanSubtractionParameter, _Mapping]] = ..., clip_grad_by_norm_param: _Optional[_Union[ClipGradByNormParameter, _Mapping]] = ..., sum_param: _Optional[_Union[SumParameter, _Mapping]] = ..., cumsum_param: _Optional[_Union[CumSumParameter, _Mapping]] = ..., mean_param: _Optional[_Union[MeanParameter, _Mapping]] = ..., max_param: _Optional[_Union[MaxParameter, _Mapping]] = ..., min_param: _Optional[_Union[MinParameter, _Mapping]] = ..., norm_param: _Optional[_Union[NormParameter, _Mapping]] = ..., prod_param: _Optional[_Union[ProdParameter, _Mapping]] = ..., cumprod_param: _Optional[_Union[CumProdParameter, _Mapping]] = ..., add2_param: _Optional[_Union[Add2Parameter, _Mapping]] = ..., bc_add2_param: _Optional[_Union[BcAdd2Parameter, _Mapping]] = ..., sub2_param: _Optional[_Union[Sub2Parameter, _Mapping]] = ..., mul2_param: _Optional[_Union[Mul2Parameter, _Mapping]] = ..., div2_param: _Optional[_Union[Div2Parameter, _Mapping]] = ..., pow2_param: _Optional[_Union[Pow2Parameter, _Mapping]] = ..., add_scalar_param: _Optional[_Union[AddScalarParameter, _Mapping]] = ..., mul_scalar_param: _Optional[_Union[MulScalarParameter, _Mapping]] = ..., pow_scalar_param: _Optional[_Union[PowScalarParameter, _Mapping]] = ..., r_sub_scalar_param: _Optional[_Union[RSubScalarParameter, _Mapping]] = ..., r_div_scalar_param: _Optional[_Union[RDivScalarParameter, _Mapping]] = ..., r_pow_scalar_param: _Optional[_Union[RPowScalarParameter, _Mapping]] = ..., sign_param: _Optional[_Union[SignParameter, _Mapping]] = ..., minimum_scalar_param: _Optional[_Union[MinimumScalarParameter, _Mapping]] = ..., maximum_scalar_param: _Optional[_Union[MaximumScalarParameter, _Mapping]] = ..., searchsorted_param: _Optional[_Union[SearchSortedParameter, _Mapping]] = ..., logical_and_scalar_param: _Optional[_Union[LogicalAndScalarParameter, _Mapping]] = ..., logical_or_scalar_param: _Optional[_Union[LogicalOrScalarParameter, _Mapping]] = ..., logical_xor_scalar_param: _Optional[_Union[LogicalXorScalarParameter, _Mapping]] = ..., equal_scalar_param: _Optional[_Union[EqualScalarParameter, _Mapping]] = ..., not_equal_scalar_param: _Optional[_Union[NotEqualScalarParameter, _Mapping]] = ..., greater_equal_scalar_param: _Optional[_Union[GreaterEqualScalarParameter, _Mapping]] = ..., greater_scalar_param: _Optional[_Union[GreaterScalarParameter, _Mapping]] = ..., less_equal_scalar_param: _Optional[_Union[LessEqualScalarParameter, _Mapping]] = ..., less_scalar_param: _Optional[_Union[LessScalarParameter, _Mapping]] = ..., reset_nan_param: _Optional[_Union[ResetNaNParameter, _Mapping]] = ..., reset_inf_param: _Optional[_Union[ResetInfParameter, _Mapping]] = ..., constant_param: _Optional[_Union[ConstantParameter, _Mapping]] = ..., arange_param: _Optional[_Union[ArangeParameter, _Mapping]] = ..., linspace_param: _Optional[_Union[LinspaceParameter, _Mapping]] = ..., batch_matmul_param: _Optional[_Union[BatchMatmulParameter, _Mapping]] = ..., round_param: _Optional[_Union[RoundParameter, _Mapping]] = ..., ceil_param: _Optional[_Union[CeilParameter, _Mapping]] = ..., floor_param: _Optional[_Union[FloorParameter, _Mapping]] = ..., concatenate_param: _Optional[_Union[ConcatenateParameter, _Mapping]] = ..., split_param: _Optional[_Union[SplitParameter, _Mapping]] = ..., stack_param: _Optional[_Union[StackParameter, _Mapping]] = ..., slice_param: _Optional[_Union[SliceParameter, _Mapping]] = ..., pad_param: _Optional[_Union[PadParameter, _Mapping]] = ..., transpose_param: _Optional[_Union[TransposeParameter, _Mapping]] = ..., broadcast_param: _Optional[_Union[BroadcastParameter, _Mapping]] = ..., broadcast_to_param: _Optional[_Union[BroadcastToParameter, _Mapping]] = ..., tile_param: _Optional[_Union[TileParameter, _Mapping]] = ..., one_hot_param: _Optional[_Union[OneHotParameter, _Mapping]] = ..., flip_param: _Optional[_Union[FlipParameter, _Mapping]] = ..., shift_param: _Optional[_Union[ShiftParameter, _Mapping]] = ..., sort_param: _Optional[_Union[SortParameter, _Mapping]] = ..., reshape_param: _Optional[_Union[ReshapeParameter, _Mapping]] = ..., shape_param: _Optional[_Union[ShapeParameter, _Mapping]] = ..., trilu_param: _Optional[_Union[TriluParameter, _Mapping]] = ..., meshgrid_param: _Optional[_Union[MeshgridParameter, _Mapping]] = ..., batch_cholesky_param: _Optional[_Union[BatchCholeskyParameter, _Mapping]] = ..., gather_param: _Optional[_Union[GatherParameter, _Mapping]] = ..., scatter_nd_param: _Optional[_Union[ScatterNdParameter, _Mapping]] = ..., scatter_add_param: _Optional[_Union[ScatterAddParameter, _Mapping]] = ..., bool_fill_param: _Optional[_Union[BoolFillParameter, _Mapping]] = ..., pack_padded_sequence_param: _Optional[_Union[PackPaddedSequenceParameter, _Mapping]] = ..., pad_packed_sequence_param: _Optional[_Union[PadPackedSequenceParameter, _Mapping]] = ..., interpolate_param: _Optional[_Union[InterpolateParameter, _Mapping]] = ..., onnx_resize_param: _Optional[_Union[ONNXResizeParameter, _Mapping]] = ..., fft_param: _Optional[_Union[FFTParameter, _Mapping]] = ..., ifft_param: _Optional[_Union[IFFTParameter, _Mapping]] = ..., stft_param: _Optional[_Union[STFTParameter, _Mapping]] = ..., istft_param: _Optional[_Union[ISTFTParameter, _Mapping]] = ..., dropout_param: _Optional[_Union[DropoutParameter, _Mapping]] = ..., top_k_data_param: _Optional[_Union[TopKDataParameter, _Mapping]] = ..., top_k_grad_param: _Optional[_Union[TopKGradParameter, _Mapping]] = ..., rand_param: _Optional[_Union[RandParameter, _Mapping]] = ..., randint_param: _Optional[_Union[RandintParameter, _Mapping]] = ..., randn_param: _Optional[_Union[RandnParameter, _Mapping]] = ..., rand_binomial_param: _Optional[_Union[RandBinomialParameter, _Mapping]] = ..., rand_beta_param: _Optional[_Union[RandBetaParameter, _Mapping]] = ..., rand_gamma_param: _Optional[_Union[RandGammaParameter, _Mapping]] = ..., random_choice_param: _Optional[_Union[RandomChoiceParameter, _Mapping]] = ..., random_crop_param: _Optional[_Union[RandomCropParameter, _Mapping]] = ..., random_flip_param: _Optional[_Union[RandomFlipParameter, _Mapping]] = ..., random_shift_param: _Optional[_Union[RandomShiftParameter, _Mapping]] = ..., random_erase_param: _Optional[_Union[RandomEraseParameter, _Mapping]] = ..., image_augmentation_param: _Optional[_Union[ImageAugmentationParameter, _Mapping]] = ..., softmax_cross_entropy_param: _Optional[_Union[SoftmaxCrossEntropyParameter, _Mapping]] = ..., categorical_cross_entropy_param: _Optional[_Union[CategoricalCrossEntropyParameter, _Mapping]] = ..., huber_loss_param: _Optional[_Union[HuberLossParameter, _Mapping]] = ..., epsilon_insensitive_loss_param: _Optional[_Union[EpsilonInsensitiveLossParameter, _Mapping]] = ..., kl_multinomial_param: _Optional[_Union[KLMultinomialParameter, _Mapping]] = ..., affine_grid_param: _Optional[_Union[AffineGridParameter, _Mapping]] = ..., warp_by_grid_param: _Optional[_Union[WarpByGridParameter, _Mapping]] = ..., binary_connect_affine_param: _Optional[_Union[BinaryConnectAffineParameter, _Mapping]] = ..., binary_connect_convolution_param: _Optional[_Union[BinaryConnectConvolutionParameter, _Mapping]] = ..., binary_weight_affine_param: _Optional[_Union[BinaryWeightAffineParameter, _Mapping]] = ..., binary_weight_convolution_param: _Optional[_Union[BinaryWeightConvolutionParameter, _Mapping]] = ..., inq_affine_param: _Optional[_Union[INQAffineParameter, _Mapping]] = ..., inq_convolution_param: _Optional[_Union[INQConvolutionParameter, _Mapping]] = ..., fixed_point_quantize_param: _Optional[_Union[FixedPointQuantizeParameter, _Mapping]] = ..., min_max_quantize_param: _Optional[_Union[MinMaxQuantizeParameter, _Mapping]] = ..., pow2_quantize_param: _Optional[_Union[Pow2QuantizeParameter, _Mapping]] = ..., prune_param: _Optional[_Union[PruneParameter, _Mapping]] = ..., quantize_linear_param: _Optional[_Union[QuantizeLinearParameter, _Mapping]] = ..., top_n_error_param: _Optional[_Union[TopNErrorParameter, _Mapping]] = ..., confusion_matrix_param: _Optional[_Union[ConfusionMatrixParameter, _Mapping]] = ..., vat_noise_param: _Optional[_Union[VATNoiseParameter, _Mapping]] = ..., sink_param: _Optional[_Union[SinkParameter, _Mapping]] = ..., nms_detection2d_param: _Optional[_Union[NmsDetection2dParameter, _Mapping]] = ..., onnx_non_max_suppression_param: _Optional[_Union[ONNXNonMaxSuppressionParameter, _Mapping]] = ..., max_pooling_backward_param: _Optional[_Union[MaxPoolingBackwardParameter, _Mapping]] = ..., patch_correlation_param: _Optional[_Union[PatchCorrelationParameter, _Mapping]] = ..., unique_param: _Optional[_Union[UniqueParameter, _Mapping]] = ..., eye_like_param: _Optional[_Union[EyeLikeParameter, _Mapping]] = ..., mod2_param: _Optional[_Union[Mod2Parameter, _Mapping]] = ..., bit_shift_param: _Optional[_Union[BitShiftParameter, _Mapping]] = ..., einsum_param: _Optional[_Union[EinsumParameter, _Mapping]] = ..., repeat_param: _Optional[_Union[RepeatParameter, _Mapping]] = ..., recurrent_param: _Optional[_Union[RecurrentParameter, _Mapping]] = ...) -> None: ...

class SgdParameter(_message.Message):
    __slots__ = ("lr",)
    LR_FIELD_NUMBER: _ClassVar[int]
    lr: float
    def __init__(self, lr: _Optional[float] = ...) -> None: ...

class SgdWParameter(_message.Message):
    __slots__ = ("lr", "momentum", "wd")
    LR_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    WD_FIELD_NUMBER: _ClassVar[int]
    lr: float
    momentum: float
    wd: float
    def __init__(self, lr: _Optional[float] = ..., momentum: _Optional[float] = ..., wd: _Optional[float] = ...) -> None: ...

class MomentumParameter(_message.Message):
    __slots__ = ("lr", "momentum")
    LR_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    lr: float
    momentum: float
    def __init__(self, lr: _Optional[float] = ..., momentum: _Optional[float] = ...) -> None: ...

class LarsParameter(_message.Message):
    __slots__ = ("lr", "momentum", "coefficient", "eps")
    LR_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    COEFFICIENT_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    lr: float
    momentum: float
    coefficient: float
    eps: float
    def __init__(self, lr: _Optional[float] = ..., momentum: _Optional[float] = ..., coefficient: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class NesterovParameter(_message.Message):
    __slots__ = ("lr", "momentum")
    LR_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    lr: float
    momentum: float
    def __init__(self, lr: _Optional[float] = ..., momentum: _Optional[float] = ...) -> None: ...

class AdadeltaParameter(_message.Message):
    __slots__ = ("lr", "decay", "eps")
    LR_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    lr: float
    decay: float
    eps: float
    def __init__(self, lr: _Optional[float] = ..., decay: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class AdagradParameter(_message.Message):
    __slots__ = ("lr", "eps")
    LR_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    lr: float
    eps: float
    def __init__(self, lr: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class AdaBeliefParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps", "wd", "amsgrad", "weight_decouple", "fixed_decay", "rectify")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    WD_FIELD_NUMBER: _ClassVar[int]
    AMSGRAD_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECOUPLE_FIELD_NUMBER: _ClassVar[int]
    FIXED_DECAY_FIELD_NUMBER: _ClassVar[int]
    RECTIFY_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    wd: float
    amsgrad: bool
    weight_decouple: bool
    fixed_decay: bool
    rectify: bool
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ..., wd: _Optional[float] = ..., amsgrad: bool = ..., weight_decouple: bool = ..., fixed_decay: bool = ..., rectify: bool = ...) -> None: ...

class RMSpropParameter(_message.Message):
    __slots__ = ("lr", "decay", "eps")
    LR_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    lr: float
    decay: float
    eps: float
    def __init__(self, lr: _Optional[float] = ..., decay: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class RMSpropGravesParameter(_message.Message):
    __slots__ = ("lr", "decay", "momentum", "eps")
    LR_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    lr: float
    decay: float
    momentum: float
    eps: float
    def __init__(self, lr: _Optional[float] = ..., decay: _Optional[float] = ..., momentum: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class AdamParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class AdamWParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps", "wd")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    WD_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    wd: float
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ..., wd: _Optional[float] = ...) -> None: ...

class AdaBoundParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps", "final_lr", "gamma")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    FINAL_LR_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    final_lr: float
    gamma: float
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ..., final_lr: _Optional[float] = ..., gamma: _Optional[float] = ...) -> None: ...

class AdamaxParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class AMSGRADParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps", "bias_correction")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    BIAS_CORRECTION_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    bias_correction: bool
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ..., bias_correction: bool = ...) -> None: ...

class AMSBoundParameter(_message.Message):
    __slots__ = ("alpha", "beta1", "beta2", "eps", "final_lr", "gamma", "bias_correction")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    FINAL_LR_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    BIAS_CORRECTION_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta1: float
    beta2: float
    eps: float
    final_lr: float
    gamma: float
    bias_correction: bool
    def __init__(self, alpha: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ..., final_lr: _Optional[float] = ..., gamma: _Optional[float] = ..., bias_correction: bool = ...) -> None: ...

class LambParameter(_message.Message):
    __slots__ = ("eta", "beta1", "beta2", "gamma_l", "gamma_u", "eps", "bias_correction")
    ETA_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    GAMMA_L_FIELD_NUMBER: _ClassVar[int]
    GAMMA_U_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    BIAS_CORRECTION_FIELD_NUMBER: _ClassVar[int]
    eta: float
    beta1: float
    beta2: float
    gamma_l: float
    gamma_u: float
    eps: float
    bias_correction: bool
    def __init__(self, eta: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., gamma_l: _Optional[float] = ..., gamma_u: _Optional[float] = ..., eps: _Optional[float] = ..., bias_correction: bool = ...) -> None: ...

class LionParameter(_message.Message):
    __slots__ = ("lr", "beta1", "beta2")
    LR_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    lr: float
    beta1: float
    beta2: float
    def __init__(self, lr: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ...) -> None: ...

class PolynomialSchedulerParameter(_message.Message):
    __slots__ = ("max_iter", "power")
    MAX_ITER_FIELD_NUMBER: _ClassVar[int]
    POWER_FIELD_NUMBER: _ClassVar[int]
    max_iter: float
    power: float
    def __init__(self, max_iter: _Optional[float] = ..., power: _Optional[float] = ...) -> None: ...

class CosineSchedulerParameter(_message.Message):
    __slots__ = ("max_iter",)
    MAX_ITER_FIELD_NUMBER: _ClassVar[int]
    max_iter: float
    def __init__(self, max_iter: _Optional[float] = ...) -> None: ...

class ExponentialSchedulerParameter(_message.Message):
    __slots__ = ("gamma", "iter_interval")
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    ITER_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    gamma: float
    iter_interval: int
    def __init__(self, gamma: _Optional[float] = ..., iter_interval: _Optional[int] = ...) -> None: ...

class StepSchedulerParameter(_message.Message):
    __slots__ = ("gamma", "iter_steps")
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    ITER_STEPS_FIELD_NUMBER: _ClassVar[int]
    gamma: float
    iter_steps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, gamma: _Optional[float] = ..., iter_steps: _Optional[_Iterable[int]] = ...) -> None: ...

class CustomSchedulerParameter(_message.Message):
    __slots__ = ("max_iter", "network_name", "data_variable", "output_variable")
    MAX_ITER_FIELD_NUMBER: _ClassVar[int]
    NETWORK_NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    max_iter: float
    network_name: str
    data_variable: _containers.RepeatedCompositeFieldContainer[DataVariable]
    output_variable: _containers.RepeatedCompositeFieldContainer[OutputVariable]
    def __init__(self, max_iter: _Optional[float] = ..., network_name: _Optional[str] = ..., data_variable: _Optional[_Iterable[_Union[DataVariable, _Mapping]]] = ..., output_variable: _Optional[_Iterable[_Union[OutputVariable, _Mapping]]] = ...) -> None: ...

class LinearWarmupSchedulerParameter(_message.Message):
    __slots__ = ("warmup_iter",)
    WARMUP_ITER_FIELD_NUMBER: _ClassVar[int]
    warmup_iter: int
    def __init__(self, warmup_iter: _Optional[int] = ...) -> None: ...

class AffineParameter(_message.Message):
    __slots__ = ("base_axis",)
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    def __init__(self, base_axis: _Optional[int] = ...) -> None: ...

class RNNParameter(_message.Message):
    __slots__ = ("num_layers", "nonlinearity", "dropout", "bidirectional", "training")
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    NONLINEARITY_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    BIDIRECTIONAL_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    num_layers: int
    nonlinearity: str
    dropout: float
    bidirectional: bool
    training: bool
    def __init__(self, num_layers: _Optional[int] = ..., nonlinearity: _Optional[str] = ..., dropout: _Optional[float] = ..., bidirectional: bool = ..., training: bool = ...) -> None: ...

class LSTMParameter(_message.Message):
    __slots__ = ("num_layers", "dropout", "bidirectional", "training")
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    BIDIRECTIONAL_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    num_layers: int
    dropout: float
    bidirectional: bool
    training: bool
    def __init__(self, num_layers: _Optional[int] = ..., dropout: _Optional[float] = ..., bidirectional: bool = ..., training: bool = ...) -> None: ...

class GRUParameter(_message.Message):
    __slots__ = ("num_layers", "dropout", "bidirectional", "training")
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    BIDIRECTIONAL_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    num_layers: int
    dropout: float
    bidirectional: bool
    training: bool
    def __init__(self, num_layers: _Optional[int] = ..., dropout: _Optional[float] = ..., bidirectional: bool = ..., training: bool = ...) -> None: ...

class ConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "channel_last")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    channel_last: bool
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., channel_last: bool = ...) -> None: ...

class FusedConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "channel_last", "decay_rate", "eps", "batch_stat", "nonlinearity", "nonlinearity_args", "pad_mode", "constant_value")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    DECAY_RATE_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_STAT_FIELD_NUMBER: _ClassVar[int]
    NONLINEARITY_FIELD_NUMBER: _ClassVar[int]
    NONLINEARITY_ARGS_FIELD_NUMBER: _ClassVar[int]
    PAD_MODE_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_VALUE_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    channel_last: bool
    decay_rate: float
    eps: float
    batch_stat: bool
    nonlinearity: str
    nonlinearity_args: _containers.RepeatedScalarFieldContainer[float]
    pad_mode: str
    constant_value: float
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., channel_last: bool = ..., decay_rate: _Optional[float] = ..., eps: _Optional[float] = ..., batch_stat: bool = ..., nonlinearity: _Optional[str] = ..., nonlinearity_args: _Optional[_Iterable[float]] = ..., pad_mode: _Optional[str] = ..., constant_value: _Optional[float] = ...) -> None: ...

class DepthwiseConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "multiplier")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    multiplier: int
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., multiplier: _Optional[int] = ...) -> None: ...

class DeconvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "channel_last", "output_padding")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PADDING_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    channel_last: bool
    output_padding: Shape
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., channel_last: bool = ..., output_padding: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class DepthwiseDeconvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "divisor")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    DIVISOR_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    divisor: int
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., divisor: _Optional[int] = ...) -> None: ...

class DeformableConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "deformable_group", "channel_last")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    DEFORMABLE_GROUP_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    deformable_group: int
    channel_last: bool
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., deformable_group: _Optional[int] = ..., channel_last: bool = ...) -> None: ...

class MaxPoolingParameter(_message.Message):
    __slots__ = ("kernel", "stride", "ignore_border", "pad", "channel_last")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_BORDER_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    kernel: Shape
    stride: Shape
    ignore_border: bool
    pad: Shape
    channel_last: bool
    def __init__(self, kernel: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., ignore_border: bool = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., channel_last: bool = ...) -> None: ...

class AveragePoolingParameter(_message.Message):
    __slots__ = ("kernel", "stride", "ignore_border", "pad", "channel_last", "including_pad")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_BORDER_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    INCLUDING_PAD_FIELD_NUMBER: _ClassVar[int]
    kernel: Shape
    stride: Shape
    ignore_border: bool
    pad: Shape
    channel_last: bool
    including_pad: bool
    def __init__(self, kernel: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., ignore_border: bool = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., channel_last: bool = ..., including_pad: bool = ...) -> None: ...

class SumPoolingParameter(_message.Message):
    __slots__ = ("kernel", "stride", "ignore_border", "pad", "channel_last")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_BORDER_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    kernel: Shape
    stride: Shape
    ignore_border: bool
    pad: Shape
    channel_last: bool
    def __init__(self, kernel: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., ignore_border: bool = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., channel_last: bool = ...) -> None: ...

class UnpoolingParameter(_message.Message):
    __slots__ = ("kernel", "channel_last")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    kernel: Shape
    channel_last: bool
    def __init__(self, kernel: _Optional[_Union[Shape, _Mapping]] = ..., channel_last: bool = ...) -> None: ...

class RoiAlignParameter(_message.Message):
    __slots__ = ("output_size", "spatial_scale", "sampling_ratio", "channel_last")
    OUTPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    SPATIAL_SCALE_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_RATIO_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    output_size: Shape
    spatial_scale: _containers.RepeatedScalarFieldContainer[float]
    sampling_ratio: int
    channel_last: bool
    def __init__(self, output_size: _Optional[_Union[Shape, _Mapping]] = ..., spatial_scale: _Optional[_Iterable[float]] = ..., sampling_ratio: _Optional[int] = ..., channel_last: bool = ...) -> None: ...

class ReLUParameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class LeakyReLUParameter(_message.Message):
    __slots__ = ("alpha", "inplace")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    inplace: bool
    def __init__(self, alpha: _Optional[float] = ..., inplace: bool = ...) -> None: ...

class SoftmaxParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class LogSoftmaxParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class ELUParameter(_message.Message):
    __slots__ = ("alpha",)
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    def __init__(self, alpha: _Optional[float] = ...) -> None: ...

class SELUParameter(_message.Message):
    __slots__ = ("scale", "alpha")
    SCALE_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    scale: float
    alpha: float
    def __init__(self, scale: _Optional[float] = ..., alpha: _Optional[float] = ...) -> None: ...

class CReLUParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class CELUParameter(_message.Message):
    __slots__ = ("alpha", "axis")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    axis: int
    def __init__(self, alpha: _Optional[float] = ..., axis: _Optional[int] = ...) -> None: ...

class PReLUParameter(_message.Message):
    __slots__ = ("base_axis",)
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    def __init__(self, base_axis: _Optional[int] = ...) -> None: ...

class SoftPlusParameter(_message.Message):
    __slots__ = ("beta",)
    BETA_FIELD_NUMBER: _ClassVar[int]
    beta: float
    def __init__(self, beta: _Optional[float] = ...) -> None: ...

class FusedBatchNormalizationParameter(_message.Message):
    __slots__ = ("axes", "decay_rate", "eps", "batch_stat", "nonlinearity")
    AXES_FIELD_NUMBER: _ClassVar[int]
    DECAY_RATE_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_STAT_FIELD_NUMBER: _ClassVar[int]
    NONLINEARITY_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    decay_rate: float
    eps: float
    batch_stat: bool
    nonlinearity: str
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., decay_rate: _Optional[float] = ..., eps: _Optional[float] = ..., batch_stat: bool = ..., nonlinearity: _Optional[str] = ...) -> None: ...

class BatchNormalizationParameter(_message.Message):
    __slots__ = ("axes", "decay_rate", "eps", "batch_stat", "no_scale", "no_bias")
    AXES_FIELD_NUMBER: _ClassVar[int]
    DECAY_RATE_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_STAT_FIELD_NUMBER: _ClassVar[int]
    NO_SCALE_FIELD_NUMBER: _ClassVar[int]
    NO_BIAS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    decay_rate: float
    eps: float
    batch_stat: bool
    no_scale: bool
    no_bias: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., decay_rate: _Optional[float] = ..., eps: _Optional[float] = ..., batch_stat: bool = ..., no_scale: bool = ..., no_bias: bool = ...) -> None: ...

class GroupNormalizationParameter(_message.Message):
    __slots__ = ("num_groups", "channel_axis", "batch_axis", "eps", "no_scale", "no_bias")
    NUM_GROUPS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_AXIS_FIELD_NUMBER: _ClassVar[int]
    BATCH_AXIS_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    NO_SCALE_FIELD_NUMBER: _ClassVar[int]
    NO_BIAS_FIELD_NUMBER: _ClassVar[int]
    num_groups: int
    channel_axis: int
    batch_axis: _containers.RepeatedScalarFieldContainer[int]
    eps: float
    no_scale: bool
    no_bias: bool
    def __init__(self, num_groups: _Optional[int] = ..., channel_axis: _Optional[int] = ..., batch_axis: _Optional[_Iterable[int]] = ..., eps: _Optional[float] = ..., no_scale: bool = ..., no_bias: bool = ...) -> None: ...

class InstanceNormalizationParameter(_message.Message):
    __slots__ = ("channel_axis", "batch_axis", "eps", "no_scale", "no_bias")
    CHANNEL_AXIS_FIELD_NUMBER: _ClassVar[int]
    BATCH_AXIS_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    NO_SCALE_FIELD_NUMBER: _ClassVar[int]
    NO_BIAS_FIELD_NUMBER: _ClassVar[int]
    channel_axis: int
    batch_axis: _containers.RepeatedScalarFieldContainer[int]
    eps: float
    no_scale: bool
    no_bias: bool
    def __init__(self, channel_axis: _Optional[int] = ..., batch_axis: _Optional[_Iterable[int]] = ..., eps: _Optional[float] = ..., no_scale: bool = ..., no_bias: bool = ...) -> None: ...

class LayerNormalizationParameter(_message.Message):
    __slots__ = ("batch_axis", "eps", "no_scale", "no_bias")
    BATCH_AXIS_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    NO_SCALE_FIELD_NUMBER: _ClassVar[int]
    NO_BIAS_FIELD_NUMBER: _ClassVar[int]
    batch_axis: _containers.RepeatedScalarFieldContainer[int]
    eps: float
    no_scale: bool
    no_bias: bool
    def __init__(self, batch_axis: _Optional[_Iterable[int]] = ..., eps: _Optional[float] = ..., no_scale: bool = ..., no_bias: bool = ...) -> None: ...

class NormNormalizationParameter(_message.Message):
    __slots__ = ("p", "axes", "eps")
    P_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    p: float
    axes: _containers.RepeatedScalarFieldContainer[int]
    eps: float
    def __init__(self, p: _Optional[float] = ..., axes: _Optional[_Iterable[int]] = ..., eps: _Optional[float] = ...) -> None: ...

class SyncBatchNormalizationParameter(_message.Message):
    __slots__ = ("comm", "group", "axes", "decay_rate", "eps", "batch_stat")
    COMM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    DECAY_RATE_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_STAT_FIELD_NUMBER: _ClassVar[int]
    comm: Communicator
    group: str
    axes: _containers.RepeatedScalarFieldContainer[int]
    decay_rate: float
    eps: float
    batch_stat: bool
    def __init__(self, comm: _Optional[_Union[Communicator, _Mapping]] = ..., group: _Optional[str] = ..., axes: _Optional[_Iterable[int]] = ..., decay_rate: _Optional[float] = ..., eps: _Optional[float] = ..., batch_stat: bool = ...) -> None: ...

class TensorNormalizationParameter(_message.Message):
    __slots__ = ("axes", "eps", "no_scale", "no_bias")
    AXES_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    NO_SCALE_FIELD_NUMBER: _ClassVar[int]
    NO_BIAS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    eps: float
    no_scale: bool
    no_bias: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., eps: _Optional[float] = ..., no_scale: bool = ..., no_bias: bool = ...) -> None: ...

class WeightNormalizationParameter(_message.Message):
    __slots__ = ("dim", "eps")
    DIM_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    dim: int
    eps: float
    def __init__(self, dim: _Optional[int] = ..., eps: _Optional[float] = ...) -> None: ...

class WeightStandardizationParameter(_message.Message):
    __slots__ = ("channel_axis", "eps")
    CHANNEL_AXIS_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    channel_axis: int
    eps: float
    def __init__(self, channel_axis: _Optional[int] = ..., eps: _Optional[float] = ...) -> None: ...

class SpectralNormParameter(_message.Message):
    __slots__ = ("dim", "itr", "eps", "test", "output_u")
    DIM_FIELD_NUMBER: _ClassVar[int]
    ITR_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    TEST_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_U_FIELD_NUMBER: _ClassVar[int]
    dim: int
    itr: int
    eps: float
    test: bool
    output_u: bool
    def __init__(self, dim: _Optional[int] = ..., itr: _Optional[int] = ..., eps: _Optional[float] = ..., test: bool = ..., output_u: bool = ...) -> None: ...

class MeanSubtractionParameter(_message.Message):
    __slots__ = ("base_axis", "update_running_mean")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    UPDATE_RUNNING_MEAN_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    update_running_mean: bool
    def __init__(self, base_axis: _Optional[int] = ..., update_running_mean: bool = ...) -> None: ...

class ClipGradByNormParameter(_message.Message):
    __slots__ = ("clip_norm", "axes")
    CLIP_NORM_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    clip_norm: float
    axes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, clip_norm: _Optional[float] = ..., axes: _Optional[_Iterable[int]] = ...) -> None: ...

class SumParameter(_message.Message):
    __slots__ = ("axes", "keep_dims")
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_dims: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., keep_dims: bool = ...) -> None: ...

class CumSumParameter(_message.Message):
    __slots__ = ("axis", "exclusive", "reverse")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    axis: int
    exclusive: bool
    reverse: bool
    def __init__(self, axis: _Optional[int] = ..., exclusive: bool = ..., reverse: bool = ...) -> None: ...

class MeanParameter(_message.Message):
    __slots__ = ("axes", "keep_dims")
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_dims: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., keep_dims: bool = ...) -> None: ...

class MaxParameter(_message.Message):
    __slots__ = ("axes", "keep_dims", "with_index", "only_index")
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    WITH_INDEX_FIELD_NUMBER: _ClassVar[int]
    ONLY_INDEX_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_dims: bool
    with_index: bool
    only_index: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., keep_dims: bool = ..., with_index: bool = ..., only_index: bool = ...) -> None: ...

class MinParameter(_message.Message):
    __slots__ = ("axes", "keep_dims", "with_index", "only_index")
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    WITH_INDEX_FIELD_NUMBER: _ClassVar[int]
    ONLY_INDEX_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_dims: bool
    with_index: bool
    only_index: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., keep_dims: bool = ..., with_index: bool = ..., only_index: bool = ...) -> None: ...

class NormParameter(_message.Message):
    __slots__ = ("p", "axes", "keep_dims")
    P_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    p: float
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_dims: bool
    def __init__(self, p: _Optional[float] = ..., axes: _Optional[_Iterable[int]] = ..., keep_dims: bool = ...) -> None: ...

class ProdParameter(_message.Message):
    __slots__ = ("axes", "keep_dims")
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_dims: bool
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., keep_dims: bool = ...) -> None: ...

class CumProdParameter(_message.Message):
    __slots__ = ("axis", "exclusive", "reverse")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    axis: int
    exclusive: bool
    reverse: bool
    def __init__(self, axis: _Optional[int] = ..., exclusive: bool = ..., reverse: bool = ...) -> None: ...

class Add2Parameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class BcAdd2Parameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class Sub2Parameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class Mul2Parameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class Div2Parameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class Pow2Parameter(_message.Message):
    __slots__ = ("inplace",)
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    inplace: bool
    def __init__(self, inplace: bool = ...) -> None: ...

class AddScalarParameter(_message.Message):
    __slots__ = ("val", "inplace")
    VAL_FIELD_NUMBER: _ClassVar[int]
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    val: float
    inplace: bool
    def __init__(self, val: _Optional[float] = ..., inplace: bool = ...) -> None: ...

class MulScalarParameter(_message.Message):
    __slots__ = ("val", "inplace")
    VAL_FIELD_NUMBER: _ClassVar[int]
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    val: float
    inplace: bool
    def __init__(self, val: _Optional[float] = ..., inplace: bool = ...) -> None: ...

class PowScalarParameter(_message.Message):
    __slots__ = ("val", "inplace")
    VAL_FIELD_NUMBER: _ClassVar[int]
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    val: float
    inplace: bool
    def __init__(self, val: _Optional[float] = ..., inplace: bool = ...) -> None: ...

class RSubScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class RDivScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class RPowScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class SignParameter(_message.Message):
    __slots__ = ("alpha",)
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    def __init__(self, alpha: _Optional[float] = ...) -> None: ...

class MinimumScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class MaximumScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class SearchSortedParameter(_message.Message):
    __slots__ = ("right",)
    RIGHT_FIELD_NUMBER: _ClassVar[int]
    right: bool
    def __init__(self, right: bool = ...) -> None: ...

class LogicalAndScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: bool
    def __init__(self, val: bool = ...) -> None: ...

class LogicalOrScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: bool
    def __init__(self, val: bool = ...) -> None: ...

class LogicalXorScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: bool
    def __init__(self, val: bool = ...) -> None: ...

class EqualScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class NotEqualScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class GreaterEqualScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class GreaterScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class LessEqualScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class LessScalarParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class ResetNaNParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class ResetInfParameter(_message.Message):
    __slots__ = ("val",)
    VAL_FIELD_NUMBER: _ClassVar[int]
    val: float
    def __init__(self, val: _Optional[float] = ...) -> None: ...

class ConstantParameter(_message.Message):
    __slots__ = ("val", "shape")
    VAL_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    val: float
    shape: Shape
    def __init__(self, val: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class ArangeParameter(_message.Message):
    __slots__ = ("start", "stop", "step")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    start: float
    stop: float
    step: float
    def __init__(self, start: _Optional[float] = ..., stop: _Optional[float] = ..., step: _Optional[float] = ...) -> None: ...

class LinspaceParameter(_message.Message):
    __slots__ = ("start", "stop", "num")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    NUM_FIELD_NUMBER: _ClassVar[int]
    start: float
    stop: float
    num: int
    def __init__(self, start: _Optional[float] = ..., stop: _Optional[float] = ..., num: _Optional[int] = ...) -> None: ...

class BatchMatmulParameter(_message.Message):
    __slots__ = ("transpose_a", "transpose_b")
    TRANSPOSE_A_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_B_FIELD_NUMBER: _ClassVar[int]
    transpose_a: bool
    transpose_b: bool
    def __init__(self, transpose_a: bool = ..., transpose_b: bool = ...) -> None: ...

class RoundParameter(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CeilParameter(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class FloorParameter(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ConcatenateParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class SplitParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class StackParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class SliceParameter(_message.Message):
    __slots__ = ("start", "stop", "step")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    start: _containers.RepeatedScalarFieldContainer[int]
    stop: _containers.RepeatedScalarFieldContainer[int]
    step: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, start: _Optional[_Iterable[int]] = ..., stop: _Optional[_Iterable[int]] = ..., step: _Optional[_Iterable[int]] = ...) -> None: ...

class PadParameter(_message.Message):
    __slots__ = ("pad_width", "mode", "constant_value")
    PAD_WIDTH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_VALUE_FIELD_NUMBER: _ClassVar[int]
    pad_width: _containers.RepeatedScalarFieldContainer[int]
    mode: str
    constant_value: float
    def __init__(self, pad_width: _Optional[_Iterable[int]] = ..., mode: _Optional[str] = ..., constant_value: _Optional[float] = ...) -> None: ...

class TransposeParameter(_message.Message):
    __slots__ = ("axes",)
    AXES_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, axes: _Optional[_Iterable[int]] = ...) -> None: ...

class BroadcastParameter(_message.Message):
    __slots__ = ("shape",)
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class BroadcastToParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class TileParameter(_message.Message):
    __slots__ = ("reps",)
    REPS_FIELD_NUMBER: _ClassVar[int]
    reps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, reps: _Optional[_Iterable[int]] = ...) -> None: ...

class OneHotParameter(_message.Message):
    __slots__ = ("shape",)
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class FlipParameter(_message.Message):
    __slots__ = ("axes",)
    AXES_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, axes: _Optional[_Iterable[int]] = ...) -> None: ...

class ShiftParameter(_message.Message):
    __slots__ = ("shifts", "border_mode")
    SHIFTS_FIELD_NUMBER: _ClassVar[int]
    BORDER_MODE_FIELD_NUMBER: _ClassVar[int]
    shifts: _containers.RepeatedScalarFieldContainer[int]
    border_mode: str
    def __init__(self, shifts: _Optional[_Iterable[int]] = ..., border_mode: _Optional[str] = ...) -> None: ...

class SortParameter(_message.Message):
    __slots__ = ("axis", "reverse", "with_index", "only_index")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    WITH_INDEX_FIELD_NUMBER: _ClassVar[int]
    ONLY_INDEX_FIELD_NUMBER: _ClassVar[int]
    axis: int
    reverse: bool
    with_index: bool
    only_index: bool
    def __init__(self, axis: _Optional[int] = ..., reverse: bool = ..., with_index: bool = ..., only_index: bool = ...) -> None: ...

class ReshapeParameter(_message.Message):
    __slots__ = ("shape", "inplace")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    inplace: bool
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., inplace: bool = ...) -> None: ...

class ShapeParameter(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class TriluParameter(_message.Message):
    __slots__ = ("k", "upper")
    K_FIELD_NUMBER: _ClassVar[int]
    UPPER_FIELD_NUMBER: _ClassVar[int]
    k: int
    upper: bool
    def __init__(self, k: _Optional[int] = ..., upper: bool = ...) -> None: ...

class MeshgridParameter(_message.Message):
    __slots__ = ("ij_indexing",)
    IJ_INDEXING_FIELD_NUMBER: _ClassVar[int]
    ij_indexing: bool
    def __init__(self, ij_indexing: bool = ...) -> None: ...

class BatchCholeskyParameter(_message.Message):
    __slots__ = ("upper",)
    UPPER_FIELD_NUMBER: _ClassVar[int]
    upper: bool
    def __init__(self, upper: bool = ...) -> None: ...

class GatherParameter(_message.Message):
    __slots__ = ("axis", "batch_dims")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    BATCH_DIMS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    batch_dims: int
    def __init__(self, axis: _Optional[int] = ..., batch_dims: _Optional[int] = ...) -> None: ...

class ScatterNdParameter(_message.Message):
    __slots__ = ("shape", "add")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    add: bool
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., add: bool = ...) -> None: ...

class ScatterAddParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class BoolFillParameter(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: float
    def __init__(self, value: _Optional[float] = ...) -> None: ...

class PackPaddedSequenceParameter(_message.Message):
    __slots__ = ("batch_first",)
    BATCH_FIRST_FIELD_NUMBER: _ClassVar[int]
    batch_first: bool
    def __init__(self, batch_first: bool = ...) -> None: ...

class PadPackedSequenceParameter(_message.Message):
    __slots__ = ("batch_first", "padding_value", "total_length")
    BATCH_FIRST_FIELD_NUMBER: _ClassVar[int]
    PADDING_VALUE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_LENGTH_FIELD_NUMBER: _ClassVar[int]
    batch_first: bool
    padding_value: float
    total_length: int
    def __init__(self, batch_first: bool = ..., padding_value: _Optional[float] = ..., total_length: _Optional[int] = ...) -> None: ...

class InterpolateParameter(_message.Message):
    __slots__ = ("output_size", "mode", "align_corners", "half_pixel", "half_pixel_for_nn", "channel_last")
    OUTPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    HALF_PIXEL_FIELD_NUMBER: _ClassVar[int]
    HALF_PIXEL_FOR_NN_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    output_size: _containers.RepeatedScalarFieldContainer[int]
    mode: str
    align_corners: bool
    half_pixel: bool
    half_pixel_for_nn: bool
    channel_last: bool
    def __init__(self, output_size: _Optional[_Iterable[int]] = ..., mode: _Optional[str] = ..., align_corners: bool = ..., half_pixel: bool = ..., half_pixel_for_nn: bool = ..., channel_last: bool = ...) -> None: ...

class ONNXResizeParameter(_message.Message):
    __slots__ = ("roi", "scales", "sizes", "mode", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode")
    ROI_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    COORDINATE_TRANSFORMATION_MODE_FIELD_NUMBER: _ClassVar[int]
    CUBIC_COEFF_A_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_OUTSIDE_FIELD_NUMBER: _ClassVar[int]
    EXTRAPOLATION_VALUE_FIELD_NUMBER: _ClassVar[int]
    NEAREST_MODE_FIELD_NUMBER: _ClassVar[int]
    roi: _containers.RepeatedScalarFieldContainer[float]
    scales: _containers.RepeatedScalarFieldContainer[float]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    mode: str
    coordinate_transformation_mode: str
    cubic_coeff_a: float
    exclude_outside: int
    extrapolation_value: float
    nearest_mode: str
    def __init__(self, roi: _Optional[_Iterable[float]] = ..., scales: _Optional[_Iterable[float]] = ..., sizes: _Optional[_Iterable[int]] = ..., mode: _Optional[str] = ..., coordinate_transformation_mode: _Optional[str] = ..., cubic_coeff_a: _Optional[float] = ..., exclude_outside: _Optional[int] = ..., extrapolation_value: _Optional[float] = ..., nearest_mode: _Optional[str] = ...) -> None: ...

class FFTParameter(_message.Message):
    __slots__ = ("signal_ndim", "normalized")
    SIGNAL_NDIM_FIELD_NUMBER: _ClassVar[int]
    NORMALIZED_FIELD_NUMBER: _ClassVar[int]
    signal_ndim: int
    normalized: bool
    def __init__(self, signal_ndim: _Optional[int] = ..., normalized: bool = ...) -> None: ...

class IFFTParameter(_message.Message):
    __slots__ = ("signal_ndim", "normalized")
    SIGNAL_NDIM_FIELD_NUMBER: _ClassVar[int]
    NORMALIZED_FIELD_NUMBER: _ClassVar[int]
    signal_ndim: int
    normalized: bool
    def __init__(self, signal_ndim: _Optional[int] = ..., normalized: bool = ...) -> None: ...

class STFTParameter(_message.Message):
    __slots__ = ("window_size", "stride", "fft_size", "window_type", "center", "pad_mode", "as_istft_backward")
    WINDOW_SIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    FFT_SIZE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_TYPE_FIELD_NUMBER: _ClassVar[int]
    CENTER_FIELD_NUMBER: _ClassVar[int]
    PAD_MODE_FIELD_NUMBER: _ClassVar[int]
    AS_ISTFT_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    window_size: int
    stride: int
    fft_size: int
    window_type: str
    center: bool
    pad_mode: str
    as_istft_backward: bool
    def __init__(self, window_size: _Optional[int] = ..., stride: _Optional[int] = ..., fft_size: _Optional[int] = ..., window_type: _Optional[str] = ..., center: bool = ..., pad_mode: _Optional[str] = ..., as_istft_backward: bool = ...) -> None: ...

class ISTFTParameter(_message.Message):
    __slots__ = ("window_size", "stride", "fft_size", "window_type", "center", "pad_mode", "as_stft_backward")
    WINDOW_SIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    FFT_SIZE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_TYPE_FIELD_NUMBER: _ClassVar[int]
    CENTER_FIELD_NUMBER: _ClassVar[int]
    PAD_MODE_FIELD_NUMBER: _ClassVar[int]
    AS_STFT_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    window_size: int
    stride: int
    fft_size: int
    window_type: str
    center: bool
    pad_mode: str
    as_stft_backward: bool
    def __init__(self, window_size: _Optional[int] = ..., stride: _Optional[int] = ..., fft_size: _Optional[int] = ..., window_type: _Optional[str] = ..., center: bool = ..., pad_mode: _Optional[str] = ..., as_stft_backward: bool = ...) -> None: ...

class DropoutParameter(_message.Message):
    __slots__ = ("p", "seed", "output_mask")
    P_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_MASK_FIELD_NUMBER: _ClassVar[int]
    p: float
    seed: int
    output_mask: bool
    def __init__(self, p: _Optional[float] = ..., seed: _Optional[int] = ..., output_mask: bool = ...) -> None: ...

class TopKDataParameter(_message.Message):
    __slots__ = ("k", "abs", "reduce", "base_axis", "largest", "with_index")
    K_FIELD_NUMBER: _ClassVar[int]
    ABS_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    WITH_INDEX_FIELD_NUMBER: _ClassVar[int]
    k: int
    abs: bool
    reduce: bool
    base_axis: int
    largest: bool
    with_index: bool
    def __init__(self, k: _Optional[int] = ..., abs: bool = ..., reduce: bool = ..., base_axis: _Optional[int] = ..., largest: bool = ..., with_index: bool = ...) -> None: ...

class TopKGradParameter(_message.Message):
    __slots__ = ("k", "abs", "base_axis")
    K_FIELD_NUMBER: _ClassVar[int]
    ABS_FIELD_NUMBER: _ClassVar[int]
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    k: int
    abs: bool
    base_axis: int
    def __init__(self, k: _Optional[int] = ..., abs: bool = ..., base_axis: _Optional[int] = ...) -> None: ...

class RandParameter(_message.Message):
    __slots__ = ("low", "high", "shape", "seed")
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    low: float
    high: float
    shape: Shape
    seed: int
    def __init__(self, low: _Optional[float] = ..., high: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class RandintParameter(_message.Message):
    __slots__ = ("low", "high", "shape", "seed")
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    low: int
    high: int
    shape: Shape
    seed: int
    def __init__(self, low: _Optional[int] = ..., high: _Optional[int] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class RandnParameter(_message.Message):
    __slots__ = ("mu", "sigma", "shape", "seed")
    MU_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    mu: float
    sigma: float
    shape: Shape
    seed: int
    def __init__(self, mu: _Optional[float] = ..., sigma: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class RandBinomialParameter(_message.Message):
    __slots__ = ("n", "p", "shape", "seed")
    N_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    n: int
    p: float
    shape: Shape
    seed: int
    def __init__(self, n: _Optional[int] = ..., p: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class RandBetaParameter(_message.Message):
    __slots__ = ("alpha", "beta", "shape", "seed")
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    beta: float
    shape: Shape
    seed: int
    def __init__(self, alpha: _Optional[float] = ..., beta: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class RandGammaParameter(_message.Message):
    __slots__ = ("k", "theta", "shape", "seed")
    K_FIELD_NUMBER: _ClassVar[int]
    THETA_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    k: float
    theta: float
    shape: Shape
    seed: int
    def __init__(self, k: _Optional[float] = ..., theta: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class RandomChoiceParameter(_message.Message):
    __slots__ = ("shape", "replace", "seed")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    replace: bool
    seed: int
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., replace: bool = ..., seed: _Optional[int] = ...) -> None: ...

class RandomCropParameter(_message.Message):
    __slots__ = ("shape", "base_axis", "seed")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    base_axis: int
    seed: int
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., base_axis: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class RandomFlipParameter(_message.Message):
    __slots__ = ("axes", "base_axis", "seed")
    AXES_FIELD_NUMBER: _ClassVar[int]
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[int]
    base_axis: int
    seed: int
    def __init__(self, axes: _Optional[_Iterable[int]] = ..., base_axis: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class RandomShiftParameter(_message.Message):
    __slots__ = ("shifts", "border_mode", "constant_value", "base_axis", "seed")
    SHIFTS_FIELD_NUMBER: _ClassVar[int]
    BORDER_MODE_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_VALUE_FIELD_NUMBER: _ClassVar[int]
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    shifts: _containers.RepeatedScalarFieldContainer[int]
    border_mode: str
    constant_value: float
    base_axis: int
    seed: int
    def __init__(self, shifts: _Optional[_Iterable[int]] = ..., border_mode: _Optional[str] = ..., constant_value: _Optional[float] = ..., base_axis: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class RandomEraseParameter(_message.Message):
    __slots__ = ("prob", "area_ratios", "aspect_ratios", "replacements", "n", "share", "inplace", "base_axis", "seed", "channel_last", "ste_fine_grained")
    PROB_FIELD_NUMBER: _ClassVar[int]
    AREA_RATIOS_FIELD_NUMBER: _ClassVar[int]
    ASPECT_RATIOS_FIELD_NUMBER: _ClassVar[int]
    REPLACEMENTS_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    INPLACE_FIELD_NUMBER: _ClassVar[int]
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    STE_FINE_GRAINED_FIELD_NUMBER: _ClassVar[int]
    prob: float
    area_ratios: _containers.RepeatedScalarFieldContainer[float]
    aspect_ratios: _containers.RepeatedScalarFieldContainer[float]
    replacements: _containers.RepeatedScalarFieldContainer[float]
    n: int
    share: bool
    inplace: bool
    base_axis: int
    seed: int
    channel_last: bool
    ste_fine_grained: bool
    def __init__(self, prob: _Optional[float] = ..., area_ratios: _Optional[_Iterable[float]] = ..., aspect_ratios: _Optional[_Iterable[float]] = ..., replacements: _Optional[_Iterable[float]] = ..., n: _Optional[int] = ..., share: bool = ..., inplace: bool = ..., base_axis: _Optional[int] = ..., seed: _Optional[int] = ..., channel_last: bool = ..., ste_fine_grained: bool = ...) -> None: ...

class ImageAugmentationParameter(_message.Message):
    __slots__ = ("shape", "pad", "min_scale", "max_scale", "angle", "aspect_ratio", "distortion", "flip_lr", "flip_ud", "brightness", "brightness_each", "contrast", "contrast_center", "contrast_each", "noise", "seed")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    ANGLE_FIELD_NUMBER: _ClassVar[int]
    ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    DISTORTION_FIELD_NUMBER: _ClassVar[int]
    FLIP_LR_FIELD_NUMBER: _ClassVar[int]
    FLIP_UD_FIELD_NUMBER: _ClassVar[int]
    BRIGHTNESS_FIELD_NUMBER: _ClassVar[int]
    BRIGHTNESS_EACH_FIELD_NUMBER: _ClassVar[int]
    CONTRAST_FIELD_NUMBER: _ClassVar[int]
    CONTRAST_CENTER_FIELD_NUMBER: _ClassVar[int]
    CONTRAST_EACH_FIELD_NUMBER: _ClassVar[int]
    NOISE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    pad: Shape
    min_scale: float
    max_scale: float
    angle: float
    aspect_ratio: float
    distortion: float
    flip_lr: bool
    flip_ud: bool
    brightness: float
    brightness_each: bool
    contrast: float
    contrast_center: float
    contrast_each: bool
    noise: float
    seed: int
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ..., angle: _Optional[float] = ..., aspect_ratio: _Optional[float] = ..., distortion: _Optional[float] = ..., flip_lr: bool = ..., flip_ud: bool = ..., brightness: _Optional[float] = ..., brightness_each: bool = ..., contrast: _Optional[float] = ..., contrast_center: _Optional[float] = ..., contrast_each: bool = ..., noise: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...

class SoftmaxCrossEntropyParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class CategoricalCrossEntropyParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class HuberLossParameter(_message.Message):
    __slots__ = ("delta",)
    DELTA_FIELD_NUMBER: _ClassVar[int]
    delta: float
    def __init__(self, delta: _Optional[float] = ...) -> None: ...

class EpsilonInsensitiveLossParameter(_message.Message):
    __slots__ = ("epsilon",)
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    epsilon: float
    def __init__(self, epsilon: _Optional[float] = ...) -> None: ...

class KLMultinomialParameter(_message.Message):
    __slots__ = ("base_axis",)
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    def __init__(self, base_axis: _Optional[int] = ...) -> None: ...

class AffineGridParameter(_message.Message):
    __slots__ = ("size", "align_corners")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    size: _containers.RepeatedScalarFieldContainer[int]
    align_corners: bool
    def __init__(self, size: _Optional[_Iterable[int]] = ..., align_corners: bool = ...) -> None: ...

class WarpByGridParameter(_message.Message):
    __slots__ = ("mode", "padding_mode", "align_corners", "channel_last")
    MODE_FIELD_NUMBER: _ClassVar[int]
    PADDING_MODE_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    mode: str
    padding_mode: str
    align_corners: bool
    channel_last: bool
    def __init__(self, mode: _Optional[str] = ..., padding_mode: _Optional[str] = ..., align_corners: bool = ..., channel_last: bool = ...) -> None: ...

class BinaryConnectAffineParameter(_message.Message):
    __slots__ = ("base_axis", "quantize_zero_to")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_ZERO_TO_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    quantize_zero_to: float
    def __init__(self, base_axis: _Optional[int] = ..., quantize_zero_to: _Optional[float] = ...) -> None: ...

class BinaryConnectConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "quantize_zero_to")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_ZERO_TO_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    quantize_zero_to: float
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., quantize_zero_to: _Optional[float] = ...) -> None: ...

class BinaryWeightAffineParameter(_message.Message):
    __slots__ = ("base_axis", "quantize_zero_to")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_ZERO_TO_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    quantize_zero_to: float
    def __init__(self, base_axis: _Optional[int] = ..., quantize_zero_to: _Optional[float] = ...) -> None: ...

class BinaryWeightConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "quantize_zero_to")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_ZERO_TO_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    quantize_zero_to: float
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., quantize_zero_to: _Optional[float] = ...) -> None: ...

class INQAffineParameter(_message.Message):
    __slots__ = ("base_axis", "num_bits", "inq_iterations", "selection_algorithm", "seed")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    INQ_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    SELECTION_ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    num_bits: int
    inq_iterations: _containers.RepeatedScalarFieldContainer[int]
    selection_algorithm: str
    seed: int
    def __init__(self, base_axis: _Optional[int] = ..., num_bits: _Optional[int] = ..., inq_iterations: _Optional[_Iterable[int]] = ..., selection_algorithm: _Optional[str] = ..., seed: _Optional[int] = ...) -> None: ...

class INQConvolutionParameter(_message.Message):
    __slots__ = ("base_axis", "pad", "stride", "dilation", "group", "num_bits", "inq_iterations", "selection_algorithm", "seed")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    INQ_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    SELECTION_ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    num_bits: int
    inq_iterations: _containers.RepeatedScalarFieldContainer[int]
    selection_algorithm: str
    seed: int
    def __init__(self, base_axis: _Optional[int] = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., dilation: _Optional[_Union[Shape, _Mapping]] = ..., group: _Optional[int] = ..., num_bits: _Optional[int] = ..., inq_iterations: _Optional[_Iterable[int]] = ..., selection_algorithm: _Optional[str] = ..., seed: _Optional[int] = ...) -> None: ...

class FixedPointQuantizeParameter(_message.Message):
    __slots__ = ("sign", "n", "delta", "ste_fine_grained")
    SIGN_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    STE_FINE_GRAINED_FIELD_NUMBER: _ClassVar[int]
    sign: bool
    n: int
    delta: float
    ste_fine_grained: bool
    def __init__(self, sign: bool = ..., n: _Optional[int] = ..., delta: _Optional[float] = ..., ste_fine_grained: bool = ...) -> None: ...

class MinMaxQuantizeParameter(_message.Message):
    __slots__ = ("decay", "x_min_max", "ema", "ste_fine_grained", "eps")
    DECAY_FIELD_NUMBER: _ClassVar[int]
    X_MIN_MAX_FIELD_NUMBER: _ClassVar[int]
    EMA_FIELD_NUMBER: _ClassVar[int]
    STE_FINE_GRAINED_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    decay: float
    x_min_max: bool
    ema: bool
    ste_fine_grained: bool
    eps: float
    def __init__(self, decay: _Optional[float] = ..., x_min_max: bool = ..., ema: bool = ..., ste_fine_grained: bool = ..., eps: _Optional[float] = ...) -> None: ...

class Pow2QuantizeParameter(_message.Message):
    __slots__ = ("sign", "with_zero", "n", "m", "ste_fine_grained")
    SIGN_FIELD_NUMBER: _ClassVar[int]
    WITH_ZERO_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    M_FIELD_NUMBER: _ClassVar[int]
    STE_FINE_GRAINED_FIELD_NUMBER: _ClassVar[int]
    sign: bool
    with_zero: bool
    n: int
    m: int
    ste_fine_grained: bool
    def __init__(self, sign: bool = ..., with_zero: bool = ..., n: _Optional[int] = ..., m: _Optional[int] = ..., ste_fine_grained: bool = ...) -> None: ...

class PruneParameter(_message.Message):
    __slots__ = ("rate",)
    RATE_FIELD_NUMBER: _ClassVar[int]
    rate: float
    def __init__(self, rate: _Optional[float] = ...) -> None: ...

class QuantizeLinearParameter(_message.Message):
    __slots__ = ("round_mode", "narrow_range", "dtype")
    ROUND_MODE_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    round_mode: str
    narrow_range: bool
    dtype: int
    def __init__(self, round_mode: _Optional[str] = ..., narrow_range: bool = ..., dtype: _Optional[int] = ...) -> None: ...

class TopNErrorParameter(_message.Message):
    __slots__ = ("axis", "n")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    axis: int
    n: int
    def __init__(self, axis: _Optional[int] = ..., n: _Optional[int] = ...) -> None: ...

class ConfusionMatrixParameter(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class VATNoiseParameter(_message.Message):
    __slots__ = ("base_axis", "eps")
    BASE_AXIS_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    base_axis: int
    eps: float
    def __init__(self, base_axis: _Optional[int] = ..., eps: _Optional[float] = ...) -> None: ...

class SinkParameter(_message.Message):
    __slots__ = ("one_input_grad",)
    ONE_INPUT_GRAD_FIELD_NUMBER: _ClassVar[int]
    one_input_grad: bool
    def __init__(self, one_input_grad: bool = ...) -> None: ...

class NmsDetection2dParameter(_message.Message):
    __slots__ = ("thresh", "nms", "nms_per_class")
    THRESH_FIELD_NUMBER: _ClassVar[int]
    NMS_FIELD_NUMBER: _ClassVar[int]
    NMS_PER_CLASS_FIELD_NUMBER: _ClassVar[int]
    thresh: float
    nms: float
    nms_per_class: bool
    def __init__(self, thresh: _Optional[float] = ..., nms: _Optional[float] = ..., nms_per_class: bool = ...) -> None: ...

class ONNXNonMaxSuppressionParameter(_message.Message):
    __slots__ = ("center_point_box", "max_output_boxes_per_class", "iou_threshold", "score_threshold")
    CENTER_POINT_BOX_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_BOXES_PER_CLASS_FIELD_NUMBER: _ClassVar[int]
    IOU_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SCORE_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    center_point_box: int
    max_output_boxes_per_class: int
    iou_threshold: float
    score_threshold: float
    def __init__(self, center_point_box: _Optional[int] = ..., max_output_boxes_per_class: _Optional[int] = ..., iou_threshold: _Optional[float] = ..., score_threshold: _Optional[float] = ...) -> None: ...

class MaxPoolingBackwardParameter(_message.Message):
    __slots__ = ("kernel", "stride", "ignore_border", "pad", "channel_last")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_BORDER_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_LAST_FIELD_NUMBER: _ClassVar[int]
    kernel: Shape
    stride: Shape
    ignore_border: bool
    pad: Shape
    channel_last: bool
    def __init__(self, kernel: _Optional[_Union[Shape, _Mapping]] = ..., stride: _Optional[_Union[Shape, _Mapping]] = ..., ignore_border: bool = ..., pad: _Optional[_Union[Shape, _Mapping]] = ..., channel_last: bool = ...) -> None: ...

class PatchCorrelationParameter(_message.Message):
    __slots__ = ("patch", "shift", "patch_step", "shift_step", "padding")
    PATCH_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    PATCH_STEP_FIELD_NUMBER: _ClassVar[int]
    SHIFT_STEP_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    patch: Shape
    shift: Shape
    patch_step: Shape
    shift_step: Shape
    padding: Shape
    def __init__(self, patch: _Optional[_Union[Shape, _Mapping]] = ..., shift: _Optional[_Union[Shape, _Mapping]] = ..., patch_step: _Optional[_Union[Shape, _Mapping]] = ..., shift_step: _Optional[_Union[Shape, _Mapping]] = ..., padding: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class UniqueParameter(_message.Message):
    __slots__ = ("flatten", "axis", "sorted", "with_index", "with_inverse", "with_counts")
    FLATTEN_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    SORTED_FIELD_NUMBER: _ClassVar[int]
    WITH_INDEX_FIELD_NUMBER: _ClassVar[int]
    WITH_INVERSE_FIELD_NUMBER: _ClassVar[int]
    WITH_COUNTS_FIELD_NUMBER: _ClassVar[int]
    flatten: bool
    axis: int
    sorted: bool
    with_index: bool
    with_inverse: bool
    with_counts: bool
    def __init__(self, flatten: bool = ..., axis: _Optional[int] = ..., sorted: bool = ..., with_index: bool = ..., with_inverse: bool = ..., with_counts: bool = ...) -> None: ...

class EyeLikeParameter(_message.Message):
    __slots__ = ("k",)
    K_FIELD_NUMBER: _ClassVar[int]
    k: int
    def __init__(self, k: _Optional[int] = ...) -> None: ...

class Mod2Parameter(_message.Message):
    __slots__ = ("fmod",)
    FMOD_FIELD_NUMBER: _ClassVar[int]
    fmod: bool
    def __init__(self, fmod: bool = ...) -> None: ...

class BitShiftParameter(_message.Message):
    __slots__ = ("direction",)
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    direction: str
    def __init__(self, direction: _Optional[str] = ...) -> None: ...

class EinsumParameter(_message.Message):
    __slots__ = ("equation",)
    EQUATION_FIELD_NUMBER: _ClassVar[int]
    equation: str
    def __init__(self, equation: _Optional[str] = ...) -> None: ...

class RepeatParameter(_message.Message):
    __slots__ = ("repeat_id", "times")
    REPEAT_ID_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    repeat_id: str
    times: int
    def __init__(self, repeat_id: _Optional[str] = ..., times: _Optional[int] = ...) -> None: ...

class RecurrentParameter(_message.Message):
    __slots__ = ("repeat_id", "length", "axis")
    REPEAT_ID_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    repeat_id: str
    length: int
    axis: int
    def __init__(self, repeat_id: _Optional[str] = ..., length: _Optional[int] = ..., axis: _Optional[int] = ...) -> None: ...
