"""What CNTK calls the operands of its operations, where Plait's functions call them otherwise.

An unnamed operand gets its node's name from this: the sum in `h = Tanh (a + b)` is `h.z`.
"""

_OPERATIONS_BY_OPERANDS = {
    "_": "Splice TransposeDimensions",
    "_ y": "ElementDivide ElementTimes Equal Greater GreaterEqual Less LessEqual Minus NotEqual Plus",
    "aMatrix anotherMatrix": "SquareError",
    "aVectorSequence anotherVectorSequence": "ColumnElementTimes CosDistance CosDistanceWithNegativeSamples",
    "cond thenVal elseVal": "_If",
    "cond x": "_Gather",
    "cond y": "_Scatter",
    "cond": "Where",
    "dataInput layoutInput": "ReconcileDynamicAxis ReconcileMBLayout",
    "dataVectorSequence": "InvStdDev Mean",
    "diagonalMatrixAsColumnVector matrix": "DiagTimes",
    "indexSequence sourceData": "GatherPacked",
    "input": "Negate",
    "labelClassDescriptorVectorSequence mainInputInfo mainWeight classLogProbsBeforeSoftmax": (
        "ClassBasedCrossEntropyWithSoftmax"
    ),
    "labelSequence outProbVectorSequence": "CrossEntropyWithSoftmax",
    "labelSequence outVectorSequence": "ClassificationError ErrorPrediction",
    "leftInput rightInput": "EditDistanceError",
    "leftMatrix rightMatrix": "ColumnwiseCrossProduct KhatriRaoProduct LogPlus TransposeTimes",
    "matrix": "MatrixL1Reg MatrixL2Reg SumElements",
    "refProbVectorSequence outProbVectorSequence": "CrossEntropy",
    "scalarScalingFactor matrix": "Scale",
    "type data1": "_BroadcastSequenceAs",
    "weightNode inputValueNode": "Convolution ConvolutionTranspose",
    "x": "Acos Asin Asinh Atanh Cosh Cosine Sinh _Not",
    "x y": "Times",
    "z": "Hardmax Reciprocal Sin Sqrt SumColumnElements Tanh",
}
OPERAND_NAMES = {
    operation: operands.split()
    for operands, operations in _OPERATIONS_BY_OPERANDS.items()
    for operation in operations.split()
}
