# `make` converts the model and builds the firmware. `make run` boots it in QEMU and shows it some pictures.
EDGEPORT ?= edgeport
PYTHON ?= python3
BUILD ?= build
PICTURES ?= ../../calib/shapes/images/000.jpg ../../calib/shapes/images/001.jpg

EDGEPORT_OUTPUT := $(BUILD)/edgeport
EDGEPORT_MODELS := shapes
shapes_CONFIG := edgeport.toml
shapes_RUNTIME := direct

# A repository of your own keeps a copy of this file, from `edgeport fragment make -o .`
include ../../edgeport/emit/firmware/static/edgeport.mk

CC := arm-none-eabi-gcc
CFLAGS := -mcpu=cortex-m55 -mfloat-abi=hard -std=c99 -O2 -Wall -Wextra -Wconversion -Werror
CPPFLAGS := -I. -Iqemu $(EDGEPORT_INCLUDES) -DSHAPES_MODEL_SECTION='"nn_model"'
LDFLAGS := -T qemu/an547.ld -nostartfiles --specs=rdimon.specs -Wl,--gc-sections
OBJECTS := $(addprefix $(BUILD)/,main.o qemu/startup.o qemu/devices.o) $(EDGEPORT_SOURCES:.c=.o)

$(BUILD)/firmware.elf: $(OBJECTS) qemu/an547.ld
	$(CC) $(CFLAGS) $(LDFLAGS) $(OBJECTS) -lm -o $@

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) -c $< -o $@

$(OBJECTS): $(EDGEPORT_HEADERS) camera.h qemu/ethosu_driver.h

.PHONY: run clean
run: $(BUILD)/firmware.elf
	@$(PYTHON) qemu/boot.py $< $(PICTURES)

clean:
	rm -rf $(BUILD)
