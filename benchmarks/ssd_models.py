"""Three SSDs as ONNX, with seeded weights and the post-processing that their usual exports carry."""

from itertools import count

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Net:
    """Writes ONNX nodes. Values are names; arrays and numbers among a node's inputs become constants."""

    def __init__(self, size=None, prefix="t"):
        self.nodes, self.constants, self.size = [], [], size
        self.rng = np.random.default_rng(0)
        self.shapes = {"image": (3, *size)} if size else {}
        """Channels, height and width of each feature map."""
        self._names = (f"{prefix}{number}" for number in count())

    def __call__(self, kind, *inputs, results=1, name=None, **attributes):
        outputs = [name] if name else [next(self._names) for _ in range(results)]
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, inputs, outputs, f"{kind}_{outputs[0]}", **attributes))
        if inputs[0] in self.shapes:
            self.shapes[outputs[0]] = self.shapes[inputs[0]]
        return outputs[0] if results == 1 else outputs

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name

    def conv(self, x, channels, kernel=1, stride=1, *, pad=None, relu=True, gain=1.0, bias=0.0):
        depth, *sides = self.shapes[x]
        pad = kernel // 2 if pad is None else pad
        weights = self.rng.standard_normal((channels, depth, kernel, kernel), np.float32)
        # Weights that sum to nothing keep a deep random network's features from all becoming the same.
        weights = (weights - weights.mean(axis=(1, 2, 3), keepdims=True)) * gain * (2.5 / weights[0].size) ** 0.5
        y = self("Conv", x, weights, bias + self.rng.normal(0, 0.05, channels), strides=[stride] * 2, pads=[pad] * 4)
        self.shapes[y] = (channels, *((side + 2 * pad - kernel) // stride + 1 for side in sides))
        return self("Relu", y) if relu else y

    def pool(self, x, stride, kind="MaxPool"):
        depth, *sides = self.shapes[x]
        y = self(kind, x, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)
        self.shapes[y] = (depth, *((side - 1) // stride + 1 for side in sides))
        return y

    def join(self, *maps):
        y = self("Concat", *maps, axis=1)
        self.shapes[y] = (sum(self.shapes[x][0] for x in maps), *self.shapes[maps[0]][1:])
        return y

    def slice(self, x, axis, start, end):
        return self("Slice", x, [start], [end], [axis])

    def graph(self, inputs, outputs):
        """Both map names to element types. Shapes are left to inference, but for the picture's."""
        shapes = {"image": (1, 3, *self.size)} if self.size else {}
        ports = (
            [helper.make_tensor_value_info(name, kind, shapes.get(name)) for name, kind in side.items()]
            for side in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, "net", *ports, self.constants)

    def model(self, *outputs, integers=(), **metadata):
        kinds = {name: TensorProto.INT64 if name in integers else TensorProto.FLOAT for name in outputs}
        graph = self.graph({"image": TensorProto.FLOAT}, kinds)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        helper.set_model_props(model, metadata)
        return onnx.shape_inference.infer_shapes(model)


def priors(net, maps, anchors, *, anchors_first=False):
    """[N, 4] as x, y, width and height in 0..1: the scales and aspect ratios of the SSD paper."""
    scales, levels = np.linspace(0.1, 1.05, len(maps) + 1), []
    for index, (x, number) in enumerate(zip(maps, anchors, strict=True)):
        scale, roots = scales[index], np.sqrt([1, 2, 1 / 2, 1, 3, 1 / 3])
        shapes = np.c_[scale * roots, scale / roots]
        shapes[3] = np.sqrt(scale * scales[index + 1])
        grid = net.shapes[x][1:]
        centres = ((np.indices(grid).reshape(2, -1).T + 0.5) / grid)[:, None, ::-1]
        level = np.concatenate(np.broadcast_arrays(centres, np.minimum(shapes[:number], 1)), axis=2)
        levels.append((level.swapaxes(0, 1) if anchors_first else level).reshape(-1, 4))
    return np.concatenate(levels)


def multibox(net, maps, anchors, classes, *, stride=1, anchors_first=False, background=6.0):
    """Box offsets [1, N, 4], logits [1, N, classes], and the priors. Most anchors favour class 0, the background."""
    tables = []
    for width, gain, bias in ((4, 0.5, np.zeros(4)), (classes, 1.0, np.r_[background, np.zeros(classes - 1)] - 4)):
        grids, rows = [], []
        for x, number in zip(maps, anchors, strict=True):
            biases = np.repeat(bias, number) if anchors_first else np.tile(bias, number)
            grids.append(net.conv(x, number * width, 3, stride, relu=False, gain=gain, bias=biases))
            flipped = grids[-1] if anchors_first else net("Transpose", grids[-1], perm=[0, 2, 3, 1])
            rows.append(net("Reshape", flipped, [1, width, -1] if anchors_first else [1, -1, width]))
        table = net("Concat", *rows, axis=2 if anchors_first else 1)
        tables.append(net("Transpose", table, perm=[0, 2, 1]) if anchors_first else table)
    return *tables, priors(net, grids, anchors, anchors_first=anchors_first)


def corners(net, offsets, boxes):
    """[1, N, 4] as x1, y1, x2, y2, with variances 0.1 and 0.2."""
    centre = net("Add", net("Mul", net("Mul", net.slice(offsets, 2, 0, 2), 0.1), boxes[:, 2:]), boxes[:, :2])
    half = net("Mul", net("Mul", net("Exp", net("Mul", net.slice(offsets, 2, 2, 4), 0.2)), boxes[:, 2:]), 0.5)
    return net("Concat", net("Sub", centre, half), net("Add", centre, half), axis=2)


def corners_by_coordinate(net, offsets, boxes):
    """TensorFlow's Object Detection API: y first, each coordinate apart, and clipped to the picture."""
    ty, tx, th, tw = net("Split", net("Transpose", net("Reshape", offsets, [-1, 4]), perm=[1, 0]), axis=0, results=4)
    sides = []
    for shift, scale, centre, length in ((ty, th, boxes[:, 1], boxes[:, 3]), (tx, tw, boxes[:, 0], boxes[:, 2])):
        middle = net("Add", net("Mul", net("Div", shift, 10.0), length), centre)
        half = net("Div", net("Mul", net("Exp", net("Div", scale, 5.0)), length), 2.0)
        sides.append((net("Sub", middle, half), net("Add", middle, half)))
    stacked = net("Concat", sides[0][0], sides[1][0], sides[0][1], sides[1][1], axis=0)
    return net("Reshape", net("Max", net("Min", net("Transpose", stacked, perm=[1, 0]), 1.0), 0.0), [1, -1, 4])


def with_nms(net, boxes, scores, classes):
    """One NonMaxSuppression over every class but the background, then the best 200."""
    scores = net("Transpose", net.slice(scores, 2, 1, classes), perm=[0, 2, 1])
    kept = net("NonMaxSuppression", boxes, scores, [200], [0.5], [0.05])
    found = net("GatherND", scores, kept)
    best, order = net("TopK", found, net("Min", net("Shape", found), [200]), results=2)
    kept = net("Gather", kept, order)
    labels = net("Gather", kept, 1, axis=1, name="labels")
    boxes = net("Gather", boxes, net("Gather", kept, 2, axis=1), axis=1, name="boxes")
    return net.model(boxes, labels, net("Identity", best, name="scores"), integers=[labels])


def with_loop(net, boxes, scores, classes):
    """A Loop that suppresses one class at a time and gathers rows of box, score and class."""
    by_class = net("Transpose", net.slice(scores, 2, 1, classes), perm=[2, 0, 1])
    step = Net(prefix="step")
    own = step("Gather", by_class, step("Reshape", "class", [1]))
    kept = step("Gather", step("NonMaxSuppression", boxes, own, [100], [0.6], [0.05]), 2, axis=1)
    found = step("Gather", step("Reshape", own, [-1, 1]), kept)
    label = step("Add", step("Mul", found, 0.0), step("Cast", "class", to=TensorProto.FLOAT))
    rows = step("Concat", step("Gather", step("Reshape", boxes, [-1, 4]), kept), found, label, axis=1)
    outputs = {step("Identity", "go"): TensorProto.BOOL, step("Concat", "rows", rows, axis=0): TensorProto.FLOAT}
    body = step.graph({"class": TensorProto.INT64, "go": TensorProto.BOOL, "rows": TensorProto.FLOAT}, outputs)
    for scalar in body.input[:2]:
        scalar.type.tensor_type.shape.SetInParent()
    return net.model(net("Loop", classes - 1, True, np.zeros((0, 6)), body=body, name="detections"))


def _resnet(net, stages):
    """The feature map after each stage of (blocks, channels, stride)."""
    x, maps = net.pool(net.conv("image", 64, 7, 2), 2), []
    for blocks, channels, stride in stages:
        for step in (stride, *[1] * (blocks - 1)):
            branch = net.conv(net.conv(x, channels, 3, step), channels, 3, relu=False, gain=0.3)
            same = step == 1 and net.shapes[x][0] == channels
            x = net("Relu", net("Add", branch, x if same else net.conv(x, channels, 1, step, relu=False)))
        maps.append(x)
    return maps


def _with_extras(net, maps, extras):
    """Each of (channels, stride, pad) adds a smaller map."""
    for channels, stride, pad in extras:
        maps = [*maps, net.conv(net.conv(maps[-1], channels // 2), channels, 3, stride, pad=pad)]
    return maps


def _inception(net, x, direct, narrow, wide, deep_narrow, deep, pooled):
    """A block without a direct branch halves the map."""
    stride = 1 if direct else 2
    once = net.conv(net.conv(x, narrow), wide, 3, stride)
    twice = net.conv(net.conv(net.conv(x, deep_narrow), deep, 3), deep, 3, stride)
    if not direct:
        return net.join(once, twice, net.pool(x, 2))
    return net.join(net.conv(x, direct), once, twice, net.conv(net.pool(x, 1, "AveragePool"), pooled))


def resnet18():
    net = Net((300, 300))
    maps = _resnet(net, [(2, 64, 1), (2, 128, 2), (2, 256, 2), (2, 512, 2)])[1:]
    maps = _with_extras(net, maps, [(256, 2, 1), (256, 1, 0), (256, 1, 0)])
    offsets, logits, boxes = multibox(net, maps, [4, 6, 6, 6, 4, 4], 21)
    return with_nms(net, corners(net, offsets, boxes), net("Softmax", logits, axis=2), 21)


def inception_v2():
    net = Net((300, 300))
    x = net.pool(net.conv(net.conv(net.pool(net.conv("image", 64, 7, 2), 2), 64), 192, 3), 2)
    blocks = [
        (64, 64, 64, 64, 96, 32), (64, 64, 96, 64, 96, 64), (0, 128, 160, 64, 96, 0), (224, 64, 96, 96, 128, 128),
        (192, 96, 128, 96, 128, 128), (160, 128, 160, 128, 160, 96), (96, 128, 192, 160, 192, 96),
        (0, 128, 192, 192, 256, 0), (352, 192, 320, 160, 224, 128), (352, 192, 320, 192, 224, 128),
    ]  # fmt: skip
    mixed = [x := _inception(net, x, *block) for block in blocks]
    maps = _with_extras(net, [mixed[4], mixed[9]], [(512, 2, 1), (256, 2, 1), (256, 2, 1), (128, 2, 1)])
    offsets, logits, boxes = multibox(net, maps, [3, 6, 6, 6, 6, 6], 91, background=0.0)
    return with_loop(net, corners_by_coordinate(net, offsets, boxes), net("Sigmoid", logits), 91)


def resnet34():
    """Its heads have a stride of 3, and its rows go anchor by anchor: 15,130 in all."""
    net = Net((1200, 1200))
    maps = _resnet(net, [(3, 64, 1), (4, 128, 2), (6, 256, 1)])[2:]
    maps = _with_extras(net, maps, [(512, 2, 1), (512, 2, 1), (256, 2, 1), (256, 2, 0), (256, 1, 0)])
    offsets, logits, boxes = multibox(net, maps, [4, 6, 6, 6, 4, 4], 81, stride=3, anchors_first=True)
    return with_nms(net, corners(net, offsets, boxes), net("Softmax", logits, axis=2), 81)


MODELS = {"ssd_resnet18": resnet18, "ssd_inception_v2": inception_v2, "ssd_resnet34": resnet34}
