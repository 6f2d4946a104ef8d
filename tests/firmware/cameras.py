"""Frames in each camera format, beside the RGB pictures that they stand for."""

import numpy as np

FORMATS = ("RGB888", "RGB565", "RGB565_BE", "GREY", "BGR888", "RGB_PLANAR", "YUYV", "YUV420")


def yuv_to_rgb(y, u, v):
    """Full-range BT.601, with each product rounded from Q14."""

    def term(chroma, factor):
        return ((chroma.astype(int) - 128) * round(factor * 2**14) + 2**13) >> 14

    added = [term(v, 1.402), term(u, -0.344136) + term(v, -0.714136), term(u, 1.772)]
    return np.clip(y[..., None] + np.stack(added, -1), 0, 255).astype(np.uint8)


def random_frame(random, form, width, height, gap=0, grey_model=False):
    """The frame's bytes, its stride, and its picture. Rows are `gap` bytes apart, and the bytes end with the last."""
    picture = random.integers(256, size=(height, width, 1 if form == "GREY" else 3), dtype=np.uint8)
    planes = [picture]
    if form.startswith("RGB565"):
        bits = np.array([5, 6, 5])
        kept = picture >> (8 - bits)
        planes = [(kept @ [1 << 11, 1 << 5, 1]).astype("<u2" if form == "RGB565" else ">u2")]
        picture = (kept << (8 - bits) | kept >> (2 * bits - 8)).astype(np.uint8)
    elif form == "BGR888":
        planes = [picture[..., ::-1]]
    elif form == "RGB_PLANAR":
        planes = list(picture.transpose(2, 0, 1))
    elif form in ("YUYV", "YUV420"):
        rows = 1 if form == "YUYV" else 2
        y, u, v = planes = picture[..., 0], picture[::rows, ::2, 1], picture[::rows, ::2, 2]
        if form == "YUYV":
            planes = [np.stack([y[:, ::2], u, y[:, 1::2], v], -1)]
        chroma = (plane.repeat(rows, 0).repeat(2, 1)[:height, :width] for plane in (u, v))
        picture = y[..., None] if grey_model else yuv_to_rgb(y, *chroma)
    planes = [np.frombuffer(plane.tobytes(), np.uint8).reshape(len(plane), -1) for plane in planes]
    stride = planes[0].shape[1] + gap
    strides = [stride, *[(stride + 1) // 2 if form == "YUV420" else stride] * 2]
    gaps = [step - plane.shape[1] for plane, step in zip(planes, strides, strict=False)]
    content = b"".join(np.pad(plane, ((0, 0), (0, n))).tobytes() for plane, n in zip(planes, gaps, strict=True))
    return content[: -gaps[-1] or None], stride if gap else 0, picture
