# The suite NAME is in test_NAME.c; support/suite.h shows how to write one. The slowest come first.
suites = [
  'dims',
  'stages',
  'numerics',
  'layouts',
  'lengths',
  'masks',
  'answers',
  'tool',
]

sources = files(
  'support/array.c',
  'support/harness.c',
  'support/judge.c',
  'support/lifetime.c',
  'support/main.c',
  'support/masks.c',
  'support/problem.c',
  'support/process.c',
  'support/rig.c',
  'support/settings.c',
  'support/shim.c',
  'support/suite.c',
)
foreach suite : suites
  sources += files('test_@0@.c'.format(suite))
endforeach

test_data = get_option('test_data') == '' ? '' : meson.project_source_root() / get_option('test_data')

# Linked statically, so that it runs on a machine where nothing is built, and so that the shim sees the library's calls.
test_program = executable(
  'farattn-tests',
  sources,
  c_args: '-DTEST_DATA="@0@"'.format(test_data),
  dependencies: [
    farattn_static_dep,
    reference_dep,
    dependency('check', version: '>= 0.13'),
    cc.find_library('dl', required: false),
    math,
    opencl,
    threads,
  ],
)

foreach suite : suites
  test(suite, test_program, args: suite, timeout: 1200)
endforeach
