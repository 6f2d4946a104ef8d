/* Row kernels in plain C. A word holds a pair of neighbours: the left pixel in its low half, the right in its high. */
#ifndef EDGEPORT_ROWS_PLAIN_H
#define EDGEPORT_ROWS_PLAIN_H

#include "edgeport_rows.h"

typedef struct {
    uint32_t red, green, blue;
} edgeport_pairs;

EDGEPORT_SPECIALISED void edgeport_copy_word(uint8_t *target, const uint8_t *source, uint32_t flips)
{
    uint32_t word;
    memcpy(&word, source, 4);
    word ^= flips;
    memcpy(target, &word, 4);
}

EDGEPORT_SPECIALISED void edgeport_copy_16(uint8_t *target, const uint8_t *source, uint32_t flips)
{
    edgeport_copy_word(target, source, flips);
    edgeport_copy_word(target + 4, source + 4, flips);
    edgeport_copy_word(target + 8, source + 8, flips);
    edgeport_copy_word(target + 12, source + 12, flips);
}

/* Copy bytes, each exclusive-or `flip`. */
static inline void edgeport_copy(uint8_t *target, const uint8_t *source, uint32_t count, uint32_t flip)
{
    const uint32_t flips = flip * 0x01010101u;
    for (; count >= 64; count -= 64, source += 64, target += 64) {
        edgeport_copy_16(target, source, flips);
        edgeport_copy_16(target + 16, source + 16, flips);
        edgeport_copy_16(target + 32, source + 32, flips);
        edgeport_copy_16(target + 48, source + 48, flips);
    }
    while (count--) {
        *target++ = (uint8_t)(*source++ ^ flip);
    }
}

/* Copy every `step`th byte to every third: through `table`, or if that is NULL, exclusive-or `flip`. */
EDGEPORT_SPECIALISED void edgeport_copy_channel(uint8_t *target, const uint8_t *source, uint32_t step, uint32_t count,
                                                const uint8_t *table, uint32_t flip)
{
    uint32_t index;
    for (index = 0; index < count; index++) {
        target[3 * index] = table ? table[source[step * index]] : (uint8_t)(source[step * index] ^ flip);
    }
}

/* Y plus a chroma term, as a byte. */
EDGEPORT_SPECIALISED uint32_t edgeport_saturate(int32_t value)
{
    return (uint32_t)(value < 0 ? 0 : value > 255 ? 255 : value);
}

EDGEPORT_SPECIALISED int32_t edgeport_chroma(int32_t value, int32_t factor)
{
    return (value * factor + (8192 - 128 * factor)) >> 14;
}

EDGEPORT_SPECIALISED edgeport_pairs edgeport_read_yuv(const edgeport_blend *blend, const edgeport_row *row,
                                                      uint32_t offset)
{
    const uint32_t chroma = offset >> blend->chroma_shift & blend->chroma_mask;
    const int32_t y = row->planes[0][offset], u = row->planes[1][chroma], v = row->planes[2][chroma];
    edgeport_pairs pixel;
    pixel.red = edgeport_saturate(y + edgeport_chroma(v, EDGEPORT_V_RED));
    pixel.green = edgeport_saturate(y + edgeport_chroma(u, EDGEPORT_U_GREEN) + edgeport_chroma(v, EDGEPORT_V_GREEN));
    pixel.blue = edgeport_saturate(y + edgeport_chroma(u, EDGEPORT_U_BLUE));
    return pixel;
}

EDGEPORT_SPECIALISED uint32_t edgeport_read_bytes(const uint8_t *left, uint32_t next)
{
    return left[0] | (uint32_t)left[next] << 16;
}

EDGEPORT_SPECIALISED edgeport_pairs edgeport_read(const edgeport_blend *blend, const edgeport_row *row, uint32_t offset,
                                                  edgeport_encoding encoding)
{
    edgeport_pairs pairs;
    if (encoding == EDGEPORT_FROM_565 || encoding == EDGEPORT_FROM_565_BE) {
        const uint8_t *at = row->planes[0] + offset;
        uint32_t words = at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
        if (encoding == EDGEPORT_FROM_565_BE) {
            words = (words << 8 & 0xFF00FF00u) | (words >> 8 & 0x00FF00FFu);
        }
        /* Repeating the top bits makes full scale 255. */
        pairs.red = (words >> 11 & 0x001F001Fu) * 33 >> 2 & 0x00FF00FFu;
        pairs.green = (words >> 5 & 0x003F003Fu) * 65 >> 4 & 0x00FF00FFu;
        pairs.blue = (words & 0x001F001Fu) * 33 >> 2 & 0x00FF00FFu;
    } else if (encoding == EDGEPORT_FROM_YUV) {
        const edgeport_pairs left = edgeport_read_yuv(blend, row, offset);
        const edgeport_pairs right = edgeport_read_yuv(blend, row, offset + blend->next);
        pairs.red = left.red | right.red << 16;
        pairs.green = left.green | right.green << 16;
        pairs.blue = left.blue | right.blue << 16;
    } else {
        pairs.red = pairs.green = pairs.blue = edgeport_read_bytes(row->planes[0] + offset, blend->next);
        if (encoding == EDGEPORT_FROM_BYTES) {
            pairs.green = edgeport_read_bytes(row->planes[1] + offset, blend->next);
            pairs.blue = edgeport_read_bytes(row->planes[2] + offset, blend->next);
        }
    }
    return pairs;
}

EDGEPORT_SPECIALISED uint32_t edgeport_luma(uint32_t red, uint32_t green, uint32_t blue)
{
    return (EDGEPORT_RED_LUMA * red + EDGEPORT_GREEN_LUMA * green + EDGEPORT_BLUE_LUMA * blue + 32768) >> 16;
}

EDGEPORT_SPECIALISED uint32_t edgeport_grey(edgeport_pairs pairs, edgeport_encoding encoding)
{
    if (encoding == EDGEPORT_FROM_LUMA) {
        return pairs.red;
    }
    return edgeport_luma(pairs.red & 255, pairs.green & 255, pairs.blue & 255) |
           edgeport_luma(pairs.red >> 16, pairs.green >> 16, pairs.blue >> 16) << 16;
}

/* `weights` has the right pixel's in its low half, and the left's in its high. */
EDGEPORT_SPECIALISED uint32_t edgeport_mix(const edgeport_blend *blend, uint32_t upper, uint32_t lower,
                                           uint32_t weights, uint32_t flip, bool narrow)
{
    /* Adding 128 to the quotient flips its top bit. */
    const uint32_t bias = blend->whole / 2 + flip * blend->whole;
    if (narrow) {
        /* The product's high half is the sum of the two cross terms. */
        return ((upper * blend->up + lower * blend->down) * weights + (bias << 16)) / (blend->whole << 16);
    }
    return ((((upper & 255) * blend->up + (lower & 255) * blend->down) * (weights >> 16) +
             ((upper >> 16) * blend->up + (lower >> 16) * blend->down) * (weights & 0xFFFF) + blend->whole / 2) /
            blend->whole) ^ flip;
}

EDGEPORT_SPECIALISED void edgeport_blend_row(const edgeport_blend *given, uint8_t *target, uint32_t channels,
                                             uint32_t flip, edgeport_encoding encoding, bool narrow)
{
    const edgeport_blend blend = *given; /* A copy, which the stores cannot alias. */
    const edgeport_columns *column = blend.columns;
    do {
        const uint32_t weights = column->right[0] | (uint32_t)column->left[0] << 16;
        const edgeport_pairs upper = edgeport_read(&blend, &blend.upper, column->offset[0], encoding);
        const edgeport_pairs lower = edgeport_read(&blend, &blend.lower, column->offset[0], encoding);
        if (channels == 1) {
            target[0] = (uint8_t)edgeport_mix(&blend, edgeport_grey(upper, encoding), edgeport_grey(lower, encoding),
                                              weights, flip, narrow);
        } else {
            target[0] = (uint8_t)edgeport_mix(&blend, upper.red, lower.red, weights, flip, narrow);
            target[1] = (uint8_t)edgeport_mix(&blend, upper.green, lower.green, weights, flip, narrow);
            target[2] = (uint8_t)edgeport_mix(&blend, upper.blue, lower.blue, weights, flip, narrow);
        }
        target += channels;
    } while (++column != blend.end);
}

#endif
