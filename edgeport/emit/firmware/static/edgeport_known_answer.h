/* The self-test's inputs, and its check of the outputs. Both are stored in brief, to spare flash. */
#ifndef EDGEPORT_KNOWN_ANSWER_H
#define EDGEPORT_KNOWN_ANSWER_H

#include <stdbool.h>

#include "edgeport_values.h"

/* A sample with only every `step`th row and column kept. A cell has `cell_bytes`. */
typedef struct {
    const uint8_t *cells;
    uint32_t rows, columns, cell_bytes, step;
    bool takes_noise; /* False for types in which not every pattern of bits is a sensible value. */
} edgeport_question;

/* An output as the weighted sums of `runs` equal runs of its values, counted in steps of `unit` if they are floats. */
typedef struct {
    const uint32_t *sums;
    uint32_t runs, tolerance;
    float unit;
} edgeport_answer;

static inline uint32_t edgeport_adler32(const uint8_t *bytes, size_t count)
{
    uint32_t low = 1, high = 0;
    while (count--) {
        low += *bytes++;
        low -= low >= 65521 ? 65521 : 0;
        high += low;
        high -= high >= 65521 ? 65521 : 0;
    }
    return high << 16 | low;
}

static inline void edgeport_ask(const edgeport_question *question, bool noisy, uint8_t *input)
{
    const uint32_t kept_columns = (question->columns + question->step - 1) / question->step;
    uint32_t row, column, byte, index = 0;
    for (row = 0; row < question->rows; row++) {
        for (column = 0; column < question->columns; column++) {
            const uint32_t cell = row / question->step * kept_columns + column / question->step;
            for (byte = 0; byte < question->cell_bytes; byte++, index++) {
                const uint32_t noise = noisy && question->takes_noise ? index * index * 2654435761u >> 24 : 0;
                input[index] = (uint8_t)(question->cells[cell * question->cell_bytes + byte] ^ noise);
            }
        }
    }
}

static inline bool edgeport_is_answer(const edgeport_answer *answer, const edgeport_tensor *tensor, const void *output)
{
    uint32_t run, index = 0;
    for (run = 0; run < answer->runs; run++) {
        uint32_t sum = 0;
        for (; index < tensor->count * (run + 1) / answer->runs; index++) {
            int32_t steps = edgeport_stored(tensor, output, (int32_t)index);
            if (tensor->type == EDGEPORT_FLOAT32) {
                steps = (int32_t)rintf(edgeport_clip(edgeport_real(tensor, steps) / answer->unit, -1e6f, 1e6f));
            }
            sum += (uint32_t)steps * (1 + index % 7);
        }
        /* Unsigned sums wrap, so this one comparison covers both sides. */
        if (sum - answer->sums[run] + answer->tolerance > 2 * answer->tolerance) {
            return false;
        }
    }
    return true;
}

#endif
