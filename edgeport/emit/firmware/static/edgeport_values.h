/* Read and write tensors of any type. Like the other edgeport_*.h files, this is private to a model's own sources:
 * each model gets its own copy of the functions that it uses, so any two models link together. */
#ifndef EDGEPORT_VALUES_H
#define EDGEPORT_VALUES_H

#include <math.h>
#include <string.h>

#include "edgeport.h"
#include "edgeport_find.h"

typedef enum {
    EDGEPORT_NONE,
    EDGEPORT_SIGMOID,
    EDGEPORT_SIGMOID_SQUARED,
    EDGEPORT_TANH,
    EDGEPORT_EXP,
    EDGEPORT_SQUARE,
    EDGEPORT_SOFTMAX
} edgeport_function;

/* Values `step` elements apart in one tensor. */
typedef struct {
    const edgeport_tensor *tensor;
    const void *data;
    int32_t first, step, count;
} edgeport_run;

/* Turns a float's bits into an integer that sorts as the float does, and back. */
static inline int32_t edgeport_sortable(int32_t bits)
{
    return bits < 0 ? bits ^ INT32_MAX : bits;
}

/* The highest value that a type stores, as edgeport_stored gives it. */
static inline int32_t edgeport_highest(edgeport_type type)
{
    static const int32_t highest[] = {INT8_MAX, UINT8_MAX, INT16_MAX, INT32_MAX - 1, 0x7F7FFFFF, 0};
    return highest[type];
}

static inline int32_t edgeport_lowest(edgeport_type type)
{
    return type == EDGEPORT_UINT8 ? 0 : -edgeport_highest(type) - 1;
}

/* A value as an integer that sorts as the real value does, so that thresholds need no floating point. */
static inline int32_t edgeport_stored(const edgeport_tensor *tensor, const void *data, int32_t index)
{
    int32_t bits;
    switch (tensor->type) {
    case EDGEPORT_INT8:
        return ((const int8_t *)data)[index];
    case EDGEPORT_UINT8:
        return ((const uint8_t *)data)[index];
    case EDGEPORT_INT16:
        return ((const int16_t *)data)[index];
    default:
        memcpy(&bits, (const int32_t *)data + index, sizeof bits);
        return tensor->type == EDGEPORT_FLOAT32 ? edgeport_sortable(bits) : bits;
    }
}

static inline float edgeport_real(const edgeport_tensor *tensor, int32_t stored)
{
    float real;
    if (tensor->type != EDGEPORT_FLOAT32) {
        return ((float)stored - (float)tensor->zero_point) * tensor->scale;
    }
    stored = edgeport_sortable(stored);
    memcpy(&real, &stored, sizeof real);
    return real;
}

static inline int32_t edgeport_stored_at(const edgeport_run *run, int32_t k)
{
    return edgeport_stored(run->tensor, run->data, run->first + k * run->step);
}

static inline float edgeport_real_at(const edgeport_run *run, int32_t k)
{
    return edgeport_real(run->tensor, edgeport_stored_at(run, k));
}

/* Round half away from zero and saturate, as TFLite does. */
static inline void edgeport_store(const edgeport_tensor *tensor, void *data, uint32_t index, float real)
{
    const float steps = edgeport_clip(roundf(real / tensor->scale) + (float)tensor->zero_point,
                                      (float)edgeport_lowest(tensor->type), (float)edgeport_highest(tensor->type));
    switch (tensor->type) {
    case EDGEPORT_INT8:
        ((int8_t *)data)[index] = (int8_t)steps;
        break;
    case EDGEPORT_UINT8:
        ((uint8_t *)data)[index] = (uint8_t)steps;
        break;
    case EDGEPORT_INT16:
        ((int16_t *)data)[index] = (int16_t)steps;
        break;
    case EDGEPORT_INT32:
        ((int32_t *)data)[index] = steps < (float)INT32_MAX ? (int32_t)steps : INT32_MAX;
        break;
    default:
        ((float *)data)[index] = real;
    }
}

/* Copy a tensor's real values into another of the same shape, whose scale or type may differ. */
static inline void edgeport_carry(const edgeport_tensor *to, void *target, const edgeport_tensor *from, const void *source)
{
    uint32_t index;
    if (to->type == from->type && to->zero_point == from->zero_point && !(fabsf(to->scale - from->scale) > 0.0f)) {
        memcpy(target, source, to->bytes);
        return;
    }
    for (index = 0; index < to->count; index++) {
        edgeport_store(to, target, index, edgeport_real(from, edgeport_stored(from, source, (int32_t)index)));
    }
}

/* Every function but softmax, which needs a whole run. Those that give scores never fall as `value` rises. */
static inline float edgeport_apply(edgeport_function function, float value)
{
    float sigmoid;
    switch (function) {
    case EDGEPORT_SQUARE:
        return value * value;
    case EDGEPORT_TANH:
        return tanhf(value);
    case EDGEPORT_EXP:
        return expf(value < 30.0f ? value : 30.0f);
    case EDGEPORT_SIGMOID:
    case EDGEPORT_SIGMOID_SQUARED:
        sigmoid = 1.0f / (1.0f + expf(value > -80.0f ? -value : 80.0f));
        return function == EDGEPORT_SIGMOID ? sigmoid : sigmoid * sigmoid;
    default:
        return value;
    }
}

/* The first position from `k` on whose stored value is over `limit`, or the run's count. */
static inline int32_t edgeport_find(const edgeport_run *run, int32_t k, int32_t limit)
{
    const edgeport_type type = run->tensor->type;
    if (type == EDGEPORT_INT8 || type == EDGEPORT_UINT8) {
        const int32_t flip = type == EDGEPORT_INT8 ? 128 : 0;
        if (limit < -flip) {
            return k;
        }
        return edgeport_find_byte((const uint8_t *)run->data + run->first, run->step, k, run->count, (uint32_t)flip,
                                  (uint32_t)(limit < 255 - flip ? limit + flip : 255));
    }
    if (type == EDGEPORT_INT16) {
        const int16_t *values = (const int16_t *)run->data + run->first;
        while (k < run->count && values[k * run->step] <= limit) {
            k++;
        }
        return k;
    }
    while (k < run->count && edgeport_stored_at(run, k) <= limit) {
        k++;
    }
    return k;
}

/* The position of a run's first largest value, leaving out position `except`; -1 unless that value is over `limit`. */
static inline int32_t edgeport_largest(const edgeport_run *run, int32_t except, int32_t limit)
{
    int32_t k, best = -1;
    for (k = 0; (k = edgeport_find(run, k, limit)) < run->count; k++) {
        if (k != except) {
            limit = edgeport_stored_at(run, k);
            best = k;
        }
    }
    return best;
}

/* A run's softmax is exp(value - peak) / total. */
typedef struct {
    float peak, total, mean_index;
} edgeport_softmax;

static inline edgeport_softmax edgeport_softmax_of(const edgeport_run *run)
{
    edgeport_softmax softmax = {0.0f, 0.0f, 0.0f};
    int32_t k = edgeport_largest(run, -1, edgeport_stored_at(run, 0));
    softmax.peak = edgeport_real_at(run, k < 0 ? 0 : k);
    for (k = 0; k < run->count; k++) {
        const float power = expf(edgeport_real_at(run, k) - softmax.peak);
        softmax.total += power;
        softmax.mean_index += power * (float)k;
    }
    softmax.mean_index /= softmax.total;
    return softmax;
}

/* A classifier's best classes, best first. Returns how many were written. */
static inline size_t edgeport_classify(const edgeport_run *run, edgeport_function function, edgeport_class *best,
                                       size_t capacity)
{
    edgeport_softmax softmax = {0.0f, 1.0f, 0.0f};
    size_t count = 0, at;
    int32_t k;
    for (k = 0; k < run->count && capacity; k++) {
        int32_t stored;
        if (count == capacity) {
            k = edgeport_find(run, k, edgeport_stored_at(run, (int32_t)best[count - 1].class_index));
            if (k == run->count) {
                break;
            }
        }
        stored = edgeport_stored_at(run, k);
        for (at = count; at > 0 && edgeport_stored_at(run, (int32_t)best[at - 1].class_index) < stored; at--) {
            if (at < capacity) {
                best[at].class_index = best[at - 1].class_index;
            }
        }
        if (at < capacity) {
            best[at].class_index = (uint32_t)k;
            count += count < capacity;
        }
    }
    if (function == EDGEPORT_SOFTMAX) {
        softmax = edgeport_softmax_of(run);
    }
    for (at = 0; at < count; at++) {
        const float value = edgeport_real_at(run, (int32_t)best[at].class_index);
        best[at].score =
            function == EDGEPORT_SOFTMAX ? expf(value - softmax.peak) / softmax.total : edgeport_apply(function, value);
    }
    return count;
}

#endif
