# Lets ctest run the tests that Meson lists. Meson copies this file to the top of the build folder. Needs CMake 3.19.
file(READ meson-info/intro-tests.json tests)

# Sets `result` to the JSON array at the given keys, as a list.
function(json_list result json)
  string(JSON count LENGTH "${json}" ${ARGN})
  math(EXPR last "${count} - 1")
  set(items)
  foreach(index RANGE ${last})
    string(JSON item GET "${json}" ${ARGN} ${index})
    list(APPEND items "${item}")
  endforeach()
  set(${result} "${items}" PARENT_SCOPE)
endfunction()

string(JSON count LENGTH "${tests}")
math(EXPR last "${count} - 1")
foreach(index RANGE ${last})
  string(JSON name GET "${tests}" ${index} name)
  string(JSON timeout GET "${tests}" ${index} timeout)
  json_list(command "${tests}" ${index} cmd)
  add_test("${name}" ${command})
  set_tests_properties("${name}" PROPERTIES TIMEOUT ${timeout} SKIP_RETURN_CODE 77)
endforeach()
