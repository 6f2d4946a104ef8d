/* Find shapes in a camera's frames. On a board, call ethosu_init before this and write your own camera_capture. */
#include <stdio.h>
#include <stdlib.h>

#include "camera.h"
#include "shapes_model.h"

static uint8_t arena[SHAPES_DIRECT_ARENA_SIZE] EDGEPORT_ALIGNED __attribute__((section(".bss.NoInit.arena")));
static edgeport_detection found[SHAPES_MAX_DETECTIONS];

static void require(edgeport_status status, const char *step)
{
    if (status != EDGEPORT_OK) {
        printf("%s: %s\n", step, edgeport_status_text(status));
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    shapes_session session;
    edgeport_frame frame;
    edgeport_placement placement;

    require(shapes_init_direct(&session, arena, sizeof arena), "init");
    require(shapes_self_test(&session), "self-test");
    printf("self-test: ok\n");

    while (camera_capture(&frame)) {
        require(shapes_preprocess(&frame, session.inputs[0], &placement), "preprocess");
        require(shapes_invoke(&session), "invoke");
        const size_t count = shapes_decode(session.outputs, SHAPES_SCORE, SHAPES_IOU, found, SHAPES_MAX_DETECTIONS);
        printf("frame of %dx%d:\n", frame.width, frame.height);
        for (edgeport_detection *box = found; box < found + count; box++) {
            edgeport_box_to_frame(&placement, box);
            printf("  %-8s %.4f  %.2f %.2f %.2f %.2f\n", shapes_class_names[box->class_index], (double)box->score,
                   (double)box->x1, (double)box->y1, (double)box->x2, (double)box->y2);
        }
    }
    return EXIT_SUCCESS;
}
