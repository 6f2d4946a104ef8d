#ifndef CAMERA_H
#define CAMERA_H

#include <stdbool.h>

#include "edgeport.h"

/* Describe the next frame. Returns false when there are no more. */
bool camera_capture(edgeport_frame *frame);

#endif
