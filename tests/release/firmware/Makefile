EDGEPORT_MODELS := shapes
shapes_CONFIG := edgeport.toml
shapes_MODEL := $(ROOT)/models/shapes.onnx
shapes_SAMPLES := $(ROOT)/calib/shapes
shapes_TARGET := board.toml
shapes_COMMAND := convert
shapes_FLAGS := --flash-limit 1MiB
shapes_RUNTIME := direct
shapes_DEPENDS := vela.ini
include edgeport.mk

# The example's devices hand each command stream to the simulator.
DEVICES := $(ROOT)/examples/firmware/qemu
$(EDGEPORT_OUTPUT)/main: main.c $(EDGEPORT_SOURCES) $(EDGEPORT_HEADERS)
	$(CC) -std=c99 -Wall -Wextra -Werror $(EDGEPORT_INCLUDES) -I$(DEVICES) -I$(DEVICES)/.. \
	    main.c $(EDGEPORT_SOURCES) $(DEVICES)/devices.c -lm -o $@
