#pragma once

#include "tensorflow/lite/schema/schema_generated.h"

namespace tflite {

template <unsigned Room>
class MicroMutableOpResolver {
public:
    TfLiteStatus AddDequantize() { return Add("DEQUANTIZE"); }
    TfLiteStatus AddEthosU() { return Add("ethos-u"); }
    TfLiteStatus AddFloor() { return Add("FLOOR"); }
    TfLiteStatus AddQuantize() { return Add("QUANTIZE"); }

private:
    TfLiteStatus Add(const char *name)
    {
        printf("%s %u/%u\n", name, ++count_, Room);
        return count_ <= Room ? kTfLiteOk : kTfLiteError;
    }

    unsigned count_ = 0;
};

}  // namespace tflite
