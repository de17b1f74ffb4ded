"""Prints the notices of the libraries inside the wheel, from the packages that it is built with.

It runs in the environment that tools/build_wheel.sh makes.
"""

import json
import re
import sys
from importlib.metadata import distribution
from pathlib import Path

PREFIX = Path(sys.prefix)


def from_conda(package: str) -> str:
    (record,) = PREFIX.glob(f"conda-meta/{package}-[0-9]*.json")
    folder = Path(json.loads(record.read_bytes())["extracted_package_dir"], "info/licenses")
    return "\n".join(file.read_text("utf-8") for file in sorted(folder.iterdir()))


def from_pip(package: str, pattern: str) -> str:
    found, *_ = (file for file in distribution(package).files or () if file.match(pattern))
    return found.read_text("utf-8")


def first_comment(header: str) -> str:
    return header[: header.index("*/") + 2]


def holders_in(folder: Path) -> str:
    text = "".join(file.read_text("utf-8") for file in folder.rglob("*.hpp"))
    holders = sorted(set(re.findall(r"SPDX-FileCopyrightText: (.*)", text)))
    return "".join(f"Copyright {holder}\n" for holder in holders)


def notices() -> dict[str, str]:
    # OpenSSL's licence is the plain text of the Apache License 2.0.
    apache = "\n\nUnder the Apache License 2.0, whose text is in the section on OpenSSL."
    return {
        "OpenSSL": "Copyright The OpenSSL Project Authors\n" + from_conda("libopenssl-static"),
        "fmt": from_conda("fmt"),
        "JSON for Modern C++": holders_in(PREFIX / "include/nlohmann")
        + from_conda("nlohmann_json"),
        "CLI11": from_conda("cli11"),
        "nanobind": from_pip("nanobind", "*.dist-info/licenses/LICENSE"),
        "robin-map": first_comment(from_pip("nanobind", "tsl/robin_map.h")),
        "DLPack": first_comment(from_pip("apache-tvm-ffi", "dlpack/dlpack.h")) + apache,
        "XLA's FFI header": first_comment(from_pip("jaxlib", "xla/ffi/api/c_api.h")) + apache,
        "GCC's libstdc++ and libgcc": (
            PREFIX / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"
        ).read_text("utf-8"),
    }


if __name__ == "__main__":
    print("The compiled files of this wheel hold parts of the libraries below.")
    for name, text in notices().items():
        print(f"\n\n{name}\n{'=' * len(name)}\n\n{text.strip()}")
