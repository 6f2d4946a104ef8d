"""Invoke as a start and a wait."""

import pytest

from tests.firmware.harness import compiled, program
from tests.firmware.test_sessions import DEVICES, START, c_files, convolutions, talk

OVERLAPPED = """
    static uint8_t next[M_INPUT_0_BYTES], expected[M_OUTPUT_0_BYTES];
    for (size_t index = 0; index < sizeof next; index++) next[index] = (uint8_t)(index * 7);
    memcpy(session.inputs[0], next, sizeof next);
    if (m_invoke(&session)) return 3;
    memcpy(expected, session.outputs[0], sizeof expected);
    memset(arena, 0, sizeof arena);
    memcpy(session.inputs[0], next, sizeof next);
    if (m_invoke_wait(&session) != EDGEPORT_NOT_STARTED || m_invoke_start(&session)) return 4;
    if (m_invoke_start(&session) != EDGEPORT_BUSY || m_invoke(&session) != EDGEPORT_BUSY) return 5;
    if (m_self_test(&session) != EDGEPORT_BUSY) return 6;
    printf("before: %d\\n", !memcmp(expected, session.outputs[0], sizeof expected));
    puts(edgeport_status_text(m_invoke_wait(&session)));
    printf("after: %d\\n", !memcmp(expected, session.outputs[0], sizeof expected));
    puts(edgeport_status_text(m_invoke(&session)));
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("async")
    compiled(convolutions(), folder)
    return folder


def build(folder, main, *more):
    return program(folder, main, *c_files(folder), DEVICES, *more, declarations='#include "m_async.h"')


def test_the_outputs_come_with_the_wait_and_the_npu_is_released(folder):
    assert talk(build(folder, START + OVERLAPPED)) == ["before: 0", "ok", "after: 1", "ok"]


def test_tflm_runs_all_of_it_at_the_start(folder):
    main = """
        static uint8_t arena[M_ARENA_SIZE] EDGEPORT_ALIGNED;
        static m_session session;
        if (m_invoke_start(&session) != EDGEPORT_NOT_INITIALISED) return 2;
        if (m_init_tflm(&session, arena, sizeof arena) || m_invoke_start(&session)) return 3;
        puts("started");
        puts(edgeport_status_text(m_invoke_wait(&session)));"""
    assert talk(build(folder, main, folder / "firmware/m_tflm.cc"))[-3:] == ["invoke", "started", "ok"]
