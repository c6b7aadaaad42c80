# Writes exports.c and exports.map from calls.txt, and for the runtime's rows wrappers.c and a file of linker options.
#
# Every export has a hidden ELF version (name@version, not name@@version), which has three effects:
#
# - The loader sends a caller that asks for libcudart.so.12 to another export than one that asks for libcudart.so.13,
#   and leaves a caller of an unknown version alone.
# - A caller that names no version gets the first version of the script, here ANY_VERSION.
# - Neither dlsym nor the static linker sees the exports, so the shim never passes for CUDA.

# One for each signature, with the gate inlined. An export only jumps to it.
set(forwarder_template [[
__attribute__((noinline)) static int @forwarder@(@leading@struct shim_call *call, uintptr_t site) {
    __attribute__((cleanup(shim_leave))) const struct shim_passage passage = shim_enter(call, site);
    if (passage.function) return shim_note(call, ((int (*)(@parameters@))passage.function)(@arguments@));
    const int status = passage.status;
@outputs@    return status;
}

]])

set(export_template [[
int shim_export_@number@(@parameters@) {
    static struct shim_call call = {.name = "@name@", .version = @wanted@, .role = @role@, @section@};
    return @forwarder@(@passed@&call, (uintptr_t)__builtin_return_address(0));
}
__asm__(".symver shim_export_@number@, @symbol@");

]])

# With --wrap=NAME the linker sends calls of NAME to __wrap_NAME, and calls of __real_NAME to NAME. The reference is
# weak because older runtimes lack some rows.
set(wrapper_template [[
__attribute__((weak)) int __real_@name@(@parameters@);
int __wrap_@name@(@parameters@) {
    static atomic_bool has_succeeded;
    int status = @forked_error@;
    if (__real_@name@ && cukeep_shim_enter(@role@, @forked_error@, @exiting_error@, &status)) {
        return cukeep_shim_leave(&has_succeeded, __real_@name@(@arguments@));
    }
@outputs@    return status;
}

]])

# Sets the templates' variables that follow from a signature such as "void *, int".
macro(expand_signature signature)
  string(REPLACE "*" pointer forwarder "forward_${signature}")
  string(MAKE_C_IDENTIFIER "${forwarder}" forwarder)
  string(REPLACE ", " ";" types "${signature}")
  set(index 0)
  set(leading "")
  set(passed "")
  set(outputs "")
  foreach(type IN LISTS types)
    math(EXPR index "${index} + 1")
    string(APPEND leading "${type} a${index}, ")
    string(APPEND passed "a${index}, ")
    if(type STREQUAL "int *" OR type STREQUAL "void **")
      string(APPEND outputs "    if (status == 0 && a${index}) *a${index} = 0;\n")
    endif()
  endforeach()
  string(REGEX REPLACE ", $" "" parameters "${leading}")
  string(REGEX REPLACE ", $" "" arguments "${passed}")
  if(NOT types)
    set(parameters void)
  endif()
endmacro()

function(generate_exports table folder options_file)
  set(code "#include \"gate.h\"\n\n#pragma GCC visibility push(default)\n\n")
  set(script "ANY_VERSION { local: shim_*; };\n")
  set(wrappers "#include \"wrap.h\"\n\n")
  # Wherever the two archives come on the command line, the linker takes the runtime and the wrappers from them. The
  # file is given as "-Xlinker @FILE", which both nvcc and gcc take. gcc expands it in place, so that only the first
  # option has its -Xlinker already.
  set(options "--undefined=cudaFree\n-Xlinker --undefined=__wrap_cudaFree\n")
  set(number 0)
  set(forwarders "")
  file(STRINGS "${table}" rows REGEX "^[^#]")
  foreach(row IN LISTS rows)
    if(row MATCHES "^(core|library) ([A-Za-z]+) ([0-9]+) ([0-9]+)(.*)$")
      string(COMPARE EQUAL ${CMAKE_MATCH_1} core is_core)
      set(library ${CMAKE_MATCH_2})
      set(forked_error ${CMAKE_MATCH_3})
      set(exiting_error ${CMAKE_MATCH_4})
      set(section ".is_core = ${is_core}, .forked_error = ${forked_error}, .exiting_error = ${exiting_error}")
      separate_arguments(versions UNIX_COMMAND "${CMAKE_MATCH_5}")
      foreach(version IN LISTS versions)
        string(APPEND script "${version} {};\n")
      endforeach()
    elseif(row MATCHES "^(release|prepare|around|start) +([A-Za-z0-9_]+)\\((.*)\\)$")
      string(TOUPPER SHIM_${CMAKE_MATCH_1} role)
      set(name ${CMAKE_MATCH_2})
      expand_signature("${CMAKE_MATCH_3}")
      if(NOT forwarder IN_LIST forwarders)
        list(APPEND forwarders ${forwarder})
        string(CONFIGURE "${forwarder_template}" definition @ONLY)
        string(APPEND code "${definition}")
      endif()
      foreach(version ANY_VERSION ${versions})
        math(EXPR number "${number} + 1")
        set(symbol "${name}@${version}")
        string(REPLACE [["ANY_VERSION"]] NULL wanted "\"${version}\"")
        string(CONFIGURE "${export_template}" export @ONLY)
        string(APPEND code "${export}")
      endforeach()
      if(library STREQUAL cudart)
        string(CONFIGURE "${wrapper_template}" wrapper @ONLY)
        string(APPEND wrappers "${wrapper}")
        string(APPEND options "-Xlinker --wrap=${name}\n")
      endif()
    else()
      message(FATAL_ERROR "${table}: neither a section nor a call: ${row}")
    endif()
  endforeach()
  file(GENERATE OUTPUT "${folder}/exports.c" CONTENT "${code}")
  file(GENERATE OUTPUT "${folder}/exports.map" CONTENT "${script}")
  file(GENERATE OUTPUT "${folder}/wrappers.c" CONTENT "${wrappers}")
  file(GENERATE OUTPUT "${options_file}" CONTENT "${options}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${table}")
endfunction()
