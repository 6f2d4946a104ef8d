/* Find the next byte over a limit, many bytes at a time. Decoding spends most of its time here. */
#ifndef EDGEPORT_FIND_H
#define EDGEPORT_FIND_H

#include <string.h>

#include "edgeport.h"

/* In this file a byte is compared as `byte ^ flip`: a `flip` of 128 puts int8 values in the order of unsigned ones. */

#if defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN) && !defined(EDGEPORT_NO_HELIUM)
#include <arm_mve.h>
#define EDGEPORT_DECODES_WITH_HELIUM

/* Pass over blocks of 16 bytes in which none is over `limit`. */
static inline const uint8_t *edgeport_skip_blocks(const uint8_t *at, const uint8_t *end, uint32_t flip, uint32_t limit)
{
    const uint8x16_t flips = vdupq_n_u8((uint8_t)flip);
    for (; end - at >= 64; at += 64) {
        const uint8x16_t a = vmaxq_u8(veorq_u8(vldrbq_u8(at), flips), veorq_u8(vldrbq_u8(at + 16), flips));
        const uint8x16_t b = vmaxq_u8(veorq_u8(vldrbq_u8(at + 32), flips), veorq_u8(vldrbq_u8(at + 48), flips));
        if (vcmphiq_n_u8(vmaxq_u8(a, b), (uint8_t)limit)) {
            break;
        }
    }
    while (end - at >= 16 && !vcmphiq_n_u8(veorq_u8(vldrbq_u8(at), flips), (uint8_t)limit)) {
        at += 16;
    }
    return at;
}

#else

/* Halve each of four bytes, so that adding to it cannot carry into the next, and add its `rest` to 128. */
#define EDGEPORT_HALVES(word) ((((word) ^ flips) >> 1 & 0x7F7F7F7Fu) + rest)

/* Pass over blocks of 16 bytes in which none is over `limit`. It may also stop at a byte that equals `limit`. */
static inline const uint8_t *edgeport_skip_blocks(const uint8_t *at, const uint8_t *end, uint32_t flip, uint32_t limit)
{
    const uint32_t flips = flip * 0x01010101u, rest = (128 - (limit + 1) / 2) * 0x01010101u;
    const uint8_t *const last = at + (end - at) / 16 * 16;
    for (; at != last; at += 16) {
        uint32_t a, b, c, d;
        memcpy(&a, at, 4);
        memcpy(&b, at + 4, 4);
        memcpy(&c, at + 8, 4);
        memcpy(&d, at + 12, 4);
        if ((EDGEPORT_HALVES(a) | EDGEPORT_HALVES(b) | EDGEPORT_HALVES(c) | EDGEPORT_HALVES(d)) & 0x80808080u) {
            break;
        }
    }
    return at;
}

#endif

/* The first position from `k` on whose byte is over `limit`, or `count`. The bytes lie `step` apart. */
static inline int32_t edgeport_find_byte(const uint8_t *bytes, int32_t step, int32_t k, int32_t count, uint32_t flip,
                                         uint32_t limit)
{
    while (k < count) {
        int32_t stop = count;
        if (step == 1 && count - k >= 16) {
            k = (int32_t)(edgeport_skip_blocks(bytes + k, bytes + count, flip, limit) - bytes);
            stop = count - k < 16 ? count : k + 16;
        }
        for (; k < stop; k++) {
            if ((bytes[k * step] ^ flip) > limit) {
                return k;
            }
        }
    }
    return count;
}

#endif
