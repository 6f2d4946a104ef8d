/* Time a frame's steps on the board, and print them beside edgeport's estimates. */
#ifndef EDGEPORT_PROFILE_H
#define EDGEPORT_PROFILE_H

#include "edgeport.h"

typedef int (*edgeport_print)(const char *format, ...);

/* The Cortex-M's own cycle counter, DWT_CYCCNT, which this starts if it is not running. 0 on any other CPU. */
static inline uint32_t edgeport_dwt_cycles(void)
{
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
    volatile uint32_t *const demcr = (volatile uint32_t *)0xE000EDFCu, *const dwt = (volatile uint32_t *)0xE0001000u;
    const uint32_t trace_enable = 1u << 24, count_enable = 1;
    if (!(*demcr & trace_enable) || !(dwt[0] & count_enable)) {
        *demcr |= trace_enable;
        dwt[0xFB0 / 4] = 0xC5ACCE55u; /* The Cortex-M7 locks the DWT until it gets this key. */
        dwt[0] |= count_enable;
    }
    return dwt[1];
#else
    return 0;
#endif
}

static inline uint32_t edgeport_microseconds(float cycles, uint32_t hertz)
{
    return (uint32_t)edgeport_clip(cycles / (float)hertz * 1e6f + 0.5f, 0.0f, 1e9f);
}

/* Print the steps' cycles beside their estimates, in integers, since a small printf has no %f. */
static inline void edgeport_print_steps(edgeport_print print, uint32_t hertz, const uint32_t cycles[3],
                                        const uint32_t estimated_microseconds[3])
{
    static const char *const names[] = {"preprocess", "invoke", "decode", "total"};
    unsigned long measured[4] = {0}, estimated[4] = {0};
    int step;
    print("step        measured ms  estimated ms\n");
    for (step = 0; step < 4; step++) {
        if (step < 3) {
            measured[3] += measured[step] = edgeport_microseconds((float)cycles[step], hertz);
            estimated[3] += estimated[step] = estimated_microseconds[step];
        }
        print("%-10s %8lu.%03lu %9lu.%03lu\n", names[step], measured[step] / 1000, measured[step] % 1000,
              estimated[step] / 1000, estimated[step] % 1000);
    }
    if (measured[1] < estimated[1] / 4) {
        print("invoke is far below its estimate. The counter may stop while the CPU sleeps: pass a timer as `cycles`.\n");
    } else if (measured[3]) {
        const unsigned long tenths = (10000000 + measured[3] / 2) / measured[3];
        print("%lu.%lu frames per second\n", tenths / 10, tenths % 10);
    }
}

#endif
