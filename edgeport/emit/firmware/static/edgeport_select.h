/* Choose a detector's detections: a threshold on stored integers, then greedy non-maximum suppression. */
#ifndef EDGEPORT_SELECT_H
#define EDGEPORT_SELECT_H

#include "edgeport_head.h"

/* Candidates held at once, at 16 bytes of stack each. More of them cost more passes, and never change the result. */
#ifndef EDGEPORT_CANDIDATES
#define EDGEPORT_CANDIDATES 64
#endif

typedef struct {
    float score;
    uint32_t class_index, level, row;
} edgeport_candidate;

/* The best candidates, in order, among those that come after `last`. */
typedef struct {
    edgeport_candidate items[EDGEPORT_CANDIDATES], last;
    size_t count;
} edgeport_batch;

static inline bool edgeport_precedes(const edgeport_candidate *a, const edgeport_candidate *b)
{
    if (a->score > b->score || a->score < b->score) {
        return a->score > b->score;
    }
    return a->level != b->level ? a->level < b->level : a->row < b->row;
}

static inline void edgeport_offer(edgeport_batch *batch, const edgeport_candidate *candidate)
{
    size_t at = batch->count;
    if (!edgeport_precedes(&batch->last, candidate)) {
        return;
    }
    for (; at > 0 && edgeport_precedes(candidate, &batch->items[at - 1]); at--) {
        if (at < EDGEPORT_CANDIDATES) {
            batch->items[at] = batch->items[at - 1];
        }
    }
    if (at < EDGEPORT_CANDIDATES) {
        batch->items[at] = *candidate;
        batch->count += batch->count < EDGEPORT_CANDIDATES;
    }
}

static inline float edgeport_power(float base, float exponent)
{
    base = base > 0.0f ? base : 0.0f;
    return exponent > 1.0f || exponent < 1.0f ? powf(base, exponent) : base;
}

/* The score of a class's probability and a stored objectness. */
static inline float edgeport_score(const edgeport_head *head, const edgeport_level *level, float probability,
                                   int32_t objectness)
{
    float object;
    if (!level->objectness.count) {
        return probability;
    }
    object = edgeport_apply(head->scores.objectness, edgeport_real(&head->tensors[level->objectness.output], objectness));
    return edgeport_power(probability, head->scores.class_power) * edgeport_power(object, head->scores.objectness_power);
}

/* The most that a stored class value can mean. Under a softmax, that depends on the others. */
static inline float edgeport_ceiling(const edgeport_head *head, const edgeport_level *level, int32_t stored)
{
    const float value = edgeport_real(&head->tensors[level->classes.output], stored);
    return head->scores.classes == EDGEPORT_SOFTMAX ? 1.0f : edgeport_apply(head->scores.classes, value);
}

/* The least stored class value, or objectness, that can score over `threshold` when the other is at its highest. */
static inline int32_t edgeport_floor(const edgeport_head *head, const edgeport_level *level, bool of_objectness,
                                     float threshold)
{
    const edgeport_type class_type = head->tensors[level->classes.output].type;
    const edgeport_type object_type = head->tensors[level->objectness.output].type;
    int32_t low = edgeport_lowest(of_objectness ? object_type : class_type);
    int32_t high = edgeport_highest(of_objectness ? object_type : class_type) + 1;
    while (low < high) {
        const int32_t middle = low + (int32_t)(((uint32_t)high - (uint32_t)low) / 2);
        const float probability = edgeport_ceiling(head, level, of_objectness ? edgeport_highest(class_type) : middle);
        if (edgeport_score(head, level, probability, of_objectness ? middle : edgeport_highest(object_type)) > threshold) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

/* Offer every anchor of a level whose best class scores over `threshold`. Most are refused before any exponential. */
static inline void edgeport_scan(const edgeport_head *head, const void *const *outputs, uint32_t index, float threshold,
                                 edgeport_batch *batch)
{
    const edgeport_level *level = &head->levels[index];
    const int32_t background = head->scores.background;
    const int32_t class_floor = edgeport_floor(head, level, false, threshold);
    const int32_t object_floor = level->objectness.count ? edgeport_floor(head, level, true, threshold) : 0;
    /* Under a softmax, a class must lead the background by the threshold's logit. The margin covers rounding. */
    const bool by_lead = head->scores.classes == EDGEPORT_SOFTMAX && background >= 0 && !level->objectness.count &&
                         threshold > 0.0f && threshold < 0.999f;
    const float lead = by_lead ? logf(threshold / (1.0f - threshold)) - 0.01f : 0.0f;
    edgeport_candidate candidate;
    candidate.level = index;
    for (candidate.row = 0; candidate.row < level->rows; candidate.row++) {
        const edgeport_run classes = edgeport_read(head, outputs, &level->classes, candidate.row, level->anchors);
        int32_t best, objectness = 0;
        float value, probability;
        if (level->objectness.count) {
            const edgeport_run run = edgeport_read(head, outputs, &level->objectness, candidate.row, level->anchors);
            objectness = edgeport_stored_at(&run, 0);
        }
        if (objectness < object_floor) {
            continue;
        }
        best = edgeport_largest(&classes, background);
        if (edgeport_stored_at(&classes, best) < class_floor) {
            continue;
        }
        value = edgeport_real_at(&classes, best);
        if (by_lead && value - edgeport_real_at(&classes, background) < lead) {
            continue;
        }
        if (head->scores.classes == EDGEPORT_SOFTMAX) {
            const edgeport_softmax softmax = edgeport_softmax_of(&classes);
            probability = expf(value - softmax.peak) / softmax.total;
        } else {
            probability = edgeport_apply(head->scores.classes, value);
        }
        candidate.score = edgeport_score(head, level, probability, objectness);
        candidate.class_index = (uint32_t)(best - (background >= 0 && best > background));
        if (level->label.count) {
            const edgeport_run run = edgeport_read(head, outputs, &level->label, candidate.row, level->anchors);
            const float label = rintf(edgeport_real_at(&run, 0));
            if (!(label >= 0.0f && label < (float)head->class_count)) {
                continue;
            }
            candidate.class_index = (uint32_t)label;
        }
        if (candidate.score > threshold) {
            edgeport_offer(batch, &candidate);
        }
    }
}

static inline float edgeport_upright_overlap(const edgeport_detection *a, const edgeport_detection *b)
{
    const float width = fmaxf(fminf(a->x2, b->x2) - fmaxf(a->x1, b->x1), 0.0f);
    const float height = fmaxf(fminf(a->y2, b->y2) - fmaxf(a->y1, b->y1), 0.0f);
    const float areas = (a->x2 - a->x1) * (a->y2 - a->y1) + (b->x2 - b->x1) * (b->y2 - b->y1);
    return width * height / fmaxf(areas - width * height, 1e-9f);
}

/* The covariance of a point drawn from an oriented box. */
typedef struct {
    float xx, yy, xy, determinant;
} edgeport_spread;

static inline edgeport_spread edgeport_spread_of(const edgeport_detection *box)
{
    const float along = (box->x2 - box->x1) * (box->x2 - box->x1) / 12 + 1e-9f;
    const float across = (box->y2 - box->y1) * (box->y2 - box->y1) / 12 + 1e-9f;
    const float cosine = cosf(box->angle), sine = sinf(box->angle);
    edgeport_spread spread;
    spread.xx = along * cosine * cosine + across * sine * sine;
    spread.yy = along * sine * sine + across * cosine * cosine;
    spread.xy = (along - across) * cosine * sine;
    spread.determinant = along * across;
    return spread;
}

/* ProbIoU: one minus the Hellinger distance between the two boxes' Gaussians. */
static inline float edgeport_oriented_overlap(const edgeport_detection *a, const edgeport_detection *b)
{
    const edgeport_spread p = edgeport_spread_of(a), q = edgeport_spread_of(b);
    const float xx = (p.xx + q.xx) / 2, yy = (p.yy + q.yy) / 2, xy = (p.xy + q.xy) / 2;
    const float dx = (b->x1 + b->x2 - a->x1 - a->x2) / 2, dy = (b->y1 + b->y2 - a->y1 - a->y2) / 2;
    const float determinant = fmaxf(xx * yy - xy * xy, 1e-18f);
    const float apart = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (8 * determinant);
    const float unlike = logf(determinant / sqrtf(p.determinant * q.determinant)) / 2;
    return 1.0f - sqrtf(1.0f - expf(-fmaxf(apart + unlike, 0.0f)));
}

/* Whether one of the `count` detections before `found[count]` has its class and overlaps it by more than `iou`. */
static inline bool edgeport_suppressed(const edgeport_head *head, const edgeport_detection *found, size_t count, float iou)
{
    const edgeport_detection *kept, *next = found + count;
    for (kept = found; kept < next; kept++) {
        if (kept->class_index == next->class_index &&
            (head->oriented ? edgeport_oriented_overlap(kept, next) : edgeport_upright_overlap(kept, next)) > iou) {
            return true;
        }
    }
    return false;
}

static inline size_t edgeport_select(const edgeport_head *head, const void *const *outputs, float score, float iou,
                                     edgeport_detection *found, size_t capacity)
{
    const edgeport_candidate before_all = {INFINITY, 0, 0, 0};
    edgeport_batch batch;
    size_t count = 0, at;
    uint32_t level;
    batch.last = before_all;
    do {
        batch.count = 0;
        for (level = 0; level < head->level_count; level++) {
            edgeport_scan(head, outputs, level, score, &batch);
        }
        for (at = 0; at < batch.count && count < capacity; at++) {
            batch.last = batch.items[at];
            found[count].score = batch.last.score;
            found[count].class_index = batch.last.class_index;
            found[count].level = batch.last.level;
            found[count].row = batch.last.row;
            edgeport_locate(head, outputs, &found[count]);
            count += !(head->suppress && edgeport_suppressed(head, found, count, iou));
        }
    } while (batch.count == EDGEPORT_CANDIDATES && count < capacity);
    return count;
}

#endif
