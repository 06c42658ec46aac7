"""An ONNX model as nodes and the values between them, from which subgraphs are extracted."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from inferpace.models.analysis import is_random_operator
from inferpace.models.onnx_dataflow import bodies, with_inferred_types
from inferpace.models.onnx_format import PORT_TYPES, parse
from inferpace.tensors import Array, Tensors

_FIXED_BY_SHAPES = {"Shape", "Size"}
_FIRST_IR_WITH_PLAIN_WEIGHTS = 4
"""Before this version, weights had to be listed among the inputs."""


@dataclass(frozen=True, eq=False)
class Node:
    """An ONNX node, with the names of the values that it reads and writes."""

    name: str
    """Its ONNX name or, without one, its output's. The output's is added to a shared name."""
    reads: tuple[str, ...]
    """Its inputs, with the outer values that the body of an If, Loop or Scan uses."""
    writes: tuple[str, ...]
    proto: onnx.NodeProto

    @property
    def op(self) -> str:
        """Its operator type, such as `Conv`."""
        return self.proto.op_type


@dataclass(frozen=True)
class Subgraph:
    """Some nodes as a model of their own, with what goes in and what should come out."""

    nodes: tuple[Node, ...]
    model: onnx.ModelProto
    feed: Tensors
    expected: Tensors


class Network:
    """The graph of an ONNX model, with its nodes uniquely named."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        """The weight files in `folder` are read only as subgraphs need them."""
        self.model, self._folder = model, folder
        self.opaque = _opaque_values(model)
        graph = model.graph
        self.outputs = [port.name for port in graph.output]
        every = list(_named(graph.node))
        self.has_duplicate_names = any(node.proto.name not in ("", node.name) for node in every)
        for node in every:
            node.proto.name = node.name  # ONNX Runtime refuses two nodes of one name.
        self._writer = {value: node for node in every for value in node.writes}
        self._dense = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._literals = {node.writes[0]: node for node in every if node.op == "Constant"}
        self.stored = {*self._dense, *self._sparse, *self._literals}
        self.nodes = self._live(every)
        """The nodes that an output depends on, in topological order, without the literals."""
        self._place = {node: place for place, node in enumerate(self.nodes)}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.constants = set(self.stored)
        """The values that an optimiser can know in advance, once all shapes are static."""
        for node in self.nodes:
            for value in node.reads:
                self.readers[value].append(node)
            if node.op in _FIXED_BY_SHAPES or self.constants.issuperset(node.reads):
                self.constants.update(node.writes)

    @classmethod
    def load(cls, path: Path) -> Self:
        """The network of a file, with all its weights in `model`."""
        network = cls(parse(path), path.parent)
        external_data_helper.load_external_data_for_model(network.model, str(path.parent))
        return network

    def writer_of(self, value: str) -> Node | None:
        """The node that makes a value, unless that is an input or a weight."""
        return self._writer.get(value)

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes in an order in which they can run."""
        return sorted(nodes, key=self._place.__getitem__)

    def size_of_stored(self, value: str) -> int:
        """How many elements a weight has. A literal counts as none."""
        return math.prod(self._dense[value].dims) if value in self._dense else 0

    def value_of_stored(self, value: str) -> Array:
        """A weight or a literal."""
        if value in self._dense:
            tensor = onnx.TensorProto()
            tensor.CopyFrom(self._dense[value])  # Or it would keep what is read from its file.
            return numpy_helper.to_array(tensor, str(self._folder))
        literal = self.model_of([self._literals[value]], [], [onnx.ValueInfoProto(name=value)])
        (array,) = ReferenceEvaluator(literal).run(None, {})
        return np.asarray(array)

    def ancestors(self, values: Iterable[str], known: Container[str] = ()) -> list[Node]:
        """The nodes that it takes to compute these values from the known ones."""
        found: set[Node] = set()
        wanted = list(values)
        while wanted:
            node = self._writer.get(wanted.pop())
            if node in self._place and node not in found:
                found.add(node)
                wanted += [value for value in node.reads if value not in known]
        return self.in_order(found)

    def descendants(self, values: Collection[str]) -> list[Node]:
        """The nodes that these values reach, but for those that compute them."""
        reached, found = set(values), []
        for node in self.nodes:
            if reached.intersection(node.reads) and reached.isdisjoint(node.writes):
                reached.update(node.writes)
                found.append(node)
        return found

    def is_random(self, node: Node, values: Tensors) -> bool:
        """Whether a node may draw random numbers in the run that gave these values."""
        if not self._has_random_operator(node.proto):
            return False
        if node.op != "Dropout":
            return True
        switch = node.proto.input[2]
        is_training = values[switch] if switch in values else self.value_of_stored(switch)
        return bool(is_training.any())

    def with_all_outputs(self) -> onnx.ModelProto:
        """The model with every value as an output. Only fit for a runtime that fuses nothing."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        inner = self.readers.keys() - self.opaque - set(self.outputs)
        model.graph.output.extend(
            onnx.ValueInfoProto(name=value)
            for node in self.nodes
            for value in node.writes
            if value in inner
        )
        return model

    def subgraph(
        self, nodes: Sequence[Node], values: Tensors, outputs: Sequence[str] = ()
    ) -> Subgraph:
        """These nodes as a model of their own, fed from `values`.

        The outputs default to what the rest of the model reads, as one more would undo fusions.
        Constants stay constants, for the same reason. What no array can hold, such as a sequence,
        is computed within the subgraph.
        """
        unfed = [value for node in nodes for value in node.reads if value not in values]
        members = {*nodes, *self.ancestors(unfed, values)}
        ordered = self.in_order(members)
        written = dict.fromkeys(value for node in ordered for value in node.writes)
        read = dict.fromkeys(v for node in ordered for v in node.reads if v not in written)
        outputs = outputs or [
            value
            for value in written
            if value in values
            and (value in self.outputs or not members.issuperset(self.readers[value]))
        ]
        feed = {value: values[value] for value in read if value not in self.constants}
        folded = [value for value in read if value not in feed and value not in self.stored]
        expected = {value: values[value] for value in outputs}
        model = self.model_of(ordered, list(_value_infos(feed)), _value_infos(expected))
        model.graph.initializer.extend(numpy_helper.from_array(values[v], v) for v in folded)
        return Subgraph(tuple(ordered), model, feed, expected)

    def model_of(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Iterable[onnx.ValueInfoProto],
    ) -> onnx.ModelProto:
        """These nodes as a model, with those of the weights that they read which are no inputs."""
        fed = {port.name for port in inputs}
        read = dict.fromkeys(value for node in nodes for value in node.reads if value not in fed)
        literals = [self._literals[value] for value in read if value in self._literals]
        model = onnx.ModelProto(
            ir_version=max(self.model.ir_version, _FIRST_IR_WITH_PLAIN_WEIGHTS),
            opset_import=self.model.opset_import,
            functions=self.model.functions,
            producer_name=self.model.producer_name,  # OpenCV reads PyTorch's files differently.
        )
        graph = model.graph
        graph.name = "cut"
        graph.node.extend(node.proto for node in (*literals, *nodes))
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        graph.initializer.extend(self._dense[value] for value in read if value in self._dense)
        graph.sparse_initializer.extend(self._sparse[v] for v in read if v in self._sparse)
        external_data_helper.load_external_data_for_model(model, str(self._folder))
        return model

    def _has_random_operator(self, proto: onnx.NodeProto) -> bool:
        """Whether a node is one, or has one in its bodies or in the function that it calls."""
        inner = [node for body in bodies(proto) for node in body.node]
        for function in self.model.functions:
            if (function.domain, function.name) == (proto.domain, proto.op_type):
                inner += function.node
        is_one = is_random_operator(proto.op_type, proto.input)
        return is_one or any(map(self._has_random_operator, inner))

    def _live(self, every: Sequence[Node]) -> list[Node]:
        """The live nodes in the file's order, made topological: runtimes do not insist on it."""
        placed: dict[Node, None] = {}
        pending = [(node, False) for node in reversed(every)]
        entered = set()
        while pending:
            node, fed = pending.pop()
            if fed:
                placed[node] = None
            elif node not in entered:
                entered.add(node)
                pending.append((node, True))
                pending += [(self._writer[v], False) for v in node.reads if v in self._writer]
        needed, live = set(self.outputs), []
        for node in reversed(placed):
            if needed.intersection(node.writes) and node.op != "Constant":
                needed.update(node.reads)
                live.append(node)
        return live[::-1]


def _named(protos: Sequence[onnx.NodeProto]) -> Iterator[Node]:
    firsts = [next(filter(None, proto.output), "") for proto in protos]
    uses = Counter(proto.name or first for proto, first in zip(protos, firsts, strict=True))
    for proto, first in zip(protos, firsts, strict=True):
        name = proto.name or first
        yield Node(
            name if uses[name] == 1 else f"{name} ({first})",
            tuple(dict.fromkeys(_reads(proto))),
            tuple(filter(None, proto.output)),
            proto,
        )


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for body in bodies(node):
        own = {port.name for port in body.input} | {tensor.name for tensor in body.initializer}
        own.update(value for inner in body.node for value in inner.output)
        used = [value for inner in body.node for value in _reads(inner)]
        yield from (v for v in (*used, *(port.name for port in body.output)) if v not in own)


def _opaque_values(model: onnx.ModelProto) -> set[str]:
    """The names of the values that cannot leave a runtime as an array."""
    graph = with_inferred_types(model)
    return {
        port.name
        for port in (*graph.value_info, *graph.output)
        if port.type.WhichOneof("value") and port.type.tensor_type.elem_type not in PORT_TYPES
    }


def _value_infos(arrays: Tensors) -> Iterator[onnx.ValueInfoProto]:
    for name, array in arrays.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        yield helper.make_tensor_value_info(name, element, array.shape)
