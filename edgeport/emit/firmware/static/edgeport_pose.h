/* One person's keypoints from heat maps, with or without MoveNet's centre, regression and offsets. */
#ifndef EDGEPORT_POSE_H
#define EDGEPORT_POSE_H

#include <stdbool.h>

#include "edgeport_values.h"

/* Channel k of a cell is element cell * cell_step + k * value_step of an output. */
typedef struct {
    int32_t output, cell_step, value_step;
} edgeport_map;

typedef struct {
    const edgeport_tensor *tensors;
    int32_t rows, columns, point_count;
    float stride_y, stride_x, shift;
    edgeport_function function;
    edgeport_map heat;
    bool guided; /* Whether the rest is set. */
    edgeport_map centre, regression, offsets;
    bool y_first;
    float distance_bias;
} edgeport_pose_head;

/* One channel's value for every cell. */
static inline edgeport_run edgeport_channel(const edgeport_pose_head *head, const void *const *outputs,
                                            const edgeport_map *map, int32_t channel)
{
    const edgeport_run run = {&head->tensors[map->output], outputs[map->output], channel * map->value_step,
                              map->cell_step, head->rows * head->columns};
    return run;
}

/* A cell's position, moved by a keypoint's pair of values there. */
static inline edgeport_keypoint edgeport_moved(const edgeport_pose_head *head, const void *const *outputs,
                                               const edgeport_map *map, int32_t cell, int32_t point)
{
    edgeport_keypoint moved = {(float)(cell % head->columns), (float)(cell / head->columns), 0.0f};
    if (head->guided) {
        const edgeport_run x = edgeport_channel(head, outputs, map, 2 * point + head->y_first);
        const edgeport_run y = edgeport_channel(head, outputs, map, 2 * point + !head->y_first);
        moved.x += edgeport_real_at(&x, cell);
        moved.y += edgeport_real_at(&y, cell);
    }
    return moved;
}

static inline float edgeport_weighted(const edgeport_pose_head *head, const edgeport_run *heat, int32_t cell, float x,
                                      float y)
{
    const float across = (float)(cell % head->columns) - x, down = (float)(cell / head->columns) - y;
    return edgeport_apply(head->function, edgeport_real_at(heat, cell)) /
           (sqrtf(across * across + down * down) + head->distance_bias);
}

/* The cell with the most confidence / (distance from x, y + bias); of cells that tie, the first.
 *
 * The search goes outwards from x, y in square rings. A confidence is at most 1, so it can stop at the ring in which
 * even that would not win. With a clear peak nearby, that is the second or third. */
static inline int32_t edgeport_nearest_peak(const edgeport_pose_head *head, const edgeport_run *heat, float x, float y)
{
    const int32_t column = (int32_t)(edgeport_clip(x, 0.0f, (float)(head->columns - 1)) + 0.5f);
    const int32_t row = (int32_t)(edgeport_clip(y, 0.0f, (float)(head->rows - 1)) + 0.5f);
    const int32_t rings = head->rows > head->columns ? head->rows : head->columns;
    int32_t best = row * head->columns + column, ring, down, across;
    int32_t lowest = edgeport_lowest(heat->tensor->type); /* No stored value up to this can win any more. */
    float most = edgeport_weighted(head, heat, best, x, y);
    for (ring = 1; ring < rings; ring++) {
        const float needed = most * ((float)ring - 0.5f + head->distance_bias);
        if (needed > 1.0f) {
            break;
        }
        if (heat->tensor->type != EDGEPORT_FLOAT32 && needed > 0.0f) {
            const float real = head->function == EDGEPORT_SIGMOID ? logf(needed / (1.001f - needed)) : needed;
            lowest = (int32_t)edgeport_clip(real / heat->tensor->scale, -1e6f, 1e6f) + heat->tensor->zero_point - 2;
        }
        for (down = row - ring < 0 ? -row : -ring; down <= ring && row + down < head->rows; down++) {
            const int32_t step = down == -ring || down == ring ? 1 : 2 * ring;
            for (across = column - ring; across <= column + ring; across += step) {
                const int32_t cell = (row + down) * head->columns + across;
                if (across >= 0 && across < head->columns && edgeport_stored_at(heat, cell) > lowest) {
                    const float weighted = edgeport_weighted(head, heat, cell, x, y);
                    if (weighted > most || (weighted >= most && cell < best)) {
                        most = weighted;
                        best = cell;
                    }
                }
            }
        }
    }
    return best;
}

/* Returns the mean visibility. */
static inline float edgeport_pose(const edgeport_pose_head *head, const void *const *outputs, edgeport_keypoint *points)
{
    float total = 0.0f;
    int32_t point, centre = 0;
    if (head->guided) {
        const edgeport_run centres = edgeport_channel(head, outputs, &head->centre, 0);
        centre = edgeport_nearest_peak(head, &centres, (float)(head->columns / 2), (float)(head->rows / 2));
    }
    for (point = 0; point < head->point_count; point++) {
        const edgeport_run heat = edgeport_channel(head, outputs, &head->heat, point);
        edgeport_keypoint found;
        int32_t peak;
        if (head->guided) {
            found = edgeport_moved(head, outputs, &head->regression, centre, point);
            peak = edgeport_nearest_peak(head, &heat, found.x, found.y);
        } else {
            peak = edgeport_largest(&heat, -1, edgeport_stored_at(&heat, 0));
            peak = peak < 0 ? 0 : peak;
        }
        found = edgeport_moved(head, outputs, &head->offsets, peak, point);
        points[point].x = (found.x + head->shift) * head->stride_x;
        points[point].y = (found.y + head->shift) * head->stride_y;
        points[point].visibility = edgeport_apply(head->function, edgeport_real_at(&heat, peak));
        total += points[point].visibility;
    }
    return total / (float)head->point_count;
}

#endif
