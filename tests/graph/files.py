"""TFLite files written with the schema's own classes, so that the reader is not tested against our writer alone."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

WEIGHTS = np.arange(-16, 16, dtype=np.int8).reshape(4, 2, 2, 2)


def table(kind, **fields):
    made = getattr(tflite, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def tensor(name, shape, type="INT8", buffer=0, scales=(0.1,), **fields):
    quantization = table("QuantizationParameters", scale=list(scales), zeroPoint=[0] * len(scales))
    return table(
        "Tensor",
        name=name,
        shape=list(shape),
        type=getattr(tflite.TensorType, type),
        buffer=buffer,
        quantization=quantization if scales else None,
        **fields,
    )


def code(number, **fields):
    return table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), **fields)


def buffer(values):
    return table("Buffer", data=np.frombuffer(np.asarray(values).tobytes(), np.uint8))


def convolution():
    """A model, open to changes before `pack`: x -> CONV_2D -> y."""
    tensors = [
        tensor("x", (1, 4, 4, 2), shapeSignature=[-1, 4, 4, 2]),
        tensor("weights", WEIGHTS.shape, buffer=1, scales=(0.01, 0.02, 0.03, 0.04)),
        tensor("bias", (4,), "INT32", buffer=2, scales=(0.001, 0.002, 0.003, 0.004)),
        tensor("y", (1, 2, 2, 4)),
    ]
    operator = table(
        "Operator",
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=tflite.BuiltinOptions.Conv2DOptions,
        builtinOptions=table("Conv2DOptions", padding=1, strideH=2, strideW=2, fusedActivationFunction=3),
    )
    ports = [[table("TensorMap", name=name, tensorIndex=index)] for name, index in (("image", 0), ("result", 3))]
    return table(
        "Model",
        version=3,
        description="by hand",
        operatorCodes=[code(tflite.BuiltinOperator.CONV_2D, version=3)],
        buffers=[table("Buffer"), buffer(WEIGHTS), buffer(np.arange(4, dtype=np.int32)), buffer(b"hello")],
        subgraphs=[table("SubGraph", name="main", tensors=tensors, inputs=[0], outputs=[3], operators=[operator])],
        metadata=[table("Metadata", name="greeting", buffer=3)],
        signatureDefs=[table("SignatureDef", signatureKey="serve", inputs=ports[0], outputs=ports[1])],
    )


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return tflite.ModelT.InitFromPackedBuf(content, 0)
