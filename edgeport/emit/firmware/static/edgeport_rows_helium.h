/* Row kernels in Helium (MVE), for eight target pixels at a time. A vector of bytes holds eight pairs of neighbours:
 * the left pixels in its even lanes, the right in its odd. */
#ifndef EDGEPORT_ROWS_HELIUM_H
#define EDGEPORT_ROWS_HELIUM_H

#include <arm_mve.h>

#include "edgeport_rows.h"

/* GCC interleaves independent steps until the eight vector registers spill, and does not count a gather as a read of
 * memory. This emits nothing, and prevents both. */
#define EDGEPORT_IN_ORDER() __asm__ volatile("" ::: "memory")

typedef struct {
    uint8x16_t red, green, blue;
} edgeport_pairs;

typedef struct {
    int16x8_t red, green, blue;
} edgeport_unclipped;

/* Copy bytes, each exclusive-or `flip`. */
static inline void edgeport_copy(uint8_t *target, const uint8_t *source, uint32_t count, uint32_t flip)
{
    const uint8x16_t flips = vdupq_n_u8((uint8_t)flip);
    const mve_pred16_t rest = vctp8q(count % 16);
    for (count /= 16; count; count--, source += 16, target += 16) {
        vstrbq_u8(target, veorq_u8(vldrbq_u8(source), flips));
    }
    vstrbq_p_u8(target, veorq_u8(vldrbq_z_u8(source, rest), flips), rest);
}

/* Copy every `step`th byte to every third: through `table`, or if that is NULL, exclusive-or `flip`. */
EDGEPORT_SPECIALISED void edgeport_copy_channel(uint8_t *target, const uint8_t *source, uint32_t step, uint32_t count,
                                                const uint8_t *table, uint32_t flip)
{
    const uint8x16_t flips = vdupq_n_u8((uint8_t)flip), lanes = vidupq_n_u8(0, 1);
    const uint8x16_t from = vmulq_n_u8(lanes, (uint8_t)step), to = vmulq_n_u8(lanes, 3);
    const mve_pred16_t rest = vctp8q(count % 16);
    uint8x16_t bytes;
    EDGEPORT_IN_ORDER();
    for (count /= 16; count; count--, source += 16 * step, target += 48) {
        bytes = vldrbq_gather_offset_u8(source, from);
        vstrbq_scatter_offset_u8(target, to, table ? vldrbq_gather_offset_u8(table, bytes) : veorq_u8(bytes, flips));
    }
    bytes = vldrbq_gather_offset_z_u8(source, from, rest);
    bytes = table ? vldrbq_gather_offset_u8(table, bytes) : veorq_u8(bytes, flips);
    vstrbq_scatter_offset_p_u8(target, to, bytes, rest);
}

EDGEPORT_SPECIALISED uint8x16_t edgeport_pair(uint16x8_t left, uint16x8_t right)
{
    return vmovntq_u16(vreinterpretq_u8_u16(left), right);
}

EDGEPORT_SPECIALISED uint8x16_t edgeport_read_bytes(const uint8_t *plane, uint16x8_t left, uint16x8_t right)
{
    return edgeport_pair(vldrbq_gather_offset_u16(plane, left), vldrbq_gather_offset_u16(plane, right));
}

EDGEPORT_SPECIALISED int16x8_t edgeport_read_chroma(const uint8_t *plane, uint16x8_t offsets)
{
    /* Doubled, so that a Q14 factor suits the Q15 multiplication. */
    return vshlq_n_s16(vsubq_n_s16(vreinterpretq_s16_u16(vldrbq_gather_offset_u16(plane, offsets)), 128), 1);
}

EDGEPORT_SPECIALISED edgeport_unclipped edgeport_read_yuv(const edgeport_blend *blend, const edgeport_row *row,
                                                          uint16x8_t offsets)
{
    const uint16x8_t chroma =
        vandq_u16(vshlq_r_u16(offsets, -(int32_t)blend->chroma_shift), vdupq_n_u16((uint16_t)blend->chroma_mask));
    const int16x8_t y = vreinterpretq_s16_u16(vldrbq_gather_offset_u16(row->planes[0], offsets));
    const int16x8_t u = edgeport_read_chroma(row->planes[1], chroma), v = edgeport_read_chroma(row->planes[2], chroma);
    edgeport_unclipped pixels;
    pixels.red = vaddq_s16(y, vqrdmulhq_n_s16(v, EDGEPORT_V_RED));
    pixels.green = vaddq_s16(vaddq_s16(y, vqrdmulhq_n_s16(u, EDGEPORT_U_GREEN)), vqrdmulhq_n_s16(v, EDGEPORT_V_GREEN));
    pixels.blue = vaddq_s16(y, vqrdmulhq_n_s16(u, EDGEPORT_U_BLUE));
    EDGEPORT_IN_ORDER();
    return pixels;
}

EDGEPORT_SPECIALISED uint8x16_t edgeport_saturate(int16x8_t left, int16x8_t right)
{
    return vqmovuntq_s16(vqmovunbq_s16(vreinterpretq_u8_s16(left), left), right);
}

EDGEPORT_SPECIALISED edgeport_pairs edgeport_read(const edgeport_blend *blend, const edgeport_row *row, uint16x8_t left,
                                                  edgeport_encoding encoding)
{
    const uint16x8_t right = vaddq_n_u16(left, (uint16_t)blend->next);
    edgeport_pairs pairs;
    EDGEPORT_IN_ORDER();
    if (encoding == EDGEPORT_FROM_565 || encoding == EDGEPORT_FROM_565_BE) {
        const uint8x16_t high = edgeport_read_bytes(row->planes[0] + (encoding == EDGEPORT_FROM_565), left, right);
        const uint8x16_t low = edgeport_read_bytes(row->planes[0] + (encoding != EDGEPORT_FROM_565), left, right);
        const uint8x16_t green = vsriq_n_u8(vshlq_n_u8(high, 5), low, 3), blue = vshlq_n_u8(low, 3);
        /* Repeating the top bits makes full scale 255. */
        pairs.red = vsriq_n_u8(high, high, 5);
        pairs.green = vsriq_n_u8(green, green, 6);
        pairs.blue = vsriq_n_u8(blue, blue, 5);
    } else if (encoding == EDGEPORT_FROM_YUV) {
        const edgeport_unclipped first = edgeport_read_yuv(blend, row, left);
        const edgeport_unclipped second = edgeport_read_yuv(blend, row, right);
        pairs.red = edgeport_saturate(first.red, second.red);
        pairs.green = edgeport_saturate(first.green, second.green);
        pairs.blue = edgeport_saturate(first.blue, second.blue);
    } else {
        pairs.red = pairs.green = pairs.blue = edgeport_read_bytes(row->planes[0], left, right);
        if (encoding == EDGEPORT_FROM_BYTES) {
            pairs.green = edgeport_read_bytes(row->planes[1], left, right);
            pairs.blue = edgeport_read_bytes(row->planes[2], left, right);
        }
    }
    return pairs;
}

/* The Q16 factors are split into bytes, so that the sums fit 16 bits. */
EDGEPORT_SPECIALISED uint16x8_t edgeport_luma(uint16x8_t red, uint16x8_t green, uint16x8_t blue)
{
    const uint16x8_t low = vmlaq_n_u16(vmlaq_n_u16(vmulq_n_u16(red, EDGEPORT_RED_LUMA & 255), green,
                                                   EDGEPORT_GREEN_LUMA & 255), blue, EDGEPORT_BLUE_LUMA & 255);
    const uint16x8_t high = vmlaq_n_u16(vmlaq_n_u16(vshrq_n_u16(low, 8), red, EDGEPORT_RED_LUMA >> 8), green,
                                        EDGEPORT_GREEN_LUMA >> 8);
    return vrshrq_n_u16(vmlaq_n_u16(high, blue, EDGEPORT_BLUE_LUMA >> 8), 8);
}

EDGEPORT_SPECIALISED uint8x16_t edgeport_grey(edgeport_pairs pairs, edgeport_encoding encoding)
{
    if (encoding == EDGEPORT_FROM_LUMA) {
        return pairs.red;
    }
    return edgeport_pair(edgeport_luma(vmovlbq_u8(pairs.red), vmovlbq_u8(pairs.green), vmovlbq_u8(pairs.blue)),
                         edgeport_luma(vmovltq_u8(pairs.red), vmovltq_u8(pairs.green), vmovltq_u8(pairs.blue)));
}

/* Blend two rows' sums in 32 bits. Dividing by the reciprocal is exact below 2^31. */
EDGEPORT_SPECIALISED uint32x4_t edgeport_mix_wide(const edgeport_blend *blend, uint32x4_t upper, uint32x4_t lower)
{
    const uint32x4_t sum = vmlaq_n_u32(vmulq_n_u32(upper, blend->up), lower, blend->down);
    return vshlq_r_u32(vmulhq_u32(vaddq_n_u32(sum, blend->whole / 2), vdupq_n_u32(blend->reciprocal)),
                       -(int32_t)blend->shift);
}

EDGEPORT_SPECIALISED uint16x8_t edgeport_mix(const edgeport_blend *blend, uint8x16_t upper, uint8x16_t lower,
                                             uint16x8_t left, uint16x8_t right, uint32_t flip, bool narrow)
{
    uint16x8_t values;
    EDGEPORT_IN_ORDER();
    if (narrow) {
        const uint8x16_t weights = edgeport_pair(left, right);
        const uint16x8_t above = vaddq_u16(vmullbq_int_u8(upper, weights), vmulltq_int_u8(upper, weights));
        const uint16x8_t below = vaddq_u16(vmullbq_int_u8(lower, weights), vmulltq_int_u8(lower, weights));
        const uint16x8_t sum = vmlaq_n_u16(vmulq_n_u16(above, (uint16_t)blend->up), below, (uint16_t)blend->down);
        const uint16x8_t reciprocal = vdupq_n_u16((uint16_t)((blend->reciprocal + 0xFFFF) >> 16));
        values = vshlq_r_u16(vmulhq_u16(vaddq_n_u16(sum, (uint16_t)(blend->whole / 2)), reciprocal),
                             -(int32_t)blend->shift);
    } else {
        const uint16x8_t a = vmovlbq_u8(upper), b = vmovltq_u8(upper), c = vmovlbq_u8(lower), d = vmovltq_u8(lower);
        const uint32x4_t even = edgeport_mix_wide(blend, vaddq_u32(vmullbq_int_u16(a, left), vmullbq_int_u16(b, right)),
                                                  vaddq_u32(vmullbq_int_u16(c, left), vmullbq_int_u16(d, right)));
        const uint32x4_t odd = edgeport_mix_wide(blend, vaddq_u32(vmulltq_int_u16(a, left), vmulltq_int_u16(b, right)),
                                                 vaddq_u32(vmulltq_int_u16(c, left), vmulltq_int_u16(d, right)));
        values = vmovntq_u32(vreinterpretq_u16_u32(even), odd);
    }
    return flip ? vaddq_n_u16(values, (uint16_t)flip) : values;
}

/* This writes whole groups of eight pixels. */
EDGEPORT_SPECIALISED void edgeport_blend_row(const edgeport_blend *given, uint8_t *target, uint32_t channels,
                                             uint32_t flip, edgeport_encoding encoding, bool narrow)
{
    const edgeport_blend blend = *given; /* A copy, which the stores cannot alias. */
    const edgeport_columns *columns = blend.columns;
    const uint16x8_t thirds = vmulq_n_u16(vidupq_n_u16(0, 1), 3);
    do {
        const uint16x8_t offsets = vldrhq_u16(columns->offset);
        const edgeport_pairs upper = edgeport_read(&blend, &blend.upper, offsets, encoding);
        const edgeport_pairs lower = edgeport_read(&blend, &blend.lower, offsets, encoding);
        const uint16x8_t left = vldrhq_u16(columns->left), right = vldrhq_u16(columns->right);
        if (channels == 1) {
            vstrbq_u16(target, edgeport_mix(&blend, edgeport_grey(upper, encoding), edgeport_grey(lower, encoding),
                                            left, right, flip, narrow));
        } else {
            vstrbq_scatter_offset_u16(target, thirds,
                                      edgeport_mix(&blend, upper.red, lower.red, left, right, flip, narrow));
            vstrbq_scatter_offset_u16(target + 1, thirds,
                                      edgeport_mix(&blend, upper.green, lower.green, left, right, flip, narrow));
            vstrbq_scatter_offset_u16(target + 2, thirds,
                                      edgeport_mix(&blend, upper.blue, lower.blue, left, right, flip, narrow));
        }
        target += EDGEPORT_LANES * channels;
    } while (++columns != blend.end);
}

#endif
