"""Converting a JAX function to ONNX, one primitive at a time, so that users' actors export too."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from rlpipe.errors import UserError

OPSET, IR_VERSION = 13, 7  # old enough for the onnxruntime on robots' onboard computers
# The JAX primitives that are one ONNX operator with the same inputs.
SAME = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "neg", "abs", "max", "min")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf", "pow")},
    **{"logistic": "Sigmoid", "sign": "Sign", "and": "And", "or": "Or", "not": "Not"},
    **{"gt": "Greater", "lt": "Less", "ge": "GreaterOrEqual", "le": "LessOrEqual", "eq": "Equal"},
    **{"copy": "Identity", "stop_gradient": "Identity"},
}
EXTREMES = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def to_onnx(
    function: Callable[..., Sequence[jax.Array]], inputs: Mapping[str, int], outputs: Sequence[str]
) -> onnx.ModelProto:
    """Convert a function that takes one float32 array of shape (1, n) per input, in order."""
    traced = jax.make_jaxpr(function)(*(np.zeros((1, n), np.float32) for n in inputs.values()))
    graph = Graph()
    results = graph.inline(traced, list(inputs))
    nodes = [helper.make_node("Identity", [a], [b]) for a, b in zip(results, outputs, strict=True)]

    def described(names: Any, values: Any) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value.shape)
            for name, value in zip(names, values, strict=True)
        ]

    ends = described(inputs, traced.in_avals), described(outputs, traced.out_avals)
    return helper.make_model(
        helper.make_graph(graph.nodes + nodes, "policy", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="rlpipe",
    )


class Graph:
    """The nodes and constants of an ONNX graph under construction. Values are known by name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        """Add a constant, and return its name."""
        name = f"/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add an operator, and return the name of its output."""
        name = f"/value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def inline(self, program: Any, inputs: list[str]) -> list[str]:
        """Add all equations of a closed jaxpr, and return the names of its outputs."""
        names = dict(zip(program.jaxpr.invars, inputs, strict=True))
        for var, value in zip(program.jaxpr.constvars, program.consts, strict=True):
            names[var] = self.constant(value, var.aval.dtype)

        def name(var: Any) -> str:
            literal = isinstance(var, core.Literal)
            return self.constant(var.val, var.aval.dtype) if literal else names[var]

        for equation in program.jaxpr.eqns:
            arguments = [name(var) for var in equation.invars]
            inner = equation.params.get("call_jaxpr")
            if equation.primitive.name == "jit":
                inner = equation.params["jaxpr"]
            results = self.inline(inner, arguments) if inner else self.convert(equation, arguments)
            names.update(zip(equation.outvars, results, strict=True))
        return [name(var) for var in program.jaxpr.outvars]

    def convert(self, equation: Any, inputs: list[str]) -> list[str]:
        """Add the nodes for one JAX primitive, and return the names of its outputs."""
        kind, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
        node, constant, first = self.node, self.constant, inputs[0]

        def number(value: float) -> str:
            return constant(value, result.dtype)

        def cut(starts: Any, ends: Any, axes: Any, steps: Any) -> str:
            return node("Slice", first, *map(constant, (starts, ends, axes, steps)))

        match kind:
            case _ if kind in SAME:
                return [node(SAME[kind], *inputs)]
            case "reduce_sum":
                return [node("ReduceSum", first, constant(params["axes"]), keepdims=0)]
            case _ if kind in EXTREMES:
                return [node(EXTREMES[kind], first, axes=params["axes"], keepdims=0)]
            case "square" | "integer_pow":
                return [node("Pow", first, number(params.get("y", 2)))]
            case "rsqrt":
                return [node("Reciprocal", node("Sqrt", first))]
            case "expm1":
                return [node("Sub", node("Exp", first), number(1))]
            case "log1p":
                return [node("Log", node("Add", first, number(1)))]
            case "erfc":
                return [node("Sub", number(1), node("Erf", first))]
            case "ne":
                return [node("Not", node("Equal", *inputs))]
            case "select_n" if len(inputs) == 3:
                return [node("Where", first, inputs[2], inputs[1])]
            case "convert_element_type":
                return [node("Cast", first, to=helper.np_dtype_to_tensor_dtype(result.dtype))]
            case "concatenate":
                return [node("Concat", *inputs, axis=params["dimension"])]
            case "reshape" | "squeeze":
                return [node("Reshape", first, constant(result.shape))]
            case "transpose":
                return [node("Transpose", first, perm=params["permutation"])]
            case "broadcast_in_dim":
                shape = np.ones(result.ndim, int)
                shape[list(params["broadcast_dimensions"])] = equation.invars[0].aval.shape
                aligned = node("Reshape", first, constant(shape))
                return [node("Expand", aligned, constant(result.shape))]
            case "slice":
                starts, ends = params["start_indices"], params["limit_indices"]
                steps = params["strides"] or [1] * result.ndim
                return [cut(starts, ends, range(result.ndim), steps)]
            case "pad" if not any(inner for *_, inner in params["padding_config"]):
                pads = np.transpose(params["padding_config"])[:2].ravel()
                return [node("Pad", first, constant(pads), inputs[1])]
            case "split":
                ends = np.cumsum(params["sizes"])
                return [
                    cut([a], [b], [params["axis"]], [1])
                    for a, b in zip(ends - params["sizes"], ends, strict=True)
                ]
            case "conv_general_dilated" if _is_plain_convolution(params):
                images, kernel, output = params["dimension_numbers"]
                maps = node(
                    "Conv",
                    node("Transpose", first, perm=images),
                    node("Transpose", inputs[1], perm=kernel),
                    strides=params["window_strides"],
                    pads=np.transpose(params["padding"]).ravel().tolist(),
                    dilations=params["rhs_dilation"],
                    group=params["feature_group_count"],
                )
                return [node("Transpose", maps, perm=np.argsort(output).tolist())]
            case "dot_general" if _is_matmul(equation):
                return [node("MatMul", *inputs)]
        raise UserError(
            f"The actor uses the JAX operation '{kind}', which cannot be exported to ONNX. "
            "Dense layers, convolutions, normalisation and elementwise functions can."
        )


def _is_matmul(equation: Any) -> bool:
    left, right = (var.aval.ndim for var in equation.invars)
    (left_axes, right_axes), batch = equation.params["dimension_numbers"]
    return (*left_axes, *right_axes) == (left - 1, 0) and right <= 2 and not any(batch)


def _is_plain_convolution(params: Any) -> bool:
    return set(params["lhs_dilation"]) == {params["batch_group_count"]} == {1}
