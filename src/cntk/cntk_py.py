"""CNTK's native module: its switches, classes and constants, and the operations that take no axes or shapes.

The others counted axes from the end or swapped their operands, and are left out.
"""

from cntk import ops as _ops
from cntk.axis import Axis
from cntk.device import DeviceDescriptor
from cntk.eval import Evaluator
from cntk.learners import Learner, default_unit_gain_value, set_default_unit_gain_value
from cntk.losses import (
    binary_cross_entropy,
    cosine_distance,
    cosine_distance_with_negative_samples,
    squared_error,
    weighted_binary_cross_entropy,
)
from cntk.ops import (
    Function,
    abs,
    acos,
    alias,
    as_composite,
    asin,
    asinh,
    assign,
    atan,
    atanh,
    ceil,
    clip,
    combine,
    cos,
    cosh,
    element_and,
    element_divide,
    element_max,
    element_min,
    element_not,
    element_or,
    element_select,
    element_times,
    element_xor,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    hardmax,
    less,
    less_equal,
    log,
    log_add_exp,
    minus,
    negate,
    not_equal,
    ones_like,
    plus,
    pow,
    reciprocal,
    round,
    sigmoid,
    sin,
    sinh,
    sqrt,
    square,
    stop_gradient,
    tan,
    tanh,
    to_batch,
    unpack_batch,
    zeros_like,
)
from cntk.train import DataUnit as _DataUnit
from cntk.train import DistributedLearner, Trainer, TrainingSession
from cntk.variables import Constant, Parameter, Variable
from plait import FreeDimension, InferredDimension
from plait import initializer as _initializer
from plait._src.base.trace_levels import TraceLevel as _TraceLevel
from plait._src.cntk.native import (
    constant_initializer,
    enable_node_timing,
    get_max_num_cputhreads,
    set_max_num_cputhreads,
    universal_learner,
)
from plait._src.cntk.native import tuning_hint as _tuning_hint
from plait._src.cntk.native_learners import *
from plait._src.engine.runtime.values import MinibatchData
from plait.cntk_py import *

re_lu = _ops.relu

disable_cpueval_optimization = enable_cpueval_optimization = _tuning_hint
disable_forward_values_sharing = enable_forward_values_sharing = _tuning_hint
disable_gradient_accumulation_optimization = enable_gradient_accumulation_optimization = _tuning_hint
disable_node_timeing = _tuning_hint  # CNTK's spelling.
enable_synchronous_gpukernel_execution = _tuning_hint
set_checked_mode = _tuning_hint
set_computation_network_trace_level = _tuning_hint
set_gpumemory_allocation_trace_level = _tuning_hint
set_math_lib_trace_level = _tuning_hint
set_mpipack_threshold = _tuning_hint

DataUnit_Minibatch = _DataUnit.minibatch
DataUnit_Sample = _DataUnit.sample
DataUnit_Sweep = _DataUnit.sweep
MaskKind_Invalid, MaskKind_Valid, MaskKind_SequenceBegin = 0, 1, 2
PaddingMode_CONSTANTPAD = _ops.CONSTANT_PAD
PaddingMode_REFLECTPAD = _ops.REFLECT_PAD
PaddingMode_SYMMETRICPAD = _ops.SYMMETRIC_PAD
PoolingType_Average = _ops.AVG_POOLING
PoolingType_Max = _ops.MAX_POOLING
TimesNoInferredInputRank = _ops.TIMES_NO_INFERRED_INPUT_RANK
TimesReduceSequenceAxisWithoutInferredInputRank = _ops.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK
TraceLevel_Error = _TraceLevel.Error
TraceLevel_Info = _TraceLevel.Info
TraceLevel_Warning = _TraceLevel.Warning
default_param_init_scale = _initializer.DefaultParamInitScale
sentinel_value_for_auto_select_random_seed = _initializer.SentinelValueForAutoSelectRandomSeed
sentinel_value_for_infer_param_init_rank = _initializer.SentinelValueForInferParamInitRank
