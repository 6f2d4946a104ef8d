/* A firmware written against the released API. It prints the detections in one raw RGB picture of 192x144. */
#include <stdio.h>
#include <stdlib.h>

#include "shapes_model.h"

static uint8_t arena[SHAPES_DIRECT_ARENA_SIZE] EDGEPORT_ALIGNED;
static uint8_t pixels[192 * 144 * 3];
static float grey[SHAPES_HEIGHT * SHAPES_WIDTH * SHAPES_CHANNELS];

static void require(edgeport_status status)
{
    if (status != EDGEPORT_OK) {
        puts(edgeport_status_text(status));
        exit(EXIT_FAILURE);
    }
}

int main(int count, char **arguments)
{
    shapes_session session;
    edgeport_placement placement;
    edgeport_detection found[SHAPES_MAX_DETECTIONS];
    edgeport_frame frame = {pixels, 192, 144, 0, EDGEPORT_RGB888};
    FILE *picture = fopen(arguments[count - 1], "rb");
    if (!picture || fread(pixels, sizeof pixels, 1, picture) != 1) return EXIT_FAILURE;

    require(shapes_init_direct(&session, arena, sizeof arena));
    require(shapes_self_test(&session));
    shapes_set_input(&session, SHAPES_INPUT_INDEX_IMAGES, grey);
    if (*(int8_t *)session.inputs[0] != SHAPES_INPUT_0_ZERO_POINT) return EXIT_FAILURE;

    require(shapes_preprocess(&frame, session.inputs[0], &placement));
    require(shapes_invoke(&session));
    const int steps = *(const int8_t *)session.outputs[0] - SHAPES_OUTPUT_0_ZERO_POINT;
    if (shapes_get_output(&session, 0, 0) != SHAPES_OUTPUT_0_SCALE * (float)steps) return EXIT_FAILURE;

    const size_t total = shapes_decode(session.outputs, SHAPES_SCORE, SHAPES_IOU, found, SHAPES_MAX_DETECTIONS);
    for (edgeport_detection *box = found; box < found + total; box++) {
        edgeport_box_to_frame(&placement, box);
        printf("%s %f %f %f %f %f\n", shapes_class_names[box->class_index], box->score, box->x1, box->y1, box->x2, box->y2);
    }
    return EXIT_SUCCESS;
}
