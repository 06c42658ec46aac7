"""Small .tflite models for the tests, with the weights of their namesakes in graphs.py.

LiteRT is not in the project's environment, so this is a script for one that has it:
`python tflites.py FOLDER` writes every model there.
"""

import sys
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphs import F16, F32, weights


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


class Net:
    """A graph whose tensors are named as TensorFlow's converter names them."""

    def __init__(self):
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.signature = table(
            "SignatureDef", signatureKey="serving_default", inputs=[], outputs=[]
        )
        self.model = table(
            "Model", version=3, subgraphs=[self.graph], signatureDefs=[self.signature]
        )
        self.model.buffers, self.model.operatorCodes = [table("Buffer")], []

    def tensor(self, shape, dtype=F32, **fields):
        kind, index = (
            getattr(schema.TensorType, np.dtype(dtype).name.upper()),
            len(self.graph.tensors),
        )
        fields = {"name": f"t{index}", "shape": list(map(abs, shape)), "type": kind} | fields
        self.graph.tensors.append(table("Tensor", shapeSignature=shape, **fields))
        return index

    def buffer(self, content):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def constant(self, array, **fields):
        return self.tensor(array.shape, array.dtype, buffer=self.buffer(array.tobytes()), **fields)

    def stored(self, array, dtype):
        """Weights as float16 quantisation and dynamic-range quantisation leave them."""
        if dtype is F16:
            return self.node("DEQUANTIZE", [self.constant(array.astype(F16))], array.shape)
        if dtype is np.int8:
            scale = np.abs(array).max() / 127
            steps = table("QuantizationParameters", scale=[scale], zeroPoint=[0])
            return self.constant(np.rint(array / scale).astype(np.int8), quantization=steps)
        return self.constant(array)

    def input(self, name, shape, dtype=F32):
        index = self.tensor(shape, dtype, name=f"serving_default_{name}:0")
        self.graph.inputs.append(index)
        self.signature.inputs.insert(0, table("TensorMap", name=name, tensorIndex=index))
        return index

    def output(self, name, index):
        self.graph.tensors[index].name = f"StatefulPartitionedCall:{len(self.graph.outputs)}"
        self.graph.outputs.append(index)
        self.signature.outputs.insert(0, table("TensorMap", name=name, tensorIndex=index))
        return self

    def node(self, op, inputs, shape, options=None):
        code, codes = getattr(schema.BuiltinOperator, op), self.model.operatorCodes
        made = table(
            "Operator", opcodeIndex=len(codes), inputs=inputs, outputs=[self.tensor(shape)]
        )
        if options:
            made.builtinOptions = table(options)
            made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        self.graph.operators.append(made)
        return made.outputs[0]

    def packed(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def dense(seed=0, batch=1, dtype=F32):
    net = Net()
    first, second = (net.stored(w.T, dtype) for w in (weights(32, 64, seed=seed), weights(64, 16)))
    hidden = net.node("FULLY_CONNECTED", [net.input("x", [batch, 32]), first, -1], [batch, 64])
    bent = net.node("TANH", [hidden], [batch, 64])
    return net.output("y", net.node("FULLY_CONNECTED", [bent, second, -1], [batch, 16]))


def two_by_two(signed=True):
    """The signature lists the inputs and outputs in another order than the graph does."""
    net, shape = Net(), [1, 4, 3]
    b, a = net.input("b", shape), net.input("a", shape)
    net.output("zeta", net.node("SUB", [b, a], shape, "SubOptions"))
    net.output("alpha", net.node("RELU", [a], shape))
    if not signed:
        for port in net.signature.inputs + net.signature.outputs:
            net.graph.tensors[port.tensorIndex].name, port.name = port.name, f"port_{port.name}"
    return net


def half_allowed():
    """With the entry that lets XNNPACK compute in FP16."""
    net = dense(dtype=F16)
    entry = table("Metadata", name="reduced_precision_support", buffer=net.buffer(b"fp16accfp16"))
    net.model.metadata = [entry]
    return net


def custom():
    net = dense()
    code = schema.BuiltinOperator.CUSTOM
    vars(net.model.operatorCodes[1]).update(
        builtinCode=code, deprecatedBuiltinCode=code, customCode="Unheard"
    )
    return net


def stateful():
    net = dense()
    net.tensor([1, 16], isVariable=True)
    return net


if __name__ == "__main__":
    nets = {
        "dense": dense(),
        "other": dense(seed=1),
        "dynamic": dense(batch=-1),
        "f16": dense(dtype=F16),
        "int8": dense(dtype=np.int8),
        "signed": two_by_two(),
        "unsigned": two_by_two(signed=False),
        **{make.__name__: make() for make in (half_allowed, custom, stateful)},
    }
    for name, net in nets.items():
        Path(sys.argv[1], f"{name}.tflite").write_bytes(net.packed())
