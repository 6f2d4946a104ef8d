/* A segmenter's class map: enlarge its grid of scores to the input's size, and take each pixel's best class.
 *
 * The enlarged scores are never stored. Pixels are taken in blocks that blend the same few cells, and only the classes
 * that can win in a block are blended. In most blocks that is one class, and nothing is blended at all. */
#ifndef EDGEPORT_SEGMENT_H
#define EDGEPORT_SEGMENT_H

#include "edgeport_values.h"

#define EDGEPORT_NO_CLASS 255

/* A cell holds a score for each class; one score, which is class 1 over a threshold; or the class's number. */
typedef enum { EDGEPORT_CELL_SCORES, EDGEPORT_CELL_BINARY, EDGEPORT_CELL_LABELS } edgeport_cell_coding;

/* Along one axis, a run of pixels that blend the same cells. */
typedef struct {
    uint16_t pixel, pixel_count, cell, cell_count;
} edgeport_span;

typedef struct {
    const edgeport_span *spans;
    int32_t span_count;
    const float *weights; /* `taps` for each pixel, from its span's first cell on. */
    int32_t taps;
} edgeport_enlargement;

typedef struct {
    const edgeport_tensor *tensor;
    edgeport_cell_coding coding;
    int32_t class_count;
    float threshold; /* In stored units. */
    int32_t columns, cell_step, value_step;
    edgeport_enlargement down, across;
} edgeport_segmenter;

/* A class's score in stored units. In a binary mask, the threshold is class 0's score. */
static inline __attribute__((always_inline)) float edgeport_cell_score(const edgeport_segmenter *head, const void *data,
                                                                       int32_t cell, int32_t class_index)
{
    const int binary = head->coding == EDGEPORT_CELL_BINARY;
    const int32_t index = cell * head->cell_step + (binary ? 0 : class_index * head->value_step);
    if (binary && class_index == 0) {
        return head->threshold;
    }
    if (head->tensor->type == EDGEPORT_FLOAT32) {
        return ((const float *)data)[index];
    }
    return (float)edgeport_stored(head->tensor, data, index);
}

/* A cell's best class; of classes that tie, the first. */
static inline __attribute__((always_inline)) int32_t edgeport_cell_class(const edgeport_segmenter *head,
                                                                         const void *data, int32_t cell)
{
    const int32_t first = cell * head->cell_step;
    int32_t k, best = 0, highest = edgeport_stored(head->tensor, data, first);
    if (head->coding == EDGEPORT_CELL_LABELS) {
        return (int32_t)(edgeport_real(head->tensor, highest) + 0.5f);
    }
    if (head->coding == EDGEPORT_CELL_BINARY) {
        return edgeport_cell_score(head, data, cell, 1) > head->threshold;
    }
    for (k = 1; k < head->class_count; k++) {
        const int32_t stored = edgeport_stored(head->tensor, data, first + k * head->value_step);
        if (stored > highest) {
            highest = stored;
            best = k;
        }
    }
    return best;
}

/* The best class of each cell in one row of the grid. */
static inline void edgeport_row_classes(const edgeport_segmenter *head, const void *data, int32_t row, uint8_t *classes)
{
    int32_t column;
    for (column = 0; column < head->columns; column++) {
        classes[column] = (uint8_t)edgeport_cell_class(head, data, row * head->columns + column);
    }
}

/* The classes of the last few rows of the grid are kept in turn, in `down.taps` rows of `recent`. */
static inline uint8_t *edgeport_recent_row(const edgeport_segmenter *head, uint8_t *recent, int32_t row)
{
    return recent + (uint32_t)row % (uint32_t)head->down.taps * (uint32_t)head->columns;
}

/* List the classes that can win in a block, in order: `leader`, and those that beat it in one of the block's cells.
 * A blend of cells in all of which a class loses to `leader` loses too. Returns how many there are. */
static inline int32_t edgeport_rivals(const edgeport_segmenter *head, const void *data, const edgeport_span *down,
                                      const edgeport_span *across, uint8_t *recent, int32_t leader, uint8_t *rivals)
{
    int32_t row, column, k, count = 0;
    int any = 0;
    for (row = 0; row < down->cell_count; row++) {
        for (column = row == 0; column < across->cell_count; column++) {
            const int32_t cell = (down->cell + row) * head->columns + across->cell + column;
            float lead;
            if (edgeport_recent_row(head, recent, down->cell + row)[across->cell + column] == leader) {
                continue;
            }
            if (!any) {
                memset(rivals, 0, (size_t)head->class_count);
                any = 1;
            }
            lead = edgeport_cell_score(head, data, cell, leader);
            for (k = 0; k < head->class_count; k++) {
                rivals[k] |= edgeport_cell_score(head, data, cell, k) >= lead;
            }
        }
    }
    for (k = 0; any && k < head->class_count; k++) {
        if (rivals[k]) {
            rivals[count++] = (uint8_t)k;
        }
    }
    return any ? count : 1;
}

/* One row of a block's pixels. `work` has room for the span's cells and then for its pixels. */
static inline void edgeport_blend_classes(const edgeport_segmenter *head, const void *data, const edgeport_span *down,
                                          const edgeport_span *across, int32_t y, const uint8_t *rivals, int32_t count,
                                          float *work, uint8_t *classes)
{
    const float *const row_weights = head->down.weights + y * head->down.taps;
    float *const highest = work + head->across.taps;
    int32_t rival, row, column, x;
    for (rival = 0; rival < count; rival++) {
        const float *weights = head->across.weights + across->pixel * head->across.taps;
        const uint8_t class_index = rivals[rival];
        for (column = 0; column < head->across.taps; column++) {
            work[column] = 0.0f;
            for (row = 0; row < down->cell_count && column < across->cell_count; row++) {
                const int32_t cell = (down->cell + row) * head->columns + across->cell + column;
                work[column] += row_weights[row] * edgeport_cell_score(head, data, cell, class_index);
            }
        }
        for (x = 0; x < across->pixel_count; x++, weights += head->across.taps) {
            float score = weights[0] * work[0];
            for (column = 1; column < head->across.taps; column++) {
                score += weights[column] * work[column];
            }
            if (rival == 0 || score > highest[x]) {
                highest[x] = score;
                classes[x] = class_index;
            }
        }
    }
}

/* The rows of `class_map` start `row_step` bytes apart. */
static inline void edgeport_segment(const edgeport_segmenter *head, const void *data, uint8_t *recent, uint8_t *rivals,
                                    float *work, uint8_t *class_map, int32_t row_step)
{
    const edgeport_span *down, *across;
    int32_t y, row = 0;
    for (down = head->down.spans; down != head->down.spans + head->down.span_count; down++) {
        for (; row < down->cell + down->cell_count; row++) {
            edgeport_row_classes(head, data, row, edgeport_recent_row(head, recent, row));
        }
        for (across = head->across.spans; across != head->across.spans + head->across.span_count; across++) {
            const int32_t leader = edgeport_recent_row(head, recent, down->cell)[across->cell];
            const int32_t count = edgeport_rivals(head, data, down, across, recent, leader, rivals);
            for (y = down->pixel; y < down->pixel + down->pixel_count; y++) {
                uint8_t *const classes = class_map + y * row_step + across->pixel;
                if (count == 1) {
                    memset(classes, leader, across->pixel_count);
                } else {
                    edgeport_blend_classes(head, data, down, across, y, rivals, count, work, classes);
                }
            }
        }
    }
}

/* The input's pixel under the centre of one of the frame's, along one axis. */
static inline int32_t edgeport_pixel_under(uint32_t pixel, uint32_t frame_length, uint32_t start, uint32_t length)
{
    return (int32_t)start + (int32_t)((2 * pixel + 1) * length / (2 * frame_length));
}

static inline void edgeport_map_to_frame(const uint8_t *class_map, int32_t height, int32_t width,
                                         const edgeport_placement *placement, uint8_t *in_frame)
{
    uint32_t x, y;
    int32_t above = 0;
    for (y = 0; y < placement->frame_height; y++, in_frame += placement->frame_width) {
        const int32_t row = edgeport_pixel_under(y, placement->frame_height, placement->top, placement->height);
        if (y && row == above) {
            memcpy(in_frame, in_frame - placement->frame_width, placement->frame_width);
            continue;
        }
        for (x = 0; x < placement->frame_width; x++) {
            const int32_t column = edgeport_pixel_under(x, placement->frame_width, placement->left, placement->width);
            const int inside = row >= 0 && row < height && column >= 0 && column < width;
            in_frame[x] = inside ? class_map[row * width + column] : EDGEPORT_NO_CLASS;
        }
        above = row;
    }
}

#endif
