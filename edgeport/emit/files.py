"""Write a build's files. Each appears whole or not at all."""

import json
from dataclasses import replace
from pathlib import Path

from edgeport.build import Build
from edgeport.emit.report.page import REPORT_SUFFIXES, report_files
from edgeport.emit.report.subject import Reported
from edgeport.files import check_destination, write_files
from edgeport.graph import write_tflite
from edgeport.importers.remainder import Remainder
from edgeport.job import Job

_SUFFIXES = ("_int8.tflite", "_vela.tflite", ".json", *REPORT_SUFFIXES)


def check_folder(job: Job) -> None:
    """Refuse at once a folder or name that the files could not be written to."""
    folder = job.options.output
    check_destination(folder, [folder / (job.name + suffix) for suffix in _SUFFIXES], _inputs(job))


def write_build(build: Build, remainder: Remainder | None, job: Job) -> Build:
    """Write all the files, and return the build with their paths."""
    job.progress("Writing files", 0, 1)
    manifest = json.dumps(build.to_json(), indent=2) + "\n"
    contents = (write_tflite(build.graph), build.compiled.model, manifest.encode())
    files = {build.name + suffix: content for suffix, content in zip(_SUFFIXES, contents, strict=False)}
    files |= report_files(Reported.of_build(build))
    if job.options.firmware:
        from edgeport.emit.firmware.sources import generate

        files |= {f"firmware/{name}": content for name, content in generate(build).items()}
    if build.front_end and build.front_end_file:
        files[build.front_end_file] = write_tflite(build.front_end)
    if build.remainder and remainder and remainder.content:
        files[build.remainder] = remainder.content
    return replace(build, files=write_files(job.options.output, files, _inputs(job)))


def _inputs(job: Job) -> list[Path]:
    return [job.source] if job.source else []
