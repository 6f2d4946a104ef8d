#pragma once

#include "tensorflow/lite/schema/schema_generated.h"

namespace tflite {

class MicroInterpreter {
public:
    template <class Resolver>
    MicroInterpreter(const Model *, const Resolver &, uint8_t *arena, size_t) : input_{{arena}}, output_{{arena + 16}} {}

    TfLiteStatus AllocateTensors() { return puts("allocate") < 0 ? kTfLiteError : kTfLiteOk; }
    TfLiteStatus Invoke() { return puts("invoke") < 0 ? kTfLiteError : kTfLiteOk; }
    TfLiteTensor *input(size_t) { return &input_; }
    TfLiteTensor *output(size_t) { return &output_; }

private:
    TfLiteTensor input_, output_;
};

}  // namespace tflite
