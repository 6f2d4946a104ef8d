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

/* One pass over one level. The limits are stored values, so most anchors are refused before any floating point. */
typedef struct {
    const edgeport_head *head;
    const void *const *outputs;
    const edgeport_level *level;
    uint32_t index;
    float threshold;
    int32_t class_limit; /* A class's value must be over this. */
    edgeport_batch *batch;
} edgeport_pass;

/* Offer an anchor if its best class has a stored value over `limit`, and scores over the threshold. */
static inline void edgeport_consider(const edgeport_pass *pass, uint32_t row, int32_t limit)
{
    const edgeport_head *head = pass->head;
    const edgeport_level *level = pass->level;
    const edgeport_run classes = edgeport_view_at(head, pass->outputs, &level->classes, row, level->anchors);
    const int32_t background = head->scores.background, best = edgeport_largest(&classes, background, limit);
    edgeport_candidate candidate;
    int32_t objectness = 0;
    float probability;
    if (best < 0) {
        return;
    }
    if (level->objectness.count) {
        const edgeport_run run = edgeport_view_at(head, pass->outputs, &level->objectness, row, level->anchors);
        objectness = edgeport_stored_at(&run, 0);
    }
    if (head->scores.classes == EDGEPORT_SOFTMAX) {
        const edgeport_softmax softmax = edgeport_softmax_of(&classes);
        probability = expf(edgeport_real_at(&classes, best) - softmax.peak) / softmax.total;
    } else {
        probability = edgeport_apply(head->scores.classes, edgeport_real_at(&classes, best));
    }
    candidate.score = edgeport_score(head, level, probability, objectness);
    candidate.class_index = (uint32_t)(best - (background >= 0 && best > background));
    candidate.level = pass->index;
    candidate.row = row;
    if (level->label.count) {
        const edgeport_run run = edgeport_view_at(head, pass->outputs, &level->label, row, level->anchors);
        const float label = rintf(edgeport_real_at(&run, 0));
        if (!(label >= 0.0f && label < (float)head->class_count)) {
            return;
        }
        candidate.class_index = (uint32_t)label;
    }
    if (candidate.score > pass->threshold) {
        edgeport_offer(pass->batch, &candidate);
    }
}

/* Value k of one anchor, in each of the level's cells. */
static inline edgeport_run edgeport_across_cells(const edgeport_pass *pass, const edgeport_view *view, uint32_t anchor,
                                                 int32_t k)
{
    edgeport_run run = edgeport_view_at(pass->head, pass->outputs, view, anchor, pass->level->anchors);
    run.first += k * run.step;
    run.step = view->cell_step;
    run.count = (int32_t)(pass->level->rows / pass->level->anchors);
    return run;
}

/* With an objectness, that one value refuses most anchors. */
static inline void edgeport_scan_objectness(const edgeport_pass *pass)
{
    const edgeport_level *level = pass->level;
    const int32_t limit = edgeport_floor(pass->head, level, true, pass->threshold) - 1;
    uint32_t anchor;
    int32_t cell;
    for (anchor = 0; anchor < level->anchors; anchor++) {
        const edgeport_run cells = edgeport_across_cells(pass, &level->objectness, anchor, 0);
        for (cell = 0; (cell = edgeport_find(&cells, cell, limit)) < cells.count; cell++) {
            edgeport_consider(pass, (uint32_t)cell * level->anchors + anchor, pass->class_limit);
        }
    }
}

/* Under a softmax, a class must lead the background by the threshold's logit. The margins cover rounding. */
static inline void edgeport_scan_leads(const edgeport_pass *pass)
{
    const edgeport_level *level = pass->level;
    const int32_t background = pass->head->scores.background;
    const float lead = logf(pass->threshold / (1.0f - pass->threshold)) - 0.01f;
    uint32_t anchor, row;
    for (anchor = 0; anchor < level->anchors; anchor++) {
        edgeport_run classes = edgeport_view_at(pass->head, pass->outputs, &level->classes, anchor, level->anchors);
        const bool narrow = classes.tensor->type <= EDGEPORT_INT16;
        const int32_t steps = (int32_t)edgeport_clip(lead / classes.tensor->scale, -65536.0f, 65536.0f) - 2;
        for (row = anchor; row < level->rows; row += level->anchors, classes.first += level->classes.cell_step) {
            int32_t limit = pass->class_limit;
            if (narrow) {
                limit = edgeport_stored_at(&classes, background) + steps;
            } else if (classes.tensor->type == EDGEPORT_FLOAT32) {
                const float least = edgeport_real_at(&classes, background) + lead;
                limit = edgeport_stored(classes.tensor, &least, 0);
                limit -= limit > INT32_MIN;
            }
            if (edgeport_find(&classes, background == 0, limit) < classes.count) {
                edgeport_consider(pass, row, limit);
            }
        }
    }
}

/* Where the class values of all anchors lie together, they are searched as one run. */
static inline void edgeport_scan_together(const edgeport_pass *pass)
{
    const int32_t count = pass->level->classes.count;
    edgeport_run all = edgeport_view_at(pass->head, pass->outputs, &pass->level->classes, 0, 1);
    int32_t k;
    all.count *= (int32_t)pass->level->rows;
    for (k = 0; (k = edgeport_find(&all, k, pass->class_limit)) < all.count; k = (k / count + 1) * count) {
        edgeport_consider(pass, (uint32_t)(k / count), pass->class_limit);
    }
}

/* Anchor by anchor, where each has a long run of classes between its other values. */
static inline void edgeport_scan_anchors(const edgeport_pass *pass)
{
    const edgeport_level *level = pass->level;
    uint32_t anchor, row;
    for (anchor = 0; anchor < level->anchors; anchor++) {
        edgeport_run classes = edgeport_view_at(pass->head, pass->outputs, &level->classes, anchor, level->anchors);
        for (row = anchor; row < level->rows; row += level->anchors, classes.first += level->classes.cell_step) {
            if (edgeport_find(&classes, 0, pass->class_limit) < classes.count) {
                edgeport_consider(pass, row, pass->class_limit);
            }
        }
    }
}

/* Class by class, where there are few or channels come first. An anchor is taken at its first class over the limit. */
static inline void edgeport_scan_classes(const edgeport_pass *pass)
{
    const edgeport_level *level = pass->level;
    uint32_t anchor;
    int32_t k, cell;
    for (anchor = 0; anchor < level->anchors; anchor++) {
        edgeport_run cells = edgeport_across_cells(pass, &level->classes, anchor, 0);
        for (k = 0; k < level->classes.count; k++, cells.first += level->classes.value_step) {
            for (cell = 0; (cell = edgeport_find(&cells, cell, pass->class_limit)) < cells.count; cell++) {
                const uint32_t row = (uint32_t)cell * level->anchors + anchor;
                const edgeport_run classes =
                    edgeport_view_at(pass->head, pass->outputs, &level->classes, row, level->anchors);
                if (edgeport_find(&classes, 0, pass->class_limit) == k) {
                    edgeport_consider(pass, row, pass->class_limit);
                }
            }
        }
    }
}

/* Offer every anchor of a level whose best class scores over `threshold`, reading them in the order that is fastest. */
static inline void edgeport_scan(const edgeport_head *head, const void *const *outputs, uint32_t index, float threshold,
                                 edgeport_batch *batch)
{
    const edgeport_level *level = &head->levels[index];
    const edgeport_view *view = &level->classes;
    const edgeport_pass pass = {
        head, outputs, level, index, threshold, edgeport_floor(head, level, false, threshold) - 1, batch};
    if (level->objectness.count) {
        edgeport_scan_objectness(&pass);
    } else if (head->scores.classes == EDGEPORT_SOFTMAX && head->scores.background >= 0 && threshold > 0.0f &&
               threshold < 0.999f) {
        edgeport_scan_leads(&pass);
    } else if (view->value_step == 1 && view->cell_step == view->count * (int32_t)level->anchors &&
               (level->anchors == 1 || view->anchor_step == view->count)) {
        edgeport_scan_together(&pass);
    } else if (view->value_step == 1 && view->count >= 16) {
        edgeport_scan_anchors(&pass);
    } else {
        edgeport_scan_classes(&pass);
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
