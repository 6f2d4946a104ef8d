/* From a camera's frame to a model's input, in integer arithmetic that gives the same pixels as `edgeport run`. */
#ifndef EDGEPORT_PICTURE_H
#define EDGEPORT_PICTURE_H

#include <stdbool.h>
#include <string.h>

#include "edgeport.h"

typedef struct {
    uint32_t height, width, channels;
    bool letterbox;
    uint8_t pad_value;
    bool bgr, channels_first;
    uint32_t element_bytes;
    const uint8_t *table; /* What to store for each channel's 256 pixel values; NULL for the pixel minus 128. */
} edgeport_picture;

/* The two source pixels about a target pixel's centre. The second has `weight` out of twice the target's length. */
typedef struct {
    uint32_t first, second, weight;
} edgeport_taps;

static inline edgeport_taps edgeport_taps_at(uint32_t position, uint32_t length, uint32_t source_length)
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

static inline edgeport_placement edgeport_place(const edgeport_picture *picture, const edgeport_frame *frame)
{
    edgeport_placement placement;
    placement.frame_width = frame->width;
    placement.frame_height = frame->height;
    placement.width = picture->width;
    placement.height = picture->height;
    if (picture->letterbox && picture->width * frame->height < picture->height * frame->width) {
        placement.height = edgeport_scaled(frame->height, picture->width, frame->width);
    } else if (picture->letterbox) {
        placement.width = edgeport_scaled(frame->width, picture->height, frame->height);
    }
    placement.left = (picture->width - placement.width) / 2;
    placement.top = (picture->height - placement.height) / 2;
    return placement;
}

/* Add `weight` times a row's pixel to `sums`, as red, green and blue or as one grey. */
static inline void edgeport_add_pixel(const uint8_t *row, uint32_t x, edgeport_format format, uint32_t channels,
                                      uint32_t weight, uint32_t sums[3])
{
    uint32_t red, green, blue;
    if (format == EDGEPORT_RGB888) {
        red = row[3 * x];
        green = row[3 * x + 1];
        blue = row[3 * x + 2];
    } else if (format == EDGEPORT_GREY) {
        red = green = blue = row[x];
    } else {
        const uint32_t high = format == EDGEPORT_RGB565;
        const uint32_t word = (uint32_t)row[2 * x + high] << 8 | row[2 * x + 1 - high];
        /* Repeating the top bits makes full scale 255. */
        red = (word >> 11) * 33 >> 2;
        green = (word >> 5 & 63) * 65 >> 4;
        blue = (word & 31) * 33 >> 2;
    }
    if (channels == 1) {
        sums[0] += weight * ((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16); /* ITU-R BT.601 */
    } else {
        sums[0] += weight * red;
        sums[1] += weight * green;
        sums[2] += weight * blue;
    }
}

static inline void edgeport_put(const edgeport_picture *picture, uint8_t *input, uint32_t position, uint32_t colour,
                                uint32_t pixel)
{
    const uint32_t channel = picture->bgr ? picture->channels - 1 - colour : colour, size = picture->element_bytes;
    const uint32_t index = picture->channels_first ? channel * picture->height * picture->width + position
                                                   : position * picture->channels + channel;
    if (picture->table) {
        memcpy(input + index * size, picture->table + (channel * 256 + pixel) * size, size);
    } else {
        input[index] = (uint8_t)(pixel ^ 128);
    }
}

static inline edgeport_status edgeport_fill_input(const edgeport_picture *picture, const edgeport_frame *frame,
                                                  void *input, edgeport_placement *placement)
{
    const uint32_t pixel_bytes = frame->format == EDGEPORT_RGB888 ? 3 : frame->format == EDGEPORT_GREY ? 1 : 2;
    const size_t stride = frame->stride ? frame->stride : frame->width * pixel_bytes;
    edgeport_placement at;
    uint32_t x, y, colour, whole;
    if (!input) {
        return EDGEPORT_NOT_INITIALISED;
    }
    if (!frame->pixels || !frame->width || !frame->height || (unsigned)frame->format > EDGEPORT_GREY ||
        stride < frame->width * pixel_bytes) {
        return EDGEPORT_BAD_FRAME;
    }
    at = edgeport_place(picture, frame);
    whole = 4 * at.width * at.height;
    for (y = 0; y < picture->height; y++) {
        /* Above and to the left of the frame, these unsigned differences wrap to large numbers. */
        const bool row_inside = y - at.top < at.height;
        const edgeport_taps down = edgeport_taps_at(row_inside ? y - at.top : 0, at.height, frame->height);
        const uint8_t *upper = (const uint8_t *)frame->pixels + down.first * stride;
        const uint8_t *lower = (const uint8_t *)frame->pixels + down.second * stride;
        for (x = 0; x < picture->width; x++) {
            const bool inside = row_inside && x - at.left < at.width;
            uint32_t sums[3] = {0, 0, 0};
            if (inside) {
                const edgeport_taps across = edgeport_taps_at(x - at.left, at.width, frame->width);
                const uint32_t up = 2 * at.height - down.weight, left = 2 * at.width - across.weight;
                edgeport_add_pixel(upper, across.first, frame->format, picture->channels, up * left, sums);
                edgeport_add_pixel(upper, across.second, frame->format, picture->channels, up * across.weight, sums);
                edgeport_add_pixel(lower, across.first, frame->format, picture->channels, down.weight * left, sums);
                edgeport_add_pixel(lower, across.second, frame->format, picture->channels, down.weight * across.weight,
                                   sums);
            }
            for (colour = 0; colour < picture->channels; colour++) {
                edgeport_put(picture, (uint8_t *)input, y * picture->width + x, colour,
                             inside ? (sums[colour] + whole / 2) / whole : picture->pad_value);
            }
        }
    }
    if (placement) {
        *placement = at;
    }
    return EDGEPORT_OK;
}

#endif
