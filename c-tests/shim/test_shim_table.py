"""Every row of the table, on a library that is generated from it."""

import pytest
from packagetest import run
from shimtest import CALLS, RELINK, SHIM, archive, attempt, compile_c, output_of, preloaded

pytestmark = pytest.mark.xdist_group("shim-table")

PRELUDE = "#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n#include <sys/wait.h>\n"
OUTPUTS = ("int *", "void **")
UNTOUCHED = 55


def value(type, index):
    """An argument that fills its type, so that a narrower one on the way would show."""
    return 100 + index if type in ("int", "int8_t", "unsigned") else (1 << 40) + index


def declaration(call):
    return f"int {call.name}({', '.join(f'{type} a{index}' for index, type in enumerate(call.types)) or 'void'})"


def definition(call, number):
    """Says that it was reached, and returns its row's number if the arguments are right. Row 0 so succeeds."""
    checks = [
        f"*a{index}" if type in OUTPUTS else f"(uint64_t)a{index} == {value(type, index)}"
        for index, type in enumerate(call.types)
    ]
    return f'{declaration(call)} {{ printf("reached "); return {" && ".join(["1", *checks])} ? {number} : -1; }}\n'


def use(call):
    arguments = ", ".join(
        f"({type})&out" if type in OUTPUTS else f"({type}){value(type, index)}" for index, type in enumerate(call.types)
    )
    return f'out = {UNTOUCHED}; status = {call.name}({arguments}); printf("{call.name} %d %d\\n", status, (int)out);\n'


@pytest.fixture(scope="module", params=["preloaded", "relinked"])
def outcomes(request, tmp_path_factory):
    """Calls every row at a given moment, and gives the lines that were printed."""
    folder = tmp_path_factory.mktemp("table")
    is_relinked = request.param == "relinked"
    shared = static = PRELUDE
    for number, call in enumerate(CALLS):
        if is_relinked and call.section.name == "cudart":
            static += definition(call, number)
        else:
            shared += definition(call, number)
    libraries = [compile_c(folder / "libeverything.so", shared)]
    if is_relinked:
        libraries = [*RELINK, *libraries, archive(folder / "libruntime.a", static)]
    source = f"""{PRELUDE}
        {"".join(f"{declaration(call)};" for call in CALLS)}
        static void call_all(void) {{ uint64_t out; int status; {"".join(map(use, CALLS))} }}
        int main(int argc, char **argv) {{
            const char moment = argv[1][0];
            if (moment == 'a') call_all();
            if (moment == 'e') atexit(call_all);
            if (moment != 'f') return 0;
            cuInit(100), puts(""), fflush(stdout);
            if (fork() == 0) call_all();
            wait(NULL);
        }}"""
    program = compile_c(folder / "program", source, *libraries)
    start = attempt if is_relinked else preloaded
    return lambda moment: output_of(start(program, moment, folders=[folder])).splitlines()


def skipped(call, status):
    is_zeroed = status == 0 and any(type in OUTPUTS for type in call.types)
    return f"{call.name} {status} {0 if is_zeroed else UNTOUCHED}"


def test_arguments_and_results_pass_through(outcomes):
    assert outcomes("alive") == [f"reached {call.name} {number} {UNTOUCHED}" for number, call in enumerate(CALLS)]


def test_an_exit_handler_reaches_nothing_and_only_creation_fails(outcomes):
    expected = [skipped(call, call.section.exiting_error if call.role == "start" else 0) for call in CALLS]
    assert outcomes("exiting") == expected


def test_a_live_child_reaches_nothing_and_can_only_release_and_prepare_to(outcomes):
    roles = ("release", "prepare")
    expected = [skipped(call, 0 if call.role in roles else call.section.forked_error) for call in CALLS]
    assert outcomes("forked") == ["reached ", *expected]


def test_the_exports_are_the_table_under_hidden_versions_and_the_wrappers_two():
    rows = [line.split() for line in run("nm", "--dynamic", "--defined-only", SHIM).splitlines()]
    exports = {symbol for _, kind, symbol in rows if kind != "A"}
    table = {f"{call.name}@{name}" for call in CALLS for name in ("ANY_VERSION", *call.section.versions)}
    assert exports == table | {"cukeep_shim_enter", "cukeep_shim_leave"}
    assert len({call.section for call in CALLS}) == 13
