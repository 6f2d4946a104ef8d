// Just enough of TensorFlow Lite Micro's interface to build generated code. It prints what it is asked to do.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };

struct TfLiteTensor {
    union {
        void *data;
    } data;
};

namespace tflite {

struct Model;

inline const Model *GetModel(const void *bytes) { return static_cast<const Model *>(bytes); }

}  // namespace tflite
