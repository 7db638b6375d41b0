"""The installed libraries through ctypes. Types, constants and prototypes are read from the installed headers.

Names are those of C: `far.far_attend(context, far.far_attention(q=q, ...), None)`. A failed call raises Error.
It needs pycparser, a C preprocessor, and a pkg-config that finds farattn-model.
"""

import ctypes
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

HEADERS = "".join(
    f"#include <farattn/{name}.h>\n" for name in ("farattn", "layer", "patterns", "search", "tuning_file")
)

C_TYPES = {
    "void": None,
    "_Bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
SYSTEM_TYPES = {
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "cl_int": ctypes.c_int32,
    **dict.fromkeys(["uint32_t", "cl_uint"], ctypes.c_uint32),
    **dict.fromkeys(["uint64_t", "cl_device_type"], ctypes.c_uint64),
    **dict.fromkeys(["cl_command_queue", "cl_context", "cl_device_id", "cl_event", "cl_mem"], ctypes.c_void_p),
}


class Error(RuntimeError):
    """A call did not return FAR_OK. The text is far_error_message()."""


def pkg_config(option: str) -> list[str]:
    return shlex.split(subprocess.check_output(["pkg-config", option, "farattn-model"], text=True))


def compile_after_headers(source: str, *flags: str) -> str:
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", *pkg_config("--cflags"), *flags, "-xc", "-"]
    return subprocess.check_output(command, input=HEADERS + source, text=True)


def read_declarations() -> list[Any]:
    """The system's headers use extensions that pycparser lacks, so placeholders stand in for their types."""
    expanded = compile_after_headers("", "-E", "-D__attribute__(x)=")
    pieces = re.split(r'^# \d+ "(.*)".*$', expanded, flags=re.MULTILINE)[1:]
    ours = [text for file, text in zip(pieces[::2], pieces[1::2], strict=True) if Path(file).parent.name == "farattn"]
    placeholders = [f"typedef int {name};" for name in SYSTEM_TYPES]
    return list(CParser().parse("".join(placeholders + ours)).ext[len(placeholders) :])


def load(name: str) -> ctypes.CDLL:
    file = f"lib{name}.so"
    candidates = (Path(flag.removeprefix("-L"), file) for flag in pkg_config("--libs-only-L"))
    return ctypes.CDLL(next((str(path) for path in candidates if path.exists()), file))


class Library:
    def __init__(self) -> None:
        load("farattn")  # first, as the loader may not search the prefix
        self.functions = load("farattn-model")
        self.types: dict[str, Any] = C_TYPES | SYSTEM_TYPES
        self.constants: dict[str, int] = {}
        for declaration in read_declarations():
            if isinstance(declaration.type, c_ast.FuncDecl):
                self._declare_function(declaration.name, declaration.type)
            else:
                self.types[declaration.name] = self._translate(declaration.type)

    def __getattr__(self, name: str) -> Any:
        if name in self.constants:
            return self.constants[name]
        return self.types.get(name) or getattr(self.functions, name)

    def _declare_function(self, name: str, node: Any) -> None:
        function = getattr(self.functions, name)
        parameters = (self._translate(one.type) for one in node.args.params if not isinstance(one, c_ast.EllipsisParam))
        function.argtypes = [parameter for parameter in parameters if parameter]
        function.restype = self._translate(node.type)
        if getattr(node.type.type, "names", None) == ["far_status"]:
            function.errcheck = self._raise_unless_ok

    def _raise_unless_ok(self, status: int, *_: object) -> None:
        if status != self.FAR_OK:
            raise Error(self.far_error_message().decode())

    def _translate(self, node: Any) -> Any:
        match node:
            case c_ast.TypeDecl():
                return self._translate(node.type)
            case c_ast.IdentifierType():
                return self.types[" ".join(node.names)]
            case c_ast.ArrayDecl():
                return self._translate(node.type) * self._evaluate(node.dim)
            case c_ast.PtrDecl(type=c_ast.FuncDecl()):
                return ctypes.c_void_p
            case c_ast.PtrDecl():
                target = self._translate(node.type)
                return {None: ctypes.c_void_p, ctypes.c_char: ctypes.c_char_p}.get(target) or ctypes.POINTER(target)
            case c_ast.Enum():
                value = -1
                for member in node.values.enumerators:
                    value = self.constants[member.name] = self._evaluate(member.value) if member.value else value + 1
                return ctypes.c_int
            case c_ast.Struct():
                # Without the empty slots, ctypes would accept a misspelt field and ignore it.
                struct = self.types.setdefault(node.name, type(node.name, (ctypes.Structure,), {"__slots__": ()}))
                if node.decls:
                    struct._fields_ = [(field.name, self._translate(field.type)) for field in node.decls]
                return struct
        raise NotImplementedError(f"the headers hold a {type(node).__name__}")

    def _evaluate(self, node: Any) -> int:
        return self.constants[node.name] if isinstance(node, c_ast.ID) else int(node.value, 0)


far = Library()


@contextmanager
def handle(kind: str, *arguments: object, made_by: str = "create") -> Iterator[Any]:
    """An opaque object, such as a "far_context", which is destroyed afterwards."""
    pointer = ctypes.POINTER(getattr(far, kind))()
    getattr(far, f"{kind}_{made_by}")(*arguments, pointer)
    try:
        yield pointer
    finally:
        getattr(far, f"{kind}_destroy")(pointer)


@contextmanager
def device_tensor(context: Any, element_type: int, shape: Sequence[int]) -> Iterator[Any]:
    tensor = far.far_tensor()
    far.far_tensor_alloc(context, element_type, (ctypes.c_int64 * far.FAR_AXES)(*shape), tensor)
    try:
        yield tensor
    finally:
        far.far_tensor_free(tensor)
