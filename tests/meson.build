# The suite NAME is in test_NAME.c; support/suite.h shows how to write one. The slowest come first.
suites = [
  'dims',
  'stages',
  'numerics',
  'layouts',
  'lengths',
  'masks',
  'fallback',
  'calls',
  'cache',
  'contexts',
  'answers',
  'golden',
  'bad_input',
  'tensors',
  'convert',
  'tool',
]

# These restart the program under another driver or a small stack, which a sanitized build does not survive.
driver_suites = ['races', 'limits']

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
  '../tools/npy.c',
  '../tools/options.c',
  '../tools/outcome.c',
)
foreach suite : suites + driver_suites
  sources += files('test_@0@.c'.format(suite))
endforeach

test_data = get_option('test_data') == '' ? '' : meson.project_source_root() / get_option('test_data')

# Linked statically, so that it runs on a machine where nothing is built, and so that the shim sees the library's calls.
test_program = executable(
  'farattn-tests',
  sources,
  c_args: '-DTEST_DATA="@0@"'.format(test_data),
  include_directories: '../tools',
  dependencies: [
    farattn_static_dep,
    reference_dep,
    dependency('check', version: '>= 0.13'),
    dependency('jansson'),
    cc.find_library('dl', required: false),
    math,
    opencl,
    threads,
  ],
)

foreach suite : suites + driver_suites
  test(suite, test_program, args: suite, depends: tool, suite: suite in suites ? 'host' : 'drivers', timeout: 1200)
endforeach

subdir('nvidia')

if add_languages('cpp', native: false, required: false)
  headers = executable('headers', 'headers.cpp', dependencies: farattn_dep, override_options: 'cpp_std=c++17')
  test('headers', headers)
else
  test('headers', find_program('sh'), args: ['-c', 'echo SKIPPED headers: there is no C++ compiler; exit 77'])
endif
