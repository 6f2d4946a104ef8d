# A static library of a model's sources, converted again whenever an input changes:
#
#     include(edgeport.cmake)
#     edgeport_add_model(detector MODEL models/detector.onnx SAMPLES calib/detector TARGET himax-we2)
#     target_link_libraries(detector PRIVATE tflm)     # Whatever has the headers of TFLM, or of the driver
#     target_link_libraries(firmware PRIVATE detector)
#
# Optional:
#     CONFIG   an edgeport.toml, which may name the model and all the rest
#     FLAGS    more options
#     COMMAND  convert (the default), or compile for a model that is int8 already
#     RUNTIME  tflm (the default), direct for Arm's driver with no interpreter, or none for no library
#     DEPENDS  targets to build first, such as one that makes the model
# Paths are relative to the current source folder. The target `model` converts all models and compiles nothing.

cmake_policy(VERSION 3.16...3.31)

# Append text as a bracket argument, in which CMake reads no variable, escape or list.
function(_edgeport_append variable text)
  set(fence "=")
  while("${text}]" MATCHES "]${fence}]")
    string(APPEND fence "=")
  endwhile()
  set(${variable} "${${variable}} [${fence}[${text}]${fence}]" PARENT_SCOPE)
endfunction()

function(edgeport_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MODEL;SAMPLES;TARGET;CONFIG;COMMAND;RUNTIME" "FLAGS;DEPENDS")
  if(DEFINED ARG_UNPARSED_ARGUMENTS OR NOT (DEFINED ARG_MODEL OR DEFINED ARG_CONFIG)
     OR NOT "${ARG_RUNTIME}" MATCHES "^(tflm|direct|none)?$")
    message(FATAL_ERROR "edgeport_add_model(${name} ...) takes MODEL or CONFIG, and optionally SAMPLES, TARGET, "
                        "COMMAND, FLAGS, DEPENDS and RUNTIME (tflm, direct or none). Quote a path that has spaces.")
  endif()
  if(NOT DEFINED ARG_COMMAND)
    set(ARG_COMMAND convert)
  endif()
  find_program(EDGEPORT edgeport)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/edgeport/${name}")
  execute_process(COMMAND "${EDGEPORT}" fingerprint "${name}" "${folder}" OUTPUT_VARIABLE stem RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Cannot run ${EDGEPORT}: install edgeport, or give its path as -DEDGEPORT=PATH.")
  endif()
  string(REGEX MATCH "^[a-z0-9_]+" stem "${stem}")

  foreach(part program arguments model place)
    set(${part} "")
  endforeach()
  _edgeport_append(program "${EDGEPORT}")
  _edgeport_append(place "${folder}")
  _edgeport_append(arguments "${ARG_COMMAND}")
  if(DEFINED ARG_CONFIG)
    _edgeport_append(arguments "--config=${ARG_CONFIG}")
  endif()
  if(DEFINED ARG_SAMPLES)
    _edgeport_append(arguments "--calib=${ARG_SAMPLES}")
  endif()
  if(DEFINED ARG_TARGET)
    _edgeport_append(arguments "--target=${ARG_TARGET}")
  endif()
  foreach(flag IN LISTS ARG_FLAGS)
    _edgeport_append(arguments "${flag}")
  endforeach()
  if(DEFINED ARG_MODEL)
    set(model " --")
    _edgeport_append(model "${ARG_MODEL}")
  endif()

  # The build runs this script every time, so no path passes through a Makefile or a shell. It converts only if the
  # digest of the settings and input files is new, or a file that it made is gone.
  string(CONFIGURE [=[
cmake_policy(VERSION 3.16...3.31)
set(folder@place@)
execute_process(COMMAND@program@ fingerprint @name@ "${folder}" --@arguments@@model@ OUTPUT_VARIABLE now)
file(GLOB made RELATIVE "${folder}" "${folder}/*.tflite" "${folder}/firmware/*")
set(before "")
if(EXISTS "${folder}/stamp")
  file(READ "${folder}/stamp" before)
endif()
if(NOT before STREQUAL "${now}${made}")
  file(REMOVE "${folder}/stamp")
  execute_process(COMMAND@program@@arguments@ --firmware --name @name@ -o "${folder}"@model@ RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "edgeport could not build @name@; its message is above.")
  endif()
  file(GLOB made RELATIVE "${folder}" "${folder}/*.tflite" "${folder}/firmware/*")
  file(WRITE "${folder}/stamp" "${now}${made}")
endif()
]=] script @ONLY)
  file(WRITE "${folder}.cmake" "${script}")

  set(sources model.h model.c data.c self_test.c tflm.cc)
  if(ARG_RUNTIME STREQUAL "direct")
    list(TRANSFORM sources REPLACE "tflm.cc" "direct.c")
  elseif(ARG_RUNTIME STREQUAL "none")
    set(sources "")
  elseif(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "TFLM needs C++: add CXX to the languages of your project(), or use RUNTIME direct or none.")
  endif()
  list(TRANSFORM sources PREPEND "${folder}/firmware/${stem}_")
  add_custom_target(${name}_model COMMAND "${CMAKE_COMMAND}" -P "${folder}.cmake" BYPRODUCTS ${sources}
                    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" VERBATIM)
  if(DEFINED ARG_DEPENDS)
    add_dependencies(${name}_model ${ARG_DEPENDS})
  endif()
  if(NOT TARGET model)
    add_custom_target(model)
  endif()
  add_dependencies(model ${name}_model)
  if(sources)
    add_library(${name} STATIC ${sources})
    add_dependencies(${name} ${name}_model)
    target_include_directories(${name} PUBLIC "${folder}/firmware")
  endif()
endfunction()
