"""Small detectors of each family's structure, as ONNX, and their sources' own results from onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from benchmarks import ssd_models
from benchmarks.ssd_models import Net
from edgeport.importers import load
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network

SIZE = (64, 96)


def pyramid(size=SIZE, levels=3):
    """Maps at strides 8, 16 and so on. The same seed gives the same weights at any size."""
    net = Net(size)
    maps = [net.conv(net.conv(net.conv("image", 8, 3, 2, gain=2), 8, 3, 2), 16, 3, 2)]
    for _ in range(levels - 1):
        maps.append(net.conv(maps[-1], 16, 3, 2))
    return net, maps


def cells(net, x):
    """[2, cells] as column and row, and the stride."""
    _, height, width = net.shapes[x]
    return np.indices((height, width), float).reshape(2, -1)[::-1], float(net.size[0] // height)


def yolov8(classes=3, *, size=SIZE, levels=3, bins=16, extra=None, ending=None, normalised=False, **metadata):
    """`extra` is "mask", "keypoints", "angle" or "free_angle". `ending` is "nms", "topk" or "maps"."""
    net, maps = pyramid(size, levels)
    count = {None: 0, "mask": 8, "keypoints": 15}.get(extra, 1)
    widths = [width for width in (4 * bins, classes, count) if width]
    biases = [2.0 if bins == 1 else np.tile(-0.9 * np.arange(bins), 4), -1.0, 0.0]
    layers = [
        [net.conv(x, width, relu=False, bias=bias) for x in maps] for width, bias in zip(widths, biases, strict=False)
    ]
    if ending == "maps":
        return net.model(*(net.join(box, score) for box, score in zip(*layers, strict=True)))
    sides, logits, *rest = (
        net("Concat", *(net("Reshape", x, [1, width, -1]) for x in row), axis=2)
        for width, row in zip(widths, layers, strict=True)
    )
    grid = np.hstack([cells(net, x)[0] for x in maps])
    strides = np.hstack([np.full(cells(net, x)[0].shape[1], cells(net, x)[1]) for x in maps])
    units = strides / np.array(size[::-1])[:, None] if normalised else np.stack([strides] * 2)
    if bins > 1:
        weights = net("Softmax", net("Transpose", net("Reshape", sides, [1, 4, bins, -1]), perm=[0, 2, 1, 3]), axis=1)
        sides = net("Reshape", net("Conv", weights, np.arange(bins, dtype=float).reshape(1, -1, 1, 1)), [1, 4, -1])
    before, after = net.slice(sides, 1, 0, 2), net.slice(sides, 1, 2, 4)
    shift = net("Div", net("Sub", after, before), 2.0)
    if extra == "angle":
        rest = [net("Mul", net("Sub", net("Sigmoid", rest[0]), 0.25), np.pi)]
    if extra in ("angle", "free_angle"):
        cos, sin, (dx, dy) = net("Cos", rest[0]), net("Sin", rest[0]), net("Split", shift, axis=1, results=2)
        x, y = (
            net("Sub", net("Mul", dx, cos), net("Mul", dy, sin)),
            net("Add", net("Mul", dx, sin), net("Mul", dy, cos)),
        )
        shift = net("Concat", x, y, axis=1)
    if extra == "keypoints":
        points = net("Reshape", rest[0], [1, 5, 3, -1])
        placed = net("Mul", net("Add", net("Mul", net.slice(points, 2, 0, 2), 2.0), grid), units)
        rest = [net("Reshape", net("Concat", placed, net("Sigmoid", net.slice(points, 2, 2, 3)), axis=2), [1, 15, -1])]
    halves = (net("Add", shift, grid + 0.5), net("Add", before, after))
    if ending:
        halves = (net("Sub", grid + 0.5, before), net("Add", grid + 0.5, after))
    boxes = net("Mul", net("Concat", *halves, axis=1), np.vstack([units, units]))
    outputs = [net("Concat", boxes, net("Sigmoid", logits), *rest, axis=1, name="table")]
    if ending:
        outputs = [_select(net, net("Transpose", outputs[0], perm=[0, 2, 1]), classes, ending)]
    if extra == "mask":
        larger = net(
            "Resize",
            maps[0],
            "",
            [1.0, 1.0, 2.0, 2.0],
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        net.shapes[larger] = (16, size[0] // 4, size[1] // 4)
        prototypes = net.conv(larger, count, relu=False)
        outputs.append(net("Mul", prototypes, net("Sigmoid", prototypes), name="protos"))
    return net.model(*outputs, **metadata)


def _select(net, table, classes, ending):
    """[1, kept, 6] as corners, score and class."""
    boxes, scores = net.slice(table, 2, 0, 4), net.slice(table, 2, 4, 4 + classes)
    if ending == "nms":
        by_class = net("Transpose", scores, perm=[0, 2, 1])
        kept = net("NonMaxSuppression", boxes, by_class, [500], [0.6], [0.3])
        rows, labels, best = (
            net("Gather", kept, 2, axis=1),
            net("Gather", kept, 1, axis=1),
            net("GatherND", by_class, kept),
        )
    else:
        best, flat = net("TopK", net("Reshape", scores, [-1]), [20], results=2)
        rows, labels = net("Div", flat, classes), net("Mod", flat, classes)
    columns = (net("Reshape", x, [1, -1, 1]) for x in (best, net("Cast", labels, to=onnx.TensorProto.FLOAT)))
    return net("Concat", net("Gather", boxes, rows, axis=1), *columns, axis=2, name="detections")


def yolov5(classes=3, *, size=SIZE, version=5, with_maps=False, raw=None, **metadata):
    """Version 3 has an exponential for sizes. Old exports give the maps too; `raw` ones (rank 4 or 5) no more."""
    net, maps = pyramid(size)
    tables, undecoded, layers = [], [], []
    for index, x in enumerate(maps):
        (grid, stride), sides = cells(net, x), net.shapes[x][1:]
        grid, anchors = grid.T.reshape(*sides, 2), (np.array([[5.0, 7], [9, 6], [11, 13]]) * (index + 1))[:, None, None]
        layers.append(net.conv(x, 3 * (5 + classes), relu=False, gain=0.7))
        logits = net("Reshape", layers[-1], [1, 3, 5 + classes, *sides])
        undecoded.append(net("Transpose", logits, perm=[0, 1, 3, 4, 2]))
        xy, wh, scores = net("Split", net("Sigmoid", undecoded[-1]), [2, 2, 1 + classes], axis=4, results=3)
        if version == 5:
            xy, wh = net("Add", net("Mul", xy, 2.0), grid - 0.5), net("Pow", net("Mul", wh, 2.0), 2.0)
        else:
            xy, wh = net("Add", xy, grid), net("Exp", net.slice(undecoded[-1], 4, 2, 4))
        table = net("Concat", net("Mul", xy, stride), net("Mul", wh, anchors), scores, axis=4)
        tables.append(net("Reshape", table, [1, -1, 5 + classes]))
    if raw:
        return net.model(*(undecoded if raw == 5 else (net("Sigmoid", x) for x in layers)), **metadata)
    return net.model(net("Concat", *tables, axis=1, name="table"), *(undecoded if with_maps else ()))


def yolox(classes=3, *, size=SIZE, decoded=True):
    net, maps = pyramid(size)
    levels = []
    for x in maps:
        box, there, which = (net.conv(x, width, relu=False, gain=0.5) for width in (4, 1, classes))
        levels.append(net("Reshape", net.join(box, net("Sigmoid", there), net("Sigmoid", which)), [1, 5 + classes, -1]))
    table = net("Transpose", net("Concat", *levels, axis=2), perm=[0, 2, 1])
    if decoded:
        grid = np.hstack([cells(net, x)[0] for x in maps]).T
        strides = np.vstack([np.full((cells(net, x)[0].shape[1], 1), cells(net, x)[1]) for x in maps])
        centres = net("Mul", net("Add", net.slice(table, 2, 0, 2), grid), strides)
        sizes = net("Mul", net("Exp", net.slice(table, 2, 2, 4)), strides)
        table = net("Concat", centres, sizes, net.slice(table, 2, 4, 5 + classes), axis=2)
    return net.model(table)


def ssd(classes=4, *, size=SIZE, ending=None, anchors_first=False, jitter=0.0):
    """`classes` counts the background. `ending` is "nms" or "loop"; `jitter` moves the priors off their grid."""
    net, maps = pyramid(size, 4)
    offsets, logits, priors = ssd_models.multibox(
        net, maps, [3, 6, 4, 4], classes, anchors_first=anchors_first, background=2.0
    )
    priors[:, :2] += np.random.default_rng(0).normal(0, jitter, (len(priors), 2))
    if ending == "loop":
        boxes = ssd_models.corners_by_coordinate(net, offsets, priors)
        return ssd_models.with_loop(net, boxes, net("Sigmoid", logits), classes)
    boxes, scores = ssd_models.corners(net, offsets, priors), net("Softmax", logits, axis=2, name="probabilities")
    return ssd_models.with_nms(net, boxes, scores, classes) if ending else net.model(scores, boxes)


def continuing(model):
    """A Net that adds nodes to a finished model's."""
    net = Net(SIZE, prefix="end")
    net.nodes, net.constants = list(model.graph.node), list(model.graph.initializer)
    return net


def picture(size=SIZE, seed=0):
    """NHWC. Blocks, since noise looks the same to every cell."""
    blocks = np.random.default_rng(seed).random((1, size[0] // 4, size[1] // 4, 3), np.float32)
    return blocks.repeat(4, axis=1).repeat(4, axis=2)


def own_outputs(model, image):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"image": image.transpose(0, 3, 1, 2)})


def source_of(model, folder):
    onnx.save(model, folder / "model.onnx")
    return load(folder / "model.onnx")


def network_of(model, folder, **options):
    return cut_network(source_of(model, folder), **options)


def rows_of(graph, head, image):
    return head.rows(Runner(graph).real(image))


def corners_of(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def assert_same_rows(ours, theirs, tolerance=2e-3):
    """Two tables hold the same rows, in any order."""
    assert ours.shape == theirs.shape
    distances = np.abs(ours[:, None] - theirs).max(axis=2)
    assert distances.min(axis=0).max() < tolerance
    assert distances.min(axis=1).max() < tolerance
