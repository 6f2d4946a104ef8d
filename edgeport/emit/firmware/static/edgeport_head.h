/* A detector's record, as in the `head` of NAME.json, and what one anchor's values mean. */
#ifndef EDGEPORT_HEAD_H
#define EDGEPORT_HEAD_H

#include <stdbool.h>

#include "edgeport_values.h"

/* Value k of an anchor is at offset + cell * cell_step + anchor * anchor_step + k * value_step. No count, no view. */
typedef struct {
    int32_t output, count, offset, cell_step, anchor_step, value_step;
} edgeport_view;

typedef struct {
    float x, y, gain_x, gain_y, width, height;
} edgeport_prior;

typedef struct {
    uint32_t rows, columns, anchors; /* It has `rows` anchors in all: `anchors` to a cell, `columns` cells across. */
    float stride_y, stride_x;
    const edgeport_prior *priors;
    uint32_t prior_count;
    edgeport_view box, classes, objectness, extra, label;
    /* For 8-bit box bins, else NULL: exp(-scale * d) is powers[d % 16] * powers[16 + d / 16]. */
    const float *powers;
} edgeport_level;

typedef enum { EDGEPORT_DISTANCES, EDGEPORT_CENTRE, EDGEPORT_CORNERS } edgeport_coding;

typedef struct {
    const edgeport_tensor *tensors;
    const edgeport_level *levels;
    uint32_t level_count, class_count, height, width;
    bool suppress, oriented;
    struct {
        edgeport_coding coding;
        int32_t bins;
        bool y_first;
        edgeport_function centre, size;
        float rate;
    } boxes;
    struct {
        edgeport_function classes, objectness;
        float class_power, objectness_power;
        int32_t background; /* -1 for none. */
    } scores;
    struct {
        float scale, shift;
        edgeport_function function;
        int32_t dimensions;
        bool y_first;
    } extra;
    struct {
        uint32_t height, width;
        edgeport_view view;
    } prototypes;
} edgeport_head;

static inline edgeport_run edgeport_view_at(const edgeport_head *head, const void *const *outputs,
                                            const edgeport_view *view, uint32_t row, uint32_t anchors)
{
    edgeport_run run;
    run.tensor = &head->tensors[view->output];
    run.data = outputs[view->output];
    run.first = view->offset + (int32_t)(row / anchors) * view->cell_step + (int32_t)(row % anchors) * view->anchor_step;
    run.step = view->value_step;
    run.count = view->count;
    return run;
}

/* An anchor's prior, moved to its cell. */
static inline edgeport_prior edgeport_prior_at(const edgeport_level *level, uint32_t row)
{
    const uint32_t cell = row / level->anchors, down = cell / level->columns, across = cell % level->columns;
    edgeport_prior prior = level->priors[row % level->prior_count];
    prior.x += (float)across * level->stride_x;
    prior.y += (float)down * level->stride_y;
    return prior;
}

/* The mean index under the softmax of 8-bit bins, with a lookup table in place of the exponentials. */
static inline float edgeport_mean_bin(const edgeport_run *bins, const float *powers)
{
    const uint8_t *bytes = (const uint8_t *)bins->data + bins->first;
    const uint32_t flip = bins->tensor->type == EDGEPORT_INT8 ? 128 : 0;
    const int32_t step = bins->step, end = bins->count * step;
    float total = 0.0f, moment = 0.0f;
    uint32_t peak = 0;
    int32_t at;
    for (at = 0; at != end; at += step) {
        peak = (bytes[at] ^ flip) > peak ? bytes[at] ^ flip : peak;
    }
    /* From the last bin down, so that bin k is in `total` for k of the additions to `moment`. */
    while (at) {
        const uint32_t below = peak - (bytes[at -= step] ^ flip);
        moment += total;
        total += powers[below % 16] * powers[16 + below / 16];
    }
    return moment / total;
}

/* One of a box's four numbers: a value or, with bins, the mean index under their softmax (DFL). */
static inline float edgeport_side(const edgeport_level *level, edgeport_run box, int32_t side, int32_t bins)
{
    box.first += side * bins * box.step;
    box.count = bins;
    if (level->powers) {
        return edgeport_mean_bin(&box, level->powers);
    }
    return bins > 1 ? edgeport_softmax_of(&box).mean_index : edgeport_real_at(&box, 0);
}

/* An angle, or a mask's coefficient. */
static inline float edgeport_extra(const edgeport_head *head, const edgeport_run *extra, int32_t k)
{
    return head->extra.scale * edgeport_apply(head->extra.function, edgeport_real_at(extra, k)) + head->extra.shift;
}

/* Give a detection the box and angle of its `level` and `row`. */
static inline void edgeport_locate(const edgeport_head *head, const void *const *outputs, edgeport_detection *found)
{
    const edgeport_level *level = &head->levels[found->level];
    const edgeport_prior prior = edgeport_prior_at(level, found->row);
    const edgeport_run box = edgeport_view_at(head, outputs, &level->box, found->row, level->anchors);
    const int32_t x = head->boxes.y_first, y = !head->boxes.y_first, bins = head->boxes.bins;
    const float a_x = edgeport_side(level, box, x, bins), a_y = edgeport_side(level, box, y, bins);
    const float b_x = edgeport_side(level, box, 2 + x, bins), b_y = edgeport_side(level, box, 2 + y, bins);
    float shift_x, shift_y, width, height;
    found->angle = 0.0f;
    if (head->oriented) {
        const edgeport_run extra = edgeport_view_at(head, outputs, &level->extra, found->row, level->anchors);
        found->angle = edgeport_extra(head, &extra, 0);
    }
    if (head->boxes.coding == EDGEPORT_CORNERS) {
        found->x1 = prior.x + prior.gain_x * a_x;
        found->y1 = prior.y + prior.gain_y * a_y;
        found->x2 = prior.x + prior.gain_x * b_x;
        found->y2 = prior.y + prior.gain_y * b_y;
        return;
    }
    if (head->boxes.coding == EDGEPORT_CENTRE) {
        shift_x = prior.gain_x * edgeport_apply(head->boxes.centre, a_x);
        shift_y = prior.gain_y * edgeport_apply(head->boxes.centre, a_y);
        width = prior.width * edgeport_apply(head->boxes.size, head->boxes.rate * b_x);
        height = prior.height * edgeport_apply(head->boxes.size, head->boxes.rate * b_y);
    } else {
        shift_x = prior.gain_x * (b_x - a_x) / 2;
        shift_y = prior.gain_y * (b_y - a_y) / 2;
        width = prior.gain_x * (a_x + b_x);
        height = prior.gain_y * (a_y + b_y);
        if (head->oriented) {
            /* Distances run along the box's own axes, so its angle moves its centre. */
            const float cosine = cosf(found->angle), sine = sinf(found->angle), along = shift_x;
            shift_x = along * cosine - shift_y * sine;
            shift_y = shift_y * cosine + along * sine;
        }
    }
    found->x1 = prior.x + shift_x - width / 2;
    found->y1 = prior.y + shift_y - height / 2;
    found->x2 = prior.x + shift_x + width / 2;
    found->y2 = prior.y + shift_y + height / 2;
}

static inline void edgeport_keypoints(const edgeport_head *head, const void *const *outputs,
                                      const edgeport_detection *found, edgeport_keypoint *points)
{
    const edgeport_level *level = &head->levels[found->level];
    const edgeport_prior prior = edgeport_prior_at(level, found->row);
    const edgeport_run extra = edgeport_view_at(head, outputs, &level->extra, found->row, level->anchors);
    int32_t k;
    for (k = 0; k < extra.count; k += head->extra.dimensions, points++) {
        const float x = edgeport_real_at(&extra, k + head->extra.y_first);
        const float y = edgeport_real_at(&extra, k + !head->extra.y_first);
        points->x = prior.x + prior.gain_x * (head->extra.scale * x + head->extra.shift);
        points->y = prior.y + prior.gain_y * (head->extra.scale * y + head->extra.shift);
        points->visibility =
            head->extra.dimensions == 3 ? edgeport_apply(head->extra.function, edgeport_real_at(&extra, k + 2)) : 1.0f;
    }
}

#endif
