# `make model` for a firmware repository. Name each model and its settings, then include this file:
#
#     EDGEPORT_MODELS := detector
#     detector_MODEL := models/detector.onnx
#     detector_SAMPLES := calib/detector
#     detector_TARGET := himax-we2
#     include edgeport.mk
#
# Optional, for each NAME:
#     NAME_CONFIG   an edgeport.toml, which may name the model and all the rest
#     NAME_FLAGS    more options, as the shell would read them
#     NAME_COMMAND  convert (the default), or compile for a model that is int8 already
#     NAME_RUNTIME  tflm (the default), or direct for Arm's driver with no interpreter
#     NAME_DEPENDS  prerequisites, such as a model that another rule makes
# A path may hold any character. As everywhere in Make, write $ as $$ and # as \#.
#
# This defines NAME_SOURCES, NAME_HEADER and NAME_INCLUDE for your own rules, and EDGEPORT_SOURCES, EDGEPORT_HEADERS
# and EDGEPORT_INCLUDES for all the models together. Your default goal stays as it is.

EDGEPORT ?= edgeport
EDGEPORT_OUTPUT ?= build/edgeport

ifeq ($(strip $(EDGEPORT_MODELS)),)
$(error Set EDGEPORT_MODELS to a name for each model, before you include edgeport.mk)
endif
ifneq ($(words $(EDGEPORT_OUTPUT)),1)
$(error Make cannot build in a folder with a space in its name: give EDGEPORT_OUTPUT a relative path)
endif

edgeport_quote = '$(subst ','\'',$1)'
edgeport_option = $(if $2,$1=$(call edgeport_quote,$2))
edgeport_arguments = $(or $($1_COMMAND),convert) $(call edgeport_option,--config,$($1_CONFIG)) \
    $(call edgeport_option,--calib,$($1_SAMPLES)) $(call edgeport_option,--target,$($1_TARGET)) $($1_FLAGS)
edgeport_model = $(if $($1_MODEL),-- $(call edgeport_quote,$($1_MODEL)))
edgeport_missing = $(filter-out $(wildcard $1),$1)

# The stamp's name is a digest of the settings and of every input file, so any change asks for a stamp that is not
# there. That sees what prerequisites cannot: a removed sample, a new option, a path with a space. The stamp lists
# the files that were made and is no newer than they are. All sources hang on it, so one conversion serves all jobs.
define edgeport_rules
$$(if $$($1_MODEL)$$($1_CONFIG),,$$(error Set $1_MODEL or $1_CONFIG, before you include edgeport.mk))
$$(if $$(filter tflm direct,$$(or $$($1_RUNTIME),tflm)),,$$(error $1_RUNTIME must be tflm or direct))
$1_FOLDER := $$(EDGEPORT_OUTPUT)/$1
$1_FINGERPRINT := $$(shell $$(EDGEPORT) fingerprint $1 $$($1_FOLDER) -- $$(call edgeport_arguments,$1) $$(call edgeport_model,$1))
$$(if $$($1_FINGERPRINT),,$$(error Cannot run $$(EDGEPORT): install edgeport, or set EDGEPORT to its path))
$1_STAMP := $$($1_FOLDER)/$$(word 2,$$($1_FINGERPRINT)).stamp
$1_INCLUDE := $$($1_FOLDER)/firmware
$1_STEM := $$($1_INCLUDE)/$$(word 1,$$($1_FINGERPRINT))
$1_HEADER := $$($1_STEM)_model.h
$1_SOURCES := $$(addprefix $$($1_STEM)_,model.c data.c self_test.c $$(if $$(filter direct,$$($1_RUNTIME)),direct.c,tflm.cc))

model: $$($1_STAMP)
$$($1_SOURCES) $$($1_HEADER): $$($1_STAMP) ;
$$($1_STAMP): $$($1_DEPENDS) $$(if $$(call edgeport_missing,$$(shell cat $$($1_STAMP) 2>/dev/null)),edgeport-again)
	@rm -f $$($1_FOLDER)/*.stamp
	$$(EDGEPORT) $$(call edgeport_arguments,$1) --firmware --name $1 -o $$($1_FOLDER) $$(call edgeport_model,$1)
	@find $$($1_FOLDER) -name '*.tflite' -o -name '*.[ch]' -o -name '*.cc' -o -name '*.py' > $$@
	@touch -r $$($1_FOLDER)/$1_int8.tflite $$@
endef

edgeport_goal := $(.DEFAULT_GOAL)
.PHONY: model edgeport-again
$(foreach name,$(EDGEPORT_MODELS),$(eval $(call edgeport_rules,$(name))))
.DEFAULT_GOAL := $(edgeport_goal)

EDGEPORT_SOURCES := $(foreach name,$(EDGEPORT_MODELS),$($(name)_SOURCES))
EDGEPORT_HEADERS := $(foreach name,$(EDGEPORT_MODELS),$($(name)_HEADER))
EDGEPORT_INCLUDES := $(foreach name,$(EDGEPORT_MODELS),-I$($(name)_INCLUDE))
