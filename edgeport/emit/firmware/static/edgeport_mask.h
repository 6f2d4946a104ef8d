/* An instance's mask, from its coefficients and the prototypes. */
#ifndef EDGEPORT_MASK_H
#define EDGEPORT_MASK_H

#include "edgeport_head.h"
#include "edgeport_picture.h"

/* The first pixel whose centre lies at or after an edge. */
static inline uint32_t edgeport_first_pixel(float edge, uint32_t length)
{
    return (uint32_t)ceilf(edgeport_clip(edge - 0.5f, 0.0f, (float)length));
}

/* An instance's coefficients. Where they and the prototypes have 8 bits, each weighted sum is an integer times one
 * positive scale, which a mask does not need: only the sum's sign counts. */
typedef struct {
    const float *real;
    const int16_t *steps; /* Stored values less their zero point; NULL where `real` must serve. */
    int32_t offset;       /* What the prototypes' zero point adds to each sum. */
} edgeport_coefficients;

static inline edgeport_coefficients edgeport_coefficients_of(const edgeport_head *head, const edgeport_run *extra,
                                                             float *real, int16_t *steps)
{
    const edgeport_tensor *maps = &head->tensors[head->prototypes.view.output];
    const bool whole = maps->type == EDGEPORT_INT8 && extra->tensor->type == EDGEPORT_INT8 &&
                       head->extra.function == EDGEPORT_NONE && head->extra.scale > 0.0f &&
                       !(fabsf(head->extra.shift) > 0.0f);
    edgeport_coefficients coefficients = {real, whole ? steps : NULL, 0};
    int32_t k;
    for (k = 0; k < extra->count; k++) {
        if (whole) {
            steps[k] = (int16_t)(edgeport_stored_at(extra, k) - extra->tensor->zero_point);
            coefficients.offset -= steps[k] * maps->zero_point;
        } else {
            real[k] = edgeport_extra(head, extra, k);
        }
    }
    return coefficients;
}

/* `sum` plus the dot product of `steps` with `count` values that lie `step` apart. */
static inline int32_t edgeport_dot(int32_t sum, const int16_t *steps, const int8_t *values, int32_t step, int32_t count)
{
    const int16_t *const end = steps + count;
    if (step == 1) {
        for (; end - steps >= 8; steps += 8, values += 8) {
#ifdef EDGEPORT_DECODES_WITH_HELIUM
            sum = vmladavaq_s16(sum, vldrhq_s16(steps), vldrbq_s16(values));
#else
            sum += steps[0] * values[0] + steps[1] * values[1] + steps[2] * values[2] + steps[3] * values[3] +
                   steps[4] * values[4] + steps[5] * values[5] + steps[6] * values[6] + steps[7] * values[7];
#endif
        }
    }
    for (count = 0; steps != end; count += step) {
        sum += *steps++ * values[count];
    }
    return sum;
}

/* Weigh the prototypes along one of their rows, from column `first` to column `last`. */
static inline void edgeport_weigh_row(const edgeport_head *head, const void *const *outputs,
                                      const edgeport_coefficients *coefficients, uint32_t row, uint32_t first,
                                      uint32_t last, float *logits)
{
    const edgeport_view *view = &head->prototypes.view;
    edgeport_run maps = edgeport_view_at(head, outputs, view, row * head->prototypes.width + first, 1);
    uint32_t column;
    int32_t k;
    for (column = first; column <= last; column++, maps.first += view->cell_step) {
        float sum = 0.0f;
        if (coefficients->steps) {
            const int8_t *values = (const int8_t *)maps.data + maps.first;
            sum = (float)edgeport_dot(coefficients->offset, coefficients->steps, values, maps.step, maps.count);
        } else {
            for (k = 0; k < maps.count; k++) {
                sum += coefficients->real[k] * edgeport_real_at(&maps, k);
            }
        }
        logits[column] = sum;
    }
}

/* Set a row's bits from `from` up to, but not including, `to`. */
static inline void edgeport_set_bits(uint8_t *bits, uint32_t from, uint32_t to)
{
    uint32_t byte = from / 8, ones = 0xFFu >> from % 8;
    if (from >= to) {
        return;
    }
    for (; byte < (to - 1) / 8; byte++, ones = 0xFF) {
        bits[byte] |= (uint8_t)ones;
    }
    bits[byte] |= (uint8_t)(ones & 0xFF80u >> (to - 1) % 8);
}

/* The first pixel after `column` of the prototypes at which the line from its logit, `here`, to the next column's has
 * changed sign. Pixels are weighted as by edgeport_taps_at. */
static inline uint32_t edgeport_crossing(uint32_t width, uint32_t columns, uint32_t column, float here, float next)
{
    const uint32_t centre = (2 * column + 1) * width;
    uint32_t x = (centre + columns - 1) / (2 * columns), weight = (2 * x + 1) * columns - centre;
    while (weight < 2 * width && ((float)(2 * width - weight) * here + (float)weight * next > 0.0f) == (here > 0.0f)) {
        weight += 2 * columns;
        x++;
    }
    return x;
}

/* `work` has room for the coefficients and for two rows of the prototypes, and `steps` for the coefficients.
 * Logits are linear between two columns of the prototypes, so pixels are computed only where the sign changes. */
static inline void edgeport_mask(const edgeport_head *head, const void *const *outputs, const edgeport_detection *found,
                                 float *work, int16_t *steps, uint8_t *mask)
{
    const edgeport_level *level = &head->levels[found->level];
    const edgeport_run extra = edgeport_view_at(head, outputs, &level->extra, found->row, level->anchors);
    const edgeport_coefficients coefficients = edgeport_coefficients_of(head, &extra, work, steps);
    const uint32_t row_bytes = (head->width + 7) / 8, columns = head->prototypes.width;
    const uint32_t left = edgeport_first_pixel(found->x1, head->width);
    const uint32_t right = edgeport_first_pixel(found->x2, head->width);
    const uint32_t bottom = edgeport_first_pixel(found->y2, head->height);
    float *upper = work + extra.count, *lower = upper + columns;
    uint32_t first, last, column, y, upper_row = UINT32_MAX, lower_row = UINT32_MAX;
    memset(mask, 0, row_bytes * head->height);
    if (left >= right) {
        return;
    }
    first = edgeport_taps_at(left, head->width, columns).first;
    last = edgeport_taps_at(right - 1, head->width, columns).second;
    for (y = edgeport_first_pixel(found->y1, head->height); y < bottom; y++) {
        const edgeport_taps down = edgeport_taps_at(y, head->height, head->prototypes.height);
        const float above = (float)(2 * head->height - down.weight), below = (float)down.weight;
        uint32_t start = left;
        float here;
        if (down.first != upper_row) {
            float *const spare = upper;
            upper = lower;
            lower = spare;
            if (down.first != lower_row) {
                edgeport_weigh_row(head, outputs, &coefficients, down.first, first, last, upper);
            }
            edgeport_weigh_row(head, outputs, &coefficients, down.second, first, last, lower);
            upper_row = down.first;
            lower_row = down.second;
        }
        here = above * upper[first] + below * lower[first];
        for (column = first; column < last; column++) {
            const float next = above * upper[column + 1] + below * lower[column + 1];
            if (here > 0.0f ? !(next > 0.0f) : next > 0.0f) {
                const uint32_t x = edgeport_crossing(head->width, columns, column, here, next);
                if (here > 0.0f) {
                    edgeport_set_bits(mask + y * row_bytes, start, x < right ? x : right);
                }
                start = x > left ? x : left;
            }
            here = next;
        }
        if (here > 0.0f) {
            edgeport_set_bits(mask + y * row_bytes, start, right);
        }
    }
}

#endif
