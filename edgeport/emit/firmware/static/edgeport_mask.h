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

/* Weigh the prototypes along one of their rows, from column `first` to column `last`. */
static inline void edgeport_weigh_row(const edgeport_head *head, const void *const *outputs, const float *coefficients,
                                      uint32_t row, uint32_t first, uint32_t last, float *logits)
{
    uint32_t column;
    int32_t k;
    for (column = first; column <= last; column++) {
        const edgeport_run maps =
            edgeport_read(head, outputs, &head->prototypes.view, row * head->prototypes.width + column, 1);
        logits[column] = 0.0f;
        for (k = 0; k < maps.count; k++) {
            logits[column] += coefficients[k] * edgeport_real_at(&maps, k);
        }
    }
}

/* `work` has room for the coefficients and for two rows of the prototypes. */
static inline void edgeport_mask(const edgeport_head *head, const void *const *outputs, const edgeport_detection *found,
                                 float *work, uint8_t *mask)
{
    const edgeport_level *level = &head->levels[found->level];
    const edgeport_run extra = edgeport_read(head, outputs, &level->extra, found->row, level->anchors);
    const uint32_t row_bytes = (head->width + 7) / 8, columns = head->prototypes.width;
    const uint32_t left = edgeport_first_pixel(found->x1, head->width);
    const uint32_t right = edgeport_first_pixel(found->x2, head->width);
    const uint32_t bottom = edgeport_first_pixel(found->y2, head->height);
    float *upper = work + extra.count, *lower = upper + columns;
    uint32_t x, y, weighed = UINT32_MAX;
    int32_t k;
    memset(mask, 0, row_bytes * head->height);
    for (k = 0; k < extra.count; k++) {
        work[k] = edgeport_extra(head, &extra, k);
    }
    for (y = edgeport_first_pixel(found->y1, head->height); y < bottom && left < right; y++) {
        const edgeport_taps down = edgeport_taps_at(y, head->height, head->prototypes.height);
        if (down.first != weighed) {
            const uint32_t first = edgeport_taps_at(left, head->width, columns).first;
            const uint32_t last = edgeport_taps_at(right - 1, head->width, columns).second;
            edgeport_weigh_row(head, outputs, work, down.first, first, last, upper);
            edgeport_weigh_row(head, outputs, work, down.second, first, last, lower);
            weighed = down.first;
        }
        for (x = left; x < right; x++) {
            const edgeport_taps across = edgeport_taps_at(x, head->width, columns);
            const float first = (float)(2 * head->width - across.weight), second = (float)across.weight;
            const float above = first * upper[across.first] + second * upper[across.second];
            const float below = first * lower[across.first] + second * lower[across.second];
            if ((float)(2 * head->height - down.weight) * above + (float)down.weight * below > 0.0f) {
                mask[y * row_bytes + x / 8] |= (uint8_t)(128 >> x % 8);
            }
        }
    }
}

#endif
