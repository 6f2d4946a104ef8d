/* From a camera's frame to a model's input, in integer arithmetic that gives the same pixels as `edgeport run`.
 *
 * The input is filled in strips of columns. A strip's source offsets and weights are worked out once, and a row kernel
 * then applies them to each of its rows. */
#ifndef EDGEPORT_PICTURE_H
#define EDGEPORT_PICTURE_H

#include "edgeport_rows.h"

#if EDGEPORT_LANES > 1
#include "edgeport_rows_helium.h"
#else
#include "edgeport_rows_plain.h"
#endif

/* Columns in a strip: a multiple of 8. Each takes 9 bytes of stack. */
#ifndef EDGEPORT_STRIP
#define EDGEPORT_STRIP 96
#endif

typedef enum { EDGEPORT_STRETCH, EDGEPORT_LETTERBOX, EDGEPORT_CROP } edgeport_resize;

typedef struct {
    uint32_t height, width, channels;
    edgeport_resize resize;
    uint8_t pad_value;
    bool bgr, channels_first;
    uint32_t element_bytes;
    const uint8_t *table; /* What to store for each channel's 256 pixel values; NULL for the pixel ^ `flip`. */
    uint8_t flip;         /* 128 to subtract 128, otherwise 0. */
} edgeport_picture;

/* Where a frame's bytes lie. U and V have a row for every 2^`chroma_rows_shift` rows of the frame. */
typedef struct {
    edgeport_row first;
    size_t stride, chroma_stride;
    uint32_t pixel_bytes, chroma_rows_shift;
} edgeport_source;

/* One direction of the resize: `source` pixels become `length`, of which `count` from `skipped` on lie in the input,
 * at `start`. Two neighbours' weights add up to `total`, once divided by their common factor `unit`. */
typedef struct {
    uint32_t source, length, skipped, count, start, unit, total;
} edgeport_axis;

/* The two source pixels about a target pixel's centre. The second has `weight` out of twice the target's length. */
typedef struct {
    uint32_t first, second, weight;
} edgeport_taps;

EDGEPORT_SPECIALISED edgeport_taps edgeport_taps_at(uint32_t position, uint32_t length, uint32_t source_length)
{
    const uint32_t centre = (2 * position + 1) * source_length;
    const uint32_t past_first = centre > length ? centre - length : 0;
    edgeport_taps taps;
    taps.first = past_first / (2 * length);
    taps.weight = past_first % (2 * length);
    taps.second = taps.first + (taps.first + 1 < source_length);
    return taps;
}

/* length * numerator / denominator, rounded half to even, and at least 1. */
static inline uint32_t edgeport_scaled(uint32_t length, uint32_t numerator, uint32_t denominator)
{
    const uint32_t whole = length * numerator / denominator, twice_rest = 2 * (length * numerator % denominator);
    return whole + (whole == 0 || twice_rest > denominator || (twice_rest == denominator && whole % 2));
}

static inline edgeport_placement edgeport_place(const edgeport_picture *picture, uint32_t width, uint32_t height)
{
    const bool is_wider = picture->width * height < picture->height * width;
    edgeport_placement placement;
    placement.frame_width = width;
    placement.frame_height = height;
    placement.width = picture->width;
    placement.height = picture->height;
    if (picture->resize == (is_wider ? EDGEPORT_LETTERBOX : EDGEPORT_CROP)) {
        placement.height = edgeport_scaled(height, picture->width, width);
    } else if (picture->resize != EDGEPORT_STRETCH) {
        placement.width = edgeport_scaled(width, picture->height, height);
    }
    placement.left = (uint32_t)((int32_t)(picture->width - placement.width) / 2);
    placement.top = (uint32_t)((int32_t)(picture->height - placement.height) / 2);
    return placement;
}

static inline edgeport_axis edgeport_axis_of(uint32_t source, uint32_t length, uint32_t start, uint32_t room)
{
    edgeport_axis axis;
    uint32_t rest = source > length ? source - length : length - source;
    axis.source = source;
    axis.length = length;
    axis.skipped = length > room ? 0 - start : 0;
    axis.count = length > room ? room : length;
    axis.start = length > room ? 0 : start;
    /* Every weight is a sum of multiples of 2 * length and source - length. Euclid finds their common factor. */
    for (axis.unit = 2 * length; rest;) {
        const uint32_t remainder = axis.unit % rest;
        axis.unit = rest;
        rest = remainder;
    }
    axis.total = 2 * length / axis.unit;
    return axis;
}

/* Taps with a weight out of `total`, which are two different pixels unless the source has only one. `position` counts
 * from the first pixel in the input. */
EDGEPORT_SPECIALISED edgeport_taps edgeport_axis_taps(const edgeport_axis *axis, uint32_t position)
{
    edgeport_taps taps = edgeport_taps_at(position + axis->skipped, axis->length, axis->source);
    taps.weight /= axis->unit;
    if (taps.first && taps.first == taps.second) {
        taps.first--;
        taps.weight = axis->total;
    }
    return taps;
}

/* Fill in `source`, and the fields of `blend` that depend on the format. Returns false for a bad frame. */
static inline bool edgeport_describe(const edgeport_frame *frame, uint32_t channels, edgeport_source *source,
                                     edgeport_blend *blend)
{
    const edgeport_format format = frame->format;
    const bool is_565 = format == EDGEPORT_RGB565 || format == EDGEPORT_RGB565_BE;
    const bool is_888 = format == EDGEPORT_RGB888 || format == EDGEPORT_BGR888;
    const uint32_t pixel_bytes = is_888 ? 3 : is_565 || format == EDGEPORT_YUYV ? 2 : 1;
    const size_t stride = frame->stride ? frame->stride : frame->width * pixel_bytes, plane = stride * frame->height;
    size_t first = 0, second = 0, third = 0;
    if (!frame->pixels || stride < frame->width * pixel_bytes || (format == EDGEPORT_YUYV && frame->width % 2)) {
        return false;
    }
    source->stride = source->chroma_stride = stride;
    source->pixel_bytes = pixel_bytes;
    source->chroma_rows_shift = blend->chroma_shift = 0;
    blend->chroma_mask = 0xFFFF;
    blend->encoding = EDGEPORT_FROM_BYTES;
    switch (format) {
    case EDGEPORT_RGB888:
        second = 1, third = 2;
        break;
    case EDGEPORT_BGR888:
        first = 2, second = 1;
        break;
    case EDGEPORT_RGB_PLANAR:
        second = plane, third = 2 * plane;
        break;
    case EDGEPORT_GREY:
        blend->encoding = channels == 1 ? EDGEPORT_FROM_LUMA : EDGEPORT_FROM_BYTES;
        break;
    case EDGEPORT_RGB565:
        blend->encoding = EDGEPORT_FROM_565;
        break;
    case EDGEPORT_RGB565_BE:
        blend->encoding = EDGEPORT_FROM_565_BE;
        break;
    case EDGEPORT_YUYV:
        second = 1, third = 3;
        blend->chroma_mask = 0xFFFC;
        blend->encoding = channels == 1 ? EDGEPORT_FROM_LUMA : EDGEPORT_FROM_YUV;
        break;
    case EDGEPORT_YUV420:
        source->chroma_stride = (stride + 1) / 2;
        source->chroma_rows_shift = blend->chroma_shift = 1;
        second = plane, third = plane + source->chroma_stride * ((frame->height + 1u) / 2);
        blend->encoding = channels == 1 ? EDGEPORT_FROM_LUMA : EDGEPORT_FROM_YUV;
        break;
    default:
        return false;
    }
    source->first.planes[0] = (const uint8_t *)frame->pixels + first;
    source->first.planes[1] = (const uint8_t *)frame->pixels + second;
    source->first.planes[2] = (const uint8_t *)frame->pixels + third;
    return true;
}

/* Row `y`, from column `x` on. For YUV, `x` is even. */
EDGEPORT_SPECIALISED edgeport_row edgeport_row_at(const edgeport_source *source, uint32_t x, uint32_t y)
{
    const uint32_t shift = source->chroma_rows_shift;
    const size_t chroma = (y >> shift) * source->chroma_stride + (x >> shift) * source->pixel_bytes;
    edgeport_row row;
    row.planes[0] = source->first.planes[0] + y * source->stride + x * source->pixel_bytes;
    row.planes[1] = source->first.planes[1] + chroma;
    row.planes[2] = source->first.planes[2] + chroma;
    return row;
}

/* Whether the input holds pixels as the row kernels write them. */
EDGEPORT_SPECIALISED bool edgeport_is_interleaved(const edgeport_picture *picture)
{
    return !picture->table && (picture->channels == 1 || !(picture->bgr || picture->channels_first));
}

/* Store `count` interleaved pixels, each exclusive-or `flip`, in the input's own type, order and layout. */
EDGEPORT_SPECIALISED void edgeport_put(const edgeport_picture *picture, uint8_t *input, uint32_t position,
                                       const uint8_t *pixels, uint32_t count, uint32_t flip)
{
    const uint32_t channels = picture->channels, size = picture->element_bytes;
    const uint32_t step = picture->channels_first ? size : size * channels;
    const uint32_t plane = picture->channels_first ? size * picture->height * picture->width : size;
    uint32_t channel, index;
    if (edgeport_is_interleaved(picture)) {
        edgeport_copy(input + position * channels, pixels, count * channels, flip);
        return;
    }
    for (channel = 0; channel < channels; channel++) {
        const uint8_t *colour = pixels + (picture->bgr ? channels - 1 - channel : channel);
        const uint8_t *table = picture->table ? picture->table + channel * 256 * size : NULL;
        uint8_t *target = input + channel * plane + position * step;
        if (size == 1 && step == 3) {
            edgeport_copy_channel(target, colour, 3, count, table, flip);
            continue;
        }
        for (index = 0; index < count; index++) {
            if (picture->table) {
                memcpy(target + index * step, table + colour[index * channels] * size, size);
            } else {
                target[index * step] = (uint8_t)(colour[index * channels] ^ flip);
            }
        }
    }
}

/* Fill all of the input that the frame does not cover. `spare` has room for a strip's row. */
EDGEPORT_SPECIALISED void edgeport_pad(const edgeport_picture *picture, uint8_t *input, const edgeport_axis *across,
                                       const edgeport_axis *down, uint8_t *spare)
{
    uint32_t position = 0, y;
    memset(spare, picture->pad_value, EDGEPORT_STRIP * picture->channels);
    for (y = 0; y <= down->count; y++) {
        const uint32_t end =
            y < down->count ? (down->start + y) * picture->width + across->start : picture->height * picture->width;
        while (position < end) {
            const uint32_t count = end - position < EDGEPORT_STRIP ? end - position : EDGEPORT_STRIP;
            edgeport_put(picture, input, position, spare, count, picture->flip);
            position += count;
        }
        position += across->count;
    }
}

/* Tabulate a strip that starts at target column `x`, and return its width. Offsets count from the frame's column
 * `*origin`, and the strip ends early where they would outgrow 16 bits. */
static inline uint32_t edgeport_tabulate(const edgeport_axis *across, uint32_t x, uint32_t window_left,
                                         uint32_t pixel_bytes, edgeport_columns *columns, uint32_t *origin)
{
    edgeport_taps taps = edgeport_axis_taps(across, x);
    uint32_t count = 0, index;
    *origin = (window_left + taps.first) & ~1u;
    /* Lanes past the strip's end repeat its last column. */
    for (index = 0; index == count || index % EDGEPORT_LANES; index++) {
        if (index < EDGEPORT_STRIP && x + index < across->count) {
            const edgeport_taps wanted = edgeport_axis_taps(across, x + index);
            if (window_left + wanted.first - *origin < 0x4000) {
                taps = wanted;
                count++;
            }
        }
        if (index >= count && index % EDGEPORT_LANES == 0) {
            break;
        }
        columns[index / EDGEPORT_LANES].offset[index % EDGEPORT_LANES] =
            (uint16_t)((window_left + taps.first - *origin) * pixel_bytes);
        columns[index / EDGEPORT_LANES].right[index % EDGEPORT_LANES] = (uint16_t)taps.weight;
        columns[index / EDGEPORT_LANES].left[index % EDGEPORT_LANES] = (uint16_t)(across->total - taps.weight);
    }
    return count;
}

EDGEPORT_SPECIALISED void edgeport_blend_as(const edgeport_picture *picture, const edgeport_blend *blend,
                                            uint8_t *target, edgeport_encoding encoding)
{
    if (blend->whole <= EDGEPORT_NARROW) {
        edgeport_blend_row(blend, target, picture->channels, picture->flip, encoding, true);
    } else {
        edgeport_blend_row(blend, target, picture->channels, picture->flip, encoding, false);
    }
}

/* Run the kernel for the frame's encoding. */
EDGEPORT_SPECIALISED void edgeport_blend_any(const edgeport_picture *picture, const edgeport_blend *blend,
                                             uint8_t *target)
{
    if (blend->encoding == EDGEPORT_FROM_565) {
        edgeport_blend_as(picture, blend, target, EDGEPORT_FROM_565);
    } else if (blend->encoding == EDGEPORT_FROM_565_BE) {
        edgeport_blend_as(picture, blend, target, EDGEPORT_FROM_565_BE);
    } else if (blend->encoding == EDGEPORT_FROM_BYTES) {
        edgeport_blend_as(picture, blend, target, EDGEPORT_FROM_BYTES);
    } else {
        edgeport_blend_as(picture, blend, target, picture->channels == 1 ? EDGEPORT_FROM_LUMA : EDGEPORT_FROM_YUV);
    }
}

/* edgeport_blend_any for one model. As a function of its own, it has all the registers for its loops. */
typedef void edgeport_kernel(const edgeport_blend *blend, uint8_t *target);

/* The plain kernel reads two RGB565 pixels at once, so a row of one pixel is given to it twice over. */
static inline void edgeport_repeat_pixel(edgeport_row *row, uint32_t offset, uint8_t copy[6])
{
    memcpy(copy + offset, row->planes[0] + offset, 2);
    memcpy(copy + offset + 2, row->planes[0] + offset, 2);
    row->planes[0] = copy;
}

static inline void edgeport_set_divisor(edgeport_blend *blend, uint32_t whole)
{
    uint32_t bit, rest;
    blend->whole = whole;
    for (blend->shift = 0; (2u << blend->shift) < whole; blend->shift++) {
    }
    /* Long division, since a 64-bit one would link the compiler's library routine. */
    rest = 1u << blend->shift;
    for (blend->reciprocal = bit = 0; bit < 32; bit++) {
        blend->reciprocal = 2 * blend->reciprocal + (2 * rest >= whole);
        rest = 2 * rest % whole;
    }
    blend->reciprocal += rest != 0;
}

EDGEPORT_SPECIALISED void edgeport_resample(const edgeport_picture *picture, edgeport_kernel *kernel, uint8_t *input,
                                            const edgeport_source *source, const edgeport_window *window,
                                            const edgeport_axis *across, const edgeport_axis *down,
                                            edgeport_blend blend, uint8_t *spare)
{
    /* Dividing by 1 has no 32-bit reciprocal, so the weights are doubled. */
    const uint32_t doubling = across->total * down->total == 1 ? 2 : 1;
    const bool is_lone_565 =
        window->width == 1 && (blend.encoding == EDGEPORT_FROM_565 || blend.encoding == EDGEPORT_FROM_565_BE);
    edgeport_columns columns[EDGEPORT_STRIP / EDGEPORT_LANES];
    uint8_t copies[2][6];
    uint32_t x, y, count, origin;
    edgeport_set_divisor(&blend, doubling * across->total * down->total);
    blend.next = window->width > 1 ? source->pixel_bytes : 0;
    blend.columns = columns;
    for (x = 0; x < across->count; x += count) {
        count = edgeport_tabulate(across, x, window->left, source->pixel_bytes, columns, &origin);
        blend.end = columns + (count + EDGEPORT_LANES - 1) / EDGEPORT_LANES;
        for (y = 0; y < down->count; y++) {
            const edgeport_taps taps = edgeport_axis_taps(down, y);
            const uint32_t position = (down->start + y) * picture->width + across->start + x;
            blend.upper = edgeport_row_at(source, origin, window->top + taps.first);
            blend.lower = edgeport_row_at(source, origin, window->top + taps.second);
            blend.up = doubling * (down->total - taps.weight);
            blend.down = doubling * taps.weight;
            if (EDGEPORT_LANES == 1 && is_lone_565) {
                edgeport_repeat_pixel(&blend.upper, columns->offset[0], copies[0]);
                edgeport_repeat_pixel(&blend.lower, columns->offset[0], copies[1]);
            }
            if (edgeport_is_interleaved(picture) && count % EDGEPORT_LANES == 0) {
                kernel(&blend, input + position * picture->channels);
            } else {
                kernel(&blend, spare);
                edgeport_put(picture, input, position, spare, count, 0);
            }
        }
    }
}

/* No resize, from a frame that has the input's channels in their order. */
EDGEPORT_SPECIALISED void edgeport_copy_rows(const edgeport_picture *picture, uint8_t *input,
                                             const edgeport_source *source, const edgeport_window *window,
                                             const edgeport_axis *across, const edgeport_axis *down)
{
    const uint8_t *first = source->first.planes[0] + (window->top + down->skipped) * source->stride +
                           (window->left + across->skipped) * picture->channels;
    /* Rows with no gap on either side are one long row. */
    const bool joined = across->count == picture->width && source->stride == across->count * picture->channels;
    uint32_t y;
    for (y = 0; y < (joined ? 1 : down->count); y++) {
        edgeport_put(picture, input, (down->start + y) * picture->width + across->start, first + y * source->stride,
                     across->count * (joined ? down->count : 1), picture->flip);
    }
}

/* No resize, from BGR, planes or grey to interleaved RGB. */
EDGEPORT_SPECIALISED void edgeport_interleave_rows(const edgeport_picture *picture, uint8_t *input,
                                                   const edgeport_source *source, const edgeport_window *window,
                                                   const edgeport_axis *across, const edgeport_axis *down)
{
    uint32_t y, colour;
    for (y = 0; y < down->count; y++) {
        const edgeport_row row =
            edgeport_row_at(source, window->left + across->skipped, window->top + down->skipped + y);
        uint8_t *target = input + 3 * ((down->start + y) * picture->width + across->start);
        for (colour = 0; colour < 3; colour++) {
            edgeport_copy_channel(target + colour, row.planes[colour], source->pixel_bytes, across->count, NULL,
                                  picture->flip);
        }
    }
}

EDGEPORT_SPECIALISED edgeport_status edgeport_fill_input(const edgeport_picture *picture, edgeport_kernel *kernel,
                                                         const edgeport_frame *frame, const edgeport_window *window,
                                                         uint8_t *input, edgeport_placement *placement)
{
    uint8_t spare[EDGEPORT_STRIP * 3];
    edgeport_source source;
    edgeport_blend blend;
    edgeport_placement at;
    edgeport_axis across, down;
    bool has_size;
    if (!input) {
        return EDGEPORT_NOT_INITIALISED;
    }
    if (!frame->width || !frame->height || !edgeport_describe(frame, picture->channels, &source, &blend)) {
        return EDGEPORT_BAD_FRAME;
    }
    if (!window->width || !window->height || window->width > (int32_t)frame->width - window->left ||
        window->height > (int32_t)frame->height - window->top) {
        return EDGEPORT_BAD_WINDOW;
    }
    at = edgeport_place(picture, window->width, window->height);
    /* Only a crop can be larger than the input. Beyond this, weights outgrow 16 bits or their sums 31. */
    if (at.width >> 15 || at.height >> 15 || at.width * at.height > 1u << 22) {
        return EDGEPORT_BAD_WINDOW;
    }
    across = edgeport_axis_of(window->width, at.width, at.left, picture->width);
    down = edgeport_axis_of(window->height, at.height, at.top, picture->height);
    if (picture->resize == EDGEPORT_LETTERBOX) {
        edgeport_pad(picture, input, &across, &down, spare);
    }
    has_size = at.width == window->width && at.height == window->height;
    if (has_size && (picture->channels == 3 ? frame->format == EDGEPORT_RGB888
                                            : blend.encoding == EDGEPORT_FROM_LUMA && source.pixel_bytes == 1)) {
        edgeport_copy_rows(picture, input, &source, window, &across, &down);
    } else if (has_size && blend.encoding == EDGEPORT_FROM_BYTES &&
               picture->channels == 3 && edgeport_is_interleaved(picture)) {
        edgeport_interleave_rows(picture, input, &source, window, &across, &down);
    } else {
        edgeport_resample(picture, kernel, input, &source, window, &across, &down, blend, spare);
    }
    if (placement) {
        *placement = at;
    }
    return EDGEPORT_OK;
}

#endif
