"""Steps whose text changed, or that dropped a type, while the meaning stayed."""

from onnxsmith.opsets.changes import Reworded

_BY_OPSET = {
    6: "Gemm",
    9: "Cast",
    11: "AveragePool Conv ConvTranspose If LpPool MaxPool MaxUnpool NonMaxSuppression",
    12: "MaxPool ReduceMax ReduceMin",
    13: (
        "Abs ArgMax ArgMin Cast Ceil Clip DepthToSpace Erf Floor Gather GatherElements GatherND "
        "Gemm LRN Loop Mod NegativeLogLikelihoodLoss Pad Pow ReduceL1 "
        "ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
        "ReduceSumSquare Slice SoftmaxCrossEntropyLoss"
    ),
    14: "Add Div Mul Sub",
    15: "BatchNormalization",
    16: "Loop",
    19: "DequantizeLinear",
    21: "Transpose",
    22: "Dropout EyeLike LSTM",
    23: "Squeeze Unsqueeze",
    25: "QuantizeLinear Transpose",
    28: "QuantizeLinear ReduceLogSum ReduceLogSumExp",
}

CHANGES = tuple(Reworded(operators, since=since) for since, operators in _BY_OPSET.items())
