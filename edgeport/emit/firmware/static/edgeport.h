/* Types that all models share. Every copy of this file is the same, and it defines no symbol. */
#ifndef EDGEPORT_H
#define EDGEPORT_H

#include <stddef.h>
#include <stdint.h>

/* The NPU needs 16 bytes. 32 keeps other data out of the arena's first cache line. */
#ifndef EDGEPORT_ALIGNED
#define EDGEPORT_ALIGNED __attribute__((aligned(32)))
#endif

typedef enum {
    EDGEPORT_OK = 0,
    EDGEPORT_ARENA_TOO_SMALL,
    EDGEPORT_MISALIGNED,
    EDGEPORT_NOT_INITIALISED,
    EDGEPORT_BAD_FRAME,
    EDGEPORT_MODEL_CORRUPT,
    EDGEPORT_RUNTIME_FAILED,
    EDGEPORT_NPU_FAILED,
    EDGEPORT_WRONG_ANSWER,
    EDGEPORT_BAD_WINDOW,
    EDGEPORT_BUSY,
    EDGEPORT_NOT_STARTED,
    EDGEPORT_NO_CYCLE_COUNTER
} edgeport_status;

typedef enum { EDGEPORT_INT8, EDGEPORT_UINT8, EDGEPORT_INT16, EDGEPORT_INT32, EDGEPORT_FLOAT32, EDGEPORT_OTHER } edgeport_type;

/* A model's input or output: real = scale * (stored - zero_point). */
typedef struct {
    edgeport_type type;
    uint32_t count;
    uint32_t bytes;
    float scale;
    int32_t zero_point;
} edgeport_tensor;

/* The arguments of one call of Arm's core driver, which reads them until the inference ends. */
typedef struct {
    struct ethosu_driver *driver;
    const void *payload;
    int payload_size;
    uint64_t addresses[3];
    size_t sizes[3];
} edgeport_job;

typedef enum {
    EDGEPORT_RGB888,
    EDGEPORT_RGB565,    /* The low byte first, as a uint16_t lies in memory. */
    EDGEPORT_RGB565_BE, /* The high byte first, as many cameras send it. */
    EDGEPORT_GREY,
    EDGEPORT_BGR888,
    EDGEPORT_RGB_PLANAR, /* All of red, then green, then blue. Each plane takes stride * height bytes. */
    EDGEPORT_YUYV,       /* Y, U, Y, V for each two pixels. Full-range BT.601, as in JPEG. */
    EDGEPORT_YUV420      /* I420: all of Y, then U, then V, those two at half the height and stride, rounded up. */
} edgeport_format;

typedef struct {
    const void *pixels;
    uint16_t width, height;
    uint32_t stride; /* Bytes from one row to the next, or 0 if rows have no gap. */
    edgeport_format format;
} edgeport_frame;

/* Where a frame lies in the model's input. A crop starts outside it: read `left` and `top` as int32_t. */
typedef struct {
    uint32_t left, top, width, height;
    uint32_t frame_width, frame_height;
} edgeport_placement;

/* A rectangle of a frame, in its pixels. */
typedef struct {
    uint16_t left, top, width, height;
} edgeport_window;

/* Where a window lies in the model's input, and in its frame. */
typedef struct {
    edgeport_placement in_input;
    edgeport_window in_frame;
} edgeport_window_placement;

typedef struct {
    float x1, y1, x2, y2; /* In the input's pixels, not clipped. An oriented box is given before its turn. */
    float angle;          /* Radians about the centre, from the x axis towards the y axis; 0 for upright boxes. */
    float score;
    uint32_t class_index;
    uint32_t level, row; /* The anchor that it came from. */
} edgeport_detection;

typedef struct {
    float x, y; /* In the input's pixels. */
    float visibility;
} edgeport_keypoint;

typedef struct {
    float score;
    uint32_t class_index;
} edgeport_class;

/* What went wrong, and what to do about it. */
static inline const char *edgeport_status_text(edgeport_status status)
{
    switch (status) {
    case EDGEPORT_OK:
        return "ok";
    case EDGEPORT_ARENA_TOO_SMALL:
        return "the arena is too small: use the size that the model's header gives for this init function";
    case EDGEPORT_MISALIGNED:
        return "the arena or the model is not aligned to 16 bytes: declare it EDGEPORT_ALIGNED";
    case EDGEPORT_NOT_INITIALISED:
        return "the session is not ready: call an init function, and check its result";
    case EDGEPORT_BAD_FRAME:
        return "the frame has no pixels, an unknown format, a stride shorter than a row, or an odd width in YUYV";
    case EDGEPORT_MODEL_CORRUPT:
        return "the model's bytes are not those that were built: flash it again, and check its section's address";
    case EDGEPORT_RUNTIME_FAILED:
        return "TensorFlow Lite Micro could not load the model: see its log, and try a larger arena";
    case EDGEPORT_NPU_FAILED:
        return "inference failed: check that --target is this NPU, that ethosu_init got the cache that the header "
               "names, and that the NPU can reach the model and the arena";
    case EDGEPORT_WRONG_ANSWER:
        return "the outputs are wrong: check ethosu_flush_dcache and ethosu_invalidate_dcache, the cache given to "
               "ethosu_init, and that nothing else writes to the arena";
    case EDGEPORT_BAD_WINDOW:
        return "the window is empty or leaves the frame, or the picture is too long and thin to crop: give a window "
               "inside the frame, nearer to the input's proportions";
    case EDGEPORT_BUSY:
        return "an inference is still running: call the model's invoke_wait first";
    case EDGEPORT_NOT_STARTED:
        return "there is no inference to wait for: call the model's invoke_start, and check its result";
    case EDGEPORT_NO_CYCLE_COUNTER:
        return "the cycle counter does not run, or its clock was given as 0: pass a function that reads a timer, and "
               "that timer's clock";
    }
    return "unknown status";
}

/* Move a point, such as a keypoint or an oriented box's corner, from the input's pixels to the frame's. */
static inline void edgeport_point_to_frame(const edgeport_placement *placement, float *x, float *y)
{
    *x = (*x - (float)(int32_t)placement->left) * (float)placement->frame_width / (float)placement->width;
    *y = (*y - (float)(int32_t)placement->top) * (float)placement->frame_height / (float)placement->height;
}

static inline float edgeport_clip(float value, float low, float high)
{
    return value > low ? (value < high ? value : high) : low;
}

/* Move an upright box to the frame's pixels, and clip it to the frame. Read its mask first. */
static inline void edgeport_box_to_frame(const edgeport_placement *placement, edgeport_detection *box)
{
    edgeport_point_to_frame(placement, &box->x1, &box->y1);
    edgeport_point_to_frame(placement, &box->x2, &box->y2);
    box->x1 = edgeport_clip(box->x1, 0.0f, (float)placement->frame_width);
    box->x2 = edgeport_clip(box->x2, 0.0f, (float)placement->frame_width);
    box->y1 = edgeport_clip(box->y1, 0.0f, (float)placement->frame_height);
    box->y2 = edgeport_clip(box->y2, 0.0f, (float)placement->frame_height);
}

/* The same two for a window. The results are in the whole frame's pixels, and a box is clipped to the window. */
static inline void edgeport_window_point_to_frame(const edgeport_window_placement *placement, float *x, float *y)
{
    edgeport_point_to_frame(&placement->in_input, x, y);
    *x += (float)placement->in_frame.left;
    *y += (float)placement->in_frame.top;
}

static inline void edgeport_window_box_to_frame(const edgeport_window_placement *placement, edgeport_detection *box)
{
    edgeport_box_to_frame(&placement->in_input, box);
    box->x1 += (float)placement->in_frame.left;
    box->x2 += (float)placement->in_frame.left;
    box->y1 += (float)placement->in_frame.top;
    box->y2 += (float)placement->in_frame.top;
}

#endif
