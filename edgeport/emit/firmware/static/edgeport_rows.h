/* What edgeport_picture.h hands to the row kernels, in edgeport_rows_helium.h or edgeport_rows_plain.h. */
#ifndef EDGEPORT_ROWS_H
#define EDGEPORT_ROWS_H

#include <stdbool.h>
#include <string.h>

#include "edgeport.h"

/* Define EDGEPORT_NO_HELIUM to keep to plain C on a core that has Helium (MVE). */
#if defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN) && !defined(EDGEPORT_NO_HELIUM)
#define EDGEPORT_LANES 8
#else
#define EDGEPORT_LANES 1
#endif

/* The kernels are specialised by inlining constant arguments, which -Os would not do unasked. Without optimisation,
 * inlining would only multiply the code and the stack. */
#ifdef __OPTIMIZE__
#define EDGEPORT_SPECIALISED static inline __attribute__((always_inline))
#else
#define EDGEPORT_SPECIALISED static inline
#endif

/* Up to this sum of weights, the blend fits 16 bits, and the kernels do twice as much in an instruction. */
#define EDGEPORT_NARROW 128

/* Full-range BT.601 (JFIF) in Q14: what U and V, less 128, add to Y. */
enum { EDGEPORT_V_RED = 22970, EDGEPORT_U_GREEN = -5638, EDGEPORT_V_GREEN = -11700, EDGEPORT_U_BLUE = 29032 };
/* BT.601 luma in Q16, as Pillow has it. */
enum { EDGEPORT_RED_LUMA = 19595, EDGEPORT_GREEN_LUMA = 38470, EDGEPORT_BLUE_LUMA = 7471 };

typedef enum {
    EDGEPORT_FROM_BYTES, /* A byte for each of red, green and blue. */
    EDGEPORT_FROM_LUMA,  /* One byte, for a grey input. */
    EDGEPORT_FROM_565,
    EDGEPORT_FROM_565_BE,
    EDGEPORT_FROM_YUV
} edgeport_encoding;

/* One row of a frame: where it has red, green and blue, or Y, U and V. RGB565 uses only the first. */
typedef struct {
    const uint8_t *planes[3];
} edgeport_row;

/* For each of EDGEPORT_LANES target pixels: the byte offset of its left source pixel, and the weights of both. */
typedef struct {
    uint16_t right[EDGEPORT_LANES], left[EDGEPORT_LANES], offset[EDGEPORT_LANES];
} edgeport_columns;

/* Bilinear interpolation of one target row: each value is (weighted sum + whole / 2) / whole, exclusive-or `flip`. */
typedef struct {
    edgeport_row upper, lower;
    uint32_t up, down; /* The two rows' weights. */
    const edgeport_columns *columns, *end;
    edgeport_encoding encoding;
    uint32_t next;                      /* Bytes from the left source pixel to the right one; 0 if there is only one. */
    uint32_t chroma_shift, chroma_mask; /* U and V lie at (offset >> chroma_shift) & chroma_mask. */
    uint32_t whole;                     /* The sum of the four weights. */
    uint32_t reciprocal, shift;         /* 2^(32 + shift) / whole, rounded up. */
} edgeport_blend;

#endif
