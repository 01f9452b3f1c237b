"""The two kinds of file. Each writer gives the file's content, and a function that runs what it reads back."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pcl.export.actor import Actor

METADATA_KEY = "sb3_pcl"
_OPSET = 18

Run = Callable[[list[np.ndarray]], list[np.ndarray]]


def _trace(actor: Actor, examples: tuple[th.Tensor, ...]) -> th.export.ExportedProgram:
    class Policy(nn.Module):
        # The policy is no submodule, so only the weights that acting reads are kept: not the copies that train.
        def forward(self, *inputs: th.Tensor) -> Any:
            return actor.act(inputs)

    batch = th.export.Dim("batch")
    shapes = tuple({axis: batch} for axis in actor.batch_axes)
    program = th.export.export(Policy().eval(), examples, dynamic_shapes=(shapes,), strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names folders on this machine
    return program


def as_program(actor: Actor, examples: tuple[th.Tensor, ...], metadata: dict[str, Any]) -> tuple[bytes, Run]:
    file = io.BytesIO()
    th.export.save(_trace(actor, examples), file, extra_files={METADATA_KEY: json.dumps(metadata)})
    module = th.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs = module(*map(th.from_numpy, inputs))
        return [each.numpy() for each in (outputs if metadata["state"] else [outputs])]

    return file.getvalue(), run


def as_onnx(actor: Actor, examples: tuple[th.Tensor, ...], metadata: dict[str, Any]) -> tuple[bytes, Run]:
    try:
        import_module("onnxscript")
        runtime = import_module("onnxruntime")
    except ImportError as error:
        raise ImportError(f"ONNX export needs: pip install onnx onnxscript onnxruntime ({error}).") from error
    names = [each["name"] for each in metadata["inputs"]]
    outputs = [metadata["output"], *(each | {"name": each["output"]} for each in metadata["state"])]
    output_names = [each["name"] for each in outputs]
    program = th.onnx.export(
        _trace(actor, examples), input_names=names, output_names=output_names, opset_version=_OPSET, verbose=False
    )
    assert program is not None
    proto = program.model_proto
    for value, described in zip((*proto.graph.input, *proto.graph.output), metadata["inputs"] + outputs, strict=True):
        value.type.tensor_type.shape.dim[described["shape"].index("batch")].dim_param = "batch"
    proto.graph.ClearField("value_info")  # it holds the tracer's own name for that axis
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # notes for debugging, larger than a small network's weights
    proto.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata, ensure_ascii=False))
    content = proto.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


@contextmanager
def quiet_exporters() -> Iterator[None]:
    """Torch's exporters remark on their own internals, such as a missing torchvision. The check is what counts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
